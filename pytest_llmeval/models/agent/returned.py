"""What a Python function returned, where that is a message or says which tools were called."""

from pytest_llmeval.core.reply import Reply
from pytest_llmeval.core.settings.models import AgentSettings
from pytest_llmeval.formats.logged import is_messages, read_answer
from pytest_llmeval.formats.messages import FormatError, as_text
from pytest_llmeval.models.agent.transcript import Payload, Transcript, Unreadable


def read_returned(value: object) -> Reply | None:
    """Read plain data as an HTTP agent's reply would be. `None` if it is just an answer in JSON.

    Raises `FormatError` if it is meant as messages or as a report of calls, and cannot be read.
    """
    settings = AgentSettings()
    if not isinstance(value, dict) or value.keys() & {"role", "content"}:
        return read_answer(value) if is_messages(value) else None
    payload, transcript = Payload(value, settings.fields), Transcript(settings)
    try:
        has_report = value.keys() & {"tool_calls", "messages"} and is_messages(value)
        if has_report and payload.text() is not None:
            transcript.take_json(value)
            return transcript.reply()
        if "tool_calls" in value:  # The rest of it is the answer.
            rest = {key: item for key, item in value.items() if key != "tool_calls"}
            calls = tuple(payload.calls()) if payload.has("tool_calls") else None
            return Reply(as_text(rest), tool_calls=calls)
    except Unreadable as problem:
        raise FormatError(f"it {problem}") from None
    return read_answer(value) if is_messages(value) else None
