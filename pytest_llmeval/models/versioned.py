"""The cache for models that declare a `version`."""

from collections.abc import Callable, Iterable, Sequence
from functools import cached_property
from pathlib import Path

import msgspec

from pytest_llmeval.core.backend import Backend
from pytest_llmeval.core.model import CONVERSATION, Model, ModelWrapper, timed_answer
from pytest_llmeval.core.reply import FileHashes, Reply
from pytest_llmeval.core.request import Request
from pytest_llmeval.models.file_hashes import hash_files
from pytest_llmeval.system.serial import digest, to_json


class VersionedModel(ModelWrapper):
    """Caches a model that could change unseen, for as long as its version stays the same."""

    def __init__(
        self,
        model: Model,
        identity: tuple[str, str],
        backend: Backend,
        scope: Callable[[], object] | None = None,
    ) -> None:
        """`scope` gives what shapes a reply at the time of asking, and is not in its request."""
        super().__init__(model)
        self.plain = True
        """Whether its owner changes the version by hand, and so may forget to."""
        self._scope = scope
        self._identity = identity
        self._backend = backend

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
        # A version's files are in the reply one by one, so that blame can name them.
        version = digest(self._identity if self.plain else self._identity[0])
        return msgspec.structs.replace(reply, version=version, plain_version=self.plain)

    def _key(self, request: Request) -> str:
        return digest(
            "versioned", self._identity, request, *([self._scope()] if self._scope else [])
        )


class VersionedCode(VersionedModel):
    """Python code with a version. It is also asked again when its own file has changed."""

    def __init__(
        self,
        model: Model,
        identity: tuple[str, str],
        backend: Backend,
        root: Path,
        find_files: Callable[[], Iterable[str]],
    ) -> None:
        """`find_files` may import the code, so it waits for the first test's fixtures."""
        super().__init__(_CatchingUp(model), identity, backend)
        self._root = root
        self._find_files = find_files
        self._expected: Sequence[Request] = ()

    def expect(self, requests: Sequence[Request]) -> None:
        self._expected = requests

    def _key(self, request: Request) -> str:
        expected, self._expected = self._expected, ()
        if expected:
            super().expect(expected)
        return digest(super()._key(request), self._own_files)

    @cached_property
    def case_inputs(self) -> tuple[str, ...]:  # type: ignore[override]
        """Those that the code takes. This is cached too, so that a warm run imports nothing."""
        key = digest("inputs", self._identity, self._own_files)
        names = self._backend.memo(key, lambda: to_json(self.wrapped.case_inputs))
        return msgspec.json.decode(names, type=tuple[str, ...])

    @cached_property
    def _own_files(self) -> FileHashes:
        """The files that define the code, as they are now.

        Which files those are is cached too, so that a warm run imports nothing. An edit may have
        moved the code, so after each they are looked up again, under a key of its own.
        """

        def find() -> Reply:
            return Reply("", file_hashes=hash_files(self._root, self._find_files()))

        edits: list[FileHashes] = []
        while True:
            noted = self._backend.remember(digest("files", self._identity, edits), find)
            now = hash_files(self._root, (path for path, _ in noted.file_hashes))
            if now == noted.file_hashes:
                return now
            edits.append(now)


class _CatchingUp(ModelWrapper):
    """Repeats the turns that the cache answered. Code with a memory has yet to hear them."""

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
