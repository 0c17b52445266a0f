"""A test's checks as the keys of a case, with their sets, weights, transforms and threshold."""

import itertools
from collections.abc import Sequence
from typing import Any

from pytest_llmeval.core.node import Mistake, Node
from pytest_llmeval.core.result import reaches
from pytest_llmeval.promptfoo.importing.assertions import (
    SCRIPTS,
    ImportedCheck,
    Reader,
    consistent_with,
    weight_of,
)
from pytest_llmeval.promptfoo.importing.sources import ImportLog, noting, present, unknown_keys

_SET_KEYS = ("type", "assert", "threshold", "weight", "metric", "description")
_LARGEST_SET = 6
_NO_MATCHERS = {"judge", "targets", "correct", "grounded", *SCRIPTS}
_LIMIT_KEYS = ("max_latency_ms", "max_cost")


class Grading:
    def __init__(self, reader: Reader, log: ImportLog, losses: list[Mistake]) -> None:
        self._reader = reader
        self._log = log
        self._losses = losses

    def keys(self, assertions: Sequence[Node], threshold: Node | None) -> dict[str, Any]:
        if threshold is None and len(assertions) == 1 and _is_set(assertions[0]):
            threshold = present(assertions[0]).get("threshold")
        checks = self._checks(assertions, by_score=threshold is not None)
        keys = _by_transform(checks, bool(threshold))
        if context := next((check.context for check in checks if check.context), None):
            keys["context"] = context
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
            body = _enough_of(members, threshold)
            return [ImportedCheck(body, True, weight, None, steps=members[0].steps)]
        for member in members:
            member.weight *= weight
        return members


def _is_set(node: Node) -> bool:
    return isinstance(node.value, dict) and node.required("type").value == "assert-set"


def _enough_of(members: list[ImportedCheck], threshold: Node) -> dict[str, Any]:
    """Any of the smallest groups whose weight reaches the threshold."""
    differs = any(_NO_MATCHERS & m.body.keys() or m.steps != members[0].steps for m in members)
    if len(members) > _LARGEST_SET or differs:
        problem = "the threshold of an assert-set that is large, runs code or is graded by a model"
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


def _by_transform(checks: list[ImportedCheck], by_score: bool) -> dict[str, Any]:
    """Put the checks that see a changed answer under `transformed`, an item for each change."""
    groups: dict[tuple[tuple[str, ...], str], list[ImportedCheck]] = {}
    for check in checks:
        groups.setdefault((check.steps, check.context_by), []).append(check)
    keys = _as_keys(groups.pop(((), ""), []), by_score)
    for (steps, context_by), group in groups.items():
        how = {"by": list(steps) if steps[1:] else "".join(steps), "context_by": context_by}
        item = {key: value for key, value in how.items() if value} | _as_keys(group, by_score)
        keys.setdefault("transformed", []).append(item)
    return keys


def _as_keys(checks: list[ImportedCheck], by_score: bool) -> dict[str, Any]:
    keys: dict[str, Any] = {}
    similar, graded = [], []
    for check in checks:
        kind = next(iter(check.body))
        options = _weight(check.weight) | ({"tag": check.tag} if check.tag else {})
        if kind == "correct" and (kind in keys or not check.wanted):  # A case can have only one.
            kind, check.body = "judge", {"judge": consistent_with(*check.body["targets"])}
        if kind in SCRIPTS:
            item = check.body[kind] | ({} if check.wanted else {"negate": True}) | options
            keys.setdefault(kind, []).append(item if len(item) > 1 else item["value"])
        elif kind in ("correct", "grounded"):
            keys |= check.body | {kind: (check.body[kind] | options) or True}
        elif kind == "targets":
            similar.append(check)
        elif kind == "judge" and check.wanted and (by_score or check.threshold is not None):
            graded.append(check)
        elif kind in _LIMIT_KEYS and kind not in keys and check.wanted and check.weight == 1:
            keys |= check.body
        else:
            matcher = check.body | options
            keys.setdefault("must" if check.wanted else "must_not", []).append(matcher)
    return keys | _similarity(similar, "targets" in keys) | _rubric(graded)


def _weight(weight: float) -> dict[str, float]:
    return {} if weight == 1 else {"weight": float(f"{weight:.12g}")}


def _similarity(checks: list[ImportedCheck], targets_taken: bool) -> dict[str, Any]:
    if len(checks) == 1 and checks[0].wanted and checks[0].weight == 1 and not targets_taken:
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
