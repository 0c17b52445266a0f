"""Reads a case's `messages` and `output` as applications log them.

OpenAI, Anthropic, Gemini, LangChain and OpenTelemetry each spell a message in their own way. Here
all become one: a role, its text, and the tool calls that it makes or answers.
"""

import json
from collections.abc import Collection, Sequence
from contextlib import suppress
from typing import Any

import msgspec
from msgspec import Struct, field, structs

from pytest_llmeval.core.node import Mistake, Node
from pytest_llmeval.core.reply import Passage
from pytest_llmeval.core.request import ToolCall, ToolUse
from pytest_llmeval.core.stops import STOP, stop_name
from pytest_llmeval.errors import suggestion
from pytest_llmeval.loading.json_format import read_json
from pytest_llmeval.loading.rows import follow

_ROLES = {
    **dict.fromkeys(("system", "developer"), "system"),
    **dict.fromkeys(("user", "human"), "user"),
    **dict.fromkeys(("assistant", "ai", "model", "gpt", "bot"), "assistant"),
    **dict.fromkeys(("tool", "function"), "tool"),
}
_CALLS = ("tool_use", "tool_call", "function_call", "functionCall")
_RESULTS = ("tool_result", "tool_call_response", "function_call_output", "functionResponse")
_THOUGHTS = ("thinking", "redacted_thinking", "reasoning")
_TO_CALL_A_TOOL = ("tool_calls", "tool_call", "tool_use", "function_call")


class _Entry(Struct):
    """One message."""

    role: str
    node: Node
    texts: list[Node] = field(default_factory=list)
    calls: list[ToolCall] = field(default_factory=list)
    results: list[ToolCall] = field(default_factory=list)
    """Each has the id or the name of the call that it answers."""

    @property
    def is_from_the_user(self) -> bool:
        """Anthropic and Gemini also give the results of tools the user's role."""
        return self.role == "user" and bool(self.texts or not self.results)

    @property
    def content(self) -> Node:
        if len(self.texts) == 1:
            return self.texts[0]
        return self.node.with_value("\n".join(text.text() for text in self.texts))


class Log(Struct, frozen=True):
    """What a case's `messages` and `output` come to."""

    fields: dict[str, Node]
    """The case, with plain `messages` that end where the user last spoke."""
    output: tuple[dict[str, Any], ...] = ()
    """The recorded answer to each turn, as a row of a replay file has it."""
    output_is_target: bool = False
    evidence: tuple[Passage, ...] = ()
    """What tools returned in earlier turns."""
    is_recorded: bool = False
    """Whether the messages go on past the user's last one, as only data does."""


def read_log(fields: dict[str, Node], checks: Collection[str], doubts: list[Mistake]) -> Log:
    """Split a case into what is asked and what was answered.

    With neither `targets` nor `output`, a last assistant message is also the target, as a row of a
    training set means it.
    """
    reader = _Reader(checks, doubts)
    entries = reader.entries(fields["messages"]) if "messages" in fields else []
    said = [n for n, entry in enumerate(entries) if entry.is_from_the_user]
    asked, answered = (entries[: said[-1] + 1], entries[said[-1] + 1 :]) if said else (entries, [])
    fields = dict(fields)
    if "messages" in fields:
        fields["messages"] = fields["messages"].with_value(_plain(asked))
    output = fields.pop("output", None)
    if output is not None and not (output.is_null and not output.verbatim):
        turns = output.items() if "turns" in fields else [output]
        recorded = [_recording([*answered, *reader.answer(turn)]) for turn in turns]
    else:
        output, recorded = None, [_recording(answered)] if answered else []
    is_target = output is None and bool(answered and answered[-1].texts) and "targets" not in fields
    if is_target:
        fields["targets"] = answered[-1].content
    evidence = tuple(Passage(call.name, ToolUse.of(call).outcome) for call in _calls(asked))
    return Log(fields, tuple(recorded), is_target, evidence, bool(answered))


def _plain(entries: Sequence[_Entry]) -> list[Node]:
    """Keep the messages that have text. An empty one with no call is kept, to be refused."""
    return [
        e.node.with_value({"role": e.node.with_value(e.role), "content": _keyed(e.content)})
        for e in entries
        if e.texts or not (e.calls or e.results or e.role == "assistant")
    ]


def _keyed(content: Node) -> Node:
    content.key = "content"
    return content


def _recording(entries: Sequence[_Entry]) -> dict[str, Any]:
    last = entries[-1] if entries and entries[-1].role == "assistant" else None
    text = last.content.value if last else ""
    stop = _word(last.node, "finish_reason", "stop_reason").lower() if last else ""
    return {
        "output": text if isinstance(text, str) else json.dumps(last and last.content.data()),
        "tool_calls": msgspec.to_builtins(_calls(entries)),
        "stop_reason": STOP if stop in _TO_CALL_A_TOOL else stop_name(stop),
    }


def _calls(entries: Sequence[_Entry]) -> list[ToolCall]:
    """List the calls, each with its result. Results without an id answer the calls in order."""
    calls: list[ToolCall] = []
    waiting: list[int] = []
    for entry in entries:
        for call in entry.calls:
            if not any(call.id and calls[n].id == call.id for n in waiting):  # Some log it twice.
                waiting.append(len(calls))
                calls.append(call)
        for result in entry.results:
            own = [n for n in waiting if result.id and calls[n].id == result.id]
            own += [n for n in waiting if not result.id and result.name in ("", calls[n].name)]
            if own:
                waiting.remove(n := own[0])
                calls[n] = structs.replace(calls[n], result=result.result, error=result.error)
    return calls


class _Reader:
    def __init__(self, checks: Collection[str], doubts: list[Mistake]) -> None:
        self._checks = checks
        self._doubts = doubts

    def entries(self, node: Node) -> list[_Entry]:
        return [self._entry(item) for item in _parsed(node).items()]

    def answer(self, node: Node) -> list[_Entry]:
        """Read `output`: text, messages, a provider's response, or any other JSON."""
        parsed = _parsed(node)
        if choice := follow(parsed, ["choices", "0", "message"]):
            ending = _first(parsed, "choices.0.finish_reason") or choice.with_value("")
            parsed = choice.with_value(choice.mapping() | {"finish_reason": ending})
        items = parsed.items()
        has_calls = _first(parsed, "tool_calls") is not None
        if has_calls or (items and all(_role(item) in _ROLES for item in items)):
            return [self._entry(item, "assistant") for item in items]
        text = (
            node.value
            if isinstance(node.value, str)
            else json.dumps(node.data(), ensure_ascii=False)
        )
        return [_Entry("assistant", node.with_value(""), [node.with_value(text)])]

    def _entry(self, node: Node, usual_role: str = "") -> _Entry:
        if _is_plain(fields := node.mapping()):  # Most are, and a training set has many.
            return _Entry(str(fields["role"].value), node, [fields["content"]])
        for key, value in fields.items():
            if (
                key in self._checks
                and not value.verbatim
                and key not in ("files", "json", "length")
            ):
                raise value.mistake(f'"{key}" is read as part of a message', "Indent it less.")
        if (name := _role(node) or usual_role) not in _ROLES:
            given = node.required("role")
            raise given.mistake(f'unknown role "{name}"', suggestion(name, set(_ROLES.values())))
        entry = _Entry(_ROLES[name], node)
        content = _first(node, "content", "parts", "text", "value", "refusal")
        if _kind(node) in (*_CALLS, *_RESULTS, *_THOUGHTS) and "role" not in node.mapping():
            self._add_part(entry, node)  # An item of OpenAI's Responses API.
        elif entry.role == "tool" and not (content and _holds_results(content)):
            entry.results.append(_result(node))
        elif content and isinstance(content.value, list):
            for part in content.value:
                self._add_part(entry, part)
        elif content and str(content.value).strip():
            entry.texts.append(content)
        listed = _first(node, "tool_calls", "function_call")
        entry.calls += map(_call, _parsed(listed).items() if listed else ())
        is_blank = node.mapping().keys() & {"content", "parts"} or _kind(node) in _THOUGHTS
        if not (entry.calls or entry.results or content or is_blank):
            node.required("content")
        return entry

    def _add_part(self, entry: _Entry, part: Node) -> None:
        kind = _kind(part)
        text = part if isinstance(part.value, str) else _first(part, "text", "content", "refusal")
        if kind in _CALLS:
            entry.calls.append(_call(_first(part, "functionCall") or part))
        elif kind in _RESULTS:
            entry.results.append(_result(_first(part, "functionResponse") or part))
        elif kind in _THOUGHTS:
            return
        elif kind in ("", "text", "input_text", "output_text", "refusal"):
            entry.texts += [text] if text and str(text.value).strip() else []
        else:
            problem = f'a part of the type "{kind}" is not sent, and "[{kind}]" stands in its place'
            self._doubts.append(part.mistake(problem, 'Leave such rows out with "where".'))
            entry.texts.append(part.with_value(f"[{kind}]"))


def _is_plain(fields: dict[str, Node]) -> bool:
    if fields.keys() != {"role", "content"} or (content := fields["content"]).is_null:
        return False
    has_text = isinstance(content.value, str) and bool(content.value.strip())
    return has_text and fields["role"].value in ("system", "user", "assistant")


def _first(node: Node, *paths: str) -> Node | None:
    """The value under the first of some names that has one."""
    fields = node.value if isinstance(node.value, dict) else {}
    for path in paths:
        found = follow(node, path.split(".")) if "." in path else fields.get(path)
        if found and not _is_nothing(found):
            return found
    return None


def _is_nothing(node: Node) -> bool:
    return not node.value or (node.bare and node.value == "null")


def _word(node: Node, *paths: str) -> str:
    return found.value if (found := _first(node, *paths)) and isinstance(found.value, str) else ""


def _kind(part: Node) -> str:
    if _word(part, "thought") == "true":
        return "thinking"
    keys = ("functionCall", "functionResponse", "inlineData", "fileData")  # Gemini has no "type".
    return _word(part, "type") or next((key for key in keys if _first(part, key)), "")


def _role(node: Node) -> str:
    kind = _word(node, "type")
    if not (role := _word(node, "role", "from")) and kind in (*_CALLS, *_RESULTS, *_THOUGHTS):
        return "tool" if kind in _RESULTS else "assistant"
    is_message = (
        _first(node, "content", "parts", "text", "value", "tool_calls") or "role" in node.value
    )
    return (role or kind).lower() if is_message else ""


def _holds_results(content: Node) -> bool:
    return any(_kind(part) in _RESULTS for part in content.items())


def _call(node: Node) -> ToolCall:
    if not (
        name := node.value if isinstance(node.value, str) else _word(node, "function.name", "name")
    ):
        raise node.mistake('a tool call has no "name"', "Add it.")
    given = _first(node, "function.arguments", "arguments", "input", "args")
    arguments = _parsed(given).data() if given else {}
    is_read = isinstance(arguments, dict)
    result = _first(node, "result")
    return ToolCall(
        name,
        arguments if is_read else {"input": arguments},
        result.data() if result else None,
        _word(node, "error") or None,
        _word(node, "call_id", "id"),
    )


def _result(node: Node) -> ToolCall:
    given = _first(node, "content", "response", "result", "output", "parts")
    parts = [_word(part, "text", "content") for part in given.items()] if given else []
    is_text = given is not None and all(_kind(part) == "text" for part in given.items())
    value = "\n".join(parts) if is_text or given is None else given.data()
    failed = _word(node, "is_error") == "true" or _word(node, "status") == "error"
    is_part = _kind(node) in _RESULTS  # A message's own "id" is not that of its call.
    call_id = _word(node, "tool_call_id", "tool_use_id", "call_id", *["id"] * is_part)
    error = (str(value) or "failed") if failed else None
    return ToolCall(_word(node, "name"), {}, None if failed else value, error, call_id)


def _parsed(node: Node) -> Node:
    """Read JSON that a log keeps as text, as span attributes and the arguments of a call are."""
    if isinstance(node.value, str) and node.value.lstrip().startswith(("[", "{")):
        with suppress(Mistake, ValueError):
            (value,) = read_json(node.value, node.file, [], node.line, keep_nulls=True)
            for part in value.walk():
                part.line, part.key_line, part.verbatim = node.line, node.line, True
            value.key = node.key
            return value
    return node


def text_of_parts(node: Node) -> Node:
    """Join a system prompt that is logged as a list of text parts. Any other stays as it is."""
    parts = _parsed(node).value
    if isinstance(parts, list) and parts and all(_kind(part) == "text" for part in parts):
        return node.with_value("\n".join(_word(part, "text", "content") for part in parts))
    return node
