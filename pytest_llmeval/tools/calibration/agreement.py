"""Puts labelled answers to their cases' checks, and tells how well the two agree."""

from __future__ import annotations

import itertools
from collections import Counter
from collections.abc import Collection, Iterable, Iterator, Sequence

from msgspec import Struct, structs

from pytest_llmeval.checks.agents.offences import Offence
from pytest_llmeval.checks.judge.panel import NoJudgeError
from pytest_llmeval.checks.judge.rubric import Rubric, TrackedRubric
from pytest_llmeval.checks.metrics.check import MetricCheck
from pytest_llmeval.checks.rules import Rule
from pytest_llmeval.checks.scoring import Review
from pytest_llmeval.core.case import Case
from pytest_llmeval.core.check import Check, unwrapped
from pytest_llmeval.core.masking import mask_secrets
from pytest_llmeval.core.result import reaches
from pytest_llmeval.core.statistics import Estimate, wilson
from pytest_llmeval.engine.evaluate import Context, evaluate_answers
from pytest_llmeval.errors import FatalError, SettingsError
from pytest_llmeval.reports.text import excerpt, percent, table, visible
from pytest_llmeval.system.text import listing, plural
from pytest_llmeval.tools.calibration.labels import Labelled, with_cases

Scored = tuple[bool, float | None]
"""Whether an answer is good, and its score. With no score, it fails at every threshold."""

_FOLDS = 10

_ENOUGH_OF_EACH = 30
_HEADER = ("", "agreement", "95%", "kappa", "95%")
_CELLS = ("good passed", "good failed", "bad passed", "bad failed")


class Trial(Struct, frozen=True):
    """What one kind of check made of one labelled answer."""

    answer: Labelled
    passed: bool = False
    score: float | None = None
    """`None` if the answer fails whatever the threshold."""
    threshold: float | None = None
    """`None` for a check that says only yes or no."""
    detail: str = ""
    error: str = ""


def _kind_of(check: Check) -> str:
    """The name that `--check` knows it by. A rubric with tracks cannot be scored alone."""
    check = unwrapped(check)
    if isinstance(check, Rule) and check.needs:
        return "judge"
    if isinstance(check, MetricCheck | Offence):
        return check.name
    return "" if isinstance(check, TrackedRubric) else check.label.partition(" ")[0]


def _run_trials(
    pairs: Sequence[tuple[Labelled, Case]], wanted: Collection[str], context: Context
) -> dict[str, list[Trial]]:
    """Try each kind of check. By default, those that have a threshold or a helper model."""
    checks = [check for _, case in pairs for check in case.checks if not isinstance(check, Review)]
    if not checks:
        fix = 'Add one to compare with the labels, such as "rubric" or "correct".'
        raise SettingsError(f"the labelled cases have no check yet. {fix}")
    present = sorted(set(map(_kind_of, checks)) - {""})
    scored = {_kind_of(c) for c in checks if c.needs or hasattr(c, "threshold")}
    kinds = list(wanted) or [kind for kind in present if kind in scored]
    missing = [kind for kind in kinds if kind not in present]
    if missing or not kinds:
        lacking = f'the check "{missing[0]}"' if missing else "a judge or a threshold"
        fix = f"Give --check one of: {', '.join(present)}." if present else "Add one."
        raise SettingsError(f"no labelled case has {lacking}. {fix}")
    judged = {"judge", "rubric", *(_kind_of(c) for c in checks if getattr(c, "by", "") == "judge")}
    if context.settings.judge_mode == "rule-only" and judged & set(kinds):
        raise SettingsError('judge_mode is "rule-only". Change it, or name another --check.')
    trials: dict[str, list[Trial]] = {kind: [] for kind in kinds}
    for kind, (labelled, case) in itertools.product(trials, pairs):
        own = [check for check in case.checks if _kind_of(check) == kind]
        if own:
            trials[kind].append(_trial(labelled, case, own, context))
    return trials


def _trial(labelled: Labelled, case: Case, checks: Sequence[Check], context: Context) -> Trial:
    trial = Trial(labelled, threshold=getattr(checks[0], "threshold", None))
    result = evaluate_answers(
        structs.replace(case, checks=tuple(checks)), [labelled.reply], context
    )
    if result.error_type == NoJudgeError.__name__:
        raise SettingsError("no judge is named. Give --judge SPEC, or another --check.")
    if result.fatal:
        raise FatalError(result.error)
    if not result.checked:
        return structs.replace(trial, error=result.error or result.skip)
    worst = min(result.checks, key=lambda check: (check.passed, check.score))
    if result.checks[0].name == "answer":
        return structs.replace(trial, detail=result.checks[0].detail)
    vetoed = isinstance(checks[0], Rubric) and checks[0].vetoes(worst.parts)
    score = None if vetoed else min(check.score for check in result.checks)
    reasons = [f"{part.name}: {part.detail}" for part in worst.parts if part.passed == worst.passed]
    detail = "; ".join([worst.detail, *reasons])
    return structs.replace(trial, passed=worst.passed, score=score, detail=detail)


class Confusion(Struct, frozen=True):
    good_passed: int
    good_failed: int
    bad_passed: int
    bad_failed: int

    @classmethod
    def of(cls, verdicts: Iterable[tuple[bool, bool]]) -> Confusion:
        """Count pairs of whether an answer is good, and whether it passed."""
        counts = Counter[tuple[bool, ...]](verdicts)
        return cls(*(counts[cell] for cell in itertools.product((True, False), repeat=2)))

    @property
    def good(self) -> int:
        return self.good_passed + self.good_failed

    @property
    def bad(self) -> int:
        return self.bad_passed + self.bad_failed

    @property
    def agreement(self) -> Estimate | None:
        return wilson(self.good_passed + self.bad_failed, self.good + self.bad)

    @property
    def kappa(self) -> Estimate | None:
        """Cohen's, or `None` when all labels are alike, since it then says nothing of the check.

        The interval is the agreement's, rescaled. The usual one has no width at full agreement.
        """
        if not self.good or not self.bad or (agreement := self.agreement) is None:
            return None
        total, passed = self.good + self.bad, self.good_passed + self.bad_passed
        chance = (self.good * passed + self.bad * (total - passed)) / total**2
        shares = (agreement.value, agreement.low, agreement.high)
        return Estimate(*(max(-1.0, (share - chance) / (1 - chance)) for share in shares))


def at_threshold(scored: Iterable[Scored], threshold: float) -> Confusion:
    return Confusion.of((good, _passes(score, threshold)) for good, score in scored)


def best_threshold(scored: Sequence[Scored]) -> float | None:
    """Find the strictest threshold with the highest kappa, or `None` if none beats chance."""
    good_total = sum(good for good, _ in scored)
    counts = Counter(scored)
    scores = sorted({score for _, score in scored if score is not None}, reverse=True)
    best, best_kappa, good, bad = None, 0.0, 0, 0
    for score, below in itertools.zip_longest(scores, scores[1:]):
        good, bad = good + counts[True, score], bad + counts[False, score]
        kappa = Confusion(good, good_total - good, bad, len(scored) - good_total - bad).kappa
        if kappa and not reaches(best_kappa, kappa.value):
            best, best_kappa = score if below is None else _between(below, score), kappa.value
    return best


def held_out(scored: Sequence[Scored]) -> Confusion:
    """Each tenth of the answers, judged at the threshold that is best for the other nine."""
    verdicts = []
    for fold in range(_FOLDS):
        threshold = best_threshold([pair for n, pair in enumerate(scored) if n % _FOLDS != fold])
        verdicts += [(good, _passes(score, threshold)) for good, score in scored[fold::_FOLDS]]
    return Confusion.of(verdicts)


def _passes(score: float | None, threshold: float | None) -> bool:
    return score is not None and threshold is not None and reaches(score, threshold)


def _between(failing: float, passing: float) -> float:
    """Give a number midway, with no more digits than it takes."""
    rounded = (round((failing + passing) / 2, digits) for digits in range(2, 9))
    return next((value for value in rounded if failing < value <= passing), passing)


def calibrate(
    labelled: Sequence[Labelled],
    cases: Sequence[Case],
    context: Context,
    *,
    checks: Collection[str],
    most_shown: int,
    min_kappa: float | None,
) -> bool:
    """Print each check's figures. Gives whether all had no error, and reached `min_kappa`."""
    if not cases:
        raise FatalError("pytest gave no cases to calibrate.")
    tried = with_cases(labelled, cases)
    by_kind = mask_secrets(_run_trials(tried, checks, context))
    kept = {id(label) for label, _ in tried}
    if left_out := [label.id for label in labelled if id(label) not in kept]:
        what = f"{plural(len(left_out), 'answer')} to conversations, or in no selected case file"
        print(visible(f"Left out: {what}: {listing(list(dict.fromkeys(left_out)))}."))
    passed = not any(trial.error for trials in by_kind.values() for trial in trials)
    for kind, trials in by_kind.items():
        now = Confusion.of((trial.answer.good, trial.passed) for trial in trials if not trial.error)
        print(*_describe(kind, trials, now, len(tried), most_shown), sep="\n")
        if min_kappa is not None and not (now.kappa and reaches(now.kappa.value, min_kappa)):
            print(visible(f"FAILED: {kind} does not reach a kappa of {min_kappa:g}."))
            passed = False
        print()
    return passed


def _describe(
    kind: str, trials: Sequence[Trial], now: Confusion, labelled: int, most: int
) -> Iterator[str]:
    errors = [trial for trial in trials if trial.error]
    yield visible(f"{kind}: {plural(now.good + now.bad, 'answer')}, {now.good} good, {now.bad} bad")
    if len(trials) < labelled:
        yield f"Left out: {plural(labelled - len(trials), 'answer')} whose case has no such check."
    if len(errors) < len(trials):
        yield from _figures([trial for trial in trials if not trial.error], now)
    if wrong := [t for t in trials if not t.error and t.passed != t.answer.good]:
        yield f"{plural(len(wrong), 'disagreement')}, as set:"
        # A bad answer that passes is the graver fault.
        yield from _listed(sorted(wrong, key=lambda trial: trial.answer.good), most)
    if errors:
        yield f"{plural(len(errors), 'error')}, left out of the figures:"
        yield from _listed(errors, most)


def _figures(trials: Sequence[Trial], now: Confusion) -> Iterator[str]:
    thresholds = sorted({t.threshold for t in trials if t.threshold is not None})
    scored = [(trial.answer.good, trial.score) for trial in trials]
    named = listing([f"{threshold:g}" for threshold in thresholds], 3)
    rows = {f"as set ({named})" if named else "as set": now}
    best = best_threshold(scored) if thresholds else None
    if best is not None:
        rows |= {f"best ({best})": at_threshold(scored, best), "best, held out": held_out(scored)}
    yield from table([(*_HEADER, *_CELLS), *(_row(name, row) for name, row in rows.items())])
    if now.kappa is None:
        yield "All labels are alike, so there is no kappa. Label good answers and bad ones."
    elif thresholds and best is None:
        yield "No threshold does better than chance: this check cannot tell these answers apart."
    elif not thresholds and reaches(0, now.kappa.value):
        yield "It does no better than chance: this check cannot tell these answers apart."
    if now.kappa and min(now.good, now.bad) < _ENOUGH_OF_EACH:
        yield f"A small sample: label {_ENOUGH_OF_EACH} or more good answers, and as many bad."


def _row(name: str, counts: Confusion) -> tuple[str, ...]:
    rate, kappa = counts.agreement, counts.kappa
    agreed = (percent(rate.value), f"{rate.low * 100:.0f}-{rate.high:.0%}") if rate else ("-", "")
    beyond = (f"{kappa.value:.2f}", f"{kappa.low:.2f} to {kappa.high:.2f}") if kappa else ("-", "")
    cells = (counts.good_passed, counts.good_failed, counts.bad_passed, counts.bad_failed)
    return (name, *agreed, *beyond, *map(str, cells))


def _listed(trials: Sequence[Trial], most: int) -> Iterator[str]:
    for trial in trials[:most]:
        answer, verdict = trial.answer, "bad, but passed" if trial.passed else "good, but failed"
        why = trial.error or f"{verdict}: {trial.detail}"
        yield visible(f"  {answer.place}: {answer.id}: ") + excerpt(why, 300)
        yield f"    answer  {excerpt(answer.reply.text, 160)}"
        if answer.note:
            yield f"    note    {excerpt(answer.note, 160)}"
    if len(trials) > most:
        yield f"  and {len(trials) - most:,} more; --show {len(trials)} lists them all"
