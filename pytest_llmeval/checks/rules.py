"""`must`, `must_not` and `hard_fail`."""

from collections.abc import Iterable
from typing import ClassVar

from pytest_llmeval.checks.agents.hard_fails import NamedHardFail, refuse_near_names
from pytest_llmeval.checks.matchers import (
    Matcher,
    Not,
    Statement,
    has_negation,
    matcher_schema,
    read_matcher,
    statements,
)
from pytest_llmeval.core.check import Answer, Check, Verdict
from pytest_llmeval.core.node import Node
from pytest_llmeval.core.registry import CaseSource
from pytest_llmeval.core.result import reaches
from pytest_llmeval.core.schema import Schema, either
from pytest_llmeval.core.values import Share, options_of, read_value


class Rule(Check):
    """A matcher that has to hold, or has to miss. Its options stand beside the matcher's keys."""

    cumulative = True
    wanted: ClassVar[bool] = False
    options: ClassVar[tuple[str, ...]] = ("weight", "tag", "dimension", "threshold")

    matcher: Matcher
    threshold: Share | None = None
    """The least score that a statement must get from the judge. Unset, more than 0.5."""

    @classmethod
    def read(cls, node: Node, source: CaseSource) -> Iterable[Check]:
        if not cls.wanted:
            refuse_near_names(node)
        matcher = read_matcher(node, cls.options)
        given = node.value.items() if isinstance(node.value, dict) else ()
        options = {k: read_value(n, options_of(cls)[k].type) for k, n in given if k in cls.options}
        if "threshold" in options and not statements(matcher):
            raise node.mistake('"threshold" stands beside no "judge"', "Remove it.")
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
        verdict = Verdict(
            not self.wanted, f"{self.matcher} is {'missing' if self.wanted else 'absent'}"
        )
        for statement in statements(self.matcher):
            verdict = self._judged(answer, statement)
            if verdict.passed == self.wanted:
                break
        return verdict

    def _judged(self, answer: Answer, statement: Statement) -> Verdict:
        """The score is the probability that the answer is as it should be."""
        finding = answer.scorers.judge.holds(answer, statement.text, expected=self.wanted)
        probability = finding.score or 0.0
        score = round(probability if self.wanted else 1 - probability, 4)
        # An ensemble that is split evenly counts against the answer.
        passed = score > 0.5 if self.threshold is None else reaches(score, self.threshold)
        truth = "true" if passed == self.wanted else "false"
        return Verdict(passed, f"{statement} is {truth}: {finding.reason}", score)


class Must(Rule):
    """Matchers that all have to hold."""

    key = "must"
    wanted = True

    @property
    def prohibits(self) -> bool:
        return isinstance(self.matcher, Not)

    @property
    def needs_whole_reply(self) -> bool:
        return has_negation(self.matcher)


class MustNot(Rule):
    """Matchers that all have to miss."""

    key = "must_not"
    forbids = "phrases"


class HardFail(Rule):
    """Matchers or named offences. One hit scores 0, and no `min_score` or baseline excuses it."""

    key = "hard_fail"
    hard = True
    forbids = "phrases"
    options = ("tag", "threshold")

    @classmethod
    def read(cls, node: Node, source: CaseSource) -> Iterable[Check]:
        return list(NamedHardFail.read(node, source)) or super().read(node, source)

    @classmethod
    def schema(cls) -> Schema:
        return either(super().schema(), NamedHardFail.schema())
