"""Pass rate against cost, for several ways to route the same cases."""

from __future__ import annotations

import json
import math
import re
import subprocess
import sys
from collections.abc import Iterator, Sequence
from pathlib import Path

from msgspec import Struct

from pytest_llmeval.core.project import Project, new_run_id
from pytest_llmeval.core.reply import total_cost
from pytest_llmeval.core.result import ROUTING_CHECKS, CaseResult, reaches
from pytest_llmeval.core.run import Run
from pytest_llmeval.core.settings.main import RouterSettings
from pytest_llmeval.core.settings.models import listed
from pytest_llmeval.core.settings.reading import load_settings
from pytest_llmeval.errors import FatalError, SettingsError
from pytest_llmeval.reports.figures import is_right, mean
from pytest_llmeval.reports.text import dollars, duration, percent, table
from pytest_llmeval.runs.folder import read_run
from pytest_llmeval.system.files import write_atomically
from pytest_llmeval.system.serial import to_pretty_json

_BAR_WIDTH = 20


class FrontierPoint(Struct, frozen=True):
    name: str
    spec: str | None
    """The model that gives this point. The best possible routing has none."""
    passed: int
    total: int
    errors: int
    remote: int
    """Cases that called a remote model."""
    cost: float | None
    """Of a run with an empty cache."""
    latency_ms: float | None

    @classmethod
    def of(cls, name: str, spec: str | None, results: Sequence[CaseResult]) -> FrontierPoint:
        results = [result for result in results if result.status != "skipped"]
        paid = [() if r.answered_by == "cache" else r.steps for r in results]
        return cls(
            name,
            spec,
            sum(map(_answered_well, results)),
            len(results),
            sum(result.status == "error" for result in results),
            sum(any(step.tier == "remote" for step in steps) for steps in paid),
            total_cost(total_cost(step.cost for step in steps) for steps in paid),
            mean(result.latency_ms for result in results),
        )

    @property
    def pass_rate(self) -> float:
        return self.passed / self.total if self.total else 0.0

    def expense(self, by_time: bool) -> tuple[float, int]:
        """For ordering. Where the price is unknown, fewer remote calls are cheaper."""
        if by_time:
            return (round(self.latency_ms or 0.0, -1), self.remote)
        return (math.inf if self.cost is None else self.cost, self.remote)


class Frontier(Struct, frozen=True):
    """Pass rate against cost for each setting. It is stored as `frontier.json`."""

    schema: str
    points: list[FrontierPoint]
    target: float | None
    cheapest: FrontierPoint | None


def measure_frontier(
    project: Project, arguments: Sequence[str], thresholds: Sequence[float], target: float | None
) -> Frontier:
    """Run the cases on each tier and each routing, and print and store what came of it."""
    settings = load_settings(project)
    tiers = _tiers(settings.router)
    specs = tiers | {"current router": "router"}
    specs |= {f"min_confidence {t:g}": f"router:min_confidence={t:g}" for t in sorted(thresholds)}
    labels = {name: re.sub(r"[^\w./]+", "-", name) for name in specs}  # As test ids allow.
    models = [f"--llmeval-model={labels[name]}={spec}" for name, spec in specs.items()]
    out = project.root / settings.results_dir / new_run_id()
    run = _complete_run([*models, *arguments], out)

    results = {name: [r for r in run.results if r.model == labels[name]] for name in specs}
    points = [FrontierPoint.of(name, spec, results[name]) for name, spec in specs.items()]
    found = frontier([*points, _best_possible([results[name] for name in tiers])], target)
    write_atomically(out / "frontier.json", to_pretty_json(found))
    print("", *run.info.stand_ins, *describe(found), sep="\n")
    if all(step.confidence is None for result in run.results for step in result.steps):
        print("No tier gave token probabilities, so the thresholds change nothing.")
    print(f"results: {project.display(out)}")
    return found


def _tiers(router: RouterSettings) -> dict[str, str]:
    """Each tier as a router of its own, so that it gets the handlers' prompts."""
    if len(listed(router.local)) + len(listed(router.remote)) < 2:
        raise SettingsError(
            "the router has no remote model to weigh the local one against."
            ' Set one: remote = "anthropic:claude-haiku-4-5" under [tool.llmeval.router],'
            " or give local a list of models"
        )
    tiers = {}
    for place, other in (("local", "remote"), ("remote", "local")):
        specs = listed(getattr(router, place))
        for spec in specs:
            name = f"{place} only" if len(specs) == 1 else f"{place} only, {spec}"
            tiers[name] = f"router:{place}={json.dumps(spec, ensure_ascii=False)},{other}=[]"
    return tiers


def _complete_run(arguments: Sequence[str], out: Path) -> Run:
    quiet = ["-q", "--no-header", "--no-summary", "-p", "no:cacheprovider"]
    command = [sys.executable, "-m", "pytest", *quiet, f"--llmeval-out={out}", *arguments]
    code = subprocess.run(command, stdout=sys.stderr).returncode
    if not (out / "run.json").exists():
        raise FatalError(f"pytest ran no case (exit code {code}). Run it alone to see why.")
    run = read_run(out)
    if not run.info.completed:
        raise FatalError(f"the run is incomplete: {run.info.stopped_by or 'it was stopped'}")
    if run.info.overridden:
        raise FatalError("the llmeval_model fixture is overridden, so no other model can be tried")
    return run


def _best_possible(tiers: Sequence[Sequence[CaseResult]]) -> FrontierPoint:
    """Each case on the first tier that passes it, or on the first of all if none does."""
    tries: dict[tuple[str, str], list[CaseResult]] = {}
    for results in tiers:
        for result in results:
            tries.setdefault((result.suite, result.id), []).append(result)
    chosen = [next(filter(_answered_well, results), results[0]) for results in tries.values()]
    return FrontierPoint.of("best possible routing", None, chosen)


def frontier(points: list[FrontierPoint], target: float | None) -> Frontier:
    enough = [p for p in points if p.spec and target is not None and reaches(p.pass_rate, target)]
    free = _all_free(points)
    cheapest = min(enough, key=lambda point: (point.expense(free), -point.passed), default=None)
    return Frontier("llmeval.frontier.v1", points, target, cheapest)


def _all_free(points: Sequence[FrontierPoint]) -> bool:
    """Whether every tier runs on this machine, so that time is the only cost."""
    return all(point.cost == 0 for point in points)


def describe(result: Frontier) -> Iterator[str]:
    rows = [["", "setting", "", "rate", "passed", "errors", "remote", "cost", "latency"]]
    for point in result.points:
        filled = round(point.pass_rate * _BAR_WIDTH)
        mark = "*" if _is_efficient(point, result.points) else ""
        bar = ("█" * filled).ljust(_BAR_WIDTH, "·")
        counts = (f"{point.passed}/{point.total}", str(point.errors), str(point.remote))
        price = (dollars(point.cost), duration(point.latency_ms))
        rows.append([mark, point.name, bar, percent(point.pass_rate), *counts, *price])
    yield from table(rows, text_columns=3)
    yield "* no other setting passes more for the same cost, or as many for less"
    if _all_free(result.points):
        yield "No tier costs money, so latency counts as the cost."
    if result.target is None:
        return
    if result.cheapest is None:
        yield f"No setting passes {result.target * 100:g}% of the cases."
    else:
        point = result.cheapest
        yield (
            f"Cheapest that passes {result.target * 100:g}%: {point.name}"
            f" ({percent(point.pass_rate)}, {dollars(point.cost)}). Its model is: {point.spec}"
        )


def _is_efficient(point: FrontierPoint, points: Sequence[FrontierPoint]) -> bool:
    free = _all_free(points)
    return point.spec is not None and not any(
        (other.passed, other.expense(free)) != (point.passed, point.expense(free))
        and other.passed >= point.passed
        and other.expense(free) <= point.expense(free)
        for other in points
        if other.spec
    )


def _answered_well(result: CaseResult) -> bool:
    """Whether a case passed, leaving out its checks of routing, which no setting can all meet."""
    missed = {check.name for check in result.checks if not check.passed}
    return is_right(result) or (bool(missed) and missed <= set(ROUTING_CHECKS))
