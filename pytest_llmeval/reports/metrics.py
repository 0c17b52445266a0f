"""The suites' metrics as one table, which every report shows."""

from __future__ import annotations

from pytest_llmeval.core.run import MetricValue, Run
from pytest_llmeval.gate.compare import Comparison


def metric_rows(run: Run, comparison: Comparison | None) -> list[list[str]]:
    """Make the table of metrics, with a header, or nothing. The first three columns are names."""
    trends = {trend.key: trend for trend in comparison.metrics} if comparison else {}
    rows = [["suite", "model", "metric", "value", "better", "of", "limit"]]
    rows[0] += ["baseline", "change"] * bool(trends)
    for figure in run.info.metrics:
        goal = figure.goal
        row = [goal.suite, figure.model, goal.name, shown(figure.value), goal.better]
        row += [f"{figure.count:,}" if figure.count else "-", _limit(figure)]
        if trend := trends.get(figure.key):
            row += [shown(trend.before), str(trend)]
        rows.append(row + ["-"] * (len(rows[0]) - len(row)))
    return rows if run.info.metrics else []


def shown(value: float | None) -> str:
    return "not available" if value is None else f"{value:,.3f}"


def _limit(figure: MetricValue) -> str:
    if not figure.limited:
        return "-"
    limits = (("≥", figure.goal.min), ("≤", figure.goal.max))
    text = ", ".join(f"{sign} {limit:g}" for sign, limit in limits if limit is not None)
    return f"{text} {'not applied' if figure.partial else '✗' if figure.breach else '✓'}"
