"""The one verdict on a run. The exit code, the terminal, JUnit and every report only render it."""

from __future__ import annotations

from collections import Counter
from collections.abc import Iterator, Sequence
from typing import Literal

from msgspec import Struct

from pytest_llmeval.core.result import FOR_REVIEW, CaseResult
from pytest_llmeval.core.run import Run, RunInfo
from pytest_llmeval.core.statistics import mcnemar
from pytest_llmeval.gate.baseline import case_name
from pytest_llmeval.gate.compare import Comparison
from pytest_llmeval.gate.decision import Policy, breaks_strict_xfail
from pytest_llmeval.gate.limits import broken_limits
from pytest_llmeval.system.text import listing, plural


class RunVerdict(Struct, frozen=True):
    tone: Literal["good", "warning", "bad"]
    title: str
    summary: str
    reasons: list[str]
    """Why the run fails."""
    warnings: list[str]
    notes: list[str]
    """Those of the warnings that say what the verdict does not cover."""
    failing: list[CaseResult]
    """The results that fail the run, each by itself."""
    gate_failed: bool
    """Whether the comparison with a baseline failed, or with none, a limit was broken."""

    @property
    def passed(self) -> bool:
        return self.tone != "bad"

    @classmethod
    def of(cls, run: Run, comparison: Comparison | None) -> RunVerdict:
        info = run.info
        failing = failing_results(run, comparison)
        limits = [] if comparison else list(broken_limits(run, info.settings.get("min_pass_rate")))
        notes = list(filter(None, [_shard_note(info), _reuse_note(run)]))
        if limits and info.saved_as:
            notes.append(f"No baseline excuses this, so the gate will fail: {'; '.join(limits)}")
            limits = []
        gate_failed = not comparison.passed if comparison else bool(limits)
        reasons = list(dict.fromkeys([*_reasons(run, comparison, failing), *limits]))
        tone: Literal["warning", "bad", "good"] = "warning"
        if not info.completed:
            tone, title = "bad", "Incomplete run"
        elif reasons:
            tone, title = "bad", "Gate failed" if gate_failed else "Failed"
        elif not any(result.checked for result in run.results):
            title = "Nothing was checked"
        elif info.stand_ins:
            title = f"{'Gate passed' if comparison else 'Passed'}, on a stand-in model"
        elif comparison and comparison.to_review:
            title = f"Gate passed, with {', '.join(comparison.to_review)}"
        elif comparison is None and any(result.status == "failed" for result in run.results):
            title = "Saved, with its failures" if info.saved_as else "Only expected failures"
        else:
            tone, title = "good", "Gate passed" if comparison else "Passed"
        sentences = [_summary(run, comparison), replay_note(run), *_preferences(run.results)]
        summary = " ".join(filter(None, sentences))
        warnings = [*_warnings(run, comparison), *notes]
        warnings += comparison.notes if comparison else []
        return cls(tone, title, summary, reasons, warnings, notes, failing, gate_failed)


def failing_results(run: Run, comparison: Comparison | None) -> list[CaseResult]:
    """Find the results whose tests fail. A pytest mark excuses no error, and nothing in a gate."""
    if comparison:
        blocking = {case.key for case in comparison.cases if case.blocking}
        return [r for r in run.results if r.key in blocking or breaks_strict_xfail(r)]
    policy = Policy(saving=run.info.saved_as)
    xfailed = set(run.info.xfailed_tests)
    failing = (result for result in run.results if policy.decide(result).outcome == "fail")
    return [r for r in failing if r.status == "error" or r.nodeid not in xfailed]


def _shard_note(info: RunInfo) -> str | None:
    shard = info.shard
    if shard is None:
        return None
    return (
        f"This is shard {shard.index} of {shard.count}, which is held to no limit on drops or the"
        " pass rate. llmeval merge judges the whole run."
    )


def _reuse_note(run: Run) -> str | None:
    reused = sum(result.cached and result.plain_version for result in run.results)
    if not reused:
        return None
    return (
        f"{plural(reused, 'answer')} of your own code reused from the cache, since its version is"
        " unchanged. Write version = {files = [...]} to follow its files, or run with"
        " --llmeval-no-cache."
    )


def replay_note(run: Run) -> str | None:
    count = sum(result.replayed_calls for result in run.results)
    return f"{plural(count, 'model call')} replayed from recordings." if count else None


def _reasons(
    run: Run, comparison: Comparison | None, failing: Sequence[CaseResult]
) -> Iterator[str]:
    info, results = run.info, run.results
    if not info.completed:
        cause = f" ({info.stopped_by.splitlines()[0]})" if info.stopped_by else ""
        yield f"{len(results):,} of {plural(info.selected, 'case')} reported{cause}"
    if comparison:
        yield from comparison.reasons
    elif failed := sum(result.status == "failed" for result in failing):
        yield f"{plural(failed, 'case')} failed"
    if errors := sum(result.status == "error" for result in results):
        yield f"{errors} ended in an error"
    if strict := sum(map(breaks_strict_xfail, failing)):
        yield f"{plural(strict, 'case')} passed despite a strict xfail"
    if info.failed_tests:
        yield f"{plural(len(info.failed_tests), 'other test')} failed: {listing(info.failed_tests)}"
    yield from info.problems
    if info.completed and not info.shard and not comparison:
        yield from _nothing_to_check(results)


def _nothing_to_check(results: Sequence[CaseResult]) -> Iterator[str]:
    """A `skip` is its author's own choice. An answer that no check could read is not."""
    if any(result.status != "skipped" for result in results):
        return
    if unchecked := [result for result in results if result.not_run or result.skip == FOR_REVIEW]:
        yield f"no case was checked ({case_name(unchecked[0].key)}: {unchecked[0].skip})"


def _summary(run: Run, comparison: Comparison | None) -> str:
    tried = [result for result in run.results if result.status != "skipped"]
    passed = sum(result.status == "passed" for result in tried)
    text = f"{passed:,} of {plural(len(tried), 'case')} passed"
    if (models := len({result.model for result in run.results})) > 1:
        text += f", over {models} models"
    if expected := sum(r.status == "failed" and r.xfail is not None for r in tried):
        text += f"; {plural(expected, 'expected failure')}"
    if missed := sum(result.missed for result in tried):
        text += f"; {missed:,} missed by a metric"
    if skipped := len(run.results) - len(tried):
        text += f"; {skipped:,} skipped"
    text += "."
    if comparison:
        text += f" {comparison.compared:,} compared with baseline {comparison.baseline}"
        text += f" ({comparison.mode} gate)."
    return text


def preference_tally(results: Sequence[CaseResult]) -> str | None:
    """Sum up one model's `no_worse_than`. The sign test is two-sided, and leaves out the ties."""
    counts = Counter(check.preference for result in results for check in result.checks)
    wins, ties, losses = counts["win"], counts["tie"], counts["loss"]
    if not wins + ties + losses:
        return None
    p_value = min(1.0, 2 * mcnemar(max(wins, losses), min(wins, losses)))
    lost = "1 loss" if losses == 1 else f"{losses:,} losses"
    return f"{plural(wins, 'win')}, {plural(ties, 'tie')}, {lost} (sign test, p = {p_value:.2g})"


def _preferences(results: Sequence[CaseResult]) -> Iterator[str]:
    models = list(dict.fromkeys(result.model for result in results))
    for model in models:
        if tally := preference_tally([result for result in results if result.model == model]):
            yield f"Pairwise, {model}: {tally}." if len(models) > 1 else f"Pairwise: {tally}."


def _warnings(run: Run, comparison: Comparison | None) -> Iterator[str]:
    for stand_in in run.info.stand_ins:
        yield f"{stand_in}. These are not the results of {stand_in.wanted}."
    yield from (f"{note}." for note in answer_notes(run))
    yield from metric_notes(run, comparison)


def answer_notes(run: Run) -> Iterator[str]:
    """Count the answers that ended in an unusual way, and those that a person has to read."""
    counts = Counter(note for result in run.results for note in result.stop_notes)
    yield from (f"{plural(count, 'answer')} {note}" for note, count in counts.items())
    compared = (r for r in run.results if r.judging and any(c.preference for c in r.checks))
    judges = (step.model for r in compared for step in r.judging if step.model == r.answered_model)
    for name in dict.fromkeys(judges):
        yield f"The judge, {name}, is the model under test, and may favour its own answers"
    if unread := sum(result.skip == FOR_REVIEW for result in run.results):
        yield f"{plural(unread, 'answer')} not checked, and waiting for review in the HTML report"


def metric_notes(run: Run, comparison: Comparison | None) -> Iterator[str]:
    compared = {trend.key for trend in comparison.metrics} if comparison else set()
    unheld = [figure for figure in run.info.metrics if figure.key not in compared]
    limited = (f.goal for f in unheld if f.goal.max_drop is not None and not f.partial)
    names = list(dict.fromkeys(f"{goal.title} in {goal.suite}" for goal in limited))
    if comparison and names and not run.info.shard:
        yield (
            f"max_drop is not applied to {listing(names)}: baseline {comparison.baseline}"
            " is from before that metric. It holds from the next save."
        )
    for suite in dict.fromkeys(figure.goal.suite for figure in run.info.metrics if figure.partial):
        if any(figure.goal.suite == suite for figure in unheld):
            rest = "held to no limit, and compared with no baseline"
        else:
            rest = "held to no min or max. For their drop, the other cases count as in the baseline"
        yield f"Only part of {suite} was answered, so its metrics are {rest}."
