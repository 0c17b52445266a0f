"""`no_worse_than`: the judge compares the answer with another, in both orders.

Judges lean towards one position. Adding up the log-odds of the two orders cancels that.
"""

import difflib
import math
from collections.abc import Iterable

from msgspec import structs

from pytest_llmeval.core.case import Case
from pytest_llmeval.core.check import Answer, CaseSource, Check, Verdict
from pytest_llmeval.core.node import Node
from pytest_llmeval.core.reply import Reply
from pytest_llmeval.core.result import CheckResult, Preference
from pytest_llmeval.errors import NotRunError

BASELINE = "baseline"
NO_BASELINE_ANSWER = "no_worse_than has no baseline answer to compare with"

_LEAST_LEAD = math.log(0.6 / 0.4)
"""A preference of less than 60 to 40 is a tie."""


class NoWorseThan(Check):
    """The judge does not prefer another answer: that of the `baseline`, or this text."""

    key = "no_worse_than"
    needs = ("judge",)

    value: str
    _other: str | None = None
    _is_first_save: bool = False

    def bind(self, node: Node, source: CaseSource) -> Iterable[Check]:
        if self.value == BASELINE:
            return [self]
        given = node.option("value")
        # Any answer would beat such a word, and so pass.
        if given.as_flag() or difflib.get_close_matches(self.value.lower(), [BASELINE], 1, 0.8):
            fix = f'Write "{BASELINE}", or the text of an answer to compare with.'
            raise node.mistake(f'"{self.key}" is "{self.value}"', fix)
        is_off = given.bare and (given.is_null or given.as_flag() is False)
        return [] if is_off else [structs.replace(self, _other=self.value)]

    def asks_judge(self, answer: Answer) -> bool:
        return self._other is not None and self._other.strip() != answer.text.strip()

    def __call__(self, answer: Answer) -> CheckResult:
        if self._other is None:
            if not self._is_first_save:
                raise NotRunError(NO_BASELINE_ANSWER)
            return self._result(self.key, Verdict(True, "its answer is the first to be saved"))
        preference, why = self._compare(answer, self._other)
        # A tie scores as a win does, or the gate would see a drop from the baseline's own 1.
        result = self._result(self.key, Verdict(preference != "loss", f"{preference}: {why}"))
        return structs.replace(result, preference=preference)

    def _compare(self, answer: Answer, other: str) -> tuple[Preference, str]:
        if not self.asks_judge(answer):
            return "tie", "the answers are the same"
        judge = answer.scorers.judge
        as_first = judge.prefers_first(answer, answer.text, other)
        as_second = judge.prefers_first(answer, other, answer.text)
        lead = (_log_odds(as_first.score) - _log_odds(as_second.score)) / 2
        if lead > _LEAST_LEAD:
            return "win", f"this one is preferred. With it first: {as_first.reason}"
        if lead < -_LEAST_LEAD:
            return "loss", f"the other is preferred. With this one first: {as_first.reason}"
        return "tie", "over both orders, the judge prefers neither"


def _log_odds(probability: float | None) -> float:
    bounded = min(max(0.5 if probability is None else probability, 1e-4), 1 - 1e-4)
    return math.log(bounded / (1 - bounded))


def with_baseline_answer(case: Case, saved: str | None, *, saving: bool) -> Case:
    """Give `no_worse_than: baseline` the saved answer. With none, a run that is saving passes."""
    if not any(isinstance(check, NoWorseThan) for check in case.checks):
        return case
    other = None if saved is None else Reply(saved).answer
    checks = list(case.checks)
    for place, check in enumerate(checks):
        if isinstance(check, NoWorseThan) and check.value == BASELINE:
            checks[place] = structs.replace(check, _other=other, _is_first_save=saving)
    return structs.replace(case, checks=tuple(checks))
