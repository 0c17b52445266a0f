"""A test's assertions as our checks, with their sets, weights and threshold."""

import itertools
import re
from collections.abc import Sequence
from typing import Any

from msgspec import Struct

from pytest_llmeval.core.node import Mistake, Node
from pytest_llmeval.core.result import reaches
from pytest_llmeval.errors import suggestion
from pytest_llmeval.loading.diagnostics import Diagnostics
from pytest_llmeval.loading.yaml_format import read_yaml
from pytest_llmeval.tools.importing.listing import TYPES
from pytest_llmeval.tools.importing.regexes import carried_schema, python_regex
from pytest_llmeval.tools.importing.sources import (
    DATA_SUFFIXES,
    ImportLog,
    Sources,
    json_of,
    names_a_file,
    noting,
    present,
    text_of,
    unknown_keys,
    value_of,
)
from pytest_llmeval.tools.importing.templates import Scope, literal

_KEYS = ("type", "value", "threshold", "weight", "metric", "provider", "description")
_KEYS_THAT_CHANGE_IT = (
    "transform",
    "contextTransform",
    "rubricPrompt",
    "config",
    "normalizeUnicode",
)
_CONTAINS = re.compile(r"(i?)contains(?:-(any|all))?")
_LIMITS = {"latency": "max_latency_ms", "cost": "max_cost"}
_LISTED = re.compile(r'\s*"((?:\\["\\]|""|[^"])*)"\s*(?:,|$)|([^,]+)')
_INSTEAD = {
    **dict.fromkeys(
        ("javascript", "python", "ruby", "webhook"), "Register a check in conftest.py."
    ),
    **dict.fromkeys(("factuality", "g-eval", "model-graded-closedqa"), 'Try "rubric".'),
    **dict.fromkeys(("rouge-n", "rouge-l", "bleu", "gleu"), 'Try "metric: rouge_l".'),
}

_SET_KEYS = ("type", "assert", "threshold", "weight", "metric", "description")
_LARGEST_SET = 6


class ImportedCheck(Struct):
    body: dict[str, Any]
    """A matcher, or else the `targets` of a similarity."""
    wanted: bool
    weight: float
    threshold: float | None
    """Of a check that is graded."""
    tag: str = ""


class Reader(Struct, frozen=True):
    sources: Sources
    scope: Scope

    def read(self, node: Node) -> ImportedCheck:
        fields, name = present(node), node.required("type").text()
        kind = name.removeprefix("not-").removesuffix(":cosine")
        threshold = fields["threshold"].number(0) if "threshold" in fields else None
        body = self._body(kind, node, threshold)
        for key, field in fields.items():
            if key in _KEYS_THAT_CHANGE_IT:
                raise field.mistake(f'the "{key}" of an assertion')
            if key not in _KEYS:
                raise field.unknown_key(_KEYS)
        if kind == "similar" and threshold is None:
            threshold = 0.75
        return ImportedCheck(
            body,
            wanted=not name.startswith("not-"),
            weight=weight_of(node),
            threshold=threshold if kind in ("similar", "llm-rubric") else None,
            tag=self.scope.carry(fields["metric"].text(), node) if "metric" in fields else "",
        )

    def _body(self, kind: str, node: Node, threshold: float | None) -> dict[str, Any]:
        if contains := _CONTAINS.fullmatch(kind):
            given, ignore = node.required("value"), "case" if contains[1] else "nothing"
            if not contains[2]:
                return {"contains": self._text(given), "ignore": ignore}
            return {contains[2]: [{"contains": t} for t in self._texts(given)], "ignore": ignore}
        match kind:
            case "equals":
                given = node.required("value")
                if isinstance(value := self._value(given), dict | list | None):
                    return {"equals_json": literal(value)}
                return {"equals": self._text(given, may_be_empty=True), "ignore": "nothing"}
            case "starts-with":
                return {"starts_with": self._text(node.required("value")), "ignore": "nothing"}
            case "regex":
                self._text(given := node.required("value"))
                return {"regex": literal(python_regex(text_of(self._value(given)), given))}
            case "levenshtein":
                edits = 5 if threshold is None else int(threshold)
                return {"near": {"text": self._text(node.required("value")), "edits": edits}}
            case "is-json":
                return {"is_json": self._schema(node)}
            case "contains-json":
                return {"contains_json": self._schema(node), "ignore": "syntax"}
            case "similar":
                given = node.required("value")
                is_list = isinstance(self._value(given), list)
                return {"targets": self._texts(given) if is_list else [self._text(given)]}
            case "llm-rubric":
                value = self._value(given := node.required("value"))
                is_data = isinstance(value, dict | list)
                return {"judge": literal(json_of(value)) if is_data else self._text(given)}
            case "latency" | "cost":
                return {_LIMITS[kind]: node.required("threshold").number(0)}
        place = node.required("type")
        if kind.partition(":")[0] in (*TYPES.split(), "select-best", "max-score", "promptfoo"):
            raise place.mistake(f'the assertion "{place.value}"', _INSTEAD.get(kind, ""))
        guess = suggestion(kind, TYPES.split())
        fix = guess if guess.startswith("Did") else ""
        raise place.mistake(f'unknown assertion "{place.value}"', fix)

    def _value(self, node: Node) -> Any:
        """Give an assertion's value, with its file read or its template filled in."""
        if isinstance(node.value, list):
            return [self._value(n) if isinstance(n.value, str) else value_of(n) for n in node.value]
        if names_a_file(node) or str(node.value).startswith("package:"):
            path = self.sources.path(node)
            if path.suffix in DATA_SUFFIXES:
                return value_of(self.sources.document(path))
            text = self.sources.text(path)
            # promptfoo fills these in as it reads the tests, and so takes them as if typed there.
            as_typed = self.sources.is_in_included_data(node)
            return self.scope.render(text, node) if as_typed else text.strip()
        value = value_of(node)
        return self.scope.render(value, node) if isinstance(value, str) else value

    def _text(self, node: Node, *, may_be_empty: bool = False) -> str:
        value = self._value(node)
        if isinstance(value, dict | list):
            raise node.mistake("the value is not text", 'Put quotes around it, or use "-any".')
        if re.search("[\a\b\f\v]", text_of(value)):
            fix = 'In double quotes, "\\b" is one. Use single quotes.'
            raise node.mistake("the value holds a control character", fix)
        if value in ("", None) and not may_be_empty:
            raise node.mistake("the value is empty", "Give it text.")
        if isinstance(value, str) and value.strip() and not names_a_file(node):
            return self.scope.carry(str(node.value), node)
        return str(literal(text_of(value)))

    def _texts(self, node: Node) -> list[str]:
        if isinstance(node.value, list):
            texts = [self._text(item) for item in node.value]
        elif isinstance(value := self._value(node), list):
            texts = literal([text_of(item) for item in value])
        elif isinstance(value, str):
            texts = literal(_split(value))
        else:
            raise node.mistake("the value is no list")
        if not texts:
            raise node.mistake("the value is empty", "Give it text.")
        return texts

    def _schema(self, node: Node) -> Any:
        given = present(node).get("value")
        if given is None or not (schema := self._value(given)):
            return True
        if isinstance(schema, str):
            documents = read_yaml(schema, given.file, [], Diagnostics([], []))
            schema = value_of(documents[0]) if documents else None
        return literal(carried_schema(schema, given))


def weight_of(node: Node) -> float:
    return node.required("weight").number(0) if "weight" in present(node) else 1.0


def _split(text: str) -> list[str]:
    """Split text at commas, except within double quotes."""
    return [
        item[2].strip() if item[1] is None else re.sub(r'\\(["\\])|"(")', r"\1\2", item[1])
        for item in _LISTED.finditer(text)
        if item[1] is not None or item[2].strip()
    ]


_LIMIT_KEYS = ("max_latency_ms", "max_cost")


class Grading:
    def __init__(self, reader: Reader, log: ImportLog, losses: list[Mistake]) -> None:
        self._reader = reader
        self._log = log
        self._losses = losses

    def keys(self, assertions: Sequence[Node], threshold: Node | None) -> dict[str, Any]:
        if threshold is None and len(assertions) == 1 and _is_set(assertions[0]):
            threshold = present(assertions[0]).get("threshold")
        keys = _as_keys(self._checks(assertions, by_score=threshold is not None), bool(threshold))
        if threshold is not None:
            keys["min_score"] = threshold.number(0, 1)
            if not keys["min_score"]:
                self._log.note(threshold, "a threshold of 0 passes every answer")
        return keys

    def _checks(self, assertions: Sequence[Node], *, by_score: bool) -> list[ImportedCheck]:
        checks: list[ImportedCheck] = []
        for node in assertions:
            with noting(self._losses):
                if weight_of(node) == 0 and (by_score or not _is_set(node)):
                    self._log.note(node, "an assertion of weight 0 cannot fail, and is left out")
                elif _is_set(node):
                    checks += self._set(node, by_score)
                else:
                    checks.append(check := self._reader.read(node))
                    self._note_differences(check, node, by_score)
        return checks

    def _note_differences(self, check: ImportedCheck, node: Node, by_score: bool) -> None:
        if "judge" in check.body and not check.wanted and (by_score or check.threshold):
            self._log.note(node, '"not-llm-rubric" becomes a yes or no, with no score between')

    def _set(self, node: Node, by_score: bool) -> list[ImportedCheck]:
        """Carry over an `assert-set`.

        Under a test's threshold only a set's score counts, and so its own threshold does not.
        """
        self._losses += unknown_keys(node, _SET_KEYS)
        threshold = None if by_score else present(node).get("threshold")
        members = self._checks(
            node.required("assert").items(), by_score=by_score or bool(threshold)
        )
        weight, total = weight_of(node) or 1.0, sum(member.weight for member in members)
        if not members and (by_score or threshold):
            raise node.mistake("an assert-set with nothing left to score")
        for member in members:
            member.weight /= total
        if threshold:
            return [ImportedCheck(_enough_of(members, threshold), True, weight, None)]
        for member in members:
            member.weight *= weight
        return members


def _is_set(node: Node) -> bool:
    return isinstance(node.value, dict) and node.required("type").value == "assert-set"


def _enough_of(members: list[ImportedCheck], threshold: Node) -> dict[str, Any]:
    """Any of the smallest groups whose weight reaches the threshold."""
    if len(members) > _LARGEST_SET or any({"judge", "targets"} & m.body.keys() for m in members):
        problem = "the threshold of an assert-set that is large or graded by a model"
        raise threshold.mistake(problem, 'Make the set a case of its own, with "min_score".')
    least, groups = threshold.number(0, 1), list[tuple[int, ...]]()
    if not least:
        raise threshold.mistake("an assert-set that cannot fail", "Remove it.")
    for size in range(1, len(members) + 1):
        for group in itertools.combinations(range(len(members)), size):
            is_enough = reaches(sum(members[place].weight for place in group), least)
            if is_enough and not any({*smaller} <= {*group} for smaller in groups):
                groups.append(group)
    bodies = [member.body if member.wanted else {"not": member.body} for member in members]
    options = [{"all": [bodies[p] for p in g]} if g[1:] else bodies[g[0]] for g in groups]
    return {"any": options} if options[1:] else options[0]


def _as_keys(checks: list[ImportedCheck], by_score: bool) -> dict[str, Any]:
    keys: dict[str, Any] = {}
    similar, graded = [], []
    for check in checks:
        kind = next(iter(check.body))
        if kind == "targets":
            similar.append(check)
        elif kind == "judge" and check.wanted and (by_score or check.threshold is not None):
            graded.append(check)
        elif kind in _LIMIT_KEYS and kind not in keys and check.wanted and check.weight == 1:
            keys |= check.body
        else:
            matcher = check.body | _weight(check.weight) | ({"tag": check.tag} if check.tag else {})
            keys.setdefault("must" if check.wanted else "must_not", []).append(matcher)
    return keys | _similarity(similar) | _rubric(graded)


def _weight(weight: float) -> dict[str, float]:
    return {} if weight == 1 else {"weight": float(f"{weight:.12g}")}


def _similarity(checks: list[ImportedCheck]) -> dict[str, Any]:
    if len(checks) == 1 and checks[0].wanted and checks[0].weight == 1:
        return checks[0].body | {"similarity": checks[0].threshold}
    listed = [
        check.body
        | {"threshold" if check.wanted else "at_most": check.threshold}
        | _weight(check.weight)
        for check in checks
    ]
    return {"similarity": listed} if listed else {}


def _rubric(checks: list[ImportedCheck]) -> dict[str, Any]:
    if not checks:
        return {}
    lightest = min(check.weight for check in checks)
    criteria = [{"description": c.body["judge"]} | _weight(c.weight / lightest) for c in checks]
    marks = [0.5 if check.threshold is None else check.threshold for check in checks]
    for criterion, mark in zip(criteria, marks, strict=True) if checks[1:] else ():
        criterion["pass_threshold"] = mark
    weight = _weight(sum(check.weight for check in checks))
    return {"rubric": {"criteria": criteria, "threshold": min(marks)} | weight}
