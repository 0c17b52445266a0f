"""`version`: caches an application's replies, and tells blame which of its files have changed."""

from __future__ import annotations

import glob
import hashlib
import os
from abc import abstractmethod
from collections.abc import Iterable, Iterator, Sequence
from functools import cached_property
from pathlib import Path

import msgspec
from msgspec import Struct, structs

from pytest_llmeval.capture.scope import Upstream
from pytest_llmeval.core.model import CONVERSATION, Model, ModelWrapper, timed_answer
from pytest_llmeval.core.registry import ModelSource
from pytest_llmeval.core.reply import FileHashes, Reply
from pytest_llmeval.core.request import Request
from pytest_llmeval.errors import SettingsError
from pytest_llmeval.system.serial import digest, to_json


class VersionedModel(ModelWrapper):
    """Caches a model that could change unseen, for as long as its version stays the same."""

    def __init__(self, model: Model, source: ModelSource, *, by_hand: bool) -> None:
        """`by_hand` says that its owner changes the version, and so may forget to."""
        super().__init__(model)
        options = source.options
        self._backend = source.backend
        self._by_hand = by_hand
        # A program knows what it is made of. Baselines hold these hashes.
        if options.spec.startswith("command:"):
            made_of = digest(getattr(model, "version", None), options.price)
        else:
            made_of = digest(options.spec, options.agent, options.price)
        self._identity: object = (made_of, options.version)
        # A version's files are in the reply one by one, so that blame can name them.
        self._version = digest(self._identity if by_hand else made_of)

    def expect(self, requests: Sequence[Request]) -> None:
        # Only earlier runs count as cached, so every worker leaves out the same requests.
        self.wrapped.expect([r for r in requests if not self._backend.remembers(self._key(r))])

    def answer(self, request: Request) -> Reply:
        return self._remembered(request)

    def answer_all(self, requests: Sequence[Request]) -> list[Reply]:
        missing = [n for n, r in enumerate(requests) if not self._backend.remembers(self._key(r))]
        replies = self.wrapped.answer_all([requests[n] for n in missing]) if missing else []
        fresh = dict(zip(missing, replies, strict=True))
        return [self._remembered(request, fresh.get(n)) for n, request in enumerate(requests)]

    def _remembered(self, request: Request, fresh: Reply | None = None) -> Reply:
        reply = self._backend.remember(
            self._key(request), lambda: fresh or timed_answer(self.wrapped, request)
        )
        return structs.replace(reply, version=self._version, plain_version=self._by_hand)

    def _key(self, request: Request) -> str:
        conversation = CONVERSATION.get()
        turns_left = conversation.turns_left if conversation else None  # A program is told it.
        return digest("versioned", self._identity, request, turns_left)


class LazyCode(ModelWrapper):
    """Python code that is imported only when `wrapped` or its files are asked for."""

    upstream: Upstream | None

    @abstractmethod
    def source_files(self) -> list[str]: ...


class _Imported(Struct):
    """What only an import can tell of some code."""

    files: FileHashes
    case_inputs: tuple[str, ...]


class VersionedCode(VersionedModel):
    """Python code with a version. It is also asked again when its own file has changed."""

    def __init__(self, code: LazyCode, source: ModelSource, *, by_hand: bool) -> None:
        super().__init__(CatchingUp(code), source, by_hand=by_hand)
        self._identity = (self._identity, code.upstream and code.upstream.name)
        self._code = code
        self._root = source.root
        self._expected: Sequence[Request] = ()

    def expect(self, requests: Sequence[Request]) -> None:
        self._expected = requests  # A key may need the import, which waits for the fixtures.

    @property
    def case_inputs(self) -> tuple[str, ...]:  # type: ignore[override]
        return self._imported.case_inputs

    def _key(self, request: Request) -> str:
        expected, self._expected = self._expected, ()
        if expected:
            super().expect(expected)
        return digest(super()._key(request), self._imported.files)

    @cached_property
    def _imported(self) -> _Imported:
        """This is cached too, so that a warm run imports nothing.

        An edit may have moved the code, so after each it is looked up under a key of its own.
        """

        def look() -> bytes:
            files = hash_files(self._root, self._code.source_files())
            return to_json(_Imported(files, self._code.case_inputs))

        edits: list[FileHashes] = []
        while True:
            stored = self._backend.memo(digest("imported", self._identity, edits), look)
            noted = msgspec.json.decode(stored, type=_Imported)
            now = hash_files(self._root, (path for path, _ in noted.files))
            if now == noted.files:
                return noted
            edits.append(now)


class CatchingUp(ModelWrapper):
    """Repeats the turns that a cache answered, which an application with a memory must hear."""

    def __init__(self, model: Model) -> None:
        super().__init__(model)
        self._turns_heard: dict[str, int] = {}

    def answer(self, request: Request) -> Reply:
        if conversation := CONVERSATION.get():
            for earlier in conversation.earlier[self._turns_heard.get(conversation.id, 0) :]:
                self.wrapped.answer(earlier)
            self._turns_heard[conversation.id] = len(conversation.earlier) + 1
        return self.wrapped.answer(request)

    def answer_all(self, requests: Sequence[Request]) -> list[Reply]:
        return self.wrapped.answer_all(requests)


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


def version_files(root: Path, patterns: Sequence[str], model: str) -> FileHashes:
    """Hash what `version = {files = [...]}` names. A misspelt name would never change."""
    paths: list[Path] = []
    for pattern in patterns:
        found = list(_matching(root, pattern))
        if not found:
            raise SettingsError(
                f'the version of the model "{model}" names "{pattern}", where there is no file.'
                " Give a file, a folder or a pattern, from the folder of the settings."
            )
        paths += found
    hashes = hash_files(root, paths)
    for name, hashed in hashes:
        if not hashed:
            raise SettingsError(f'cannot read {name}, which is in the version of "{model}".')
    return hashes


def _matching(root: Path, pattern: str) -> Iterator[Path]:
    """Find a pattern's files. Within a folder, hidden files and Python's bytecode do not count."""
    exists = (root / pattern).exists()
    for name in [pattern] if exists else glob.glob(pattern, root_dir=root, recursive=True):  # noqa: PTH207
        inside = glob.glob("**", root_dir=root / name, recursive=True)  # noqa: PTH207
        paths = (root / name / inner for inner in ("", *inside))
        yield from (path for path in paths if path.is_file() and "__pycache__" not in path.parts)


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
