"""Finds a baseline by its name, reads it, and writes what a save has changed."""

import contextlib
import os
from collections.abc import Iterator
from pathlib import Path

from pytest_llmeval.core.project import Project
from pytest_llmeval.errors import StoredFileError
from pytest_llmeval.gate import layout
from pytest_llmeval.gate.baseline import Baseline, BaselineEntry
from pytest_llmeval.gate.git import GitError, Repository
from pytest_llmeval.system.files import folder_locked, would_be_lost, write_atomically

_GIT = "git:"
_DRAFT = ".draft.tmp"


class BaselineStore:
    def __init__(self, project: Project, folder: str, working_folder: Path) -> None:
        self._project = project
        self._folder = project.root / folder
        self._working_folder = working_folder

    def path(self, name: str) -> Path:
        if not name.strip():
            raise StoredFileError("the baseline's name is empty. Give one, such as main.")
        if name.startswith(_GIT):
            raise StoredFileError(f"{name} is in git's history, where nothing can be saved.")
        if "/" in name or name.endswith(".json"):
            return (self._working_folder / Path(name).expanduser()).resolve()
        return (self._folder / f"{name}.json").resolve()

    def same(self, one: str, other: str) -> bool:
        return not other.startswith(_GIT) and self.path(one) == self.path(other)

    def locate(self, name: str) -> tuple[str | None, Path]:
        """The git reference that a name gives, if any, and the baseline's path."""
        if not name.startswith(_GIT):
            return None, self.path(name)
        reference, _, rest = name.removeprefix(_GIT).partition(":")
        if not reference or not rest or reference.startswith("-"):
            raise StoredFileError(
                f'bad baseline "{name}". Write git:REF:NAME, as in git:HEAD~1:main'
            )
        return reference, self.path(rest)

    def load(self, name: str) -> Baseline:
        reference, path = self.locate(name)
        shown = self._project.display(path)
        if reference:
            try:
                repository = Repository(path)
                return repository.baseline(reference, repository.file, name)
            except GitError as error:
                raise StoredFileError(
                    f"cannot read {shown} at {reference}: {error}\n"
                    "Commit it there or, if a shallow clone lacks that branch, git fetch it."
                ) from None
        if not path.exists():
            others = sorted(file.stem for file in self._folder.glob("*.json"))
            known = f" There are: {', '.join(others)}." if others else ""
            raise StoredFileError(
                f"no baseline at {shown}. Make it with --save-baseline {name}.{known}"
            )
        whole, parts = _read(path, self._project)
        return whole or _assemble(parts, path, self._project)

    def existing(self, name: str) -> Baseline | None:
        """What saving would update. One that cannot be read is an error, and is not overwritten."""
        return Draft(self.path(name), self._project).old

    @contextlib.contextmanager
    def saving(self, name: str) -> Iterator["Draft"]:
        """Hold a baseline for a save. Two runs that each save a selection both end up in it."""
        path = self.path(name)
        try:
            path.parent.mkdir(parents=True, exist_ok=True)
            with folder_locked(path.parent):
                yield Draft(path, self._project)
        except OSError as error:
            raise StoredFileError(f"cannot write {path}: {error.strerror}") from None


def _read(path: Path, project: Project) -> tuple[Baseline | None, dict[str, layout.Part]]:
    """Give a baseline of the first format, or else what the folder holds, by file name."""
    shown = project.display(path)
    try:
        if whole := layout.in_one_file(path.read_bytes(), shown):
            return whole, {}
        folder = layout.folder_of(shown)
        return None, {name: layout.decode(name, data, folder) for name, data in _files(path)}
    except OSError as error:
        raise StoredFileError(f"cannot read {shown}: {error.strerror}") from None


def _assemble(parts: dict[str, layout.Part], path: Path, project: Project) -> Baseline:
    folder = layout.folder_of(project.display(path))
    return layout.assemble(parts.values(), folder, lambda file: (project.root / file).exists())


def _files(path: Path) -> Iterator[tuple[str, bytes]]:
    # Path objects and buffers would take longer than the reading, which is done for every case.
    folder = layout.folder_of(str(path))
    names = os.listdir(folder) if Path(folder).is_dir() else ()  # noqa: PTH208
    for name in filter(layout.FILE_NAME.fullmatch, names):
        with open(f"{folder}/{name}", "rb", buffering=0) as file:  # noqa: PTH123
            yield name, file.read()


class Draft:
    """A baseline's files as they are, and the writing of those that are to change."""

    def __init__(self, path: Path, project: Project) -> None:
        self._path = path
        self._folder = layout.folder_of(str(path))
        self.old, parts = _read(path, project) if path.exists() else (None, {})
        self._names = {p.key: name for name, p in parts.items() if isinstance(p, BaselineEntry)}
        self._stored = set(parts)
        if self._names:
            self.old = _assemble(parts, path, project)
        elif not parts:  # No `NAME.json` vouches for them, as after a first save that was killed.
            for name, data in _files(path):
                if data and b'"llmeval.baseline.' not in data[:64]:
                    raise would_be_lost(Path(self._folder, name))
                self._stored.add(name)

    def write(self, baseline: Baseline, changed: list[BaselineEntry]) -> None:
        """Store `baseline`, of whose entries only `changed` are not as in `old`.

        Each file is replaced whole, so a kill leaves what the save of a selection would.
        """
        Path(self._folder).mkdir(exist_ok=True)
        is_new = not self._names
        for entry in baseline.cases if is_new else changed:
            name = self._names.setdefault(entry.key, layout.name_of(entry))
            self._write(name, entry, in_place=is_new)
        wanted = {self._names[entry.key] for entry in baseline.cases}
        for name, fact in layout.facts_of(baseline):
            wanted.add(name)
            if is_new or name not in self._stored:
                self._write(name, fact, in_place=is_new)
        for name in self._stored - wanted:
            Path(self._folder, name).unlink()
        if is_new:
            write_atomically(self._path, layout.HEAD)

    def _write(self, name: str, part: layout.Part, *, in_place: bool) -> None:
        """Nobody reads the folder of a new baseline until its `NAME.json` is there."""
        path, draft = f"{self._folder}/{name}", f"{self._folder}/{_DRAFT}"
        with open(path if in_place else draft, "wb", buffering=4096) as file:  # noqa: PTH123
            file.write(layout.encode(part))
        if not in_place:
            os.replace(draft, path)  # noqa: PTH105
