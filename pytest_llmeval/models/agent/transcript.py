"""Reads an agent's JSON reply or stream of events into a `Reply`."""

import json
import re
from collections.abc import Iterator
from typing import Any

from msgspec import structs

from pytest_llmeval.core.reply import TOOL_USE, Passage, Reply, Usage
from pytest_llmeval.core.request import ToolCall
from pytest_llmeval.core.settings.models import AgentEvents, AgentFields, AgentSettings, listed
from pytest_llmeval.core.stops import STOP, broke_off, stop_name
from pytest_llmeval.formats import openai_chat
from pytest_llmeval.formats.logged import is_messages, read_answer
from pytest_llmeval.formats.messages import FormatError, Json, as_text
from pytest_llmeval.system.serial import well_formed

_ENVELOPES = ("", "data.", "payload.")
_FAILURE_FLAGS = (
    ("is_error", True),
    ("success", False),
    ("ok", False),
    ("status", "error"),
    ("status", "failed"),
)

WHOLE_BODY = "."
_UNNAMED = "message"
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


class Unreadable(Exception):
    """An agent's reply cannot be used. The message goes on from "the agent"."""


class Refused(Unreadable):
    """The agent refused a request, as it would refuse every other."""


def plain(name: str) -> str:
    """Normalise a name, so that `toolName`, `tool_name` and `TOOL-NAME` are one."""
    return re.sub(r"[-_ ]", "", name).casefold()


class Payload:
    """A JSON reply, an event's data, or one call in a list of them."""

    def __init__(self, value: object, fields: AgentFields) -> None:
        self.value = value
        self._fields = fields

    def string(self, part: str) -> str | None:
        return next((found for found in self._all(part) if isinstance(found, str)), None)

    def count(self, part: str) -> int | None:
        return next((n for n in self._all(part) if type(n) is int and 0 <= n < 10**10), None)

    def text(self) -> str | None:
        if isinstance(self.value, str):
            return self.value
        if (text := self.string("text")) is not None:
            return text
        return next((found for found in self._at("data") if isinstance(found, str)), None)

    def error(self) -> str | None:
        found = next(filter(None, self._all("error")), None)
        return None if found is None else as_text(found)

    def calls(self) -> list[ToolCall]:
        found: object = next(self._all("tool_calls"), [])
        if not isinstance(found, list):
            raise Unreadable("sent tool calls that are not a list")
        return [
            ToolCall(item) if item and isinstance(item, str) else Payload(item, self._fields).call()
            for item in found
        ]

    def passages(self) -> list[Passage]:
        """The passages that it lists. A mere count or flag in that field is none."""
        found: object = next(
            (f for f in self._all("retrieved") if isinstance(f, list | dict | str)), []
        )
        items = found if isinstance(found, list) else [found]
        return [Payload(item, self._fields).passage() for item in items if item not in ("", None)]

    def passage(self) -> Passage:
        """Read one passage. A mapping with no known field is kept whole, as its text."""
        if type(self.value) is int:
            return Passage(str(self.value))
        source = next((str(s) for s in self._all("source") if isinstance(s, str | int)), "")
        text = self.string("passage") or ("" if source else as_text(self.value))
        scores = (s for s in self._all("similarity") if type(s) in (int, float) and abs(s) < 1e300)
        return Passage(source, text, next(map(float, scores), None))

    def has(self, *parts: str) -> bool:
        return any(True for part in parts for _ in self._all(part))

    def has_at(self, path: str) -> bool:
        return any(self._at(path))

    def is_flagged(self) -> bool:
        """Whether a flag says that the call failed."""
        return any(value in self._at(flag) for flag, value in _FAILURE_FLAGS)

    def bad_status(self, *, is_last: bool) -> str | None:
        """A status or code which says that the agent gave up, or has not got to the end."""
        is_notice = is_last and self.text() in self._at("message")
        for status in (str(s) for s in self._all("status") if type(s) in (str, int)):
            word = status if status.lstrip("-").isdecimal() else plain(status)
            if (
                _FAILED_STATUS.fullmatch(word)
                or (is_last and _UNFINISHED_STATUS.fullmatch(word))
                or (is_notice and " " not in status and _DOUBTFUL_STATUS.fullmatch(word))
            ):
                return status
        return None

    def call(self, *, failed: bool = False, named: bool = True) -> ToolCall:
        name = self.string("name") or ""
        if named and not name:
            raise self.lacking("name", "a tool call")
        call_id = next((str(n) for n in self._all("id") if isinstance(n, str | int)), "")
        result, error = next(self._all("result"), None), self.error()
        if error is None and (failed or self.is_flagged()):
            error = self.text() or ("it failed" if result is None else as_text(result))
        if not self.has("result", "name", "id", "event"):  # It is all result, with no wrapping.
            result = self.value
        return ToolCall(name, self._arguments(), None if error else result, error, call_id)

    def lacking(self, part: str, what: str) -> Unreadable:
        has = ", ".join(self.value) if isinstance(self.value, dict) else ""
        return Unreadable(
            f"sent {what} with no {part} (its fields: {has or 'none'})."
            f" Name the field in the setting agent.fields.{part}"
        )

    def _arguments(self) -> dict[str, Any]:
        given = next(self._all("arguments"), "")
        found = decoded(given) if isinstance(given, str) else given
        if isinstance(found, dict):
            return found
        return {} if given == "" else {"input": given}

    def _all(self, part: str) -> Iterator[Any]:
        for path in listed(getattr(self._fields, part)):
            yield from self._at(path)

    def _at(self, path: str) -> Iterator[Any]:
        for envelope in _ENVELOPES:
            found = self.value
            for step in f"{envelope}{path}".split("."):
                found = _child(found, step)
            if found is not None:
                yield found


def _child(value: object, step: str) -> object:
    if isinstance(value, list) and step.isdecimal() and int(step) < len(value):
        return value[int(step)]
    if isinstance(value, dict):
        wanted = plain(step)
        return next((item for key, item in value.items() if plain(key) == wanted), None)
    return None


def decoded(data: str) -> object:
    """A JSON object or string. Anything else is text, so the token `1.10` stays as it is."""
    try:
        value = json.loads(data)
    except (ValueError, RecursionError):
        return data
    return value if isinstance(value, dict | str) else data


class Transcript:
    def __init__(self, settings: AgentSettings) -> None:
        self.done = False
        self._fields = settings.fields
        self._kinds = _kinds(settings.events)
        self._pieces: list[str] = []
        self._calls: list[ToolCall] = []
        self._reports_calls = False
        # Whoever names the event of a call says that a stream without one made no call.
        self._streams_calls = settings.events.tool_call != AgentEvents().tool_call
        self._chunks: list[Json] = []
        self._earlier: tuple[Reply, ...] = ()
        self._open: list[int] = []
        self._last_kind = ""
        self._unknown: dict[str, None] = {}
        self._textless: Payload | None = None
        self._turns: int | None = None
        self._usage: Usage | None = None
        self._stop = STOP
        self._passages: dict[Passage, None] = {}

    def reply(self) -> Reply:
        calls = tuple(call.cleaned(well_formed) for call in self._calls)
        return Reply(
            well_formed("".join(self._pieces)),
            self._stop,
            self._usage,
            tool_calls=calls if calls or self._reports_calls else None,
            turns=self._turns,
            retrieved=tuple(self._passages),
            earlier=self._earlier,
        )

    def take_json(self, value: object) -> None:
        payload = Payload(value, self._fields)
        self._passages = dict.fromkeys(payload.passages())
        if self._fields.text == WHOLE_BODY:
            # It is data, in which a `status` or an `error` may be the very thing to check.
            self._take_calls_of(payload)
            self._pieces = [as_text(value)]
            return
        self._take_summary(payload, is_last=True)
        text = payload.text()
        if isinstance(value, dict) and not self._calls and value.get("type") == "ai":
            self._reports_calls = False  # LangChain lists one message's calls, not the turn's.
        if not self._reports_calls and is_messages(value):
            text = self._take_messages(value, text)
        if text is None:
            raise payload.lacking("text", "a reply")
        self._pieces = [text]

    def _take_messages(self, value: object, own_text: str | None) -> str | None:
        """Read a provider's response, or a framework's messages. Give the answer."""
        try:
            reply = read_answer(value)
        except FormatError as error:
            raise Unreadable(f"sent messages that cannot be read: {error}") from None
        self._calls = list(reply.tool_calls or ())
        if own_text is not None or self._fields.text != AgentFields().text:
            return own_text  # Messages beside an answer may be no more than the chat's history.
        self._reports_calls = reply.tool_calls is not None
        self._stop, self._earlier = reply.stop_reason, reply.earlier
        return reply.text

    def take_event(self, name: str, data: str) -> None:
        payload = Payload(decoded(data), self._fields)
        kind = "done" if data.strip() == "[DONE]" else self._kind_of(name, payload)
        self._passages |= dict.fromkeys(payload.passages())  # Often in an event of their own.
        if kind == "ignore" or (kind == "text" and not data):
            return
        if kind == "error":
            raise Unreadable(f"reported an error: {payload.error() or payload.text() or data}")
        if kind == "tool_call":
            self._open.append(len(self._calls))
            call = payload.call()
            # Here `data` is the event's envelope, and not what the tool returned.
            wrapped = isinstance(payload.value, dict) and call.result is payload.value.get("data")
            self._calls.append(structs.replace(call, result=None) if wrapped else call)
        elif kind in ("tool_result", "tool_error"):
            self._take_outcome(payload, failed=kind == "tool_error")
        else:
            self._take_summary(payload, is_last=kind != "text")
            self._take_words(kind, payload)
            if isinstance(payload.value, dict) and payload.has_at("choices.0.delta.tool_calls"):
                self._chunks.append(payload.value)
        self._last_kind, self.done = kind, kind == "done"

    def close_stream(self) -> None:
        passed_over = (
            f" It sent unknown events: {', '.join(self._unknown)}." if self._unknown else ""
        )
        if not self.done and self._last_kind != "final":
            raise Unreadable(
                f"closed its stream before a done or final event.{passed_over}"
                " Each event must end in a blank line. For another name, set agent.events.done"
            )
        if self._textless and not self._pieces:
            raise self._textless.lacking("text", "an event")
        if self._unknown and not self._pieces:
            raise Unreadable(f"sent no text.{passed_over} Name them in agent.events")
        self._reports_calls |= self._streams_calls
        if self._chunks:
            try:
                chat = openai_chat.join_stream([*self._chunks, openai_chat.DONE])
                self._take_listed(list(openai_chat.read_response(chat).reply.tool_calls or ()))
            except FormatError as error:
                raise Unreadable(f"sent tool calls that cannot be read: {error}") from None

    def _kind_of(self, line: str, payload: Payload) -> str:
        inner = payload.string("event")
        names = [name for name in (line != _UNNAMED and line, inner) if name] or [_UNNAMED]
        kinds = [self._kinds[plain(name)] for name in names if plain(name) in self._kinds]
        # `event: chunk` may be the wrapping of all events, whatever their own types.
        if specific := [kind for kind in kinds if kind != "text"]:
            return specific[0]
        is_call = not kinds and payload.has("name") and payload.has("arguments")
        for name in names:
            if plain(name) in self._kinds:
                continue
            if _GAVE_UP_EVENT.fullmatch(plain(name)):
                raise Unreadable(f'gave up, with the event "{name}"')
            if plain(name) == "status":
                self._refuse_status(payload, is_last=False)
            if is_call or _UNSAFE_TO_MISS.search(plain(name)):
                raise Unreadable(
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
        if (text := payload.text()) is None:
            if kind == "text" or (kind == "final" and not self._pieces):
                self._textless = payload  # Such as one that only opens or closes the answer.
        elif kind != "text":
            if text and (streamed := "".join(self._pieces)) not in text:  # A user saw that too.
                self._earlier += (Reply(streamed, tool_calls=()),)
            self._pieces = [text] if text else self._pieces
        elif self._pieces and self._last_kind.startswith("tool"):
            self._pieces.append(f"\n\n{text}")
        else:
            self._pieces.append(text)

    def _take_summary(self, payload: Payload, *, is_last: bool) -> None:
        self._take_calls_of(payload)
        self._turns = payload.count("turns") or self._turns
        read, written = payload.count("input_tokens"), payload.count("output_tokens")
        if read is not None and written is not None:
            self._usage = Usage(read, written)
        if error := payload.error():
            raise Unreadable(f"reported an error: {error}")
        if payload.is_flagged():
            raise Unreadable(f"reported an error: {payload.text() or as_text(payload.value)}")
        self._refuse_status(payload, is_last=is_last)
        if reason := payload.string("stop_reason"):
            if broke_off(reason):
                raise Unreadable(f'gave up, with the stop reason "{reason}"')
            # It runs its own tools, so a pause to call one is not how its answer ended.
            self._stop = STOP if stop_name(reason) == TOOL_USE else stop_name(reason)

    def _refuse_status(self, payload: Payload, *, is_last: bool) -> None:
        if status := payload.bad_status(is_last=is_last):
            raise Unreadable(
                f'gave no answer, but the status "{status}" (if that field means something else,'
                f" set agent.fields.status): {payload.text() or as_text(payload.value)}"
            )

    def _take_calls_of(self, payload: Payload) -> None:
        self._reports_calls |= payload.has("tool_calls")
        self._take_listed(payload.calls())

    def _take_listed(self, calls: list[ToolCall]) -> None:
        """Take a list of calls, which may repeat those so far, add to them, or both."""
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
        if not unlisted and places != sorted(places):
            self._calls, self._open = [self._calls[place] for place in places], []

    def _take_outcome(self, payload: Payload, *, failed: bool) -> None:
        outcome = payload.call(failed=failed, named=False)
        place = next((n for n in self._open if _answers(outcome, self._calls[n])), None)
        if place is None:  # Some agents tell of a call only once it has run.
            self._calls.append(payload.call(failed=failed))
            return
        self._open.remove(place)
        self._calls[place] = _completed(self._calls[place], outcome)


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
    return {plain(name): kind for kind in ordered for name in listed(given[kind])}
