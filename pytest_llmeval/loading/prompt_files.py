"""`{file: PATH}`: a prompt or system prompt that is kept in a file of its own."""

from pytest_llmeval.core.node import Node
from pytest_llmeval.core.schema import Schema, either, mapping


def prompt_schema() -> Schema:
    return either(str, mapping("file", file=str, raw=bool))


def is_raw(node: Node) -> bool:
    """Whether `{file: PATH, raw: true}` asks for the file as it stands, with no template."""
    fields = node.mapping()
    return "raw" in fields and fields["raw"].flag()
