"""`{file: PATH}`: a prompt or system prompt that is kept in a file of its own."""

import re
from pathlib import Path

from pytest_llmeval.core.node import Mistake, Node
from pytest_llmeval.core.schema import Schema, either, mapping
from pytest_llmeval.loading.documents import read_text
from pytest_llmeval.loading.templates import Variables


def prompt_schema() -> Schema:
    return either(str, mapping("file", file=str, raw=bool))


def named_file(node: Node) -> Node | None:
    """The PATH of `{file: PATH}`, or `None` if `node` is anything else."""
    if isinstance(node.value, dict) and "file" in node.value:
        return node.mapping(("file", "raw"))["file"]
    return None


def is_raw(node: Node) -> bool:
    """Whether `{file: PATH, raw: true}` asks for the file as it stands, with no template."""
    fields = node.mapping()
    return "raw" in fields and fields["raw"].flag()


def read_prompt_file(path: Path, file: str, key: str) -> Node:
    """Read a prompt, without the line break that editors add at its end."""
    text = read_text(path, file).rstrip("\n")
    if not text.strip():
        raise Mistake(file, 1, "the file is empty", f'Write the text of "{key}" in it.')
    return Node(text, file, 1, key=key)


def render_prompt_file(node: Node, variables: Variables) -> str:
    """Fill in a file's template. A mistake is given the line within the file that it is on."""
    try:
        return variables.render(node)
    except Mistake as mistake:
        line = getattr(mistake.__context__, "lineno", 1)
        if name := re.fullmatch(r'undefined variable "(\w+)"', mistake.problem):
            use = re.search(rf"\{{[{{%][^}}]*?\b{name[1]}\b", text := node.text())
            line = 1 + text.count("\n", 0, use.end() if use else 0)
        raise Mistake(mistake.file, line, mistake.problem, mistake.fix) from None
