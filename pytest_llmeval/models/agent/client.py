"""One POST to an agent. It is never tried again, since the agent may have acted on it."""

import codecs
import contextlib
import json
import time
from collections.abc import Iterator

import httpx2

from pytest_llmeval.capture.scope import left_alone
from pytest_llmeval.models.agent.transcript import Refused, Transcript, Unreadable
from pytest_llmeval.models.app.agent import Outgoing

_EVENT_STREAM = "text/event-stream"


class AgentClient:
    """A bare transport knows no proxy, redirect or cookie, so headers reach the agent alone."""

    def __init__(self, most_bytes: int) -> None:
        self._most_bytes = most_bytes
        # An idle connection may be closed just as it is used again.
        self._transport = httpx2.HTTPTransport(limits=httpx2.Limits(max_keepalive_connections=0))

    def post(self, to: Outgoing, body: bytes, seconds: float, transcript: Transcript) -> None:
        """Raises `Unreadable` or `TimeoutError`."""
        deadline = time.monotonic() + seconds
        waits = {"timeout": httpx2.Timeout(seconds).as_dict()}
        try:
            request = httpx2.Request(
                "POST", to.url, headers=to.headers, content=body, extensions=waits
            )
            with left_alone():  # An agent is never replayed, even if it looks like a model's API.
                response = self._transport.handle_request(request)
            with contextlib.closing(response):
                response.request = request
                _read(response, self._chunks(response, deadline), transcript)
        except UnicodeDecodeError:
            raise Unreadable("sent text that is not UTF-8") from None
        except httpx2.TimeoutException:
            raise TimeoutError from None
        except (httpx2.ConnectError, httpx2.InvalidURL) as error:
            raise Unreadable(f"cannot be reached ({error}). Check that it runs") from None
        except httpx2.HTTPError as error:
            raise Unreadable(f"broke off: {str(error) or type(error).__name__}") from None

    def _chunks(self, response: httpx2.Response, deadline: float) -> Iterator[bytes]:
        size, decoder = 0, codecs.getincrementaldecoder("utf-8")()
        for chunk in response.iter_bytes():
            if response.is_success:
                decoder.decode(chunk)  # Garbled text would pass a prohibition.
            yield chunk[: self._most_bytes - size]
            if (size := size + len(chunk)) > self._most_bytes:
                raise Unreadable(f"sent over {self._most_bytes:,} bytes (agent.max_reply_bytes)")
            if time.monotonic() > deadline:
                raise TimeoutError


def _read(response: httpx2.Response, chunks: Iterator[bytes], transcript: Transcript) -> None:
    status = response.status_code
    if 300 <= status < 400:
        raise Refused(
            f"answered {status}, a redirect. None is followed, since it could take the headers"
            " elsewhere. Give the final address"
        )
    kind = response.headers.get("content-type", "").partition(";")[0].strip().lower()
    if response.is_success and kind == _EVENT_STREAM:
        return _read_stream(response.request, chunks, transcript)
    text = b"".join(chunks).decode("utf-8-sig", errors="replace")
    if status == 401:
        raise Refused(f"answered 401. Check api_key_env and agent.headers. It said: {text}")
    if not response.is_success:
        raise Unreadable(f"answered {status}: {text or '(nothing)'}")
    if status == 202:
        raise Unreadable(f"answered 202: it has queued the request, and sent no answer: {text}")
    try:
        value = json.loads(text)
    except (ValueError, RecursionError):
        raise Unreadable(f"sent neither JSON nor {_EVENT_STREAM}: {text or '(nothing)'}") from None
    return transcript.take_json(value)


def _read_stream(request: httpx2.Request, chunks: Iterator[bytes], transcript: Transcript) -> None:
    headers = {"content-type": f"{_EVENT_STREAM}; charset=utf-8-sig"}
    bounded = httpx2.Response(200, headers=headers, content=chunks, request=request)
    for event in httpx2.EventSource(bounded, max_event_size=None):
        transcript.take_event(event.event, event.data)
        if transcript.done:
            break
    transcript.close_stream()
