"""Tools for a local model: as its chat template takes them, and read back from its reply."""

import json
import re
from collections.abc import Iterator, Sequence
from typing import Any

from msgspec import structs

from pytest_llmeval.core.reasoning import split_reasoning
from pytest_llmeval.core.reply import TOOL_USE, Reply
from pytest_llmeval.core.request import Message, ToolCall, ToolDefinition

Turn = dict[str, Any]

_CALLS = re.compile(
    r"<tool_call>(?P<tagged>.*?)(?:</tool_call>|(?=<tool_call>)|\Z)"  # Qwen, Hermes, SmolLM
    r"|\[TOOL_CALLS\](?P<listed>\s*\[.*\])",  # Mistral
    re.DOTALL,
)
_FUNCTION = re.compile(r"\s*<function=([^>\n]+)>(.*?)(</function>|\Z)", re.DOTALL)  # Qwen3.5
_PARAMETER = re.compile(r"<parameter=([^>\n]+)>\n?(.*?)\n?</parameter>", re.DOTALL)
_UNTAGGED = re.compile(r"(?:<[\w|]+>|```(?:json)?)?\s*([\[{].*?)\s*(?:</\w+>|```)?", re.DOTALL)
_STRING_OR_BRACE = re.compile(r'"(?:[^"\\]|\\.)*+"?|\{\{?|\}', re.DOTALL)
_NAME = re.compile(r"""["']name["']\s*:\s*["']([^"']+)""")
_INSTRUCTIONS = """\
You have access to these tools:
<tools>{tools}</tools>

To call tools, reply in this form and with nothing else:
<tool_call>[{{"name": "TOOL_NAME", "arguments": {{"ARGUMENT": "VALUE"}}}}]</tool_call>
If no tool is needed, or once you have the results, answer the user in plain words."""


def offered(tools: Sequence[ToolDefinition]) -> list[Turn]:
    """The tools in OpenAI's form, which chat templates expect."""
    return [
        {
            "type": "function",
            "function": structs.asdict(t) | {"parameters": json.loads(t.parameters)},
        }
        for t in tools
    ]


def native_turns(messages: Sequence[Message]) -> Iterator[Turn]:
    """The conversation for a template that knows tools."""
    count = 0
    for message in messages:
        # Mistral's templates take only ids of nine characters.
        uses = {f"call{count + n:05}": use for n, use in enumerate(message.tool_uses)}
        count += len(uses)
        calls = [
            {"id": key, "type": "function", "function": _function(use.name, use.arguments)}
            for key, use in uses.items()
        ]
        said = {"role": message.role, "content": message.content}
        yield said | {"tool_calls": calls} if calls else said
        for key, use in uses.items():
            outcome = f"Error: {use.outcome}" if use.failed else use.outcome
            yield {"role": "tool", "tool_call_id": key, "name": use.name, "content": outcome}


def plain_turns(messages: Sequence[Message], *, listed: bool = True) -> list[Turn]:
    """The conversation for a template that has no place for calls, which are written as text.

    Unless they are `listed` in one tag, each call of a turn has its own.
    """
    turns: list[Turn] = []
    for turn in native_turns(messages):
        role, content = turn["role"], turn["content"]
        calls = [call["function"] for call in turn.get("tool_calls", ())]
        if calls and listed:
            content += f"<tool_call>{_json(calls)}</tool_call>"
        elif calls:
            content += "\n".join(f"<tool_call>\n{_json(call)}\n</tool_call>" for call in calls)
        if role == "tool":
            role, content = "user", f"<tool_response>{content}</tool_response>"
            if turns[-1]["role"] == "user":  # Some templates want the roles to alternate.
                content = f"{turns.pop()['content']}\n{content}"
        turns.append({"role": role, "content": content})
    return turns


def with_instructions(turns: list[Turn], tools: Sequence[ToolDefinition]) -> list[Turn]:
    """Describe the tools at the end of the system prompt, for a template that would not."""
    if not tools:
        return turns
    own = [turn["content"] for turn in turns[:1] if turn["role"] == "system"]
    told = _INSTRUCTIONS.format(tools=_json(offered(tools)))
    return [{"role": "system", "content": "\n\n".join([*own, told])}, *turns[len(own) :]]


def _json(value: object) -> str:
    return json.dumps(value, ensure_ascii=False)


def _function(name: str, arguments: str) -> Turn:
    return {"name": name, "arguments": json.loads(arguments)}


def with_calls(reply: Reply, tools: Sequence[ToolDefinition]) -> Reply:
    """Move the calls that a reply's text makes into its `tool_calls`.

    A call that cannot be read is kept with an `error`, so that a check still sees the attempt.
    """
    if not tools:
        return reply
    text, calls = reply.text, []
    for written, found in _written_calls(split_reasoning(text).answer, tools):
        before, _, after = text.rpartition(written)
        text = before + after
        calls += found
    if text == reply.text:
        return reply
    stop_reason = TOOL_USE if calls and not reply.cut_off else reply.stop_reason
    return structs.replace(reply, text=text.strip(), stop_reason=stop_reason, tool_calls=(*calls,))


def _written_calls(
    answer: str, tools: Sequence[ToolDefinition]
) -> list[tuple[str, list[ToolCall]]]:
    """Each piece of the answer that makes calls, and those calls."""
    if blocks := list(_CALLS.finditer(answer)):
        return [
            (block[0], _read(block["tagged"] or block["listed"] or "", tools)) for block in blocks
        ]
    # Llama 3 writes no tags, and small models mix them up. The name tells a call from an answer.
    untagged = _UNTAGGED.fullmatch(answer.strip())
    if untagged and re.search(r'"(?:arguments|parameters)"\s*:', answer):
        calls = _read(untagged[1], tools)
        if any(call.name == tool.name for call in calls for tool in tools):
            return [(untagged[0], calls)]
    return []


def _read(body: str, tools: Sequence[ToolDefinition]) -> list[ToolCall]:
    if function := _FUNCTION.match(body):
        name, inside, closed = function.groups()
        if not closed:
            return [_unreadable(name, body)]
        schema: Turn = next(
            (json.loads(tool.parameters) for tool in tools if tool.name == name), {}
        )
        known = schema.get("properties", {})
        arguments = {key: _typed(text, known.get(key)) for key, text in _PARAMETER.findall(inside)}
        return [ToolCall(name, arguments)]
    try:
        parsed = json.loads(_with_single_braces(body), strict=False)
        return [_call(item) for item in (parsed if isinstance(parsed, list) else [parsed])]
    except (ValueError, RecursionError):
        return [_unreadable(name, body) for name in _NAME.findall(body)[:1] or ["unnamed"]]


def _with_single_braces(body: str) -> str:
    """Qwen2.5's template shows a call as `{{"name": ...}}`, and its small models copy that."""
    doubled: list[bool] = []  # For each object that is open.
    twin_at = -1

    def single(piece: re.Match[str]) -> str:
        nonlocal twin_at
        if piece[0].startswith("{"):
            doubled.append(piece[0] == "{{")
            return "{"
        if piece[0] == "}" and piece.start() == twin_at:
            return ""
        if piece[0] == "}" and doubled and doubled.pop():
            twin_at = piece.end()
        return piece[0]

    return _STRING_OR_BRACE.sub(single, body)


def _call(item: object) -> ToolCall:
    if not isinstance(item, dict) or not isinstance(name := item.get("name"), str):
        raise ValueError
    arguments = item.get("arguments", item.get("parameters")) or {}
    if isinstance(arguments, str):
        arguments = json.loads(arguments)
    if not isinstance(arguments, dict):
        raise ValueError
    return ToolCall(name, arguments)


def _unreadable(name: str, body: str) -> ToolCall:
    return ToolCall(name, error=f"the call cannot be read: {body.strip()[:200]}")


def _typed(text: str, schema: object) -> Any:
    """Give a value its type, which Qwen3.5's form leaves to the tool's schema."""
    kind = schema.get("type", "") if isinstance(schema, dict) else ""
    if "string" in kind:
        return text
    try:
        return json.loads(text.lower() if text in ("True", "False") else text)
    except (ValueError, RecursionError):
        return text
