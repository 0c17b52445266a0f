"""The table `models.NAME.agent`: how to talk to an `agent:URL`."""

from __future__ import annotations

from typing import Any

from msgspec import Struct

from pytest_llmeval.settings.values import Count, Name

Names = Name | tuple[Name, ...]


class AgentRequest(Struct, frozen=True, forbid_unknown_fields=True, omit_defaults=True):
    """Where the POST's JSON holds each part. A dot nests, and `""` leaves the part out."""

    prompt: str = "message"
    """What the user says now."""
    session: str = "session_id"
    """A UUID that the turns of one conversation share."""
    messages: str = "messages"
    """The whole conversation as `{role, content}`, with the system prompt and the prompt."""
    history: str = ""
    """The same, without the system prompt and the prompt."""
    system: str = "system"
    """The system prompt, if the case has one."""
    params: str = "params"
    """The case's `params`, if it has any."""


class AgentFields(Struct, frozen=True, forbid_unknown_fields=True, omit_defaults=True):
    """Where a JSON reply or an event's data holds each part. The first that is there counts."""

    event: Names = ("type", "event")
    """An event's name, if its `event:` line gives no known one."""
    text: Names = (
        *("answer", "reply", "response", "output", "text", "content", "delta", "token"),
        *("message", "message.content", "delta.text"),
        *("choices.0.delta.content", "choices.0.message.content"),
    )
    """The answer, or a piece of it."""
    tool_calls: Names = ("tool_calls", "message.tool_calls")
    """A list of calls, each with the five parts below."""
    id: Names = ("tool_call_id", "call_id", "tool_use_id", "id")
    """What ties a result to its call. Without it, the oldest open call of that name is meant."""
    name: Names = ("tool_name", "tool", "name", "function.name")
    """The tool."""
    arguments: Names = ("arguments", "args", "input", "parameters", "params", "function.arguments")
    """An object, or one as JSON text."""
    result: Names = ("result", "results", "output", "content", "data")
    """What the tool returned."""
    error: Names = ("error.message", "error")
    """Why a tool failed, or the agent."""
    turns: Names = ("turns", "turn_count")
    """How often the agent's model spoke."""
    input_tokens: Names = ("usage.input_tokens", "usage.prompt_tokens")
    """Tokens read."""
    output_tokens: Names = ("usage.output_tokens", "usage.completion_tokens")
    """Tokens written."""


class AgentEvents(Struct, frozen=True, forbid_unknown_fields=True, omit_defaults=True):
    """The names of a stream's events. Letter case, `_` and `-` do not count."""

    text: Names = ("text", "delta", "text_delta", "token", "chunk", "content", "message")
    """A piece of the answer. An event with no name is a `message`."""
    tool_call: Names = ("tool_call", "tool_use", "tool_start")
    """A tool is called."""
    tool_result: Names = ("tool_result", "tool_output", "tool_end")
    """A tool has returned."""
    tool_error: Names = ("tool_error",)
    """A tool has failed."""
    final: Names = ("final", "final_answer", "answer")
    """The whole answer, in place of the pieces."""
    done: Names = ("done", "end", "complete", "finish")
    """The end of the stream, as is the data `[DONE]`."""
    error: Names = ("error",)
    """The agent has failed."""
    ignore: Names = ()
    """Events to pass over, though `tool`, `error` or `fail` is in their names."""


class AgentSettings(Struct, frozen=True, forbid_unknown_fields=True, omit_defaults=True):
    """How to talk to an `agent:URL`."""

    headers: dict[str, str] = {}
    """Sent with each request. A secret is written `${VARIABLE}`, and read from the environment."""
    body: dict[str, Any] = {}
    """Fixed fields for each request's JSON."""
    max_reply_bytes: Count = 8_000_000
    """A longer reply or stream is an error."""
    request: AgentRequest = AgentRequest()
    fields: AgentFields = AgentFields()
    events: AgentEvents = AgentEvents()
