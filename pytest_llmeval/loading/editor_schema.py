"""The JSON Schema of case files, for editors. It is made from the keys' declarations."""

from collections.abc import Iterable
from typing import Any

from pytest_llmeval.core.registry import Registry
from pytest_llmeval.core.schema import (
    ANYTHING,
    DEFINITIONS,
    NULL,
    TEXT,
    Schema,
    array,
    either,
    mapping,
    one_of,
    ref,
    schema_of,
    some,
)
from pytest_llmeval.core.values import Names
from pytest_llmeval.loading.data_sets import CaseImport
from pytest_llmeval.loading.persona import PERSONA_KEYS
from pytest_llmeval.suite_metrics.reading import LIMITS, OPTIONS


def case_file_schema(registry: Registry) -> Schema:
    keys = dict(sorted(registry.keys.items()))
    on_turns = [name for name, key in keys.items() if key.of_a_check or name == "targets"]
    definitions = {
        **DEFINITIONS,
        **{name: schema_of(shape) for name, shape in registry.shapes.items()},
        "case": _case(keys),
        "turn": _case(on_turns, prompt=ref("key.prompt")),
        "fields": mapping(**dict.fromkeys(keys, Any)),
        "metric": one_of(registry.metrics),
        "suite-metric": one_of(registry.suite_metrics),
        **{
            f"key.{name}": _described(k.description, either(k.kind, NULL) if k.nullable else k.kind)
            for name, k in keys.items()
        },
    }
    # Not "anyOf", for which an editor marks the whole file in place of the misspelt key.
    return {
        "$schema": "http://json-schema.org/draft-07/schema#",
        "title": "Cases of pytest-llmeval",
        "type": ["array", "object"],
        "items": ref("case"),
        "properties": _suite_keys(registry),
        "additionalProperties": False,
        "definitions": definitions,
    }


def _case(names: Iterable[str], **more: Any) -> Schema:
    return mapping(**{name: ref(f"key.{name}") for name in names} | more)


def _described(description: str, shape: Any) -> Schema:
    # Draft 7 ignores what stands beside a "$ref".
    schema = schema_of(shape)
    return {"description": description, **({"allOf": [schema]} if "$ref" in schema else schema)}


def _suite_keys(registry: Registry) -> dict[str, Schema]:
    skill_case = _case(registry.keys, workflow=str, name=str, expected_behavior=str)
    limits = dict.fromkeys(LIMITS, float)

    def settings(options: Iterable[str]) -> Schema:
        return either(NULL, bool, float, mapping(**limits, **{o: OPTIONS[o] for o in options}))

    metric = either(
        ref("suite-metric"),
        mapping(**{name: settings(kind.options) for name, kind in registry.suite_metrics.items()}),
    )
    persona = either(str, mapping(**dict.fromkeys(PERSONA_KEYS, Any)))
    return {
        "$schema": TEXT,
        "test_cases": _described("The cases of a skill.", array(skill_case)),
        **dict.fromkeys(("skill", "version", "description"), ANYTHING),
        "suite": _described("The suite's name. By default, the file's.", str),
        "defaults": _described(
            "Keys that every case takes.", _case(name for name in registry.keys if name != "id")
        ),
        "model": _described("The model of this suite, or a list of them.", Names),
        "cases": _described("One case is one test.", array(ref("case"))),
        "cases_from": _described("Files to take cases from.", some(CaseImport)),
        "fields": _described("For each key, a column of cases_from, or a template.", ref("fields")),
        "metrics": _described("Metrics of the suite as a whole, and their limits.", some(metric)),
        "persona": _described("A character, or the file that holds it.", persona),
    }
