"""TODO."""

from pathlib import Path

from pytest_llmeval.core.node import Mistake, Node
from pytest_llmeval.loading.documents import read_text


def named_file(node: Node) -> Node | None:
    """The PATH of `{file: PATH}`, or `None` if `node` is anything else."""
    if isinstance(node.value, dict) and "file" in node.value:
        return node.mapping(("file", "raw"))["file"]
    return None


def read_prompt_file(path: Path, file: str, key: str) -> Node:
    """Read a prompt, without the line break that editors add at its end."""
    text = read_text(path, file).rstrip("\n")
    if not text.strip():
        raise Mistake(file, 1, "the file is empty", f'Write the text of "{key}" in it.')
    return Node(text, file, 1, key=key)
