"""One pass of `llmeval watch`: a pytest run of just the cases that an edit has touched.

A case is touched if it no longer loads as it did. Any other file that a pass has read, such as
code or settings, may bear on every case, so its edit touches all of them.
"""

from __future__ import annotations

import contextlib
import os
import sys
from collections.abc import Generator, Iterator, Sequence
from multiprocessing.connection import Connection
from pathlib import Path
from typing import Any

import pytest
from msgspec import Struct, structs

from pytest_llmeval.core.case import Case
from pytest_llmeval.core.project import CASE_SUFFIXES, DATA_SUFFIXES
from pytest_llmeval.core.result import CaseResult
from pytest_llmeval.core.run import Run
from pytest_llmeval.models.file_hashes import VERSION_EVENT, matching
from pytest_llmeval.plugin.collect import CaseFile, CaseItem
from pytest_llmeval.plugin.embedded import NO_REWRITE_WARNING
from pytest_llmeval.reports.card import blame
from pytest_llmeval.reports.text import visible
from pytest_llmeval.system.serial import digest
from pytest_llmeval.system.text import listing, plural

_MOST_CHANGES = 10
_PATTERN = "files:"
"""Marks a pattern of a model's `version`, among the paths that are watched."""
_SUFFIXES = ("", ".py", *CASE_SUFFIXES, *DATA_SUFFIXES)


class Memory(Struct):
    """What one pass hands to the next. Tests are named by their node ids."""

    files: dict[str, tuple[object, ...]] = {}
    """The files and folders that were read, each with its stamp at the time."""
    harmless: set[str] = set()
    """Those whose edits show in the cases: the folders, and what only the loader has read."""
    settled: dict[str, str] = {}
    """The tests that need not run again, each with the digest of its case."""
    answers: dict[str, tuple[str, str]] = {}
    """The last status and answer of each case."""
    failing: set[str] = set()

    def edited(self) -> list[str]:
        return [path for path, seen in self.files.items() if stamp(path) != seen]


def stamp(path: str) -> tuple[object, ...]:
    """Tell one state of a file from another. Of a folder, count only what could hold tests."""
    if path.startswith(_PATTERN):
        return tuple(sorted(matching(Path(), path.removeprefix(_PATTERN))))
    place = Path(path)
    try:
        if place.is_dir():
            names = (p for p in place.iterdir() if not p.name.startswith((".", "_")))
            return tuple(sorted(p.name for p in names if p.suffix.lower() in _SUFFIXES))
        found = place.stat()
    except OSError:
        return ()
    return found.st_mtime_ns, found.st_size, found.st_ino


def run_pass(
    arguments: Sequence[str], root: Path, ours: Sequence[Path], memory: Memory, back: Connection
) -> None:
    """Run in a new process, so that the user's code is imported anew. `ours` is not watched."""
    # Python would trust its bytecode after an edit of the same size in the same second.
    sys.dont_write_bytecode = True
    sys.path.insert(0, str(Path.cwd()))  # As `python -m pytest` has it.
    if not memory.harmless.issuperset(memory.edited()):
        memory.settled.clear()
    reads = _Reads(root, ours, memory)
    sys.addaudithook(reads.note)
    pytest.main(["-q", *NO_REWRITE_WARNING, *arguments], [reads, _Pass(memory)])
    reads.finish()
    with contextlib.suppress(BrokenPipeError):  # The command has been ended meanwhile.
        back.send(memory)


class _Reads:
    """Notes which of the project's files this process reads, and does not write."""

    def __init__(self, root: Path, ours: Sequence[Path], memory: Memory) -> None:
        self._root = os.path.join(root, "")  # noqa: PTH118
        hidden = [root / name for name in (".git", ".pytest_cache")]
        installed = [Path(sys.prefix)] if not root.is_relative_to(sys.prefix) else []
        self._ignored = tuple(f"{folder}{os.sep}" for folder in (*ours, *hidden, *installed))
        self._memory = memory
        self._loading = False
        self._written: set[str] = set()
        self._harmful = memory.files.keys() - memory.harmless
        memory.files = {path: stamp(path) for path in memory.files}

    def note(self, event: str, arguments: tuple[Any, ...]) -> None:
        if event == VERSION_EVENT:
            self._harmful.add(name := _PATTERN + arguments[0])
            self._memory.files.setdefault(name, stamp(name))
        if event not in ("open", "os.scandir") or not isinstance(arguments[0], str | os.PathLike):
            return
        path = os.path.abspath(arguments[0])  # noqa: PTH100
        folder = path + os.sep
        if not folder.startswith(self._root) or folder.startswith(self._ignored):
            return
        if event == "open" and arguments[2] & (os.O_WRONLY | os.O_RDWR):
            self._written.add(path)
            return
        if path.endswith(".pyc"):
            cached = Path(path)
            path = str(cached.parent.with_name(f"{cached.name.partition('.')[0]}.py"))
        self._memory.files.setdefault(path, stamp(path))
        if path.endswith(".py") or not (self._loading or Path(path).is_dir()):
            self._harmful.add(path)

    @pytest.hookimpl(wrapper=True)
    def pytest_make_collect_report(self, collector: pytest.Collector) -> Generator[None, Any, Any]:
        self._loading = isinstance(collector, CaseFile)
        try:
            return (yield)
        finally:
            self._loading = False

    def finish(self) -> None:
        for path in self._written:
            self._memory.files.pop(path, None)
        self._memory.harmless = self._memory.files.keys() - self._harmful


class _Pass:
    """Selects the touched tests, and says what changed since they last ran."""

    def __init__(self, memory: Memory) -> None:
        self._memory = memory
        self._digests: dict[str, str] = {}
        self._failed: set[str] = set()
        self._changes: list[list[str]] = []
        self._whole = True
        self._run_failed = False

    @pytest.hookimpl(wrapper=True, tryfirst=True)
    def pytest_cmdline_main(self, config: pytest.Config) -> Generator[None, Any, Any]:
        # xdist's workers would take longer to start than a pass does.
        config.option.numprocesses, config.option.dist = 0, "no"
        return (yield)

    @pytest.hookimpl(trylast=True)
    def pytest_collection_modifyitems(self, session: pytest.Session) -> None:
        memory = self._memory
        now = {i.nodeid: _digest(i.case) if isinstance(i, CaseItem) else "" for i in session.items}
        self._digests, self._whole = now, not session.testsfailed
        memory.settled = {
            test: seen for test, seen in memory.settled.items() if now.get(test) == seen
        }
        if self._whole:
            memory.failing &= now.keys()
        session.items[:] = [item for item in session.items if item.nodeid not in memory.settled]
        if self._whole and now and not session.items:  # As when only a comment was edited.
            plugins = session.config.pluginmanager
            plugins.unregister(plugins.getplugin("terminalreporter"))

    @pytest.hookimpl(tryfirst=True)
    def pytest_runtest_logreport(self, report: pytest.TestReport) -> None:
        memory, test = self._memory, report.nodeid
        if report.failed:
            self._failed.add(test)
        if report.when == "teardown":
            memory.settled[test] = self._digests[test]
            (memory.failing.add if test in self._failed else memory.failing.discard)(test)

    def pytest_llmeval_case_result(self, result: CaseResult) -> None:
        name, now = f"{result.suite}::{result.id} ({result.model})", result.output or ""
        if result.status == "error":  # Its cause may have passed by the next pass.
            self._memory.settled.pop(result.nodeid, None)
        status, before = self._memory.answers.get(name, (result.status, now))
        self._memory.answers[name] = (result.status, now)
        if (status, before) != (result.status, now):
            moved = f"{status} -> {result.status}" if status != result.status else f"still {status}"
            self._changes.append(
                [visible(f"{name}: {moved}"), *blame(before, now) * (before != now)]
            )

    def pytest_llmeval_report(self, run: Run) -> None:
        self._run_failed = not run.info.passed

    def pytest_unconfigure(self) -> None:
        if self._digests or not self._whole:
            print(*self._summary(), sep="\n", flush=True)

    def _summary(self) -> Iterator[str]:
        memory, tests = self._memory, self._digests.keys()
        if self._changes:
            yield f"\nChanged since the last pass ({len(self._changes):,}):"
        for lines in self._changes[:_MOST_CHANGES]:
            yield from lines
        parts = [] if self._whole else ["a file could not be collected"]
        if unrun := tests - memory.settled.keys() - memory.failing:
            parts.append(f"{len(unrun):,} not run")
        if failing := sorted(memory.failing):
            parts.append(f"{len(failing):,} failing: {listing(failing)}")
        elif self._run_failed:
            parts.append("none fails by itself, but this pass FAILED as a whole: see above")
        yield visible(f"Of all {plural(len(tests), 'test')}: {'; '.join(parts) or 'none fails'}")


def _digest(case: Case) -> str:
    """Sum up all of a case but its line, which an edit above it moves."""
    plain = structs.replace(case, line=0, checks=(), probes={}, case_probes={})
    return digest(repr(plain), list(case.probes), list(case.case_probes))
