"""`rag`: a model whose system prompt gains the memories that are nearest to the prompt."""

from __future__ import annotations

import heapq
import json
import re
from collections.abc import Iterator, Sequence
from functools import cached_property
from pathlib import Path

from msgspec import structs

from pytest_llmeval.core.helpers import Vector, cosine
from pytest_llmeval.core.model import Model
from pytest_llmeval.core.project import Project
from pytest_llmeval.core.registry import ModelSource
from pytest_llmeval.core.reply import Passage, Reply
from pytest_llmeval.core.request import Request
from pytest_llmeval.core.settings.models import RagSettings
from pytest_llmeval.errors import FatalError
from pytest_llmeval.models.embedding import HostedEmbedder
from pytest_llmeval.system.serial import digest

_SUFFIXES = (".txt", ".md", ".jsonl")
_PARAGRAPH = re.compile(r"(?:^[^\S\n]*\S.*\n?)+", re.MULTILINE)
_LINE = re.compile(r"^.*\S.*$", re.MULTILINE)


class RetrievalModel(Model):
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


def read_memories(root: Path, place: str) -> dict[str, str]:
    """Each passage, with the `file:line` where it first stands."""
    path = root / place
    inside = (f for f in path.rglob("*") if f.is_file() and not _is_hidden(f.relative_to(path)))
    files = sorted(f for f in inside if f.suffix.lower() in _SUFFIXES) if path.is_dir() else [path]
    memories: dict[str, str] = {}
    for file in files:
        name = Project(root).display(file)
        for line, text in _passages(file, name):
            memories.setdefault(text, f"{name}:{line}")
    if not memories:
        raise FatalError(f"no memories in {place}. Add files of: {', '.join(_SUFFIXES)}.")
    return memories


def _is_hidden(path: Path) -> bool:
    """Editors keep old and deleted notes in folders such as `.trash`."""
    return any(part.startswith(".") for part in path.parts)


def _passages(file: Path, name: str) -> Iterator[tuple[int, str]]:
    """Paragraphs, or the lines of a file that is one paragraph. A heading joins what follows."""
    if file.suffix.lower() not in _SUFFIXES:
        raise FatalError(f"{name} holds no memories. Give a folder, or: {', '.join(_SUFFIXES)}.")
    try:
        text = file.read_text("utf-8-sig")
    except (OSError, UnicodeDecodeError) as error:
        raise FatalError(f'cannot read the memories in {name}: {error}. See "rag".') from None
    found = list(_PARAGRAPH.finditer(text))
    is_jsonl = file.suffix.lower() == ".jsonl"
    line, seen, heading = 1, 0, ""
    for match in _LINE.finditer(text) if is_jsonl or len(found) == 1 else found:
        line, seen = line + text.count("\n", seen, match.start()), match.start()
        passage = _text_of(match[0], f"{name}:{line}") if is_jsonl else match[0].strip()
        if not is_jsonl and re.fullmatch(r"#+ .*", passage):
            heading = f"{passage.lstrip('# ')}: "
        else:
            yield line, heading + " ".join(passage.split())
            heading = ""


def _text_of(row: str, place: str) -> str:
    try:
        text = json.loads(row)["text"]
    except (ValueError, LookupError, TypeError, RecursionError):
        text = None
    if not isinstance(text, str) or not text.strip():
        raise FatalError(f'{place}: no memory. Each line is {{"text": "..."}}.')
    return text
