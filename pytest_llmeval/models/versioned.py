"""The cache for models that declare a `version`."""

from collections.abc import Callable, Sequence

import msgspec

from pytest_llmeval.core.backend import Backend
from pytest_llmeval.core.model import Model, ModelWrapper, timed_answer
from pytest_llmeval.core.reply import Reply
from pytest_llmeval.core.request import Request
from pytest_llmeval.system.serial import digest


class VersionedModel(ModelWrapper):
    """Caches a model that could change unseen, on its owner's word that it has not."""

    def __init__(
        self,
        model: Model,
        identity: tuple[str, str],
        backend: Backend,
        scope: Callable[[], object] | None = None,
    ) -> None:
        """`scope` gives what shapes a reply at the time of asking, and is not in its request."""
        super().__init__(model)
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
        return msgspec.structs.replace(reply, version=digest(self._identity))

    def _key(self, request: Request) -> str:
        return digest(
            "versioned", self._identity, request, *([self._scope()] if self._scope else [])
        )
