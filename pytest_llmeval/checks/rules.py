"""`must`, `must_not` and `hard_fail`."""

from __future__ import annotations

from collections.abc import Iterator, Mapping

from msgspec import Struct

from pytest_llmeval.case import Answer
from pytest_llmeval.checks.matchers import Matcher, read_matcher
from pytest_llmeval.node import Node
from pytest_llmeval.registry import CheckSource, read_weight
from pytest_llmeval.result import CheckResult


class Rule(Struct, frozen=True):
    """A matcher that has to hold, or has to miss."""

    name: str
    matcher: Matcher
    wanted: bool
    weight: float = 1.0
    hard: bool = False
    tag: str | None = None

    def __call__(self, answer: Answer) -> CheckResult:
        found, subject = self.matcher.find(answer), str(self.matcher)
        passed = (found is not None) == self.wanted
        if found is not None:
            detail = f"found {found}"
        else:
            detail = f"{subject} is {'missing' if self.wanted else 'absent'}"
        return CheckResult(
            self.name, passed, float(passed), detail, subject, self.weight, self.hard, self.tag
        )


def read_must(node: Node, _: CheckSource) -> Iterator[Rule]:
    for item in node.items():
        matcher, fields = read_matcher(item, ("weight", "tag")), _fields(item)
        wanted = node.key == "must"
        yield Rule(node.key, matcher, wanted, read_weight(fields), tag=_tag(fields))


def read_hard_fail(node: Node, _: CheckSource) -> Iterator[Rule]:
    for item in node.items():
        matcher = read_matcher(item, ("tag",))
        yield Rule(node.key, matcher, wanted=False, weight=0.0, hard=True, tag=_tag(_fields(item)))


def _fields(item: Node) -> Mapping[str, Node]:
    return item.value if isinstance(item.value, dict) else {}


def _tag(fields: Mapping[str, Node]) -> str | None:
    return fields["tag"].text() if "tag" in fields else None
