"""Gates a finished run, and tells its reader how to go on: what to rerun, and how to accept it."""

import os
from collections.abc import Callable, Iterator

from msgspec import structs

from pytest_llmeval.core.run import Run, RunInfo
from pytest_llmeval.gate.baseline import Baseline, case_name
from pytest_llmeval.gate.blame import ENGINE, same_answer
from pytest_llmeval.gate.compare import Comparison, compare
from pytest_llmeval.gate.config import GateConfig
from pytest_llmeval.gate.decision import Change
from pytest_llmeval.gate.history import trend
from pytest_llmeval.gate.store import name_to_save
from pytest_llmeval.gate.verdict import failing_results
from pytest_llmeval.system.text import command_line, listing, plural

_MOST_TESTS_NAMED = 30
_UNCHECKED = {Change.LOST, Change.REMOVED, Change.NOT_SELECTED, Change.SKIPPED}


def gate(run: Run, config: GateConfig) -> Comparison | None:
    """Compare a run that has just ended with its baseline, if it has one."""
    if config.baseline is None or config.baseline_name is None:
        return None
    return _compare(run, config.baseline, config.baseline_name, config, folder=run.folder)


def compare_stored(before: Run | Baseline, name: str, run: Run, config: GateConfig) -> Comparison:
    """Gate `run` on another run or on a baseline, which is called `name`.

    The case files may have changed since, or not be here. So every file of `before` counts as
    read, unless the run says that it left it out.
    """
    baseline = Baseline.of(before) if isinstance(before, Run) else before
    baseline.refuse_stand_ins(run.info.stand_ins, name, "gated against")
    files = {entry.file for entry in baseline.cases}.difference(run.info.left_out_files)
    info = structs.replace(run.info, files=sorted(files.union(run.info.files)))
    judged = Run(info, run.results, run.folder)
    can_accept = bool(run.folder) and isinstance(before, Baseline)
    comparison = _compare(judged, baseline, name, config, can_accept=can_accept)
    if isinstance(before, Run) and not before.info.completed:
        comparison.reasons.append("the run that it is compared with is incomplete")
    failing = failing_results(run, comparison)
    if failing and not comparison.reasons:  # A strict xfail that passes fails only its test.
        names = listing([case_name(result.key) for result in failing])
        comparison.reasons.append(f"failed as tests: {names}")
    comparison.passed = not comparison.reasons
    return comparison


def _compare(
    run: Run,
    baseline: Baseline,
    name: str,
    config: GateConfig,
    *,
    can_accept: bool = True,
    folder: str | None = None,
) -> Comparison:
    """Without `can_accept`, pytest could not be given that baseline."""

    def locate(file: str) -> str:
        return os.path.relpath(config.project.root / file, config.here)

    comparison = compare(run, baseline, name, config.project, config.settings, config.measure)
    add_commands(comparison, run.info, name if can_accept else None, locate, folder)
    if can_accept:
        comparison.notes += _upgrade_notes(run, baseline, name)
    if can_accept and run.info.commit:
        comparison.history, comparison.history_note = trend(config.baselines, name, run)
    return comparison


def add_commands(
    comparison: Comparison,
    info: RunInfo,
    baseline: str | None,
    locate: Callable[[str], str] = str,
    folder: str | None = None,
) -> None:
    """Add the commands that rerun what got worse, and that accept it.

    `baseline` is `None` where two runs were compared. `locate` gives a file's path from here.
    `folder` is where the comparison is stored, for a command that cannot name so many cases.
    """
    worse = comparison.got_worse
    files = [locate(case.listed_in or case.file) for case in worse]
    tests = [
        f"{file}::{case.nodeid.partition('::')[2] or case.id}"
        for file, case in zip(files, worse, strict=True)
    ]
    # The rerun must be red until they are fixed, and green after. The paired gate would excuse
    # so few cases, and no gate passes on new cases alone.
    gated = comparison.mode != "paired" and any(case.score_before is not None for case in worse)
    if len(tests) > _MOST_TESTS_NAMED and folder:
        paths = [path for path in info.paths if not path.startswith("--llmeval-regressed")]
        tests = [*paths, f"--llmeval-regressed={locate(folder)}"]
    elif len(tests) > _MOST_TESTS_NAMED:
        tests = list(dict.fromkeys(files))
        gated = comparison.compared > 0
    if tests:
        option = ["--baseline", baseline] if baseline and gated else []
        comparison.rerun = command_line("pytest", *tests, *info.options, *option)
    if baseline and comparison.reasons:
        comparison.cannot_accept = _why_saving_cannot_help(comparison, info)
        comparison.accept = None if comparison.cannot_accept else save_command(info, baseline)


def save_command(info: RunInfo, baseline: str) -> str:
    name = name_to_save(baseline)
    return command_line("pytest", *info.paths, *info.options, "--save-baseline", name)


def _why_saving_cannot_help(comparison: Comparison, info: RunInfo) -> str | None:
    if not info.completed:
        return "The run is incomplete. Run it to the end first."
    if Change.ERROR in comparison.counts:
        return "A case that ended in an error has no answer to save. Mend the error, and run again."
    if Change.HARD_FAIL in comparison.counts:
        return "No baseline excuses a hard fail. Mend it, or mark the case xfail."
    if comparison.counts.keys() <= _UNCHECKED:
        return "No case was checked, so there is nothing to save."
    if all(reason in comparison.limits for reason in comparison.reasons):
        return "No baseline excuses a missed limit. Meet the limit, or change it."
    return None


def _upgrade_notes(run: Run, baseline: Baseline, name: str) -> Iterator[str]:
    entries = baseline.entries_for(run.models)
    changed = 0
    for result in run.results:
        before = entries.get(result.key)
        if before and before.predates_engine_of(result) and not same_answer(result, before):
            changed += 1
    if changed:
        yield (
            f"An upgrade has changed {ENGINE} since baseline {name_to_save(name)} was saved, and"
            f" with it {plural(changed, 'answer')}. Save the baseline again:"
            f" {save_command(run.info, name)}"
        )
