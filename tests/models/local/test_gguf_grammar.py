"""Random weights know no JSON, so whatever is valid here is the grammar's doing."""

import json
import re

import jsonschema
import llama_cpp
import pytest
from gguf_helpers import answers, ask, content
from msgspec import structs

from pytest_llmeval.errors import ModelError
from pytest_llmeval.models.local.gguf.grammar import _bounded, unfinished_character

PROPERTIES = {
    'a "b" \\ 名\n': {"type": "string", "minLength": 2, "maxLength": 12},
    "step": {"type": "number", "enum": [0.0, 0.5, 1.0]},
    "inner": {"type": "object", "properties": {"n": {"type": "number"}, "x": {"type": "boolean"}}},
}
SCHEMA = {"type": "object", "properties": PROPERTIES, "required": list(PROPERTIES)}


def held(prompt, schema=SCHEMA, **params):
    return structs.replace(ask(prompt, max_tokens=300, **params), json_schema=json.dumps(schema))


def test_replies_fit_and_are_the_same_alone_and_batched(tiny_engine):
    requests = [held(f"Question {n}", temperature=n % 3 * 0.8, top_p=0.9) for n in range(12)]
    mixed = [*requests[:2], ask("Free"), *requests[2:]]
    together = answers(tiny_engine, mixed)
    assert content(together) == content(answers(tiny_engine, [r])[0] for r in mixed)
    del together[2]
    for reply in together:
        assert reply.stop_reason == "stop"
        assert "\ufffd" not in reply.text
        jsonschema.validate(json.loads(reply.text), SCHEMA)


def test_a_schema_as_pydantic_writes_it(tiny_engine):
    short = {"type": "string", "maxLength": 3, "default": ""}
    item = {"qty": {"type": "integer", "minimum": -3, "exclusiveMaximum": 120}, "v": {"const": 1}}
    properties = {
        "items": {"type": "array", "items": {"$ref": "#/$defs/Item"}, "minItems": 1, "maxItems": 2},
        "note": {"anyOf": [short, {"type": "null"}], "title": "Note"},
        "sure": {"type": ["number", "null"], "minimum": 0, "maximum": 1},
        "none": {"type": "array", "maxItems": 0},
    }
    schema = {"$defs": {"Item": {"properties": item}}, "type": "object", "properties": properties}
    requests = [ask(str(n), max_tokens=300, temperature=1.0, json_schema=schema) for n in range(8)]
    for reply in answers(tiny_engine, requests):
        value = json.loads(reply.text)
        assert list(value) == list(properties)
        jsonschema.validate(value, schema)


@pytest.mark.parametrize("low", [-112, -1, 0, 7])
@pytest.mark.parametrize("high", [10, 109, 1200])
@pytest.mark.parametrize(
    "names", [("minimum", "maximum"), ("exclusiveMinimum", "exclusiveMaximum")]
)
def test_the_numbers_of_a_grammar_are_those_within_its_bounds(low, high, names):
    rule = _bounded(dict(zip(names, (low, high), strict=True)), fractions=True)
    pattern = re.compile(re.sub('[ "]', "", rule).replace(".", r"\."))
    for number in (n / 2 if n % 2 else n // 2 for n in range(-300, 2500)):
        inside = low <= number <= high if names[0] == "minimum" else low < number < high
        assert bool(pattern.fullmatch(str(number))) == inside


def test_only_the_start_of_a_real_character_may_be_written():
    encoded = (chr(n).encode() for n in range(0x800, 0x110000, 64) if not 0xD800 <= n < 0xE000)
    starts = {data[:2] for data in encoded}
    for pair in (bytes([lead, second]) for lead in range(0xE0, 256) for second in range(256)):
        assert unfinished_character(b"a" + pair) == (pair if pair in starts else None)
    assert unfinished_character("名".encode()) == b""


@pytest.mark.parametrize(
    "schema",
    [
        {"type": "string", "pattern": "a"},
        {"type": "string", "maxLength": -1},
        {"$ref": "#"},
        [],
        {"type": 1},
    ],
)
def test_a_schema_that_cannot_be_followed_fails_alone(tiny_engine, schema):
    bad, good = answers(tiny_engine, [held("a", schema), held("b", {"type": "boolean"})])
    assert isinstance(bad, ModelError)
    assert good.text in ("true", "false")


def test_samplers_are_freed_when_a_call_is_given_up(tiny_engine, monkeypatch):
    closed, free = [], llama_cpp.llama_sampler_free
    monkeypatch.setattr(llama_cpp, "llama_sampler_free", lambda s: closed.append(free(s)))
    call = tiny_engine.generate([held(str(n)) for n in range(6)])
    next(call)
    call.close()
    assert len(closed) == 6
