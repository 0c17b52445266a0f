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
from pytest_llmeval.capture.call import HttpCall, intercept, is_watched
from pytest_llmeval.capture.scope import Answered, carried, hand_down, left_alone

Method = Callable[..., Any]


@functools.cache
def install() -> None:
    """Wrap the clients, for good. While no scope is open, the wrappers only pass calls on."""
    _wrap(threading.Thread, "start", _start_thread)
    waiting: dict[str, Callable[[ModuleType], None]] = {
        "httpx": _wrap_httpx,
        "httpx2": _wrap_httpx,
        "aiohttp": lambda module: _wrap(module.ClientSession, "_request", _send_aiohttp),
        "urllib3": lambda module: _wrap(module.HTTPConnectionPool, "urlopen", _send_urllib3),
        "concurrent.futures.thread": lambda m: _wrap(m.ThreadPoolExecutor, "submit", _submit),
        **{name: functools.partial(_wrap_all, names) for name, names in guards.GUARDS.items()},
    }
    for name in waiting.keys() & sys.modules.keys():
        if module := sys.modules[name]:
            waiting[name](module)
    sys.meta_path.insert(0, _AfterImport(waiting))


class _AfterImport:
    """An import hook that finds nothing itself, and acts on some modules once they have loaded."""

    def __init__(self, actions: dict[str, Callable[[ModuleType], None]]) -> None:
        self._actions = actions

    def find_spec(self, name: str, path: Any, target: Any = None) -> ModuleSpec | None:
        if name not in self._actions:
            return None
        others = (finder for finder in sys.meta_path if not isinstance(finder, _AfterImport))
        spec = next(filter(None, (finder.find_spec(name, path, target) for finder in others)), None)
        if spec is not None and spec.loader is not None:
            load = spec.loader.exec_module

            def exec_module(module: ModuleType) -> None:
                load(module)
                if module.__spec__ is spec:  # One loader may serve many modules.
                    self._actions[name](module)

            spec.loader.exec_module = exec_module  # type: ignore[method-assign]
        return spec


def _wrap(owner: object, name: str, wrapper: Method) -> None:
    """Replace a function with `wrapper`, which gets the original as its first argument."""
    original = getattr(owner, name)

    @functools.wraps(original)
    def wrapped(*args: Any, **kwargs: Any) -> Any:
        return wrapper(original, *args, **kwargs)

    setattr(owner, name, wrapped)


def _wrap_all(wrappers: dict[str, Method], module: ModuleType) -> None:
    for path, wrapper in wrappers.items():
        *owners, name = path.split(".")
        _wrap(functools.reduce(getattr, owners, module), name, wrapper)


def _start_thread(start: Method, thread: threading.Thread) -> None:
    hand_down(thread)
    start(thread)


def _submit(submit: Method, pool: object, work: Method, /, *args: Any, **kwargs: Any) -> Any:
    return submit(pool, carried(work), *args, **kwargs)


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


def _decide(call: HttpCall | Answered | None) -> HttpCall | Answered | None:
    """A response to give, a call to follow as it goes out, or `None` for other traffic."""
    return (call.answer() or call) if isinstance(call, HttpCall) else call


async def _decide_async(call: HttpCall | Answered | None) -> HttpCall | Answered | None:
    """The same. A call that waits gets a thread of its own: the loop's pool has only a few."""
    if not isinstance(call, HttpCall) or not call.may_block:
        return _decide(call)
    import asyncio
    from concurrent.futures import Future

    decided: Future[HttpCall | Answered | None] = Future()
    decided.set_running_or_notify_cancel()

    def decide() -> None:
        try:
            decided.set_result(_decide(call))
        except BaseException as error:
            decided.set_exception(error)

    threading.Thread(target=carried(decide), daemon=True).start()
    try:
        return await asyncio.wrap_future(decided)
    except BaseException as error:
        call.fail(error)
        raise


def _wrap_httpx(httpx: ModuleType) -> None:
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
            self._call.end(whole=False)
            self._stream.close()

        async def aclose(self) -> None:
            self._call.end(whole=False)
            await self._stream.aclose()

    def given(answered: Answered) -> Any:
        stream = httpx.ByteStream(answered.content)
        return httpx.Response(answered.status, headers=_headers(answered), stream=stream)

    def followed(response: Any, call: HttpCall | None) -> Any:
        if call:
            call.start(response.status_code, response.headers)
            response.stream = Tee(response.stream, call)
        return response

    def send(original: Method, transport: object, request: Any) -> Any:
        method, url = request.method, str(request.url)
        call = _decide(intercept(method, url, request.read()) if is_watched(method, url) else None)
        if isinstance(call, Answered):
            return given(call)
        with _going_out(call):
            return followed(original(transport, request), call)

    async def send_async(original: Method, transport: object, request: Any) -> Any:
        method, url = request.method, str(request.url)
        call = intercept(method, url, await request.aread()) if is_watched(method, url) else None
        if isinstance(call := await _decide_async(call), Answered):
            return given(call)
        with _going_out(call):
            return followed(await original(transport, request), call)

    _wrap(httpx.HTTPTransport, "handle_request", send)
    _wrap(httpx.AsyncHTTPTransport, "handle_async_request", send_async)


def _headers(answered: Answered) -> dict[str, str]:
    return {"Content-Type": answered.content_type, "Content-Length": str(len(answered.content))}


def _content(body: object) -> bytes | None:
    """A request's body, unless it is a stream or a form, which reading would use up."""
    if isinstance(body, str):
        return body.encode()
    return bytes(body or b"") if isinstance(body, bytes | bytearray | None) else None


def _send_urllib3(
    urlopen: Method, pool: Any, method: str, url: str, body: Any = None, *args: Any, **kwargs: Any
) -> Any:
    urllib3, content = sys.modules["urllib3"], _content(body)
    address = f"{pool.scheme}://{pool.host}{url}" if url.startswith("/") else url
    is_ours = is_watched(method.upper(), address)
    if is_ours and content is None:  # The guard on its socket deals with it.
        return urlopen(pool, method, url, body, *args, **kwargs)
    call = _decide(intercept(method.upper(), address, content or b"") if is_ours else None)
    reading = {name: kwargs.get(name, True) for name in ("preload_content", "decode_content")}
    if isinstance(call, Answered):
        headers, reason = _headers(call), HTTPStatus(call.status).phrase
        body = io.BytesIO(call.content)
        return urllib3.HTTPResponse(body, headers, call.status, reason=reason, **reading)
    with _going_out(call):
        response = urlopen(pool, method, url, body, *args, **kwargs)
    if call:
        _follow_urllib3(response, call, is_read=reading["preload_content"])
    return response


def _follow_urllib3(response: Any, call: HttpCall, *, is_read: bool) -> None:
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
            call.end(whole=False)

    def close(original: Method) -> None:
        call.end(whole=False)
        original()

    call.start(response.status, response.headers)
    if is_read:
        call.feed(response.data)
        call.end(whole=True)
    wrappers: dict[str, Method] = {
        "read": read,
        "read1": read,
        "read_chunked": read_chunked,
        "close": close,
    }
    for name in filter(functools.partial(hasattr, response), wrappers):
        _wrap(response, name, wrappers[name])


async def _send_aiohttp(
    request: Method, session: Any, method: str, str_or_url: Any, **kwargs: Any
) -> Any:
    url = session._build_url(str_or_url)
    url = url.update_query(kwargs["params"]) if kwargs.get("params") else url
    is_ours, call = is_watched(method.upper(), str(url)), None
    if is_ours:
        given = kwargs.get("json")
        content = _content(kwargs.get("data") if given is None else session._json_serialize(given))
        if content is None or "Upgrade" in (kwargs.get("headers") or ()):  # A WebSocket.
            return await request(session, method, str_or_url, **kwargs)  # The guard sees it.
        call = await _decide_async(intercept(method.upper(), str(url), content))
    if isinstance(call, Answered):
        response = _aiohttp_response(method, url, call)
        if kwargs.get("raise_for_status", session.raise_for_status) is True:
            response.raise_for_status()
        return response
    with _going_out(call):
        response = await request(session, method, str_or_url, **kwargs)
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
    headers = multidict.CIMultiDictProxy(multidict.CIMultiDict(_headers(answered)))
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

    source, response.content = response.content, (content := _aiohttp_reader())

    async def pump() -> None:
        try:
            async for chunk in source.iter_any():
                call.feed(chunk)
                content.feed_data(chunk)
            call.end(whole=True)
            content.feed_eof()
        except Exception as error:
            call.end(whole=False)
            content.set_exception(error)

    def close(original: Method) -> Any:
        task.cancel()
        call.end(whole=False)
        return original()

    task = asyncio.create_task(pump())
    _wrap(response, "close", close)
    _wrap(response, "release", close)
