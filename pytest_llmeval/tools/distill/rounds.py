"""The rounds: run the cases, have the text rewritten, keep what does no harm, and stop."""

import itertools
from collections.abc import Callable, Sequence

from msgspec import structs

from pytest_llmeval.core.model import Model
from pytest_llmeval.core.result import CaseResult, reaches
from pytest_llmeval.core.settings.main import DistillSettings
from pytest_llmeval.core.statistics import Estimate
from pytest_llmeval.errors import ContextOverflowError, CostLimitError
from pytest_llmeval.tools.distill import proof
from pytest_llmeval.tools.distill.cases import Split
from pytest_llmeval.tools.distill.runner import CaseRunner
from pytest_llmeval.tools.distill.summary import Round, StopReason, Summary, mean_score
from pytest_llmeval.tools.distill.teacher import rewrite_request, unwrapped

_UNFINISHED = {"length": "cut off", "refusal": "refused", "content_filter": "refused"}


def stop_reason(history: Sequence[float], settings: DistillSettings) -> StopReason | None:
    target = settings.target_score
    if target is True:
        target = DistillSettings().target_score
    if target and reaches(max(history), target):
        return "target_score"
    changes = [abs(b - a) for a, b in itertools.pairwise(history)][-settings.patience :]
    if len(changes) == settings.patience and not reaches(max(changes), settings.min_change):
        return "converged"
    return "max_rounds" if len(history) >= settings.max_rounds else None


def trial_cases(results: Sequence[CaseResult], settings: DistillSettings) -> list[CaseResult]:
    """Gate 1's. Where there are too few to reach its ranks, it takes the last ones."""
    ranked = sorted(results, key=lambda result: -(result.score or 0.0))
    start = max(0, min(settings.gate1_rank - 1, len(ranked) - settings.gate1_cases))
    return ranked[start : start + settings.gate1_cases]


def fell(before: float, after: float, allowed: float) -> bool:
    return not reaches(after, before - allowed - 1e-6)  # Means are rounded to six places.


class Rounds:
    """Runs the rounds.

    Only `_measure` and the first round touch the held-out cases, and neither decides by them.
    """

    def __init__(
        self,
        summary: Summary,
        cases: Split,
        runner: CaseRunner,
        teacher: Model,
        settings: DistillSettings,
    ) -> None:
        self._summary = summary
        self._rounds = summary.rounds
        self._cases = cases
        self._runner = runner
        self._teacher = teacher
        self._journal = runner.journal
        self._settings = settings

    def run(self, original: str, round_ended: Callable[[Round], None]) -> None:
        summary = self._summary
        try:
            if not self._rounds:
                summary.add(Round(1, mean_score(self._train(original, 1)), "original", original))
                round_ended(self._rounds[-1])
            # Run now, so that it is known how much of the cost limit to keep back for the proof.
            self._runner.run(original, self._cases.held_out, 1, "held_out")
            while not (reason := self._stop_reason()):
                summary.add(self._next_round())
                round_ended(self._rounds[-1])
        except CostLimitError:
            reason = "max_cost"
        summary.stop_reason = reason
        if not self._rounds:
            raise CostLimitError("stopped at the cost limit before round 1 had ended")
        try:
            self._measure()
        except CostLimitError:
            summary.stop_reason = "max_cost"

    def _measure(self) -> None:
        first, best = self._rounds[0], self._summary.best
        before, after = (
            self._runner.run(r.text, self._cases.held_out, r.round, "held_out")
            for r in (first, best)
        )
        gain = proof.gain(before, after)
        if gain and best is first:
            gain = structs.replace(gain, change=Estimate(0.0, 0.0, 0.0))
        self._summary.gain = gain
        self._summary.overfitted = proof.overfitted(best.score - first.score, gain)

    def _stop_reason(self) -> StopReason | None:
        if reason := stop_reason(self._summary.score_history, self._settings):
            return reason
        journal, done = self._journal, range(1, len(self._rounds) + 1)
        dearest = max(journal.spent(n) - journal.spent(n, "held_out") for n in done)
        begun = journal.spent(len(self._rounds) + 1)
        needed = journal.spent() + max(0.0, dearest - begun) + journal.spent(1, "held_out")
        return "max_cost" if journal.limit is not None and needed > journal.limit else None

    def _train(self, text: str, number: int) -> list[CaseResult]:
        return self._runner.run(text, self._cases.training, number, "training")

    def _next_round(self) -> Round:
        number, last = len(self._rounds) + 1, self._rounds[-1]
        best = self._summary.best
        parent = best if last.outcome == "restored" else last
        results = self._train(parent.text, parent.round)
        self._journal.round, self._journal.stage = number, "rewrite"
        room = self._settings.teacher_max_tokens
        reply = self._teacher.answer(rewrite_request(parent.text, results, self._rounds, room))
        text = unwrapped(reply.answer, parent.text)
        try:
            why = self._flaw(text, reply.stop_reason) or self._trial(text, results, number)
            score = parent.score if why else mean_score(self._train(text, number))
        except ContextOverflowError:
            why, score = "the rewrite is too long for the student", parent.score
        if why:
            self._train(parent.text, number)
            return Round(number, score, "dropped", parent.text, parent.round, why, text)
        ended = Round(number, score, "kept", text, parent.round)
        if fell(parent.score, score, self._settings.gate2_drop):
            why = f"gate 2: it fell from {parent.score:.2f}, so round {best.round} is restored"
            return structs.replace(ended, outcome="restored", why=why)
        return ended

    def _flaw(self, text: str, stop_reason: str) -> str:
        if stop_reason in _UNFINISHED:
            return f"the rewrite was {_UNFINISHED[stop_reason]}"
        if not text:
            return "the rewrite was empty"
        twin = next((r for r in self._rounds if r.text == text), None)
        return f"the rewrite is the text of round {twin.round}" if twin else ""

    def _trial(self, text: str, results: list[CaseResult], number: int) -> str:
        chosen = trial_cases(results, self._settings)
        keys = {(result.suite, result.id) for result in chosen}
        cases = [case for case in self._cases.training if (case.suite, case.id) in keys]
        if cases:
            before = mean_score(chosen)
            after = mean_score(self._runner.run(text, cases, number, "gate1"))
            if fell(before, after, self._settings.gate1_drop):
                return f"gate 1: its trial cases fell from {before:.2f} to {after:.2f}"
        return ""
