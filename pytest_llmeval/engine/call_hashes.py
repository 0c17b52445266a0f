"""Hashes an application's model calls, part by part, so that blame can name what changed."""

from collections.abc import Sequence

from pytest_llmeval.capture.matching import steady
from pytest_llmeval.core.reply import ModelCall
from pytest_llmeval.core.request import Message, ToolUse
from pytest_llmeval.core.result import CallHashes
from pytest_llmeval.system.serial import digest

_DIGITS = 8


def call_hashes(calls: Sequence[ModelCall], ignore: Sequence[str]) -> tuple[CallHashes, ...]:
    """`ignore` are patterns of text that does not count. Nor do ids that were made up."""

    def hashed(*texts: str) -> str:
        return digest(*(steady(text, ignore) for text in texts))[:_DIGITS] if any(texts) else ""

    found, offered = [], set[tuple[str, str, str]]()
    for call in calls:
        if call.error:  # Whether a provider was busy says nothing of the application.
            continue
        request, reply = call.request, call.reply
        tools = [(t.name, hashed(t.description), hashed(t.parameters)) for t in request.tools]
        said = [message for message in request.messages if message.role != "system"]
        made = [ToolUse.of(each) for each in reply.tool_calls or ()] if reply else []
        found.append(
            CallHashes(
                model=call.model,
                served_by=reply.model if reply and reply.model != call.model else "",
                system=hashed(*(m.content for m in request.messages if m.role == "system")),
                params=digest(request.params, request.json_schema)[:_DIGITS],
                tools=tuple(sorted(set(tools) - offered)),
                messages=hashed(*(text for message in said for text in _texts(message))),
                reply=hashed(reply.text if reply else "", *(u.name + u.arguments for u in made)),
                called=tuple(use.name for use in made),
            )
        )
        offered.update(tools)
    return tuple(found)


def _texts(message: Message) -> list[str]:
    uses = (text for use in message.tool_uses for text in (use.name, use.arguments, use.outcome))
    return [message.role, message.content, *uses]
