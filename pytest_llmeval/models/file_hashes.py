"""Hashes of the project's files, by which a model has a version and blame names a change."""

import glob
import hashlib
import inspect
import os
from collections.abc import Iterable, Iterator, Sequence
from functools import partial
from pathlib import Path

from msgspec import structs

from pytest_llmeval.core.model import Model, ModelWrapper
from pytest_llmeval.core.reply import FileHashes, Reply
from pytest_llmeval.core.request import Request
from pytest_llmeval.errors import SettingsError


def hash_files(root: Path, paths: Iterable[Path | str]) -> FileHashes:
    """Hash files, and name them from `root`. One that cannot be read has an empty hash."""
    names = {Path(os.path.relpath(root / path, root)).as_posix() for path in paths}
    return tuple((name, _hash(root / name)) for name in sorted(names))


def _hash(path: Path) -> str:
    try:
        with path.open("rb") as file:
            return hashlib.file_digest(file, "sha256").hexdigest()[:12]
    except OSError:
        return ""


def version_files(root: Path, patterns: Sequence[str], model: str) -> FileHashes:
    """Hash what `version = {files = [...]}` names. A misspelt name would never change."""
    paths: list[Path] = []
    for pattern in patterns:
        if not (found := list(_matching(root, pattern))):
            raise SettingsError(
                f'the version of the model "{model}" names "{pattern}", where there is no file.'
                " Give a file, a folder or a pattern, from the folder of the settings."
            )
        paths += found
    hashes = hash_files(root, paths)
    if unread := [name for name, hashed in hashes if not hashed]:
        raise SettingsError(f'cannot read {unread[0]}, which is in the version of "{model}".')
    return hashes


def _matching(root: Path, pattern: str) -> Iterator[Path]:
    """Find a pattern's files. Within a folder, hidden files and Python's bytecode do not count."""
    exists = (root / pattern).exists()
    for name in [pattern] if exists else glob.glob(pattern, root_dir=root, recursive=True):  # noqa: PTH207
        inside = glob.glob("**", root_dir=root / name, recursive=True)  # noqa: PTH207
        paths = (root / name / inner for inner in ("", *inside))
        yield from (path for path in paths if path.is_file() and "__pycache__" not in path.parts)


def source_files(code: object) -> list[str]:
    """The files that define a function or an object's class, and the decorators around it."""
    if isinstance(code, partial):
        return source_files(code.func)
    inner = getattr(code, "__wrapped__", None)
    defined = code if inspect.isroutine(code) or inspect.isclass(code) else type(code)
    try:
        own = [inspect.getfile(defined)]
    except (TypeError, OSError):  # It is built in, or of a script that is no module.
        own = []
    return own + (source_files(inner) if inspect.isroutine(inner) else [])


class WithFileHashes(ModelWrapper):
    """Adds to each reply the files that shaped it."""

    def __init__(self, model: Model, hashes: FileHashes) -> None:
        super().__init__(model)
        self._hashes = hashes

    def answer(self, request: Request) -> Reply:
        return self._stamped(self.wrapped.answer(request))

    def answer_all(self, requests: Sequence[Request]) -> list[Reply]:
        return list(map(self._stamped, self.wrapped.answer_all(requests)))

    def _stamped(self, reply: Reply) -> Reply:
        return structs.replace(reply, file_hashes=(*reply.file_hashes, *self._hashes))
