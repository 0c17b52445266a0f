"""`leaderboard.json` for each model, and `ranking.json` for several."""

import re
from collections import Counter
from collections.abc import Sequence
from datetime import datetime
from typing import Any

from pytest_llmeval.core.result import CaseResult
from pytest_llmeval.core.run import MetricValue, RunInfo
from pytest_llmeval.reports.figures import Tally, mean
from pytest_llmeval.reports.overview import Overview
from pytest_llmeval.system.serial import short_digest

_TOP_FAILURES = 10


def leaderboard_files(overview: Overview, *, per_example: bool) -> dict[str, object]:
    info = overview.run.info
    boards = {model.name: _leaderboard(model, info, per_example) for model in overview.models}
    if not boards:
        return {}
    if len(overview.run.models) == 1:
        return {"leaderboard.json": boards[overview.run.models[0]]}
    names = _file_names(list(boards))
    files: dict[str, object] = {names[model]: board for model, board in boards.items()}
    return files | {"ranking.json": _ranking(overview, names)}


def _leaderboard(model: Tally, info: RunInfo, per_example: bool) -> dict[str, Any]:
    metrics = [figure for figure in info.metrics if figure.model == model.name]
    tasks = [_task(suite, metrics, per_example) for suite in model.by("suite").values()]
    failures = sorted((r for r in model.results if r.status in ("failed", "error")), key=_severity)
    ended = info.finished or info.started  # A baseline has neither.
    return {
        "schema": "leaderboard.v1",
        "timestamp": datetime.fromisoformat(ended).timestamp() if ended else None,
        "overall_score": mean(task["score"] for task in tasks),
        "adapter": model.name,
        "tasks": tasks,
        "completed": info.completed,
        "dimensions": model.dimensions,
        "fields": {path: tally.pass_rate for path, tally in model.by("field").items()},
        "failure_tags": model.failure_tags,
        "top_failures": [
            {"task": r.suite, "id": r.id, "score": r.score, "tags": r.failure_tags}
            for r in failures[:_TOP_FAILURES]
        ],
        "pass_at_k": model.pass_at,
        "flaky": [{"task": r.suite, "id": r.id} for r in model.flaky],
        "account": model.account,
    }


def _severity(result: CaseResult) -> tuple[bool, bool, bool, float]:
    expected = result.xfail is not None and result.status != "error"
    return (expected, result.status != "error", not result.hard_failed, result.score or 0.0)


def _task(suite: Tally, metrics: Sequence[MetricValue], per_example: bool) -> dict[str, Any]:
    checks = (check for r in suite.results for check in r.checks or r.metric_checks)
    kinds = {check.kind for check in checks if not check.hard and check.name != "answer"}
    task: dict[str, Any] = {
        "task": suite.name,
        "metric": kinds.pop() if len(kinds) == 1 else "mixed",
        "score": suite.score,
        "correct": suite.passed,
        "total": suite.attempted,
        "latency_ms": round(sum(result.latency_ms or 0.0 for result in suite.results), 3),
        "errors": suite.errors,
        "score_interval": suite.score_interval,
        "pass_rate_interval": suite.pass_interval,
    }
    own = [figure for figure in metrics if figure.goal.suite == suite.name]
    uses = Counter(figure.goal.name for figure in own)
    for figure in own:
        name = figure.goal.name if uses[figure.goal.name] == 1 else figure.goal.title
        task.setdefault("metrics", {})[name] = figure.value
    if per_example:
        task["per_example"] = [
            {"id": r.id, "prompt": r.prompt, "prediction": r.output}
            | {"targets": r.targets, "score": r.score}
            for r in suite.results
            if r.status != "skipped"
        ]
    return task


def _ranking(overview: Overview, files: dict[str, str]) -> dict[str, Any]:
    # A model has its place in the largest ranking that it is in, and none if it shares no case.
    places: dict[str, tuple[int | None, Tally]] = {}
    for ranking in overview.rankings:
        for model in ranking.models:
            places.setdefault(model.name, (ranking.rank(model), model))
    for model in overview.models:
        places.setdefault(model.name, (None, model))
    return {
        "schema": "llmeval.ranking.v1",
        "models": [
            {
                "rank": rank,
                "model": model.name,
                "leaderboard": files[model.name],
                "score": model.score_interval,
                "pass_rate": model.pass_interval,
                "errors": model.errors,
                "cost": model.cost,
                "latency_ms": model.latency_ms,
            }
            for rank, model in places.values()
        ],
        "pairs": [
            {
                "better": pairing.better,
                "worse": pairing.worse,
                "cases": pairing.cases,
                "lead": pairing.lead,
                "p_value": pairing.p_value,
                "can_be_told_apart": pairing.decided,
            }
            for ranking in overview.rankings
            for pairing in ranking.pairings
        ],
        "rankings": [
            {
                "suites": ranking.suites,
                "order": [model.name for model in ranking.models],
                "winner": ranking.winner,
                "finding": ranking.finding,
            }
            for ranking in overview.rankings
        ],
    }


def _file_names(models: Sequence[str]) -> dict[str, str]:
    """Name each model's file. Two specs may differ only in what a file name cannot hold."""
    plain = {model: re.sub(r"[^A-Za-z0-9._]+", "-", model)[:80] for model in models}
    uses = Counter(name.lower() for name in plain.values())
    for model, name in plain.items():
        if uses[name.lower()] > 1:
            plain[model] += f"-{short_digest(model)}"
    return {model: f"leaderboard-{name}.json" for model, name in plain.items()}
