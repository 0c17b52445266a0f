"""Structured output."""

import json

import pytest
from fake_api import Fail, Say
from msgspec import structs

from pytest_llmeval.core.request import Params, Request
from pytest_llmeval.core.settings.models import Price
from pytest_llmeval.errors import ModelError
from pytest_llmeval.formats.prices import Pricing

FIELDS = {"anthropic": "output_config", "openai": "response_format"}
SCHEMA = {"type": "object", "properties": {"maxLength": {"type": "string", "maxLength": 9}}}
PLAIN = Request.of("Hi", params=Params(max_tokens=9))
REQUEST = structs.replace(PLAIN, json_schema=json.dumps(SCHEMA))


def test_the_schema_is_sent_without_its_limits(api, build, kind):
    model = build(f"{kind}:m", base_url=api.url)
    model.answer_all([REQUEST, PLAIN])
    schema = {"type": "object", "properties": {"maxLength": {"type": "string"}}}
    described = {"maxLength": {"type": "string", "description": "{maxLength: 9}"}}
    closed = {"type": "object", "properties": described, "additionalProperties": False}
    expected = {
        "anthropic": {"format": {"type": "json_schema", "schema": closed}},
        "openai": {
            "type": "json_schema",
            "json_schema": {"name": "reply", "strict": True, "schema": schema},
        },
    }
    assert [seen.body.get(FIELDS[kind]) for seen in api.requests] == [expected[kind], None]


@pytest.mark.parametrize(
    "refusal",
    [Fail(400, "This model does not support output format."), Fail(422, "no response_format")],
)
def test_a_refused_schema_is_left_out_from_then_on(api, build, kind, refusal):
    api.script(refusal, Say("one"), Say("two"))
    replies = build(f"{kind}:m", base_url=api.url).answer_all([REQUEST, REQUEST])
    assert [reply.text for reply in replies] == ["one", "two"]
    assert [FIELDS[kind] in seen.body for seen in api.requests] == [True, False, False]


@pytest.mark.parametrize("fault", [Fail(400, "prompt is too long"), Fail(500, "schema store down")])
def test_other_faults_do_not_drop_it(api, build, kind, fault):
    api.script(fault)
    model = build(f"{kind}:m", base_url=api.url)
    with pytest.raises(ModelError):
        model.answer(REQUEST)
    model.answer(REQUEST)
    assert [FIELDS[kind] in seen.body for seen in api.requests] == [True, True]


def test_the_schema_counts_in_the_cost_bound():
    most = Pricing("m", Price(1e6, 0), None).most_cost
    assert most(REQUEST) >= most(PLAIN) + len(REQUEST.json_schema)


def test_a_cases_schema_is_made_strict_and_never_left_out(api, build, kind):
    number = {"type": "integer", "maximum": 5}
    schema = {"properties": {"a": {"anyOf": [{"properties": {"n": number}}]}}}
    api.script(Say("{}"), Fail(400, "no response_format here"))
    model = build(f"{kind}:m", base_url=api.url)
    model("Hi", json_schema=schema, max_tokens=9)
    sent = api.requests[0].body[FIELDS[kind]]
    [inner] = (sent.get("format") or sent["json_schema"])["schema"]["properties"]["a"]["anyOf"]
    assert inner["additionalProperties"] is False
    if kind == "openai":
        assert (inner["properties"], inner["required"]) == ({"n": number}, ["n"])
    with pytest.raises(ModelError, match="no response_format here"):
        model("Again", json_schema=schema, max_tokens=9)
    assert len(api.requests) == 2


def test_what_anthropic_refuses_is_rewritten_by_its_sdk(api, build):
    either = {"oneOf": [{"$ref": "#/definitions/n"}, {"type": "null"}]}
    schema = {"type": "array", "minItems": 2, "items": either}
    model = build("anthropic:m", base_url=api.url)
    model("Hi", json_schema=schema | {"definitions": {"n": {"type": "integer"}}})
    assert api.requests[0].body["output_config"]["format"]["schema"] == {
        "$defs": {"n": {"type": "integer"}},
        "type": "array",
        "items": {"anyOf": [{"$ref": "#/$defs/n"}, {"type": "null"}]},
        "description": "{minItems: 2}",
    }
    with pytest.raises(ModelError, match="Schema must have a 'type'"):
        model("Hi", json_schema={"properties": {"any": {}}})
