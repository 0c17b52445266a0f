"""`rag`: a model whose system prompt gains the memories that are nearest to the prompt."""

import heapq
import re
from collections.abc import Iterator, Sequence
from functools import cached_property
from pathlib import Path

from msgspec import structs

from pytest_llmeval.core.helpers import Vector, cosine
from pytest_llmeval.core.model import Model, ModelWrapper
from pytest_llmeval.core.project import Project
from pytest_llmeval.core.registry import ModelSource
from pytest_llmeval.core.reply import Passage, Reply
from pytest_llmeval.core.request import Request
from pytest_llmeval.core.settings.models import RagSettings
from pytest_llmeval.errors import FatalError
from pytest_llmeval.models.local.embedding import HostedEmbedder
from pytest_llmeval.system.serial import digest
from pytest_llmeval.system.text import decode_text, json_rows

_SUFFIXES = (".txt", ".md", ".jsonl")
_PARAGRAPH = re.compile(r"(?:^[^\S\n]*\S.*\n?)+", re.MULTILINE)
_LINE = re.compile(r"^.*\S.*$", re.MULTILINE)


class RetrievalModel(ModelWrapper):
    def __init__(self, model: Model, settings: RagSettings, source: ModelSource) -> None:
        super().__init__(model)
        self._settings = settings
        self._root = source.root
        self._embedder = HostedEmbedder(source.settings.embedding_model, source.backend)
        self._found: dict[str, tuple[Passage, ...]] = {}

    def expect(self, requests: Sequence[Request]) -> None:
        self._embedder.prepare()
        self.wrapped.expect([self._informed(request) for request in requests])

    def canonical(self, request: Request) -> Request:
        return self.wrapped.canonical(self._informed(request))

    def answer(self, request: Request) -> Reply:
        return self._with_evidence(self.wrapped.answer(self._informed(request)), request)

    def answer_all(self, requests: Sequence[Request]) -> list[Reply]:
        replies = self.wrapped.answer_all([self._informed(request) for request in requests])
        return [self._with_evidence(*pair) for pair in zip(replies, requests, strict=True)]

    def _informed(self, request: Request) -> Request:
        lines = [f"- {passage.text}" for passage in self._nearest(request.prompt)]
        return request.with_instruction("\n".join([self._settings.heading, *lines]).lstrip())

    def _with_evidence(self, reply: Reply, request: Request) -> Reply:
        """Add the passages to a reply, and to its version, so that a change of them is no drift."""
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
            scored = ((s, t, round(cosine(asked, v), 4)) for s, t, v in memories)
            nearest = heapq.nlargest(self._settings.top_k, scored, key=lambda each: each[2])
            self._found[prompt] = tuple(Passage(*each) for each in nearest)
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
    """Whether a path is in a hidden folder, such as an editor's `.trash`."""
    return any(part.startswith(".") for part in path.parts)


def _passages(file: Path, name: str) -> Iterator[tuple[int, str]]:
    """Paragraphs, or the lines of a file that is one paragraph. A heading joins what follows."""
    if file.suffix.lower() not in _SUFFIXES:
        raise FatalError(f"{name} holds no memories. Give a folder, or: {', '.join(_SUFFIXES)}.")
    try:
        text = decode_text(file.read_bytes())
    except (OSError, UnicodeDecodeError) as error:
        raise FatalError(f'cannot read the memories in {name}: {error}. See "rag".') from None
    if file.suffix.lower() == ".jsonl":
        yield from ((line, _text_of(row, f"{name}:{line}")) for line, row in json_rows(text))
        return
    found = list(_PARAGRAPH.finditer(text))
    line, seen, heading = 1, 0, ""
    for match in _LINE.finditer(text) if len(found) == 1 else found:
        line, seen = line + text.count("\n", seen, match.start()), match.start()
        passage = match[0].strip()
        if re.fullmatch(r"#+ .*", passage):
            heading = f"{passage.lstrip('# ')}: "
        else:
            yield line, heading + " ".join(passage.split())
            heading = ""


def _text_of(row: object, place: str) -> str:
    text = row.get("text") if isinstance(row, dict) else None
    if not isinstance(text, str) or not text.strip():
        raise FatalError(f'{place}: no memory. Each line is {{"text": "..."}}.')
    return " ".join(text.split())
