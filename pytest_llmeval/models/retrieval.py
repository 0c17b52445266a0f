"""`rag`: a model whose system prompt gains the memories that are nearest to the prompt."""

from __future__ import annotations

import heapq
from collections.abc import Sequence
from functools import cached_property

from msgspec import structs

from pytest_llmeval.exchange import Passage, Reply, Request
from pytest_llmeval.models.embedding import HostedEmbedder
from pytest_llmeval.models.memories import read_memories
from pytest_llmeval.protocols import Model, Vector, cosine
from pytest_llmeval.registry import ModelSource
from pytest_llmeval.serial import digest
from pytest_llmeval.settings import RagSettings


class Retrieving(Model):
    def __init__(self, model: Model, settings: RagSettings, source: ModelSource) -> None:
        self.name = model.name
        self._model = model
        self._settings = settings
        self._root = source.root
        self._embedder = HostedEmbedder(source.settings.embedding_model, source.backend)
        self._found: dict[str, tuple[Passage, ...]] = {}

    @property
    def runs_in_host(self) -> bool:
        return self._model.runs_in_host

    def expect(self, requests: Sequence[Request]) -> None:
        self._embedder.prepare()
        self._model.expect([self._informed(request) for request in requests])
        self.stands_in = self._model.stands_in

    def canonical(self, request: Request) -> Request:
        return self._model.canonical(self._informed(request))

    def answer(self, request: Request) -> Reply:
        return self._with_evidence(self._model.answer(self._informed(request)), request)

    def answer_all(self, requests: Sequence[Request]) -> list[Reply]:
        replies = self._model.answer_all([self._informed(request) for request in requests])
        return [self._with_evidence(*pair) for pair in zip(replies, requests, strict=True)]

    def logprobs(self, request: Request, reply: Reply) -> Sequence[float] | None:
        return self._model.logprobs(request, reply)

    def _informed(self, request: Request) -> Request:
        lines = [f"- {passage.text}" for passage in self._nearest(request.prompt)]
        return request.with_instruction("\n".join([self._settings.heading, *lines]).lstrip())

    def _with_evidence(self, reply: Reply, request: Request) -> Reply:
        """Other memories make another model, so that the gate does not take them for drift."""
        passages = self._nearest(request.prompt)
        return structs.replace(
            reply,
            retrieved=passages,
            sent=reply.sent or self._informed(request).messages,
            version=digest(reply.version, self._settings.heading, [p.text for p in passages]),
        )

    def _nearest(self, prompt: str) -> tuple[Passage, ...]:
        if prompt not in self._found:
            memories, [asked] = self._memories, self._embedder.embed([prompt])
            passages = (Passage(s, t, round(cosine(asked, v), 4)) for s, t, v in memories)
            nearest = heapq.nlargest(self._settings.top_k, passages, key=lambda p: p.similarity)
            self._found[prompt] = tuple(nearest)
        return self._found[prompt]

    @cached_property
    def _memories(self) -> list[tuple[str, str, Vector]]:
        sources = read_memories(self._root, self._settings.path)
        vectors = self._embedder.embed(list(sources))
        return list(zip(sources.values(), sources, vectors, strict=True))
