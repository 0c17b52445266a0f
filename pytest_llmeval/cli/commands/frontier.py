"""Show pass rate against cost for each tier and each way to route.

Every case is put to every tier, so this costs about as much as a run on each remote model.
Arguments after -- go to pytest.
"""

import argparse
import json
import re
from collections.abc import Sequence

from pytest_llmeval.cli.arguments import case_paths, complete_run, project_of, share
from pytest_llmeval.core.project import new_run_id
from pytest_llmeval.core.settings.main import RouterSettings
from pytest_llmeval.core.settings.models import listed
from pytest_llmeval.core.settings.reading import load_settings
from pytest_llmeval.errors import SettingsError
from pytest_llmeval.reports import frontier as report
from pytest_llmeval.system.files import write_atomically
from pytest_llmeval.system.serial import to_pretty_json

_THRESHOLDS = (0.5, 0.6, 0.7, 0.8, 0.9, 0.95)


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("paths", nargs="*", metavar="PATH", help="Cases. By default, all.")
    parser.add_argument(
        "--pass-rate",
        "--target",
        type=share,
        metavar="SHARE",
        help="Name the cheapest setting that passes this share of the cases, such as 0.9.",
    )
    parser.add_argument(
        "--thresholds",
        type=lambda text: [share(part) for part in text.split(",")],
        default=_THRESHOLDS,
        metavar="A,B",
        help=f"Values of min_confidence to try. By default, {','.join(map(str, _THRESHOLDS))}.",
    )
    parser.add_argument(
        "--max-cost", type=float, metavar="DOLLARS", help="Spend no more than this."
    )
    parser.set_defaults(pytest_arguments=[])


def run(arguments: argparse.Namespace) -> int:
    project = project_of(arguments.paths)
    settings = load_settings(project)
    tiers = _tiers(settings.router)
    specs = tiers | _routings(arguments.thresholds)
    labels = {name: re.sub(r"[^\w./]+", "-", name) for name in specs}  # As test ids allow.
    options = [f"--llmeval-model={labels[name]}={spec}" for name, spec in specs.items()]
    if arguments.max_cost is not None:
        options.append(f"--llmeval-max-cost={arguments.max_cost}")
    out = project.root / settings.results_dir / new_run_id()
    paths = case_paths(project, arguments.paths)
    done = complete_run([*paths, *options, *arguments.pytest_arguments], out)

    results = {name: [r for r in done.results if r.model == labels[name]] for name in specs}
    points = [report.FrontierPoint.of(name, spec, results[name]) for name, spec in specs.items()]
    points.append(report.best_possible([results[name] for name in tiers]))
    frontier = report.frontier(points, arguments.pass_rate)
    write_atomically(out / "frontier.json", to_pretty_json(frontier))
    print("", *done.info.stand_ins, *report.describe(frontier), sep="\n")
    if all(step.confidence is None for result in done.results for step in result.steps):
        print("No tier gave token probabilities, so the thresholds change nothing.")
    print(f"results: {project.display(out)}")
    return 1 if frontier.target is not None and frontier.cheapest is None else 0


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


def _routings(thresholds: Sequence[float]) -> dict[str, str]:
    varied = {f"min_confidence {t:g}": f"router:min_confidence={t:g}" for t in sorted(thresholds)}
    return {"current router": "router", **varied}
