"""Join the shards of a run, and judge it as pytest would have judged the whole."""

import argparse
import contextlib
from pathlib import Path

from pytest_llmeval.cli.arguments import case_paths
from pytest_llmeval.cli.stored import RunStore, add_per_example_option, settings_of, show
from pytest_llmeval.core.project import Project
from pytest_llmeval.core.registry import Registry
from pytest_llmeval.core.run import Run
from pytest_llmeval.core.settings.main import Settings
from pytest_llmeval.engine.suite_metrics import metric_values
from pytest_llmeval.errors import StoredFileError
from pytest_llmeval.gate.storage import GateConfig
from pytest_llmeval.host.standalone import StandaloneRun
from pytest_llmeval.reports import terminal
from pytest_llmeval.reports.text import Line, visible
from pytest_llmeval.runs.finishing import FinishedRun
from pytest_llmeval.runs.folder import read_selection, run_folders, write_run
from pytest_llmeval.runs.shards import merged, read_shards
from pytest_llmeval.system.text import listing

_NO_TESTS = 5


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        "folders", nargs="+", type=Path, metavar="DIR", help="Shards' folders, or folders of them."
    )
    parser.add_argument(
        "--out", required=True, type=Path, metavar="DIR", help="Write the whole run to this folder."
    )
    parser.add_argument(
        "--baseline", metavar="NAME", help="Fail on what is worse than in this baseline."
    )
    parser.add_argument(
        "--save-baseline", metavar="NAME", help="Accept the results as this baseline."
    )
    add_per_example_option(parser)


def run(arguments: argparse.Namespace) -> int:
    store = RunStore()
    folders = [shard for given in arguments.folders for shard in run_folders(given) or [given]]
    out = store.here / arguments.out
    if out.resolve() in [folder.resolve() for folder in folders]:
        raise StoredFileError(f"{arguments.out} is one of the runs to merge. Choose another --out.")
    parts = read_shards(folders)
    whole = merged(parts, out)
    settings = settings_of(whole.info)
    gate_config = GateConfig(
        store.project, settings, store.here, arguments.baseline, arguments.save_baseline
    )
    gate_config.refuse_stand_ins(whole.info.stand_ins)
    gate_config.refuse_among_cases(out / "run.json")
    write_run(whole, read_selection(folders[0]).unread_files)
    _add_metrics(whole, store.project, settings)
    finished = FinishedRun(
        whole,
        gate_config,
        per_example=arguments.include_per_example,
        failed_tests=dict.fromkeys(test for part in parts for test in part.share.failed_tests),
        xfailed_tests={test for part in parts for test in part.run.info.xfailed_tests},
    )
    verdict = finished.overview.verdict
    show(map(Line, store.publish(finished.overview)))
    show(terminal.summary(finished.overview))
    failed = [f"{r.suite}::{r.id}" for r in verdict.failing if r.status != "skipped"]
    if failed := [*failed, *whole.info.failed_tests]:
        print(visible(f"FAILED ({len(failed)}): {listing(failed)}"))
    show(finished.conclusion(cards_shown=False))
    return int(not verdict.passed) if parts[0].share.tests or verdict.gate_failed else _NO_TESTS


def _add_metrics(run: Run, project: Project, settings: Settings) -> None:
    """Work out the suites' metrics. pytest is started only for one of the project's own."""

    def add(registry: Registry | None) -> None:
        with contextlib.closing(StandaloneRun(project, settings, registry)) as models:
            run.info.metrics = metric_values(run, models.registry, models.evaluator.catalog.helper)

    if any(spec.summary == "own" for spec in run.info.goals):
        from pytest_llmeval.plugin.embedded import in_pytest

        in_pytest(case_paths(project, []), lambda collected: add(collected.registry), collect=False)
    else:
        add(None)
