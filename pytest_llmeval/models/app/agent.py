"""`agent:URL`. Each turn is one POST, never tried again, since the agent may have acted on it."""

from __future__ import annotations

import codecs
import contextlib
import re
import time
from collections.abc import Iterator, Sequence
from functools import cached_property, partial
from typing import TYPE_CHECKING, Any

import msgspec
from msgspec import structs

from pytest_llmeval.capture.scope import left_alone
from pytest_llmeval.core.masking import VARIABLE, add_secret
from pytest_llmeval.core.model import CONVERSATION, ConversationState
from pytest_llmeval.core.registry import ModelSource
from pytest_llmeval.core.reply import Reply
from pytest_llmeval.core.request import Request
from pytest_llmeval.core.settings.reading import agent_url_problem
from pytest_llmeval.errors import FatalError, SettingsError
from pytest_llmeval.formats.agents import EVENT_STREAM, Transcript, write_request
from pytest_llmeval.formats.errors import one_line
from pytest_llmeval.formats.messages import FormatError
from pytest_llmeval.models.app.external import ExternalApp
from pytest_llmeval.models.app.versions import CatchingUp
from pytest_llmeval.system.packages import import_optional
from pytest_llmeval.system.serial import to_json

if TYPE_CHECKING:
    import httpx2

_LOCAL_PORT = re.compile(r"^(https?://(?:localhost|127\.0\.0\.1|\[::1\])):\d+")
_USUAL_HEADERS = {
    "content-type": "application/json",
    "accept": f"{EVENT_STREAM}, application/json",
    "user-agent": "pytest-llmeval",
}


class AgentModel(CatchingUp):
    def __init__(self, source: ModelSource) -> None:
        super().__init__(_Agent(source))


class _Agent(ExternalApp):
    supports_files = False

    def __init__(self, source: ModelSource) -> None:
        if problem := agent_url_problem(source.argument):
            raise SettingsError(f"the address after agent: {problem}")
        super().__init__("agent", source)
        self._url = source.argument
        self._settings = source.options.agent
        self._headers = {name.lower(): value for name, value in self._settings.headers.items()}
        if source.options.api_key_env:
            self._headers.setdefault("authorization", f"Bearer ${{{source.options.api_key_env}}}")

    def expect(self, requests: Sequence[Request]) -> None:
        _ = self._transport

    def answer(self, request: Request) -> Reply:
        self.refuse_unsupported([request])
        url = VARIABLE.sub(lambda match: self.variable(match[1]), self._url)
        if problem := agent_url_problem(url):
            raise FatalError(f"with its variables filled in, the address of {self.name} {problem}")
        headers = _USUAL_HEADERS | self._with_secrets(self._headers)
        fixed = self._with_secrets(msgspec.to_builtins(self._settings.body))
        session = (CONVERSATION.get() or ConversationState()).id
        body = to_json(write_request(request, session, fixed, self._settings.request))
        transcript = Transcript(self._settings)
        reply = self.listen(partial(self._post, url, headers, body, transcript), transcript.reply)
        # A fixture's server has another port in each run, and is no other model for that.
        return structs.replace(reply, model="agent:" + _LOCAL_PORT.sub(r"\1", self._url))

    def variable(self, name: str) -> str:
        value = super().variable(name)
        # The HTTP library would refuse it too, with an error that quotes it.
        if not re.fullmatch(r"[ -~]+", value):
            raise FatalError(f"{name} holds a line break or a character that is not ASCII.")
        return value

    def _with_secrets(self, value: Any) -> Any:
        if isinstance(value, dict):
            return {name: self._with_secrets(item) for name, item in value.items()}
        if not isinstance(value, str):
            return value
        for name in VARIABLE.findall(value):
            add_secret(self.variable(name))
        return VARIABLE.sub(lambda match: self.variable(match[1]), value)

    @cached_property
    def _transport(self) -> Any:
        """A bare transport knows no proxy, redirect or cookie, so headers reach the agent alone."""
        http = import_optional("httpx2", "httpx2", self.name)
        # An idle connection may be closed just as it is used again.
        return http.HTTPTransport(limits=http.Limits(max_keepalive_connections=0))

    def _post(
        self, url: str, headers: dict[str, str], body: bytes, transcript: Transcript, seconds: float
    ) -> None:
        transport, deadline = self._transport, time.monotonic() + seconds
        import httpx2

        waits = {"timeout": httpx2.Timeout(seconds).as_dict()}
        try:
            request = httpx2.Request("POST", url, headers=headers, content=body, extensions=waits)
            with left_alone():  # An agent is never replayed, even if it looks like a model's API.
                response = transport.handle_request(request)
            with contextlib.closing(response):
                response.request = request
                self._read(response, self._chunks(response, deadline), transcript)
        except UnicodeDecodeError:
            raise FormatError("sent text that is not UTF-8") from None
        except httpx2.TimeoutException:
            raise TimeoutError from None
        except (httpx2.ConnectError, httpx2.InvalidURL) as error:
            raise FormatError(f"cannot be reached ({error}). Check that it runs") from None
        except httpx2.HTTPError as error:
            raise FormatError(f"broke off: {str(error) or type(error).__name__}") from None

    def _chunks(self, response: httpx2.Response, deadline: float) -> Iterator[bytes]:
        most, size = self._settings.max_reply_bytes, 0
        decoder = codecs.getincrementaldecoder("utf-8")()
        for chunk in response.iter_bytes():
            if response.is_success:
                decoder.decode(chunk)  # Garbled text would pass a prohibition.
            yield chunk[: most - size]
            size += len(chunk)
            if size > most:
                raise FormatError(f"sent over {most:,} bytes (agent.max_reply_bytes)")
            if time.monotonic() > deadline:
                raise TimeoutError

    def _read(self, response: httpx2.Response, chunks: Iterator[bytes], into: Transcript) -> None:
        import httpx2

        status = response.status_code
        if 300 <= status < 400:
            raise FatalError(
                f"{self.name} answered {status}, a redirect. None is followed, since it could take"
                " the headers elsewhere. Give the final address"
            )
        kind = response.headers.get("content-type", "").partition(";")[0].strip().lower()
        if response.is_success and kind == EVENT_STREAM:
            as_utf8 = {"content-type": f"{EVENT_STREAM}; charset=utf-8-sig"}
            stream = httpx2.Response(200, headers=as_utf8, content=chunks, request=response.request)
            events = httpx2.EventSource(stream, max_event_size=None)
            into.take_stream((event.event, event.data) for event in events)
            return
        text = b"".join(chunks).decode("utf-8-sig", errors="replace")
        if status == 401:
            fix = "Check api_key_env and agent.headers."
            raise FatalError(f"{self.name} answered 401. {fix} It said: {one_line(text)}")
        if not response.is_success:
            raise FormatError(f"answered {status}: {text or '(nothing)'}")
        if status == 202:
            raise FormatError(
                f"answered 202: it has queued the request, and sent no answer: {text}"
            )
        into.take_body(text)
