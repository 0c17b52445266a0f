"""A run whose model calls are recorded or replayed: from its first import, to the pruning."""

from __future__ import annotations

import contextlib
import os
from argparse import Namespace
from collections.abc import Generator
from typing import Any

import pytest

from pytest_llmeval.capture import clients
from pytest_llmeval.capture.guards import start_without_keys
from pytest_llmeval.capture.recordings import Used, merged
from pytest_llmeval.capture.scope import Capture, left_alone, whole_process
from pytest_llmeval.core.project import Project
from pytest_llmeval.core.run import Run
from pytest_llmeval.errors import SettingsError
from pytest_llmeval.plugin.config import settings_with
from pytest_llmeval.system.text import plural

_USED = "llmeval_recordings"
"""The key under which an xdist worker tells what it used."""


class RecordedRun:
    def __init__(self, config: pytest.Config, project: Project, option: Namespace) -> None:
        settings = settings_with(project, option)
        if project.holds_cases(project.root / settings.recordings_dir / "case.json"):
            raise SettingsError(
                f"the recordings in {settings.recordings_dir} would be read as cases. Set"
                " recordings_dir to a folder beside the cases, or to one that starts with _."
            )
        chosen = [f"--llmeval-model={spec}" for spec in option.llmeval_model or ()]
        chosen += (f"--llmeval-judge={spec}" for spec in option.llmeval_judge or ())
        if option.llmeval_baseline:  # Only then are the samples that confirm a failure recorded.
            chosen.append(f"--baseline={option.llmeval_baseline}")
        self.capture = Capture(project.root, settings, chosen)
        self.root = project.root
        self._config = config
        self._reports: list[Used | None] = []
        self._removed = 0
        self._undo = contextlib.ExitStack()
        if settings.calls == "replay":
            self._take_keys_away()
        clients.install()
        self._undo.enter_context(whole_process(self.capture))
        config.add_cleanup(self._undo.close)

    def end(self) -> None:
        self._undo.close()
        self._config.pluginmanager.unregister(self)

    def _take_keys_away(self) -> None:
        placeholders = dict(os.environ)
        patch = self._undo.enter_context(pytest.MonkeyPatch.context())
        start_without_keys(placeholders, replace=True)
        for name, value in placeholders.items() - os.environ.items():
            patch.setenv(name, value)

    @pytest.hookimpl(optionalhook=True)
    def pytest_xdist_setupnodes(self, specs: list[Any]) -> None:
        self.capture.starts_workers = True
        is_remote = any(not spec.popen or spec.via or spec.chdir for spec in specs)
        if is_remote and self.capture.settings.calls != "replay":
            raise pytest.UsageError(
                "remote workers would write their recordings elsewhere. Record with -n."
            )

    @pytest.hookimpl(wrapper=True)
    def pytest_runtest_call(self, item: pytest.Item) -> Generator[None, None, None]:
        """Leave the project's other tests alone. They may well have fake APIs of their own."""
        is_ours = "llmeval_model" in getattr(item, "fixturenames", ())
        with contextlib.nullcontext() if is_ours else left_alone():
            yield

    def pytest_sessionfinish(self) -> None:
        if hasattr(self._config, "workeroutput") and self.capture.recordings:
            self._config.workeroutput[_USED] = self.capture.recordings.report()

    @pytest.hookimpl(optionalhook=True)
    def pytest_testnodedown(self, node: Any) -> None:
        self._reports.append(getattr(node, "workeroutput", {}).get(_USED))

    def pytest_llmeval_report(self, run: Run) -> None:
        info, recordings = run.info, self.capture.recordings
        is_complete = info.completed and not (info.partial or info.shard or info.dropped_files)
        if recordings and not recordings.is_read_only and is_complete and None not in self._reports:
            used = merged([recordings.report(), *filter(None, self._reports)])
            self._removed = recordings.prune(run, used)

    def pytest_terminal_summary(self, terminalreporter: Any) -> None:
        if self._removed:
            removed = plural(self._removed, "unused recorded call")
            terminalreporter.write_line(f"llmeval: removed {removed}")
