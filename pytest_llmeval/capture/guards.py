"""Notices model calls from the clients that we do not read, and stops those that must not go out.

Whatever speaks HTTP in Python writes its request line to a socket, so that is where we look.
Another process is out of sight. Under replay it has no key, and its SDKs are pointed at a server
that refuses all.
"""

import os
import re
import threading
from collections.abc import Callable, MutableMapping
from functools import cache
from typing import Any

from pytest_llmeval.capture.scope import cannot_see, possible_scopes
from pytest_llmeval.formats.calls import may_be_api_call, needs_its_body, provider_of

_REQUEST = re.compile(rb"(POST|GET) (\S+) HTTP/1\.[01]\r\n")
_HOST = re.compile(rb"\r\nhost: *([\w.-]+)", re.IGNORECASE)
_HEAD_BYTES = 4096
_ADDRESS_VARIABLES = (
    *("OPENAI_BASE_URL", "OPENAI_API_BASE", "ANTHROPIC_BASE_URL", "GOOGLE_GEMINI_BASE_URL"),
    "AWS_ENDPOINT_URL_BEDROCK_RUNTIME",
)
_KEYS = (
    *("OPENAI_API_KEY", "ANTHROPIC_API_KEY", "GEMINI_API_KEY GOOGLE_API_KEY"),
    *("AZURE_OPENAI_API_KEY AZURE_API_KEY", "AWS_BEARER_TOKEN_BEDROCK", "OPENROUTER_API_KEY"),
    *("FIREWORKS_API_KEY", "GROQ_API_KEY", "MISTRAL_API_KEY", "TOGETHER_API_KEY"),
    *("DEEPSEEK_API_KEY", "XAI_API_KEY", "CO_API_KEY COHERE_API_KEY", "CEREBRAS_API_KEY"),
)
"""For each provider, the variables in which an SDK looks for its key."""
_PLACEHOLDER = "no-key"
"""Too short to be masked as a secret."""


def start_without_keys(environment: MutableMapping[str, str], *, replace: bool = False) -> None:
    """Give a placeholder to each provider whose key is missing, or empty as a fork's secrets are.

    With `replace`, real keys go too, so that not even a child process can pay for a call.
    """
    for names in map(str.split, _KEYS):
        if replace or not any(map(environment.get, names)):
            environment.update(dict.fromkeys(names, _PLACEHOLDER))
    if "AZURE_OPENAI_ENDPOINT" not in environment:
        # With both keys, the openai module would not know which of the two to call.
        environment.setdefault("OPENAI_API_TYPE", "openai")
    elif not environment["AZURE_OPENAI_ENDPOINT"]:  # It is often kept as a secret too.
        environment["AZURE_OPENAI_ENDPOINT"] = "https://no-key.invalid"


def _notice(what: str) -> None:
    why = f"{what} came through a client that cannot be read. Use httpx, aiohttp or requests"
    if error := cannot_see(why):
        raise PermissionError(f"llmeval: {error}")


def _write(original: Callable[..., Any], stream: object, data: Any, *more: Any) -> Any:
    is_bytes = isinstance(data, bytes | bytearray | memoryview)
    if is_bytes and data[:4] in (b"POST", b"GET ") and possible_scopes():
        _look_at(bytes(data[:_HEAD_BYTES]))
    return original(stream, data, *more)


def _look_at(head: bytes) -> None:
    line, host = _REQUEST.match(head), _HOST.search(head)
    if line is None:
        return
    method, target = line[1].decode(), line[2].decode("latin-1")
    url = f"//{host[1].decode()}{target}" if host and target.startswith("/") else target
    if may_be_api_call(method, url) and not needs_its_body(url):
        _notice(f"a request to {target.partition('?')[0]}")


def _connect(original: Callable[..., Any], *args: Any, **kwargs: Any) -> Any:
    """Notice a provider by its name: before a packet is sent, and whatever the protocol."""
    target = args[0] if args else kwargs.get("host") or kwargs.get("target")
    name = target.decode("latin-1") if isinstance(target, bytes) else str(target)
    host = name.rpartition("/")[2].partition(":")[0]
    if provider_of(host):
        _notice(f"a connection to {host}")
    return original(*args, **kwargs)


def _start_process(original: Callable[..., Any], *args: Any, **kwargs: Any) -> Any:
    captures = [scope.capture for scope in possible_scopes()]
    if any(c.settings.calls == "replay" and not c.starts_workers for c in captures):
        given = os.environ if kwargs.get("env") is None else kwargs["env"]
        names = [*_ADDRESS_VARIABLES, *(given.keys() & {"AZURE_OPENAI_ENDPOINT"})]
        kwargs["env"] = {**given, **dict.fromkeys(names, _refusing_server())}
    return original(*args, **kwargs)


@cache
def _refusing_server() -> str:
    """Start a server on loopback that makes each request an error of the cases under way."""
    from http.server import BaseHTTPRequestHandler
    from socketserver import TCPServer

    class Refuse(BaseHTTPRequestHandler):
        timeout = 5

        def do_POST(self) -> None:
            cannot_see("it came from a child process. Run such cases live")
            self.rfile.read(int(self.headers.get("content-length", 0)))
            self.send_error(400, "llmeval: no model call goes out under replay")

        def log_message(self, *_: object) -> None:
            pass

    server = TCPServer(("127.0.0.1", 0), Refuse)
    threading.Thread(target=server.serve_forever, daemon=True).start()
    return f"http://127.0.0.1:{server.server_address[1]}"


WRAPPERS: dict[str, dict[str, Callable[..., Any]]] = {
    "socket": {"socket.send": _write, "socket.sendall": _write, "getaddrinfo": _connect},
    "ssl": {"SSLSocket.send": _write, "SSLObject.write": _write},
    "subprocess": {"Popen.__init__": _start_process},
    "grpc": {"secure_channel": _connect},
    "grpc.aio": {"secure_channel": _connect},
}
