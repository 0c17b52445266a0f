"""Splits a case's `messages` and `output`, as applications log them, into question and answer."""

from collections.abc import Collection, Iterator
from contextlib import contextmanager, suppress
from typing import Any

import msgspec
from msgspec import Struct, structs

from pytest_llmeval.core.node import Mistake, Node
from pytest_llmeval.core.reply import Passage, Reply
from pytest_llmeval.core.request import ToolUse
from pytest_llmeval.formats.logged import (
    is_messages,
    logged_reply,
    read_messages,
    read_part,
    turns_of,
)
from pytest_llmeval.formats.messages import (
    CONTENT_KEYS,
    Attachment,
    FormatError,
    Said,
    as_text,
    calls_in,
    decoded,
    read_parts,
)
from pytest_llmeval.loading.includes import named_file

_Logged = tuple[Said, Node]
"""A message, and its text with the place that it is from."""


class Log(Struct, frozen=True):
    """What a case's `messages` and `output` come to."""

    fields: dict[str, Node]
    """The case, with plain `messages` that end where the user last spoke."""
    output: tuple[dict[str, Any], ...] = ()
    """The recorded `Reply` to each turn, as plain data."""
    output_is_target: bool = False
    evidence: tuple[Passage, ...] = ()
    """What tools returned in earlier turns."""
    unanswered: int = 0
    """How many of the plain messages come after the one that `output` answers."""
    attachment: str | None = None
    """The kind of one that the messages had, and that their text only names."""


def read_log(fields: dict[str, Node], checks: Collection[str], *, has_vars: bool) -> Log:
    """Split a case into what is asked and what was answered.

    With neither `targets` nor `output`, a last assistant message is also the target, as a row of a
    training set means it.
    """
    fields = dict(fields)
    logged = _read(fields["messages"], checks) if "messages" in fields else []
    messages = [said for said, _ in logged]
    questions = [n + 1 for n, said in enumerate(messages) if said.is_from_the_user]
    end = questions[-1] if questions else len(logged)
    if "messages" in fields:
        fields["messages"] = fields["messages"].with_value(_plain(logged[:end]))
    output = fields.pop("output", None)
    replies, unanswered, is_target = [], 0, False
    spoke = [place for place, said in enumerate(messages) if said.role == "assistant"]
    if output is not None and not (output.is_null and not output.verbatim):
        answers = output.items() if "turns" in fields else [output]
        replies = [_reply(messages, answer) for answer in answers]
    elif end < len(messages):
        replies = [logged_reply(messages)]
        is_target = bool(replies[0].text.strip()) and "targets" not in fields
        if is_target:
            fields["targets"] = logged[spoke[-1]][1]
    elif questions and spoke and spoke[-1] >= questions[0]:
        # It ends with the user's "Thanks, bye". What is graded is the answer before that.
        asked = max(place for place in questions if place <= spoke[-1])
        closing = min(place for place in questions if place > spoke[-1])
        replies = [logged_reply(messages[: closing - 1])]
        unanswered = len(_plain(logged[asked:]))
    calls = calls_in(messages[:end])
    parts = (part for said in messages[:end] for part in said.parts)
    log = Log(
        fields,
        tuple(msgspec.to_builtins(replies)),
        is_target,
        evidence=tuple(Passage(call.name, ToolUse.of(call).outcome) for call in calls),
        unanswered=unanswered,
        attachment=next((part.kind for part in parts if isinstance(part, Attachment)), None),
    )
    if not has_vars:
        _keep_braces(log)
    return log


def _keep_braces(log: Log) -> None:
    """The braces of a log or a training row are its own, and no forgotten template."""
    for key, node in log.fields.items():
        # Whoever types YAML may give worked examples, which end with the question as a log may.
        is_typed = node.file.endswith((".yaml", ".yml"))
        is_recorded = log.evidence or (log.output and not (is_typed and log.unanswered))
        is_input = key == "messages" or (key in ("prompt", "turns") and not is_typed)
        if (is_input and is_recorded) or (key == "targets" and log.output_is_target):
            node.mark_verbatim()


def _read(messages: Node, checks: Collection[str]) -> list[_Logged]:
    if isinstance(messages.value, str):  # JSON in a cell of a table, or in a span's attribute.
        with _located(messages):
            return [(said, _text_node(said, messages, is_data=True)) for said in _said(messages)]
    logged: list[_Logged] = []
    for node in messages.items():
        for key, value in node.mapping().items():
            if key in checks and not value.verbatim and key not in ("files", "json", "length"):
                raise value.mistake(f'"{key}" is read as part of a message', "Indent it less.")
        with _located(node):
            read = _said(node)
        content = _plain_content(node)
        if content and len(read) == 1 and read[0].text == str(content.as_typed()):
            content.key = "content"
            logged.append((read[0], content))
        else:
            logged += [(said, _text_node(said, node, is_data=node.verbatim)) for said in read]
    return logged


def _said(node: Node, usual_role: str = "") -> list[Said]:
    if isinstance(node.value, list):
        return [said for item in node.value for said in _said(item, usual_role)]
    data = node.data()
    if content := _plain_content(node):
        data[content.key] = str(content.as_typed())  # So that 1.10 stays as it was typed.
    return read_messages(data, usual_role)


def _plain_content(message: Node) -> Node | None:
    """A message's content, if that is one text or the `{file: PATH}` of one."""
    fields = message.fields
    key = next((key for key in CONTENT_KEYS if key in fields), None)
    if key is None or fields[key].is_null:
        return None
    content = fields[key]
    if not isinstance(content.value, str) and (content.verbatim or not named_file(content)):
        return None
    content.key = key
    return content


def _text_node(said: Said, source: Node, *, is_data: bool) -> Node:
    node = Node(said.text, source.file, source.line, key="content")
    node.verbatim = is_data
    return node


@contextmanager
def _located(node: Node) -> Iterator[None]:
    try:
        yield
    except FormatError as error:
        problem, _, fix = str(error).partition(". ")
        usual = 'Leave such rows out with "where".' if node.verbatim else "Correct or remove it."
        raise Mistake(node.file, node.line, problem, fix or usual) from None


def _plain(logged: list[_Logged]) -> list[Node]:
    """Keep the messages that have text. An empty one of the user's is kept, to be refused."""
    return [
        text.with_value({"role": text.with_value(said.role), "content": text})
        for said, text in logged
        if said.is_from_the_user or said.role == "system" or said.text.strip()
    ]


def _reply(so_far: list[Said], output: Node) -> Reply:
    """Read `output`: text, messages, a provider's response, or any other JSON."""
    if is_messages(decoded(output.data())):
        with _located(output):
            answer = _said(output, "assistant")
        while answer and answer[-1].is_from_the_user:
            answer.pop()
        return logged_reply([*so_far, *answer])
    text = output.value if isinstance(output.value, str) else as_text(output.data())
    reply = logged_reply([*so_far, Said("assistant", [text])])
    # Bare text does not tell whether a tool was called, unless the log goes on up to it.
    return reply if turns_of(so_far)[-1] else structs.replace(reply, tool_calls=None)


def text_of_parts(node: Node) -> Node:
    """Join a system prompt that is logged as a list of text parts. Any other stays as it is."""
    listed = decoded(node.as_typed())
    if isinstance(listed, list) and listed and all(isinstance(part, dict) for part in listed):
        with suppress(FormatError):
            parts = read_parts(listed, read_part)
            if parts and all(isinstance(part, str) for part in parts):
                return node.with_value(Said("system", parts).text)
    return node
