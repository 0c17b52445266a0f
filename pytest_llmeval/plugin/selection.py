"""Our options that narrow a run, and what the command line as a whole has left out."""

import hashlib
from collections.abc import Callable, Generator, Sequence
from pathlib import Path

import pluggy
import pytest

from pytest_llmeval.core.project import Project
from pytest_llmeval.core.run import Shard
from pytest_llmeval.errors import SettingsError, StoredFileError
from pytest_llmeval.gate.decision import CaseChange
from pytest_llmeval.loading.finding import unknown
from pytest_llmeval.loading.suite import Places
from pytest_llmeval.plugin.collect import CaseItem, Collection
from pytest_llmeval.plugin.config import RunConfig
from pytest_llmeval.plugin.options import SELECTING, is_ignored, named_paths
from pytest_llmeval.plugin.pytest_api import has_given_option, is_called_by_pytest
from pytest_llmeval.runs.folder import ShardPlan, newest, read_comparison, run_folders
from pytest_llmeval.system.serial import digest

# Their options are known. An xdist worker's own plugin is in the module __channelexec__.
_KNOWN_PLUGINS = ("_pytest", "xdist", "__channelexec__", "pytest_llmeval")


def _keep(session: pytest.Session, is_wanted: Callable[[pytest.Item], bool]) -> None:
    others = [item for item in session.items if not is_wanted(item)]
    if others:
        session.items[:] = filter(is_wanted, session.items)
        session.config.hook.pytest_deselected(items=others)


def keep_chosen(session: pytest.Session, setup: RunConfig, collection: Collection) -> None:
    """Apply the options that choose what regressed, a suite or a case, and a sample of those."""
    option = session.config.option
    names = {item: (test.suite, test.id) for item, test in collection.tests.items()}
    if option.llmeval_regressed:
        worse = _got_worse(option.llmeval_regressed, setup)
        cases, tests = {case.key[:2] for case in worse}, {case.nodeid for case in worse}
        _keep(session, lambda item: names.get(item) in cases or item.nodeid in tests)
    suite, case = option.llmeval_suite, option.llmeval_case
    if suite is not None or case is not None:
        chosen = {(s, c) for s, c in collection.places if suite in (None, s) and case in (None, c)}
        _keep(session, lambda item: names.get(item) in chosen)
        # It may be in a file that could not be collected, whose error says more.
        if not chosen and not session.testsfailed:
            raise SettingsError(_unknown(suite, case, collection.places))
    if option.llmeval_max_samples:
        # Drawn by hash: the same for every model and order, and a larger sample holds a smaller.
        left = {names[item] for item in session.items if item in names}
        in_order = sorted(left, key=lambda name: digest(option.llmeval_sample_seed, name))
        drawn = set(in_order[: option.llmeval_max_samples])
        _keep(session, lambda item: item not in names or names[item] in drawn)


def _unknown(suite: str | None, case: str, known: Places) -> str:
    ids = [case_id for name, case_id in known if suite in (None, name)]
    if suite is not None and not ids:
        return unknown("suite", suite, sorted({name for name, _ in known}))
    return unknown("case", case, ids)


def _got_worse(run: str, setup: RunConfig) -> list[CaseChange]:
    """`run` is a run's folder or id, or `latest` for the last run that had a baseline."""
    results = setup.project.root / setup.settings.results_dir
    named = run_folders(results) if run == "latest" else [setup.here / run, results / run]
    gated = [folder for folder in named if (folder / "regression.json").is_file()]
    comparison = read_comparison(newest(gated)) if gated else None
    if comparison is None:
        raise StoredFileError(
            f'--llmeval-regressed: "{run}" is no run that was compared with a baseline.'
            " llmeval runs lists the runs."
        )
    worse = comparison.got_worse
    if not worse:
        why = f" Its gate failed since {comparison.reasons[0]}." if comparison.reasons else ""
        raise StoredFileError(f"no case got worse in run {newest(gated).name}.{why}")
    return worse


def keep_share(
    session: pytest.Session, project: Project, collection: Collection
) -> tuple[Shard | None, ShardPlan | None]:
    """Apply `--llmeval-shard`. Sorted cases, and then the other tests, are dealt out in turn."""
    if not session.config.option.llmeval_shard:
        return None, None
    index, count = session.config.option.llmeval_shard
    items = list(session.items)
    units = {item: _unit(item, project) for item in items}
    own = set(sorted(set(units.values()))[index - 1 :: count])
    _keep(session, lambda item: units[item] in own)
    cases = [item for item in items if isinstance(item, CaseItem)]
    whole = digest(
        sorted(units.values()),
        sorted(digest(c.case.suite, c.case.id, c.test.models[0], c.case.messages) for c in cases),
        sorted(hashlib.sha256(path.read_bytes()).hexdigest() for path in {c.path for c in cases}),
    )
    places = {item.nodeid: place for place, item in enumerate(items) if units[item] in own}
    return Shard(index, count, whole), ShardPlan(len(items), dict(collection.specs), places)


def _unit(item: pytest.Item, project: Project) -> tuple[str, str, str]:
    """Name a test for sharding. Its node id would depend on the rootdir."""
    if isinstance(item, CaseItem):
        return ("case", item.case.suite, item.case.id)
    return ("test", project.display(item.path), item.nodeid.partition("::")[2])


class DroppedTests:
    """Finds the tests that a hook takes out of the run, as against those that pytest deselects."""

    def __init__(self) -> None:
        self.items: set[pytest.Item] = set()

    @pytest.hookimpl(wrapper=True, tryfirst=True)
    def pytest_collection_modifyitems(
        self, config: pytest.Config, items: list[pytest.Item]
    ) -> Generator[None, None, None]:
        self.items = set(items)
        yield
        self.items.difference_update(items)
        if self.items and _a_plugin_selects(config):
            self.items.clear()

    def pytest_deselected(self, items: Sequence[pytest.Item]) -> None:
        if is_called_by_pytest():
            self.items.difference_update(items)


def selects_within_files(config: pytest.Config) -> bool:
    """Whether the command line may have left out cases of the files that were read."""
    options = ("keyword", "markexpr", "lf", "stepwise", *SELECTING)
    if any(config.getoption(name, None) for name in options) or "::" in "".join(config.args):
        return True
    return _a_plugin_selects(config)


def _a_plugin_selects(config: pytest.Config) -> bool:
    """A plugin's hook selects only if one of that plugin's options was given.

    The `conftest.py` files count as one plugin, since pytest takes options only from outer ones.
    """
    hooks = config.hook.pytest_collection_modifyitems.get_hookimpls()
    selecting = {_owner(hook) for hook in hooks}.difference(_KNOWN_PLUGINS)
    adders = config.hook.pytest_addoption.get_hookimpls()
    return any(_owner(hook) in selecting and has_given_option(hook, config) for hook in adders)


def _owner(hook: pluggy.HookImpl) -> str:
    """Name the package that a hook is from. A plugin may register several objects."""
    module = hook.function.__module__ or ""
    return "conftest" if module.endswith("conftest") else module.partition(".")[0]


def is_left_out(config: pytest.Config, file: Path) -> bool:
    """Whether the command line keeps pytest from a file, as against a `conftest.py`."""
    named = zip(named_paths(config), config.args, strict=True)
    whole = {path for path, argument in named if "::" not in argument}
    is_named = not whole.isdisjoint((file, *file.parents))
    return not is_named or config.getoption("lf", False) or is_ignored(config, file)
