"""An object with `generate(prompts)` as a model."""

from __future__ import annotations

import itertools
import time
from collections.abc import Sequence
from typing import Any

import msgspec
from msgspec import Struct

from pytest_llmeval.core.backend import Backend
from pytest_llmeval.core.model import Model
from pytest_llmeval.core.reply import Reply
from pytest_llmeval.core.request import Request
from pytest_llmeval.errors import ModelError
from pytest_llmeval.models.calling import as_reply, call
from pytest_llmeval.system.serial import digest

DEFAULT_BATCH_SIZE = 32


class Sharing(Struct, frozen=True):
    """How a run's workers, each with its own copy of an adapter, generate a batch only once."""

    backend: Backend
    identity: object
    """The same in every worker, and different for another model."""
    by_suite: bool = False
    """Whether each file may have an adapter of its own, as a module-scoped fixture gives."""


class AdapterModel(Model):
    """An object with `generate(prompts)`. It is called ahead, for a batch of cases at once."""

    def __init__(self, adapter: Any, name: str, sharing: Sharing | None = None) -> None:
        self.name = name
        self._adapter = adapter
        self._sharing = sharing
        size = getattr(adapter, "batch_size", None)
        self._size = size if isinstance(size, int) and size > 0 else DEFAULT_BATCH_SIZE
        self._batch_of: dict[Request, Sequence[Request]] = {}
        self._ready: dict[Request, Reply | ModelError] = {}

    def expect(self, requests: Sequence[Request]) -> None:
        by_suite = self._sharing is not None and self._sharing.by_suite
        for _, group in itertools.groupby(requests, lambda request: by_suite and request.suite):
            while batch := list(itertools.islice(group, self._size)):
                self._batch_of.update(dict.fromkeys(batch, batch))

    def answer(self, request: Request) -> Reply:
        if request not in self._ready:
            if (batch := self._batch_of.get(request)) is None:
                return self.answer_all([request])[0]
            for member in batch:
                self._batch_of.pop(member, None)
            try:
                self._ready.update(zip(batch, self._answer_once(batch), strict=True))
            except ModelError as error:
                self._ready.update(dict.fromkeys(batch, error))
        if isinstance(outcome := self._ready.pop(request), ModelError):
            raise outcome
        return outcome

    def answer_all(self, requests: Sequence[Request]) -> list[Reply]:
        started = time.perf_counter()
        outputs = call(self._adapter.generate, [request.prompt for request in requests])
        share_ms = (time.perf_counter() - started) * 1000 / max(1, len(requests))
        if not isinstance(outputs, list | tuple) or len(outputs) != len(requests):
            raise ModelError(
                f"{self.name}.generate was given {len(requests)} prompts, and must return a list"
                f" of as many answers, not {outputs!r:.80}"
            )
        replies = [as_reply(output, self.name) for output in outputs]
        return [
            msgspec.structs.replace(reply, latency_ms=reply.latency_ms or share_ms)
            for reply in replies
        ]

    def _answer_once(self, batch: Sequence[Request]) -> list[Reply]:
        if self._sharing is None:
            return self.answer_all(batch)
        key = digest("batch", self._sharing.identity, batch)
        return self._sharing.backend.once_all(key, lambda: self.answer_all(batch))
