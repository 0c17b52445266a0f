"""`--llmeval-regressed`: selects the cases that got worse in an earlier run."""

from __future__ import annotations

from pathlib import Path

import pytest

from pytest_llmeval.core.project import Project
from pytest_llmeval.core.settings.reading import load_settings
from pytest_llmeval.errors import StoredFileError
from pytest_llmeval.gate.commands import got_worse
from pytest_llmeval.gate.compare import REGRESSION_SCHEMA, Comparison
from pytest_llmeval.plugin.collect import CaseItem
from pytest_llmeval.runs.folder import newest, run_folders
from pytest_llmeval.system.serial import read_versioned

_FILE = "regression.json"


class RegressedCases:
    def __init__(self, name: str, project: Project, here: Path) -> None:
        """`name` is a run's folder or id, or `latest` for the last run that had a baseline."""
        results = project.root / load_settings(project).results_dir
        named = run_folders(results) if name == "latest" else [here / name, results / name]
        if not (gated := [folder for folder in named if (folder / _FILE).is_file()]):
            raise StoredFileError(
                f'--llmeval-regressed: "{name}" is no run that was compared with a baseline.'
                " llmeval runs lists the runs."
            )
        file = newest(gated) / _FILE
        stored = read_versioned(file.read_bytes(), str(file), REGRESSION_SCHEMA, Comparison)
        if not (worse := got_worse(stored)):
            why = f" Its gate failed since {stored.reasons[0]}." if stored.reasons else ""
            raise StoredFileError(f"no case got worse in run {file.parent.name}.{why}")
        self._cases = {(case.suite, case.id) for case in worse}
        self._tests = {case.nodeid for case in worse}

    def pytest_collection_modifyitems(
        self, config: pytest.Config, items: list[pytest.Item]
    ) -> None:
        others = [item for item in items if not self._wanted(item)]
        items[:] = filter(self._wanted, items)
        config.hook.pytest_deselected(items=others)

    def _wanted(self, item: pytest.Item) -> bool:
        if isinstance(item, CaseItem):
            return (item.case.suite, item.case.id) in self._cases
        return item.nodeid in self._tests
