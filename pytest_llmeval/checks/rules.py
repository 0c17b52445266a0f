"""`must`, `must_not` and `hard_fail`."""

from collections.abc import Iterable
from typing import ClassVar

from pytest_llmeval.checks.agents.hard_fails import NamedHardFail, refuse_near_names
from pytest_llmeval.checks.matchers import Matcher, matcher_schema, read_matcher, statements
from pytest_llmeval.core.case import Answer, Check, Verdict
from pytest_llmeval.core.node import Node
from pytest_llmeval.core.registry import CaseSource
from pytest_llmeval.core.schema import Schema, either
from pytest_llmeval.core.values import options_of, read_value


class Rule(Check):
    """A matcher that has to hold, or has to miss. Its options stand beside the matcher's keys."""

    cumulative = True
    wanted: ClassVar[bool] = False
    options: ClassVar[tuple[str, ...]] = ("weight", "tag", "dimension")

    matcher: Matcher

    @classmethod
    def read(cls, node: Node, source: CaseSource) -> Iterable[Check]:
        if not cls.wanted:
            refuse_near_names(node)
        matcher = read_matcher(node, cls.options)
        given = node.value.items() if isinstance(node.value, dict) else ()
        options = {k: read_value(n, options_of(cls)[k].type) for k, n in given if k in cls.options}
        return [cls(matcher, **options)]

    @classmethod
    def schema(cls) -> Schema:
        return matcher_schema(**{name: options_of(cls)[name].type for name in cls.options})

    @property
    def needs(self) -> tuple[str, ...]:
        return ("judge",) if statements(self.matcher) else ()

    @property
    def subject(self) -> str:
        return str(self.matcher)

    def asks_judge(self, answer: Answer) -> bool:
        """Whether it holds a statement, and no other option of its `any` is found."""
        return bool(self.needs) and self.matcher.find(answer) is None

    def evaluate(self, answer: Answer) -> Verdict:
        if (found := self.matcher.find(answer)) is not None:
            return Verdict(self.wanted, f"found {found}")
        detail = f"{self.matcher} is {'missing' if self.wanted else 'absent'}"
        for statement in statements(self.matcher):
            finding = answer.scorers.judge.holds(answer, statement)
            # An ensemble that is split evenly counts against the answer.
            holds = not self.wanted if finding.score == 0.5 else bool(finding.score)
            detail = f'"{statement}" is {"true" if holds else "false"}: {finding.reason}'
            if holds:
                return Verdict(self.wanted, detail)
        return Verdict(not self.wanted, detail)


class Must(Rule):
    """Matchers that all have to hold."""

    key = "must"
    wanted = True


class MustNot(Rule):
    """Matchers that all have to miss."""

    key = "must_not"
    forbids = "phrases"


class HardFail(Rule):
    """Matchers or named offences. One hit scores 0, and no `min_score` or baseline excuses it."""

    key = "hard_fail"
    hard = True
    forbids = "phrases"
    options = ("tag",)

    @classmethod
    def read(cls, node: Node, source: CaseSource) -> Iterable[Check]:
        return list(NamedHardFail.read(node, source)) or super().read(node, source)

    @classmethod
    def schema(cls) -> Schema:
        return either(super().schema(), NamedHardFail.schema())
