"""How a run stands: the verdict that opens every report, and the cases behind it."""

from __future__ import annotations

from collections.abc import Iterator
from typing import Literal

from msgspec import Struct

from pytest_llmeval.core.result import CaseResult
from pytest_llmeval.core.run import Run, RunInfo
from pytest_llmeval.gate.compare import Comparison, limit_reasons
from pytest_llmeval.reports.metrics import metric_notes
from pytest_llmeval.reports.text import plural


class RunVerdict(Struct, frozen=True):
    tone: Literal["good", "warning", "bad"]
    title: str
    summary: str
    reasons: list[str]
    """Why it is not good."""
    warnings: list[str]

    @classmethod
    def of(cls, run: Run, comparison: Comparison | None) -> RunVerdict:
        reasons = list(dict.fromkeys(_reasons(run, comparison)))
        checked = sum(result.checked for result in run.results)
        summary, warnings = _summary(run, comparison), list(_warnings(run))
        if not run.info.completed:
            return cls("bad", "Incomplete run", summary, reasons, warnings)
        if reasons:
            title = "Gate failed" if comparison and not comparison.passed else "Failed"
            return cls("bad", title, summary, reasons, warnings)
        if not checked:
            return cls("warning", "Nothing was checked", summary, [], warnings)
        title = "Gate passed" if comparison else "Passed"
        if run.info.stand_ins:
            return cls("warning", f"{title}, on a stand-in model", summary, [], warnings)
        if comparison is None and any(result.status == "failed" for result in run.results):
            return cls("warning", "Only expected failures", summary, [], warnings)
        return cls("good", title, summary, [], warnings)


def culprits(run: Run, comparison: Comparison | None) -> list[CaseResult]:
    """The results that fail the run, each by itself."""
    blocking = {case.key for case in comparison.cases if case.blocking} if comparison else set()
    return [
        result
        for result in run.results
        if result.status == "error"
        or _breaks_strict_xfail(result)
        or (result.key in blocking if comparison else _fails_unexpectedly(result))
    ]


def complaints(result: CaseResult) -> list[str]:
    """What is wrong with a result, a line for each check."""
    if _breaks_strict_xfail(result):
        return [f"passes, but has a strict xfail ({result.xfail})"]
    if not result.checked:
        return [result.error or f"skipped: {result.skip}"]
    samples = [f"{result.passes} of {len(result.samples)} samples passed"] * bool(result.samples)
    return samples + [f"{c.kind}: {c.detail}" for c in result.checks if not c.passed]


def shard_note(info: RunInfo) -> str | None:
    if (shard := info.shard) is None:
        return None
    return (
        f"This is shard {shard.index} of {shard.count}, which is held to no limit on drops or the"
        " pass rate. llmeval merge judges the whole run."
    )


def _breaks_strict_xfail(result: CaseResult) -> bool:
    return result.status == "passed" and result.xfail is not None and result.xfail_strict


def _fails_unexpectedly(result: CaseResult) -> bool:
    return result.status == "failed" and result.xfail is None


def _reasons(run: Run, comparison: Comparison | None) -> Iterator[str]:
    info, results = run.info, run.results
    if not info.completed:
        cause = f" ({info.stopped_by.splitlines()[0]})" if info.stopped_by else ""
        yield f"{len(results):,} of {plural(info.selected, 'case')} reported{cause}"
    if comparison:
        yield from comparison.reasons
    elif failed := sum(map(_fails_unexpectedly, results)):
        yield f"{plural(failed, 'case')} failed"
    if errors := sum(result.status == "error" for result in results):
        yield f"{errors} ended in an error"
    if strict := sum(map(_breaks_strict_xfail, results)):
        yield f"{plural(strict, 'case')} passed despite a strict xfail"
    yield from limit_reasons(run, info.settings.get("min_pass_rate"))


def _summary(run: Run, comparison: Comparison | None) -> str:
    tried = [result for result in run.results if result.status != "skipped"]
    passed = sum(result.status == "passed" for result in tried)
    text = f"{passed:,} of {plural(len(tried), 'case')} passed"
    if (models := len({result.model for result in run.results})) > 1:
        text += f", over {models} models"
    if expected := sum(r.status == "failed" and r.xfail is not None for r in tried):
        text += f"; {plural(expected, 'expected failure')}"
    if skipped := len(run.results) - len(tried):
        text += f"; {skipped:,} skipped"
    if comparison is None:
        return f"{text}."
    return (
        f"{text}. {comparison.compared:,} compared with baseline {comparison.baseline}"
        f" ({comparison.mode} gate)."
    )


def _warnings(run: Run) -> Iterator[str]:
    for stand_in in run.info.stand_ins:
        yield f"{stand_in}. These are not the results of {stand_in.wanted}."
    if note := shard_note(run.info):
        yield note
    if cut_off := sum(result.stop_reason == "length" for result in run.results):
        yield f"{plural(cut_off, 'answer')} cut off by the length limit."
    yield from metric_notes(run)
