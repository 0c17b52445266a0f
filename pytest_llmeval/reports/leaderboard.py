"""`leaderboard.json` for each model, and `ranking.json` for several."""

import re
from collections import Counter
from collections.abc import Sequence
from datetime import datetime
from typing import Any

from pytest_llmeval.core.result import CaseResult
from pytest_llmeval.core.run import RunInfo
from pytest_llmeval.reports.overview import Overview
from pytest_llmeval.reports.tally import ModelOverview, grouped, mean
from pytest_llmeval.system.serial import short_digest

LEADERBOARD_SCHEMA = "leaderboard.v1"
RANKING_SCHEMA = "llmeval.ranking.v1"


def leaderboard_files(overview: Overview, *, per_example: bool) -> dict[str, object]:
    info = overview.run.info
    boards = {model.name: _leaderboard(model, info, per_example) for model in overview.models}
    if len(overview.run.models) == 1:
        return {"leaderboard.json": boards[overview.run.models[0]]} if boards else {}
    names = _file_names(list(boards))
    files: dict[str, object] = {names[model]: board for model, board in boards.items()}
    return files | {"ranking.json": _ranking(overview, names)} if boards else {}


def _leaderboard(model: ModelOverview, info: RunInfo, per_example: bool) -> dict[str, Any]:
    tasks = []
    for suite, results in grouped(model.results, "suite").items():
        tally = model.groups["suite"][suite]
        task: dict[str, Any] = {
            "task": suite,
            "metric": _metric(results),
            "score": tally.score,
            "correct": tally.passed,
            "total": tally.attempted,
            "latency_ms": round(sum(result.latency_ms or 0.0 for result in results), 3),
            "errors": tally.errors,
            "score_interval": tally.score_interval,
            "pass_rate_interval": tally.pass_interval,
        }
        own = [f for f in info.metrics if (f.goal.suite, f.model) == (suite, model.name)]
        if own:
            names = Counter(figure.goal.name for figure in own)
            task["metrics"] = {
                (f.goal.name if names[f.goal.name] == 1 else f.goal.title): f.value for f in own
            }
        if per_example:
            task["per_example"] = [_example(r) for r in results if r.status != "skipped"]
        tasks.append(task)
    repeats = model.repeats
    ended = info.finished or info.started  # A baseline has neither.
    return {
        "schema": LEADERBOARD_SCHEMA,
        "timestamp": datetime.fromisoformat(ended).timestamp() if ended else None,
        "overall_score": mean(task["score"] for task in tasks),
        "adapter": model.name,
        "tasks": tasks,
        "completed": info.completed,
        "dimensions": model.dimensions,
        "fields": {path: tally.pass_rate for path, tally in model.groups["field"].items()},
        "failure_tags": model.failure_tags,
        "top_failures": [
            {"task": r.suite, "id": r.id, "score": r.score, "tags": r.failure_tags}
            for r in model.top_failures
        ],
        "pass_at_k": repeats.pass_at if repeats else {},
        "flaky": [{"task": r.suite, "id": r.id} for r in repeats.flaky] if repeats else [],
        "account": model.account,
    }


def _metric(results: Sequence[CaseResult]) -> str:
    names = {
        check.kind
        for result in results
        for check in result.checks or result.metric_checks
        if not check.hard and check.name != "answer"
    }
    return names.pop() if len(names) == 1 else "mixed"


def _example(result: CaseResult) -> dict[str, Any]:
    return {
        "id": result.id,
        "prompt": result.prompt,
        "prediction": result.output,
        "targets": result.targets,
        "score": result.score,
    }


def _ranking(overview: Overview, files: dict[str, str]) -> dict[str, Any]:
    # A model has its place in the largest ranking that it is in, and none if it shares no case.
    places: dict[str, tuple[int | None, ModelOverview]] = {}
    for ranking in overview.rankings:
        for model in ranking.models:
            places.setdefault(model.name, (ranking.rank(model), model))
    for model in overview.models:
        places.setdefault(model.name, (None, model))
    return {
        "schema": RANKING_SCHEMA,
        "models": [
            {
                "rank": rank,
                "model": model.name,
                "leaderboard": files[model.name],
                "score": model.tally.score_interval,
                "pass_rate": model.tally.pass_interval,
                "errors": model.tally.errors,
                "cost": model.cost,
                "latency_ms": model.tally.latency_ms,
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
