"""A JSON Schema of case files, for editors. The loader is stricter, and has the last word."""

from __future__ import annotations

from collections.abc import Iterable

from pytest_llmeval.core.registry import Registry
from pytest_llmeval.loading.case_reader import known_keys
from pytest_llmeval.loading.dialogue import TURN_PROMPT_KEYS
from pytest_llmeval.loading.persona import PERSONA_KEYS
from pytest_llmeval.loading.schema.case_keys import KEYS, MATCHER
from pytest_llmeval.loading.schema.parts import (
    ANYTHING,
    DEFINITIONS,
    FLAG,
    NULL,
    TEXT,
    TEXTS,
    Shape,
    described,
    either,
    keys,
    listed,
    one_of,
    ref,
    some,
)

_UNDESCRIBED = ("A check that a plugin or conftest.py registers.", ANYTHING)
_NUMBER: Shape = {"type": "number"}


def case_file_schema(registry: Registry) -> Shape:
    names = sorted(known_keys(registry))
    checks = ["targets", *registry.checks, *registry.companions]
    definitions = {
        **DEFINITIONS,
        "case": _mapping(names),
        "turn": _mapping(checks, **dict.fromkeys(TURN_PROMPT_KEYS, TEXT)),
        "fields": keys(**dict.fromkeys(names, ANYTHING)),
        "matcher": MATCHER,
        "metric": one_of(registry.metrics),
        "suite-metric": one_of(registry.suite_metrics),
        "limits": either(NULL, FLAG, _NUMBER, keys(min=_NUMBER, max=_NUMBER)),
        **{f"key.{name}": described(*KEYS.get(name, _UNDESCRIBED)) for name in names},
    }
    # Not "anyOf", for which an editor marks the whole file in place of the misspelt key.
    return {
        "$schema": "http://json-schema.org/draft-07/schema#",
        "title": "Cases of pytest-llmeval",
        "type": ["array", "object"],
        "items": ref("case"),
        "properties": _suite_keys(registry, names),
        "additionalProperties": False,
        "definitions": definitions,
    }


def _mapping(names: Iterable[str], **more: Shape) -> Shape:
    return keys(**{name: ref(f"key.{name}") for name in names}, **more)


def _suite_keys(registry: Registry, names: Iterable[str]) -> dict[str, Shape]:
    case_import = keys("file", file=TEXT, ids=TEXTS, tags=TEXTS, fields=ref("fields"))
    skill_case = _mapping(names, workflow=TEXT, name=TEXT, expected_behavior=TEXT)
    name, limits = ref("suite-metric"), ref("limits")
    metric = either(
        name,
        keys("name", name=name, min=_NUMBER, max=_NUMBER),
        keys(**dict.fromkeys(registry.suite_metrics, limits)),
    )
    return {
        "$schema": TEXT,
        "test_cases": described("The cases of a skill.", listed(skill_case)),
        **dict.fromkeys(("skill", "version", "description"), ANYTHING),
        "suite": described("The suite's name. By default, the file's.", TEXT),
        "defaults": described(
            "Keys that every case takes.", _mapping(n for n in names if n != "id")
        ),
        "cases": described("One case is one test.", listed(ref("case"))),
        "cases_from": described("Files to take cases from.", some(either(TEXT, case_import))),
        "fields": described("For each key, a column of cases_from, or a template.", ref("fields")),
        "metrics": described("Figures of the suite as a whole, and their limits.", some(metric)),
        "persona": described(
            "A character, or the file that holds it.",
            either(TEXT, keys(**dict.fromkeys(PERSONA_KEYS, ANYTHING))),
        ),
    }
