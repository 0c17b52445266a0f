"""Wraps the HTTP clients, where they reach the network: httpx, httpx2, aiohttp and urllib3.

None of them is imported here. Each is wrapped when the application imports it, or at once if it
has. The classes are changed, so clients that exist already are seen too.
"""

from __future__ import annotations

import contextlib
import functools
import io
import sys
import threading
from collections.abc import AsyncIterator, Callable, Iterator
from http import HTTPStatus
from importlib.machinery import ModuleSpec
from types import ModuleType, SimpleNamespace
from typing import Any

from pytest_llmeval.capture import guards
from pytest_llmeval.capture.call import Answered, HttpCall, intercept
from pytest_llmeval.capture.scope import carried, left_alone, possible_scopes
from pytest_llmeval.formats.calls import may_be_api_call
from pytest_llmeval.system.background import on_a_thread

Method = Callable[..., Any]
Decision = HttpCall | Answered | None
"""A call to follow as it goes out, a response to give in its place, or `None` for other traffic."""


@functools.cache
def install() -> None:
    """Wrap the clients, for good. While no scope is open, the wrappers only pass calls on."""
    for name in _WRAPPERS.keys() & sys.modules.keys():
        if module := sys.modules[name]:
            _wrap_module(module)
    sys.meta_path.insert(0, _AfterImport())


class _AfterImport:
    """An import hook that finds nothing itself, and wraps some modules once they have loaded."""

    def find_spec(self, name: str, path: Any, target: Any = None) -> ModuleSpec | None:
        if name not in _WRAPPERS:
            return None
        others = (finder for finder in sys.meta_path if not isinstance(finder, _AfterImport))
        spec = next(filter(None, (finder.find_spec(name, path, target) for finder in others)), None)

        def load(original: Method, module: ModuleType) -> None:
            original(module)
            if module.__spec__ is spec:  # One loader may serve many modules.
                _wrap_module(module)

        if spec and spec.loader:
            _wrap(spec.loader, "exec_module", load)
        return spec


def _wrap_module(module: ModuleType) -> None:
    for path, wrapper in _WRAPPERS[module.__name__].items():
        *owners, name = path.split(".")
        _wrap(functools.reduce(getattr, owners, module), name, wrapper)


def _wrap(owner: object, name: str, wrapper: Method) -> None:
    """Replace a function with `wrapper`, which gets the original as its first argument."""
    original = getattr(owner, name)

    @functools.wraps(original)
    def wrapped(*args: Any, **kwargs: Any) -> Any:
        return wrapper(original, *args, **kwargs)

    setattr(owner, name, wrapped)


def _start_thread(start: Method, thread: threading.Thread) -> None:
    if not thread.daemon:  # A daemon may go on to serve any case.
        thread.run = carried(thread.run)  # type: ignore[method-assign]
    start(thread)


def _submit(submit: Method, pool: object, work: Method, /, *args: Any, **kwargs: Any) -> Any:
    return submit(pool, carried(work), *args, **kwargs)


# What all clients share


def _is_watched(method: str, url: str) -> bool:
    return bool(possible_scopes()) and may_be_api_call(method.upper(), url)


def _decide(url: str, content: bytes) -> Decision:
    call = intercept(url, content)
    return (call.answer() or call) if isinstance(call, HttpCall) else call


async def _decide_async(url: str, content: bytes) -> Decision:
    """The same. A call that waits gets a thread of its own: the loop's pool has only a few."""
    import asyncio

    call = intercept(url, content)
    if not isinstance(call, HttpCall):
        return call
    if not call.may_block:
        return call.answer() or call
    with _going_out(call):
        answer, _ = on_a_thread(call.answer)
        return await asyncio.wrap_future(answer) or call


@contextlib.contextmanager
def _going_out(call: HttpCall | None) -> Iterator[None]:
    """Let a client send a request that we have dealt with, past the guard on its socket."""
    try:
        with left_alone():
            yield
    except BaseException as error:
        if call:
            call.fail(error)
        raise


def _content(body: object) -> bytes | None:
    """A request's body, unless it is a stream or a form, which reading would use up."""
    if isinstance(body, str):
        return body.encode()
    return bytes(body or b"") if isinstance(body, bytes | bytearray | None) else None


# httpx and httpx2


def _send_httpx(send: Method, transport: object, request: Any) -> Any:
    url = str(request.url)
    call = _decide(url, request.read()) if _is_watched(request.method, url) else None
    if isinstance(call, Answered):
        return _httpx_response(request, call)
    with _going_out(call):
        return _follow_httpx(send(transport, request), call)


async def _send_httpx_async(send: Method, transport: object, request: Any) -> Any:
    url, call = str(request.url), None
    if _is_watched(request.method, url):
        call = await _decide_async(url, await request.aread())
    if isinstance(call, Answered):
        return _httpx_response(request, call)
    with _going_out(call):
        return _follow_httpx(await send(transport, request), call)


def _httpx_of(value: object) -> ModuleType:
    """The two packages are alike, but each takes only its own classes."""
    return sys.modules[type(value).__module__.partition(".")[0]]


def _httpx_response(request: Any, answered: Answered) -> Any:
    httpx = _httpx_of(request.url)
    stream = httpx.ByteStream(answered.content)
    return httpx.Response(answered.status, headers=answered.headers, stream=stream)


def _follow_httpx(response: Any, call: HttpCall | None) -> Any:
    if call:
        call.start(response.status_code, response.headers)
        response.stream = _tee_class(_httpx_of(response))(response.stream, call)
    return response


@functools.cache
def _tee_class(httpx: ModuleType) -> type:
    class Tee(httpx.SyncByteStream, httpx.AsyncByteStream):  # type: ignore[name-defined,misc]
        """Hands a response's bytes on as they come, and shows them to the call."""

        def __init__(self, stream: Any, call: HttpCall) -> None:
            self._stream, self._call = stream, call

        def __iter__(self) -> Iterator[bytes]:
            for chunk in self._stream:
                self._call.feed(chunk)
                yield chunk
            self._call.end(whole=True)

        async def __aiter__(self) -> AsyncIterator[bytes]:
            async for chunk in self._stream:
                self._call.feed(chunk)
                yield chunk
            self._call.end(whole=True)

        def close(self) -> None:
            self._call.end()
            self._stream.close()

        async def aclose(self) -> None:
            self._call.end()
            await self._stream.aclose()

    return Tee


# urllib3, and so requests and boto3


def _send_urllib3(
    urlopen: Method, pool: Any, method: str, url: str, body: Any = None, *args: Any, **kwargs: Any
) -> Any:
    send = functools.partial(urlopen, pool, method, url, body, *args, **kwargs)
    address = f"{pool.scheme}://{pool.host}{url}" if url.startswith("/") else url
    call, content = None, _content(body)
    if _is_watched(method, address):
        if content is None:
            return send()  # The guard on its socket deals with it.
        call = _decide(address, content)
    reading = {name: kwargs.get(name, True) for name in ("preload_content", "decode_content")}
    if isinstance(call, Answered):
        reason = HTTPStatus(call.status).phrase
        return sys.modules["urllib3"].HTTPResponse(
            io.BytesIO(call.content), call.headers, call.status, reason=reason, **reading
        )
    with _going_out(call):
        response = send()
    if call:
        call.start(response.status, response.headers)
        if reading["preload_content"]:
            call.feed(response.data)
            call.end(whole=True)
        _follow_urllib3(response, call)
    return response


def _follow_urllib3(response: Any, call: HttpCall) -> None:
    def read(original: Method, *args: Any, **kwargs: Any) -> Any:
        chunk = original(*args, **kwargs)
        call.feed(chunk or b"")
        if response.isclosed() and not len(getattr(response, "_decoded_buffer", "")):
            call.end(whole=True)
        return chunk

    def read_chunked(original: Method, *args: Any, **kwargs: Any) -> Iterator[bytes]:
        try:
            for chunk in original(*args, **kwargs):
                call.feed(chunk)
                yield chunk
            call.end(whole=True)
        finally:
            call.end()

    def close(original: Method) -> None:
        call.end()
        original()

    _wrap(response, "read", read)
    _wrap(response, "read_chunked", read_chunked)
    _wrap(response, "close", close)
    if hasattr(response, "read1"):  # Since urllib3 2.2
        _wrap(response, "read1", read)


# aiohttp


async def _send_aiohttp(
    request: Method, session: Any, method: str, str_or_url: Any, **kwargs: Any
) -> Any:
    send = functools.partial(request, session, method, str_or_url, **kwargs)
    url, call = session._build_url(str_or_url), None
    if kwargs.get("params"):
        url = url.update_query(kwargs["params"])
    if _is_watched(method, str(url)):
        given = kwargs.get("json")
        content = _content(kwargs.get("data") if given is None else session._json_serialize(given))
        is_websocket = "Upgrade" in (kwargs.get("headers") or ())
        if content is None or is_websocket:
            return await send()  # The guard on its socket deals with it.
        call = await _decide_async(str(url), content)
    if isinstance(call, Answered):
        response = _aiohttp_response(method, url, call)
        if kwargs.get("raise_for_status", session.raise_for_status) is True:
            response.raise_for_status()
        return response
    with _going_out(call):
        response = await send()
    if call:
        call.start(response.status, response.headers)
        _follow_aiohttp(response, call)
    return response


def _aiohttp_reader() -> Any:
    """An empty stream that no connection feeds."""
    import asyncio

    def nothing(*_: object, **__: object) -> None:
        pass

    source = SimpleNamespace(
        connected=True, _reading_paused=False, pause_reading=nothing, resume_reading=nothing
    )
    return sys.modules["aiohttp"].StreamReader(source, 2**24, loop=asyncio.get_running_loop())


def _aiohttp_response(method: str, url: Any, answered: Answered) -> Any:
    """Make a response. Its constructor wants a connection's parts, and others in each release."""
    aiohttp, multidict = sys.modules["aiohttp"], sys.modules["multidict"]
    headers = multidict.CIMultiDictProxy(multidict.CIMultiDict(answered.headers))
    content = _aiohttp_reader()
    content.feed_data(answered.content)
    content.feed_eof()
    response = object.__new__(aiohttp.ClientResponse)
    vars(response).update(
        method=method,
        version=aiohttp.HttpVersion11,
        status=answered.status,
        reason=HTTPStatus(answered.status).phrase,
        content=content,
        _url=url,
        _real_url=url,
        _headers=headers,
        _raw_headers=tuple((name.encode(), value.encode()) for name, value in headers.items()),
        _request_info=aiohttp.RequestInfo(url, method, headers, url),
        _cache={},
        _traces=[],
        _loop=None,
    )
    return response


def _follow_aiohttp(response: Any, call: HttpCall) -> None:
    """Put a stream of ours between the connection and the application."""
    import asyncio

    source, content = response.content, _aiohttp_reader()
    response.content = content

    async def pump() -> None:
        try:
            async for chunk in source.iter_any():
                call.feed(chunk)
                content.feed_data(chunk)
            call.end(whole=True)
            content.feed_eof()
        except Exception as error:
            call.end()
            content.set_exception(error)

    def close(original: Method) -> Any:
        task.cancel()
        call.end()
        return original()

    task = asyncio.create_task(pump())
    _wrap(response, "close", close)
    _wrap(response, "release", close)


_HTTPX: dict[str, Method] = {
    "HTTPTransport.handle_request": _send_httpx,
    "AsyncHTTPTransport.handle_async_request": _send_httpx_async,
}
_WRAPPERS: dict[str, dict[str, Method]] = {
    "httpx": _HTTPX,
    "httpx2": _HTTPX,
    "urllib3": {"HTTPConnectionPool.urlopen": _send_urllib3},
    "aiohttp": {"ClientSession._request": _send_aiohttp},
    "threading": {"Thread.start": _start_thread},
    "concurrent.futures.thread": {"ThreadPoolExecutor.submit": _submit},
    **guards.WRAPPERS,
}
"""For each module, the functions to wrap."""
