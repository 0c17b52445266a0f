"""The options that narrow a run: one suite or case, a seeded sample, or a shard."""

import hashlib
import os
import shlex
from collections.abc import Collection, Mapping
from fnmatch import fnmatch
from pathlib import Path

import pluggy
import pytest

from pytest_llmeval.core.project import Project
from pytest_llmeval.core.run import Shard
from pytest_llmeval.errors import SettingsError
from pytest_llmeval.loading.finding import unknown
from pytest_llmeval.plugin.collect import CaseItem
from pytest_llmeval.plugin.options import named_paths
from pytest_llmeval.runs.folder import ShardPlan
from pytest_llmeval.system.serial import digest

Unit = tuple[str, str, str]

# Their options are those below. An xdist worker's own plugin is in the module __channelexec__.
_SELECT_NO_MORE = ("_pytest", "xdist", "__channelexec__", "pytest_llmeval")
Names = Mapping[pytest.Item, tuple[str, str]]
"""The suite and id of each test that is a case, or that takes the `llmeval` fixture."""

_SELECTING = (
    *("keyword", "markexpr", "deselect", "lf", "stepwise"),
    *("llmeval_suite", "llmeval_case", "llmeval_max_samples", "llmeval_regressed"),
)


def selects_within_files(config: pytest.Config) -> bool:
    """Whether the command line may have left out cases of the files that were read.

    A plugin's hook selects only if one of that plugin's options was given. The `conftest.py` files
    count as one plugin, since pytest takes options only from the outer ones.
    """
    if any(config.getoption(name, None) for name in _SELECTING) or "::" in "".join(config.args):
        return True
    hooks = config.hook.pytest_collection_modifyitems.get_hookimpls()
    selecting = {_owner(hook) for hook in hooks}.difference(_SELECT_NO_MORE)
    adders = config.hook.pytest_addoption.get_hookimpls()
    return any(_owner(hook) in selecting and _has_given_option(hook, config) for hook in adders)


def _owner(hook: pluggy.HookImpl) -> str:
    """Name the package that a hook is from. A plugin may register several objects."""
    module = hook.function.__module__ or ""
    return "conftest" if module.endswith("conftest") else module.partition(".")[0]


def _has_given_option(adder: pluggy.HookImpl, config: pytest.Config) -> bool:
    """pytest does not keep which plugin added an option, so the plugin adds them once more."""
    parser = pytest.Parser(_ispytest=True)
    given = {"parser": parser, "pluginmanager": config.pluginmanager}
    adder.function(*(given[name] for name in adder.argnames))
    typed = [*shlex.split(os.environ.get("PYTEST_ADDOPTS", "")), *config.invocation_params.args]
    try:
        with_arguments, without = (vars(parser.parse_known_args(words)) for words in (typed, []))
    except pytest.UsageError:  # It has an option that is required.
        return True
    return any(with_arguments[name] != without[name] for name in without if name != "file_or_dir")


def is_left_out(config: pytest.Config, file: Path) -> bool:
    """Whether the command line keeps pytest from a file, as against a `conftest.py`."""
    here, option = config.invocation_params.dir, config.option
    places = (file, *file.parents)
    whole = {p for p, arg in zip(named_paths(config), config.args, strict=True) if "::" not in arg}
    if config.getoption("lf", False) or whole.isdisjoint(places):
        return True
    ignored = [Path(os.path.normpath(here / path)) for path in option.ignore or ()]
    patterns = [os.path.normpath(here / pattern) for pattern in option.ignore_glob or ()]
    return any(
        place in ignored or any(fnmatch(str(place), pattern) for pattern in patterns)
        for place in places
    )


def keep_suite(session: pytest.Session, names: Names, known: Collection[tuple[str, str]]) -> None:
    """Apply `--llmeval-suite` and `--llmeval-case`. `known` is every case that was read."""
    suite, case = session.config.option.llmeval_suite, session.config.option.llmeval_case
    if suite is None and case is None:
        return
    kept: list[pytest.Item] = []
    others: list[pytest.Item] = []
    for item in session.items:
        wanted = (
            item in names and suite in (None, names[item][0]) and case in (None, names[item][1])
        )
        (kept if wanted else others).append(item)
    session.items[:] = kept
    if others:
        session.config.hook.pytest_deselected(items=others)
    if session.testsfailed:
        return  # It may be in the file that could not be collected, whose error says more.
    ids = [case_id for name, case_id in known if suite in (None, name)]
    if suite is not None and not ids:
        raise SettingsError(unknown("suite", suite, sorted({name for name, _ in known})))
    if case is not None and case not in ids:
        raise SettingsError(unknown("case", case, ids))


def keep_sample(session: pytest.Session, names: Names, size: int, seed: int) -> None:
    """Apply `--llmeval-max-samples`.

    Drawn by hash: the same for every model and order, and a larger one holds a smaller.
    """
    keys = {item: names[item] for item in session.items if item in names}
    drawn = set(sorted(set(keys.values()), key=lambda key: digest(seed, key))[:size])
    left_out: dict[pytest.Item, None] = {i: None for i, key in keys.items() if key not in drawn}
    if left_out:
        session.items[:] = [item for item in session.items if item not in left_out]
        session.config.hook.pytest_deselected(items=list(left_out))


def keep_share(
    session: pytest.Session, project: Project, specs: Mapping[str, str], index: int, count: int
) -> tuple[Shard, ShardPlan]:
    """Deselect the other shards' tests. Sorted cases, then other tests, are dealt out in turn."""
    items = list(session.items)
    units = [_unit(item, project) for item in items]
    own = set(sorted(set(units))[index - 1 :: count])
    kept = {place: item for place, item in enumerate(items) if units[place] in own}
    session.items[:] = kept.values()
    if others := [item for place, item in enumerate(items) if place not in kept]:
        session.config.hook.pytest_deselected(items=others)
    cases = [item for item in items if isinstance(item, CaseItem)]
    whole = digest(
        sorted(units),
        sorted(digest(c.case.suite, c.case.id, c.model, c.case.messages) for c in cases),
        sorted(hashlib.sha256(path.read_bytes()).hexdigest() for path in {c.path for c in cases}),
    )
    places = {item.nodeid: place for place, item in kept.items()}
    return Shard(index, count, whole), ShardPlan(len(items), dict(specs), places)


def _unit(item: pytest.Item, project: Project) -> Unit:
    """Name a test for sharding. Its node id would depend on the rootdir."""
    if isinstance(item, CaseItem):
        return ("case", item.case.suite, item.case.id)
    return ("test", project.display(item.path), item.nodeid.partition("::")[2])
