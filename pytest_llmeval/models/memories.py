"""The passages in a file or folder of memories."""

from __future__ import annotations

import json
import re
from collections.abc import Iterator
from pathlib import Path

from pytest_llmeval.errors import FatalError
from pytest_llmeval.project import Project

_SUFFIXES = (".txt", ".md", ".jsonl")
_PARAGRAPH = re.compile(r"(?:^[^\S\n]*\S.*\n?)+", re.MULTILINE)
_LINE = re.compile(r"^.*\S.*$", re.MULTILINE)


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
