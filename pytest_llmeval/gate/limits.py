"""What needs no baseline to fail a run: `min_pass_rate`, and the limits of suites' metrics."""

from __future__ import annotations

from collections.abc import Iterator

from pytest_llmeval.result import Run, reaches


def limit_reasons(run: Run, min_pass_rate: float | None) -> Iterator[str]:
    for figure in run.info.metrics:
        if breach := figure.breach:
            whose = f" of {figure.model}" * (len(run.models) > 1)
            yield f"{figure.goal.name}{whose} in {figure.goal.suite} {breach}"
    if not min_pass_rate or run.info.shard:
        return
    for model in dict.fromkeys(result.model for result in run.results):
        # Xfailed cases count, as on the leaderboard.
        tried = [r for r in run.results if r.model == model and r.status != "skipped"]
        passed = sum(result.status == "passed" for result in tried)
        if not reaches(passed / max(1, len(tried)), min_pass_rate):
            share = f"{passed} of {len(tried)}"
            yield f"{model} passes {share}, below min_pass_rate ({min_pass_rate:g})"
