"""Whether a baseline's case that has no result was removed, or only not selected.

Only the command line selects. What a `conftest.py` or the settings leave out is removed.
"""

from collections.abc import Collection, Iterable
from functools import cache
from pathlib import Path

from pytest_llmeval.core.project import Project
from pytest_llmeval.core.run import Run, RunInfo
from pytest_llmeval.gate.baseline import BaselineEntry


def chose_models(info: RunInfo) -> bool:
    """Whether the command line named the models, and so left out any others."""
    return any(option.startswith("--llmeval-model=") for option in info.options)


def has_left(entry: BaselineEntry, files_read: Collection[str], root: Path) -> bool:
    """Whether an entry that matches no case that was read is surely no longer in its file."""
    return entry.file in files_read or not (root / entry.file).exists()


def _owners(name: tuple[str, str]) -> list[tuple[str, str]]:
    """The Python tests that may have recorded a result, since each adds `::ID` to its own name."""
    suite, parts = name[0], name[1].split("::")
    return [(suite, "::".join(parts[:count])) for count in range(1, len(parts))]


class RemovedCases:
    def __init__(self, run: Run, project: Project, entries: Iterable[BaselineEntry]) -> None:
        self._info = info = run.info
        self._project = project
        self._ran = {(result.suite, result.id) for result in run.results}
        self._unselected = set(info.unselected).difference(*map(_owners, self._ran))
        self._tests_run = self._ran | (set(info.unselected) - self._unselected)
        self._read = {*info.files, *info.dropped_files}
        self._left_out = set(info.left_out_files)
        self._new_files_left_out = bool(self._left_out - {entry.file for entry in entries})
        self._searched = [project.root / folder for folder in info.searched]
        self._is_gone = cache(self._file_is_gone)

    def is_removed(self, entry: BaselineEntry, model: str) -> bool:
        """`model` is the name that the entry's model has in this run."""
        info, name = self._info, (entry.suite, entry.id)
        if not self._is_known(name):
            return not self._tests_run.isdisjoint(_owners(name)) or self._is_gone(entry.file)
        if info.shard or not info.completed:
            return False
        if name not in self._ran:
            return info.whole_files and entry.file not in self._left_out
        return not chose_models(info) and (info.whole_files or model not in info.models)

    def was_renamed_away(self, entry: BaselineEntry) -> bool:
        """Whether an entry is free to be the old self of a case with another name."""
        is_known = self._is_known((entry.suite, entry.id))
        return not is_known and has_left(entry, self._read, self._project.root)

    def _is_known(self, name: tuple[str, str]) -> bool:
        return name in self._ran or not self._unselected.isdisjoint([name, *_owners(name)])

    def _file_is_gone(self, file: str) -> bool:
        if file in self._read or file in self._left_out:
            return file in self._read
        path = self._project.root / file
        searched = any(folder in path.parents for folder in self._searched)
        if path.exists():  # `paths` may no longer cover it.
            return searched and not self._project.holds_cases(path)
        # It may have moved to a file that this run was not asked to read.
        return searched or not self._new_files_left_out
