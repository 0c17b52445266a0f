"""`must`, `must_not` and `hard_fail`."""

from __future__ import annotations

from collections.abc import Iterator, Mapping

from msgspec import Struct

from pytest_llmeval.checks.agents.hard_fails import (
    NamedHardFail,
    read_named_hard_fail,
    refuse_near_names,
)
from pytest_llmeval.checks.matchers import Matcher, read_matcher, statements
from pytest_llmeval.core.case import Answer
from pytest_llmeval.core.node import Node
from pytest_llmeval.core.registry import CheckSource, read_weight
from pytest_llmeval.core.result import CheckResult


class Rule(Struct, frozen=True):
    """A matcher that has to hold, or has to miss."""

    name: str
    matcher: Matcher
    wanted: bool
    weight: float = 1.0
    hard: bool = False
    tag: str | None = None
    dimension: str | None = None

    @property
    def scorer(self) -> str:
        return "judge" if statements(self.matcher) else ""

    @property
    def label(self) -> str:
        return f"{self.name} {self.matcher}"

    def settled_without_judge(self, answer: Answer) -> bool:
        """So it is when another option of an `any` is found."""
        return self.matcher.find(answer) is not None

    def __call__(self, answer: Answer) -> CheckResult:
        found, detail = self._search(answer)
        passed, subject = found == self.wanted, str(self.matcher)
        return CheckResult(
            self.name,
            passed,
            float(passed),
            detail,
            subject,
            self.weight,
            self.hard,
            self.tag,
            dimension=self.dimension,
        )

    def _search(self, answer: Answer) -> tuple[bool, str]:
        if (found := self.matcher.find(answer)) is not None:
            return True, f"found {found}"
        detail = f"{self.matcher} is {'missing' if self.wanted else 'absent'}"
        for statement in statements(self.matcher):
            finding = answer.scorers.judge.holds(answer, statement)
            # An ensemble that is split evenly counts against the answer.
            holds = not self.wanted if finding.score == 0.5 else bool(finding.score)
            detail = f'"{statement}" is {"true" if holds else "false"}: {finding.reason}'
            if holds:
                return True, detail
        return False, detail


def read_must(node: Node, _: CheckSource) -> Iterator[Rule]:
    wanted = node.key == "must"
    for item in node.items():
        if not wanted:
            refuse_near_names(item)
        matcher, fields = read_matcher(item, ("weight", "tag", "dimension")), _fields(item)
        tag, dimension = _text(fields, "tag"), _text(fields, "dimension")
        yield Rule(node.key, matcher, wanted, read_weight(fields), tag=tag, dimension=dimension)


def read_hard_fail(node: Node, source: CheckSource) -> Iterator[Rule | NamedHardFail]:
    for item in node.items():
        if named := read_named_hard_fail(item, source):
            yield named
            continue
        refuse_near_names(item)
        matcher, tag = read_matcher(item, ("tag",)), _text(_fields(item), "tag")
        yield Rule(node.key, matcher, wanted=False, weight=0.0, hard=True, tag=tag)


def _fields(item: Node) -> Mapping[str, Node]:
    return item.value if isinstance(item.value, dict) else {}


def _text(fields: Mapping[str, Node], key: str) -> str | None:
    return fields[key].text() if key in fields else None
