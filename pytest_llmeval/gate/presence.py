"""Whether a baseline's case that did not run is gone, or was only left out this time."""

from __future__ import annotations

from pytest_llmeval.gate.baseline import Entry
from pytest_llmeval.project import Project
from pytest_llmeval.result import Run


class Presence:
    def __init__(self, run: Run, project: Project) -> None:
        self._project = project
        self._read = set(run.info.files)
        self._known = {*run.info.unselected, *((r.suite, r.id) for r in run.results)}
        self._searched = [project.root / folder for folder in run.info.searched]
        self._gone_files: dict[str, bool] = {}

    def is_removed(self, entry: Entry) -> bool:
        if (entry.suite, entry.id) in self._known:
            return False
        if entry.file not in self._gone_files:
            self._gone_files[entry.file] = entry.file in self._read or self._is_gone(entry.file)
        return self._gone_files[entry.file]

    def _is_gone(self, file: str) -> bool:
        """Deleted, or searched for in vain since `paths` no longer covers it."""
        path = self._project.root / file
        searched = any(folder in path.parents for folder in self._searched)
        return not path.exists() or (searched and not self._project.holds_cases(path))
