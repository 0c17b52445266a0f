"""A skill's `{test_cases: [...]}` file, as the keys of a suite."""

from __future__ import annotations

from pytest_llmeval.node import Mistake, Node

EXPECTED = "expected_behavior"
"""The key of such a case, and the name of the criterion that it becomes."""

SKILL_FILE_KEYS = ("test_cases", "skill", "version", "description", "suite", "defaults", "metrics")
_KEPT_AS_METADATA = ("name", EXPECTED)


def skill_fields(fields: dict[str, Node], mistakes: list[Mistake]) -> dict[str, Node]:
    mistakes += [
        n.unknown_key(SKILL_FILE_KEYS) for key, n in fields.items() if key not in SKILL_FILE_KEYS
    ]
    listed = fields["test_cases"]
    if not isinstance(listed.value, list):
        raise listed.mistake('"test_cases" is not a list', "Give a list of cases.")
    cases = []
    for row in listed.value:
        try:
            cases.append(_as_case(row))
        except Mistake as mistake:
            mistakes.append(mistake)
    shared = {key: fields[key] for key in ("suite", "defaults", "metrics") if key in fields}
    return shared | {"cases": listed.with_value(cases)}


def _as_case(row: Node) -> Node:
    """Any other key is passed on, to be read or refused as in any case."""
    if not isinstance(row.value, dict):
        return row
    case = dict(row.value)
    if "workflow" in case:
        if "category" in case:
            raise case["category"].mistake('a case has both "workflow" and "category"', "Keep one.")
        case["category"] = case.pop("workflow")
    if kept := {key: case.pop(key) for key in _KEPT_AS_METADATA if key in case}:
        own = case["metadata"].mapping() if "metadata" in case else {}
        case["metadata"] = row.with_value(own | kept)
    if EXPECTED in kept and "rubric" not in case:
        expected = kept[EXPECTED]
        criterion = {"name": expected.with_value(EXPECTED), "description": expected}
        case["rubric"] = expected.with_value([expected.with_value(criterion)])
    if (files := case.get("fixture_files")) and (files.is_null or not files.value):
        del case["fixture_files"]
    return row.with_value(case)
