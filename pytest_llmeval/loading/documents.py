"""A file on disk to nodes, whatever its format."""

from __future__ import annotations

from pathlib import Path

from pytest_llmeval.loading.json_format import read_json
from pytest_llmeval.loading.jsonl_format import read_jsonl
from pytest_llmeval.loading.yaml_format import read_yaml
from pytest_llmeval.node import Mistake, Node


def _read_prompts(text: str, file: str, mistakes: list[Mistake]) -> list[Node]:
    lines = ((number, line.strip()) for number, line in enumerate(text.split("\n"), 1))
    prompts = [Node(prompt, file, number, key="prompt") for number, prompt in lines if prompt]
    return [Node([Node({"prompt": node}, file, node.line) for node in prompts], file, 1)]


_READERS = {
    ".yaml": read_yaml,
    ".yml": read_yaml,
    ".json": read_json,
    ".jsonl": read_jsonl,
    ".txt": _read_prompts,
}


def read_documents(path: Path, file: str, mistakes: list[Mistake]) -> list[Node]:
    """Mistakes that leave the rest readable are added to `mistakes`; others are raised."""
    reader = _READERS.get(path.suffix.lower())
    if reader is None:
        fix = 'Save the cases as YAML, JSON or JSONL. If it is data, start its name with "_".'
        raise Mistake(file, 1, f"cases cannot be read from a {path.suffix} file", fix)
    return reader(_read_text(path, file), file, mistakes)


def _read_text(path: Path, file: str) -> str:
    try:
        return path.read_bytes().decode("utf-8-sig").replace("\r\n", "\n")
    except OSError as error:
        raise Mistake(file, 1, f"cannot be read: {error.strerror}") from None
    except UnicodeDecodeError as error:
        line = error.object.count(b"\n", 0, error.start) + 1
        raise Mistake(file, line, "not UTF-8 text", "Save the file as UTF-8.") from None
