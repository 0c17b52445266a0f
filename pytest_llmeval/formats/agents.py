"""What an agent behind a URL is sent, and its JSON reply or its stream of events.

Agents have no one format, so the settings name the fields and the events. The message of a
`FormatError` here goes on from the agent's name.
"""

import contextlib
import json
import re
from collections.abc import Iterable, Iterator, Sequence
from typing import Any

import msgspec
from msgspec import Struct, structs

from pytest_llmeval.core.reply import TOOL_USE, Passage, Reply, Usage
from pytest_llmeval.core.request import Request, ToolCall
from pytest_llmeval.core.settings.models import (
    AgentEvents,
    AgentFields,
    AgentRequest,
    AgentSettings,
    listed,
)
from pytest_llmeval.core.stops import STOP, broke_off, stop_name
from pytest_llmeval.formats import openai_chat
from pytest_llmeval.formats.logged import is_messages, read_answer
from pytest_llmeval.formats.messages import FormatError, Json, as_text, decoded, items
from pytest_llmeval.system.serial import well_formed

EVENT_STREAM = "text/event-stream"

_WHOLE_BODY = "."
_UNNAMED = "message"
_ENVELOPES = ("", "data.", "payload.")
_FAILURE_FLAGS = (
    *(("is_error", True), ("success", False), ("ok", False)),
    *(("status", "error"), ("status", "failed")),
)
_UNSAFE_TO_MISS = re.compile("tool|error|fail")
"""A check that a tool was never called would pass, were its event passed over."""
_GAVE_UP = "abort(ed)?|cancel(l?ed)?|interrupted|timeout|timedout|expired|incomplete"
_GAVE_UP_EVENT = re.compile(
    rf"((thread|run|response|stream|task|turn|message|generation|workflow|agent)\.?)*({_GAVE_UP})"
)
_FAILED_STATUS = re.compile(rf"{_GAVE_UP}|error|errored|fail(ed|ure)?|[45]\d\d|-\d+")
_UNFINISHED_STATUS = re.compile("queued|inprogress|running|processing|202")
_DOUBTFUL_STATUS = re.compile(r"pending|accepted|submitted|(?!0+$|1$|2)\d+|[a-z]*(error|exception)")
"""Beside a mere `message`, these mark it as a notice. Beside an answer they may mean anything."""


def write_request(request: Request, session: str, fixed: Json, places: AgentRequest) -> Json:
    """Add each part of a request to the `fixed` fields, at its place."""
    messages = [{"role": m.role, "content": m.content} for m in request.messages]
    parts = {
        "prompt": request.prompt,
        "session": session,
        "messages": messages,
        "history": [message for message in messages[:-1] if message["role"] != "system"],
        "system": request.system,
        "params": msgspec.to_builtins(request.params) or None,
    }
    body = fixed
    for keys, filled in request.input("body"):
        body = _with(body, keys, filled)
    for part, value in parts.items():
        path = getattr(places, part)
        if path and value is not None:
            body = _with(body, path.split("."), value)
    return body


def _with(table: object, keys: Sequence[str], value: object) -> Json:
    fields = table if isinstance(table, dict) else {}
    name, *rest = keys
    return {**fields, name: _with(fields.get(name), rest, value) if rest else value}


def read_returned(value: object) -> Reply | None:
    """Read what a function returned as an agent's reply. `None` if it is just an answer."""
    if not is_messages(value):
        return None
    if isinstance(value, dict) and not value.keys() & {"role", "content"}:
        payload = Payload(value)
        if value.keys() & {"tool_calls", "messages"} and payload.text() is not None:
            transcript = Transcript(AgentSettings())
            transcript.take_json(value)
            return transcript.reply()
        if "tool_calls" in value:  # The rest of it is the answer.
            rest = {key: item for key, item in value.items() if key != "tool_calls"}
            return Reply(as_text(rest), tool_calls=payload.calls())
    return read_answer(value)


class Payload(Struct, frozen=True):
    """A JSON reply, an event's data, or one item in either. `fields` says where its parts are."""

    value: Any
    fields: AgentFields = AgentFields()

    def first(self, part: str, *kinds: type) -> Any:
        """The first value that is given for a part, of one of these types if any are named."""
        return next((v for v in self._all(part) if not kinds or type(v) in kinds), None)

    def count(self, part: str) -> int | None:
        return next((n for n in self._all(part) if type(n) is int and 0 <= n < 10**10), None)

    def text(self) -> str | None:
        found = (self.value, *self._all("text"), *self.at("data"))
        return next((text for text in found if isinstance(text, str)), None)

    def error(self) -> str | None:
        return next((as_text(found) for found in self._all("error") if found), None)

    def is_flagged(self) -> bool:
        """Whether a flag says that the tool or the agent failed."""
        return any(value in self.at(flag) for flag, value in _FAILURE_FLAGS)

    def refuse_status(self, *, is_last: bool) -> None:
        """Raise for a status or code which says that the agent gave up, or is not at the end."""
        is_notice = is_last and self.text() in self.at("message")
        for status in (str(s) for s in self._all("status") if type(s) in (str, int)):
            word = status if status.lstrip("-").isdecimal() else _plain(status)
            if (
                _FAILED_STATUS.fullmatch(word)
                or (is_last and _UNFINISHED_STATUS.fullmatch(word))
                or (is_notice and " " not in status and _DOUBTFUL_STATUS.fullmatch(word))
            ):
                raise FormatError(
                    f'gave no answer, but the status "{status}" (if that field means something'
                    f" else, set agent.fields.status): {self.text() or as_text(self.value)}"
                )

    def calls(self) -> tuple[ToolCall, ...] | None:
        """The calls that it lists, or `None` if it has no such list."""
        found = self.first("tool_calls")
        if found is None:
            return None
        if not isinstance(found, list):
            raise FormatError("sent tool calls that are not a list")
        return tuple(
            ToolCall(item) if item and isinstance(item, str) else Payload(item, self.fields).call()
            for item in found
        )

    def call(self, *, failed: bool = False, named: bool = True) -> ToolCall:
        name, call_id = self.first("name", str) or "", self.first("id", str, int)
        if named and not name:
            raise self.lacking("name", "a tool call")
        given = self.first("arguments")
        arguments = {} if given in (None, "") else decoded(given)
        result, error = self.first("result"), self.error()
        if error is None and (failed or self.is_flagged()):
            error = self.text() or ("it failed" if result is None else as_text(result))
        if all(self.first(part) is None for part in ("result", "name", "id", "event")):
            result = self.value  # It is all result, with no wrapping.
        return ToolCall(
            name,
            arguments if isinstance(arguments, dict) else {"input": given},
            None if error else result,
            error,
            "" if call_id is None else str(call_id),
        )

    def passages(self) -> tuple[Passage, ...]:
        """The passages that it lists. A mere count or flag in that field is none."""
        found = [i for i in items(self.first("retrieved", list, dict, str)) if i not in ("", None)]
        return tuple(Payload(item, self.fields).passage() for item in found)

    def passage(self) -> Passage:
        """Read one passage. A mapping with no known field is kept whole, as its text."""
        source = self.value if type(self.value) is int else self.first("source", str, int)
        source = "" if source is None else str(source)
        text = self.first("passage", str) or ("" if source else as_text(self.value))
        score = self.first("similarity", int, float)
        is_finite = score is not None and abs(score) < 1e300
        return Passage(source, text, float(score) if is_finite else None)

    def lacking(self, part: str, what: str) -> FormatError:
        has = ", ".join(self.value) if isinstance(self.value, dict) else ""
        return FormatError(
            f"sent {what} with no {part} (its fields: {has or 'none'})."
            f" Name the field in the setting agent.fields.{part}"
        )

    def at(self, path: str) -> Iterator[Any]:
        for envelope in _ENVELOPES:
            found = self.value
            for step in f"{envelope}{path}".split("."):
                found = _child(found, step)
            if found is not None:
                yield found

    def _all(self, part: str) -> Iterator[Any]:
        for path in listed(getattr(self.fields, part)):
            yield from self.at(path)


def _child(value: object, step: str) -> object:
    if isinstance(value, list) and step.isdecimal() and int(step) < len(value):
        return value[int(step)]
    if isinstance(value, dict):
        wanted = _plain(step)
        return next((item for key, item in value.items() if _plain(str(key)) == wanted), None)
    return None


def _plain(name: str) -> str:
    """Normalise a name, so that `toolName`, `tool_name` and `TOOL-NAME` are one."""
    return re.sub(r"[-_ ]", "", name).casefold()


class Transcript:
    """What an agent has said so far."""

    def __init__(self, settings: AgentSettings) -> None:
        self._settings = settings
        self._kinds = _kinds(settings.events)
        self._pieces: list[str] = []
        self._calls: list[ToolCall] = []
        self._reports_calls = False
        self._rest = Reply("")
        """All of the reply but its text and its calls."""
        # Of a stream:
        self._open: list[int] = []
        """The places of the calls that have no outcome yet."""
        self._chat_chunks: list[Json] = []
        self._last_kind = ""
        self._unknown: dict[str, None] = {}
        self._textless: Payload | None = None

    def reply(self) -> Reply:
        calls = tuple(call.cleaned(well_formed) for call in self._calls)
        return structs.replace(
            self._rest,
            text=well_formed("".join(self._pieces)),
            tool_calls=calls if calls or self._reports_calls else None,
        )

    def take_body(self, text: str) -> None:
        try:
            value = json.loads(text)
        except (ValueError, RecursionError):
            said = text or "(nothing)"
            raise FormatError(f"sent neither JSON nor {EVENT_STREAM}: {said}") from None
        self.take_json(value)

    def take_json(self, value: object) -> None:
        payload, text_field = Payload(value, self._settings.fields), self._settings.fields.text
        self._note(retrieved=tuple(dict.fromkeys(payload.passages())))
        if text_field == _WHOLE_BODY:
            # It is data, in which a `status` or an `error` may be the very thing to check.
            self._take_listed(payload.calls())
            self._pieces = [as_text(value)]
            return
        self._take_summary(payload, is_last=True)
        text = payload.text()
        if isinstance(value, dict) and not self._calls and value.get("type") == "ai":
            self._reports_calls = False  # LangChain lists one message's calls, not the turn's.
        if not self._reports_calls and is_messages(value):
            try:
                reply = read_answer(value)
            except FormatError as error:
                raise FormatError(f"sent messages that cannot be read: {error}") from None
            self._calls = list(reply.tool_calls or ())
            # Messages beside an answer may be no more than the chat's history.
            if text is None and text_field == AgentFields().text:
                text, self._reports_calls = reply.text, reply.tool_calls is not None
                self._note(stop_reason=reply.stop_reason, earlier=reply.earlier)
        if text is None:
            raise payload.lacking("text", "a reply")
        self._pieces = [text]

    def take_stream(self, events: Iterable[tuple[str, str]]) -> None:
        """Read events, each a name and its data, up to the one that ends the stream."""
        for name, data in events:
            self.take_event(name, data)
            if self._last_kind == "done":
                break
        unknown = f" It sent unknown events: {', '.join(self._unknown)}." if self._unknown else ""
        if self._last_kind not in ("done", "final"):
            raise FormatError(
                f"closed its stream before a done or final event.{unknown}"
                " Each event must end in a blank line. For another name, set agent.events.done"
            )
        if self._textless is not None and not self._pieces:
            raise self._textless.lacking("text", "an event")
        if unknown and not self._pieces:
            raise FormatError(f"sent no text.{unknown} Name them in agent.events")
        # Whoever names the event of a call says that a stream without one made no call.
        self._reports_calls |= self._settings.events.tool_call != AgentEvents().tool_call
        if self._chat_chunks:
            try:
                chat = openai_chat.join_stream([*self._chat_chunks, openai_chat.DONE])
                self._take_listed(openai_chat.read_response(chat).reply.tool_calls or None)
            except FormatError as error:
                raise FormatError(f"sent tool calls that cannot be read: {error}") from None

    def take_event(self, name: str, data: str) -> None:
        payload = Payload(_event_data(data), self._settings.fields)
        kind = "done" if data.strip() == "[DONE]" else self._kind_of(name, payload)
        if passages := payload.passages():  # Often in an event of their own.
            self._note(retrieved=tuple(dict.fromkeys([*self._rest.retrieved, *passages])))
        if kind == "ignore" or (kind == "text" and not data):
            return
        if kind == "error":
            raise FormatError(f"reported an error: {payload.error() or payload.text() or data}")
        if kind == "tool_call":
            call = payload.call()
            # Here `data` is the event's envelope, and not what the tool returned.
            wrapped = isinstance(payload.value, dict) and call.result is payload.value.get("data")
            self._open.append(len(self._calls))
            self._calls.append(structs.replace(call, result=None) if wrapped else call)
        elif kind in ("tool_result", "tool_error"):
            self._take_outcome(payload, failed=kind == "tool_error")
        else:
            self._take_summary(payload, is_last=kind != "text")
            self._take_words(kind, payload)
            if any(payload.at("choices.0.delta.tool_calls")):
                self._chat_chunks.append(payload.value)
        self._last_kind = kind

    def _note(self, **fields: Any) -> None:
        self._rest = structs.replace(self._rest, **fields)

    def _kind_of(self, line: str, payload: Payload) -> str:
        given = ("" if line == _UNNAMED else line, payload.first("event", str))
        names = [name for name in given if name] or [_UNNAMED]
        kinds = [self._kinds[_plain(name)] for name in names if _plain(name) in self._kinds]
        for kind in kinds:
            if kind != "text":  # `event: chunk` may wrap all events, whatever their own types.
                return kind
        has_call = payload.first("name") is not None and payload.first("arguments") is not None
        for name in names:
            if _plain(name) in self._kinds:
                continue
            if _GAVE_UP_EVENT.fullmatch(_plain(name)):
                raise FormatError(f'gave up, with the event "{name}"')
            if _plain(name) == "status":
                payload.refuse_status(is_last=False)
            if (has_call and not kinds) or _UNSAFE_TO_MISS.search(_plain(name)):
                raise FormatError(
                    f'sent the unknown event "{name}". Say what it is under agent.events,'
                    " or list it in agent.events.ignore"
                )
        if not kinds:
            self._unknown[names[0]] = None
        return "text" if kinds else "ignore"

    def _take_words(self, kind: str, payload: Payload) -> None:
        # The data of `done` is often a mere status, which must not replace the answer.
        if kind == "done" and (self._pieces or not isinstance(payload.value, dict)):
            return
        text = payload.text()
        if text is None:
            if kind != "done":
                self._textless = payload  # Such as one that only opens or closes the answer.
        elif kind == "text":
            follows_a_call = self._pieces and self._last_kind.startswith("tool")
            self._pieces.append(f"\n\n{text}" if follows_a_call else text)
        elif text:
            streamed = "".join(self._pieces)
            if streamed not in text:  # A user saw that too.
                self._note(earlier=(*self._rest.earlier, Reply(streamed, tool_calls=())))
            self._pieces = [text]

    def _take_summary(self, payload: Payload, *, is_last: bool) -> None:
        self._take_listed(payload.calls())
        if turns := payload.count("turns"):
            self._note(turns=turns)
        read, written = payload.count("input_tokens"), payload.count("output_tokens")
        if read is not None and written is not None:
            self._note(usage=Usage(read, written))
        if payload.error() or payload.is_flagged():
            said = payload.error() or payload.text() or as_text(payload.value)
            raise FormatError(f"reported an error: {said}")
        payload.refuse_status(is_last=is_last)
        if reason := payload.first("stop_reason", str):
            if broke_off(reason):
                raise FormatError(f'gave up, with the stop reason "{reason}"')
            # It runs its own tools, so a pause to call one is not how its answer ended.
            self._note(stop_reason=STOP if stop_name(reason) == TOOL_USE else stop_name(reason))

    def _take_listed(self, calls: Sequence[ToolCall] | None) -> None:
        """Take a list of calls, which may repeat those so far, add to them, or both."""
        if calls is None:
            return
        self._reports_calls = True
        unlisted = dict(enumerate(self._calls))
        places = []
        for call in calls:
            place = next((n for n, known in unlisted.items() if _repeats(call, known)), None)
            if place is None:
                place = len(self._calls)
                self._calls.append(call)
            else:
                self._calls[place] = _completed(unlisted.pop(place), call)
            places.append(place)
        if not unlisted and places != sorted(places):  # It has them all, so its order counts.
            self._calls, self._open = [self._calls[place] for place in places], []

    def _take_outcome(self, payload: Payload, *, failed: bool) -> None:
        outcome = payload.call(failed=failed, named=False)
        place = next((n for n in self._open if _answers(outcome, self._calls[n])), None)
        if place is None:  # Some agents tell of a call only once it has run.
            if not outcome.name:
                raise payload.lacking("name", "a tool call")
            self._calls.append(outcome)
        else:
            self._open.remove(place)
            self._calls[place] = _completed(self._calls[place], outcome)


def _event_data(data: str) -> object:
    """A JSON object or string. Anything else is text, so the token `1.10` stays as it is."""
    with contextlib.suppress(ValueError, RecursionError):
        value = json.loads(data)
        if isinstance(value, dict | str):
            return value
    return data


def _completed(call: ToolCall, news: ToolCall) -> ToolCall:
    ended = call if news.result is None and news.error is None else news
    arguments = call.arguments or news.arguments
    return structs.replace(call, arguments=arguments, result=ended.result, error=ended.error)


def _repeats(call: ToolCall, known: ToolCall) -> bool:
    differ = call.arguments and known.arguments and call.arguments != known.arguments
    return call.name == known.name and _answers(call, known) and not differ


def _answers(outcome: ToolCall, call: ToolCall) -> bool:
    if outcome.id and call.id:
        return outcome.id == call.id
    return outcome.name in ("", call.name)


def _kinds(events: AgentEvents) -> dict[str, str]:
    """Map each event name to its kind. The settings win over the defaults."""
    given, defaults = structs.asdict(events), structs.asdict(AgentEvents())
    ordered = sorted(given, key=lambda kind: given[kind] != defaults[kind])
    return {_plain(name): kind for kind in ordered for name in listed(given[kind])}
