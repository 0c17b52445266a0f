"""The shapes that a document of cases may have, a skill's `test_cases` among them."""

from pytest_llmeval.core.node import Mistake, Node, noting
from pytest_llmeval.loading.case_keys import INPUT_KEYS

FILE_KEYS = ("suite", "defaults", "cases", "cases_from", "fields", "metrics", "persona", "model")

EXPECTED = "expected_behavior"
"""The key of such a case, and the name of the criterion that it becomes."""

SKILL_FILE_KEYS = ("test_cases", "skill", "version", "description", "suite", "defaults", "metrics")
_KEPT_AS_METADATA = ("name", EXPECTED)


def with_lone_cases_listed(documents: list[Node]) -> list[Node]:
    """Join several documents of one case each into one list."""
    if len(documents) > 1 and all(map(_is_case, documents)):
        return [documents[0].with_value(documents)]
    return documents


def _is_case(node: Node) -> bool:
    return "cases" not in node.fields and not node.fields.keys().isdisjoint(INPUT_KEYS)


def file_fields(document: Node, mistakes: list[Mistake]) -> dict[str, Node]:
    """Give a document of any shape as the keys of a suite, or nothing if it has no cases."""
    if not isinstance(document.value, dict):
        return {"cases": _list_of_cases(document)}
    fields = {key: node for key, node in document.value.items() if key != "$schema"}
    if "test_cases" in fields:
        fields = _skill_fields(fields, mistakes)
    if _is_case(document):
        fix = 'Put "- " before it, or in JSON, [ ] around it.'
        raise document.mistake("a case stands outside any list", fix)
    unknown = [node.unknown_key(FILE_KEYS) for key, node in fields.items() if key not in FILE_KEYS]
    mistakes += unknown
    if fields.keys().isdisjoint(("cases", "cases_from", "persona")):
        if not unknown:
            fix = 'Add "cases": "suite" and "defaults" do not reach past a "---".'
            mistakes.append(document.mistake('no "cases"', fix))
        return {}
    if "fields" in fields and "cases_from" not in fields:
        fix = 'It says how to read the rows of "cases_from". Add that, or remove it.'
        mistakes.append(fields["fields"].mistake('"fields" has no "cases_from"', fix))
    if "defaults" in fields and not isinstance(fields["defaults"].value, dict):
        defaults = fields.pop("defaults")
        mistakes.append(defaults.mistake('"defaults" is not a mapping', "Write key: value."))
    if "cases" in fields:
        _list_of_cases(fields["cases"])
    return fields


def _list_of_cases(node: Node) -> Node:
    if not isinstance(node.value, list):
        raise node.mistake("the cases are not a list", 'Start each one with "- ".')
    return node


def _skill_fields(fields: dict[str, Node], mistakes: list[Mistake]) -> dict[str, Node]:
    mistakes += [
        n.unknown_key(SKILL_FILE_KEYS) for key, n in fields.items() if key not in SKILL_FILE_KEYS
    ]
    listed = fields["test_cases"]
    if not isinstance(listed.value, list):
        raise listed.mistake('"test_cases" is not a list', "Give a list of cases.")
    cases = []
    for row in listed.value:
        with noting(mistakes):
            cases.append(_as_case(row))
    shared = {key: fields[key] for key in ("suite", "defaults", "metrics") if key in fields}
    return shared | {"cases": listed.with_value(cases)}


def _as_case(row: Node) -> Node:
    """Turn a skill's test case into a case. Other keys are passed on, to be read or refused."""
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
