"""One declaration gives a check its reader, CSV column, schema and fingerprint."""

from typing import Annotated, Literal

import pytest
import yaml
from jsonschema import Draft7Validator
from msgspec import Meta

from pytest_llmeval import Check, Registry, Verdict
from pytest_llmeval.core.check import CaseKey
from pytest_llmeval.core.registry import Origin, registering_as
from pytest_llmeval.errors import CaseFileError, SettingsError
from pytest_llmeval.loading.editor_schema import case_file_schema

CONFTEST = """
from typing import Annotated
from msgspec import Meta
from pytest_llmeval import Check, Verdict

class MaxWords(Check):
    key = "max_words"
    most: Annotated[int, Meta(ge=1)]

    def evaluate(self, answer):
        count = len(answer.text.split())
        return Verdict(count <= self.most, f"{count} of at most {self.most}")

class NoShouting(Check):
    key = "no_shouting"
    hard = True

    def evaluate(self, answer):
        return not answer.text.isupper()

def pytest_llmeval_register(registry):
    registry.add(MaxWords)
    registry.add(NoShouting)
"""


class Mentions(Check):
    """The answer names these things.

    This paragraph is for the code's reader.
    """

    key = "mentions"
    cumulative = True

    thing: str
    times: Annotated[int, Meta(ge=1, le=5)] = 1
    where: Literal["anywhere", "start"] = "anywhere"

    def evaluate(self, answer):
        return Verdict(answer.text.count(self.thing) >= self.times)


class Fields(Check):
    key = "has_fields"

    wanted: dict[str, int]


def test_a_class_is_a_key_of_cases(any_project):
    any_project.write("conftest.py", CONFTEST)
    any_project.write(
        "cases/a.yaml",
        """
        - {id: short, prompt: one two, max_words: 2, no_shouting: true}
        - {id: long, prompt: one two, must: one, max_words: {most: 1, weight: 3, tag: wordy}}
        - {id: loud, prompt: ONE, must: one, no_shouting: true, min_score: 0}
        - {id: allowed, prompt: ONE, must: one, no_shouting: false}
        """,
    )
    rows = any_project.run().by_id
    scores = {name: (row["status"], row["score"]) for name, row in rows.items()}
    assert scores == {
        "short": ("passed", 1),
        "long": ("failed", 0.25),
        "loud": ("failed", 0),
        "allowed": ("passed", 1),
    }
    assert rows["long"]["failure_tags"] == ["wordy"]


def test_its_traits_reach_defaults_columns_and_the_fingerprint(registry, load):
    registry.add(Mentions)
    text = "defaults: {mentions: a}\ncases: [{prompt: p, mentions: [{thing: b, times: %d}]}]"
    [one], [other] = (load(text % times).cases for times in (2, 3))
    assert one.checks == (Mentions("a"), Mentions("b", 2))
    assert one.checks_digest != other.checks_digest
    [row] = load('prompt,Mentions 1,Mentions 2\np,"a\nb",c\n', "a.csv").cases
    assert [check.thing for check in row.checks] == ["a", "b", "c"]
    assert registry.keys["mentions"].description == "The answer names these things."


def test_a_mapping_is_the_first_option_unless_it_names_that(registry, load):
    registry.add(Fields)
    for value, check in {
        "{weight: 2}": Fields({"weight": 2}),
        "{wanted: {a: 1}, weight: 2}": Fields({"a": 1}, weight=2),
    }.items():
        assert load(f"- {{prompt: p, has_fields: {value}}}").cases[0].checks == (check,)


@pytest.mark.parametrize(
    ("value", "message"),
    [
        ("{thing: a, time: 2}", 'unknown key "time" in this case. Did you mean "times"?'),
        ("{thing: a, times: 6}", '"times" is "6" in this case. Give a whole number from 1 to 5.'),
        ("{thing: a, where: strat}", 'unknown where "strat" in this case. Did you mean "start"?'),
        ("{times: 2}", '"mentions" has no "thing" in this case. Add it.'),
    ],
)
def test_a_wrong_option_gives_its_line_and_fix(registry, load, value, message):
    registry.add(Mentions)
    with pytest.raises(CaseFileError) as caught:
        load(f"- prompt: p\n  mentions: {value}")
    assert str(caught.value) == f"a.yaml:2: {message}"


@pytest.mark.parametrize(
    "keys",
    [
        "repeat: N",
        "min_score: N",
        "max_turns: N",
        "timeout_ms: N",
        "max_cost: N",
        "max_tool_calls: N",
        "agrees: N",
        "similarity: {at_most: N}",
        "metric: {name: rouge_l, threshold: N, weight: N}",
        "must_not: [{word: a, weight: N}]",
        "must_not: [{max_latency_ms: N}]",
        "must_not: [{near: {text: a, edits: N}}]",
        "rubric: [{description: Is kind., pass_threshold: N}]",
        "mentions: {thing: a, times: N}",
        *(f"params: {{{name}: N}}" for name in ("top_p", "temperature", "seed", "max_tokens")),
    ],
)
def test_the_schema_and_the_loader_agree_on_every_limit(registry, load, keys):
    registry.add(Mentions)
    validator = Draft7Validator(case_file_schema(registry))
    for number in (-1, 0, 0.5, 1, 2, 5, 6, 100, 101, 1000, 5000, 2 * 10**9, 2**32):
        text = (
            f"- {{prompt: p, targets: {{unchecked: t}}, must: p, {keys.replace('N', str(number))}}}"
        )
        try:
            loads = bool(load(text).cases)
        except CaseFileError:
            loads = False
        assert validator.is_valid(yaml.safe_load(text)) == loads, text


def test_a_users_name_wins_over_a_built_in_that_is_added_later(registry, load):
    with registering_as(registry, Origin.BUILT_IN):
        registry.add(Mentions)
    registry.keys["description"] = CaseKey("description", str, "A key of a later release.")
    for name in ("mentions", "description"):
        registry.add_check(name, lambda answer, value: True)
    registry.add_metric("rouge_l", lambda *_: 1.0)
    [case] = load("- {prompt: p, mentions: a, description: b, metric: rouge_l}").cases
    assert [check.label for check in case.checks] == ["metric rouge_l", "mentions", "description"]
    with pytest.raises(SettingsError, match="registered twice"):
        registry.add_check("mentions", lambda answer, value: True)


def test_a_class_needs_a_key():
    with pytest.raises(SettingsError, match="has no key"):
        Registry().add(type("Nameless", (Check,), {}))
