"""Random weights know no JSON, so whatever is valid here is the grammar's doing."""

import json

import jsonschema
import pytest
from gguf_helpers import answers, ask, content
from msgspec import structs

from pytest_llmeval.errors import ModelError
from pytest_llmeval.models.gguf.grammar import Grammar, unfinished_character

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


def test_only_the_start_of_a_real_character_may_be_written():
    encoded = (chr(n).encode() for n in range(0x800, 0x110000, 64) if not 0xD800 <= n < 0xE000)
    starts = {data[:2] for data in encoded}
    for pair in (bytes([lead, second]) for lead in range(0xE0, 256) for second in range(256)):
        assert unfinished_character(b"a" + pair) == (pair if pair in starts else None)
    assert unfinished_character("名".encode()) == b""


@pytest.mark.parametrize(
    "schema",
    [{"type": "string", "pattern": "a"}, {"type": "string", "maxLength": -1}, {}, [], {"type": 1}],
)
def test_a_schema_that_cannot_be_followed_fails_alone(tiny_engine, schema):
    bad, good = answers(tiny_engine, [held("a", schema), held("b", {"type": "boolean"})])
    assert isinstance(bad, ModelError)
    assert good.text in ("true", "false")


def test_samplers_are_freed_when_a_call_is_given_up(tiny_engine, monkeypatch):
    closed, close = [], Grammar.close
    monkeypatch.setattr(Grammar, "close", lambda grammar: closed.append(close(grammar)))
    call = tiny_engine.generate([held(str(n)) for n in range(6)])
    next(call)
    call.close()
    assert len(closed) == 6
