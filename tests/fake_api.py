"""A scripted server on loopback that speaks the Anthropic and the OpenAI protocol.

with FakeApi() as api:
    api.script(Fail(429), Say("Paris"))        # the next two replies
    api.default = lambda seen: Say(seen.prompt.upper())  # all later ones
    ...                                        # give a model base_url = api.url
    assert api.requests[0].prompt == "..." and api.peak == 1
"""

import contextlib
import json
import threading
from collections import deque
from dataclasses import dataclass, field
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer


@dataclass
class Seen:
    """A request that arrived. Header names are in lower case."""

    path: str
    headers: dict
    body: dict

    @property
    def protocol(self):
        return "anthropic" if self.path.endswith("/messages") else "openai"

    @property
    def prompt(self):
        return self.body["messages"][-1]["content"]

    @property
    def key(self):
        bearer = self.headers.get("authorization", "").removeprefix("Bearer ")
        return self.headers.get("x-api-key", bearer)


@dataclass
class Raw:
    """Any response. A `body` that is not bytes is sent as JSON."""

    body: object = b""
    status: int = 200
    headers: dict = field(default_factory=dict)
    delay: float = 0.0
    trickle: float = 0.0
    """Seconds between two bytes of the body."""
    cut_at: int | None = None
    """Close the connection after this many bytes of the body."""
    stall: bool = False
    """With `cut_at`, fall silent there and keep the connection open."""

    def raw(self, seen):
        return self


@dataclass
class Say:
    """A good reply, in the protocol of the request."""

    text: str | None = "ok"
    stop: str | None = None
    model: str | None = None
    input_tokens: int = 10
    """With `cached_tokens`, whichever way the protocol counts them."""
    output_tokens: int = 5
    cached_tokens: int = 0
    tool_calls: tuple = ()
    """Pairs of a name and its arguments. Text in their place is sent as it is."""
    delay: float = 0.0

    def raw(self, seen):
        body = self._message() if seen.protocol == "anthropic" else self._chat()
        body |= {"id": "reply-1", "model": self.model or seen.body["model"]}
        return Raw(body, delay=self.delay)

    def _message(self):
        blocks = [] if self.text is None else [{"type": "text", "text": self.text}]
        for n, (name, arguments) in enumerate(self.tool_calls):
            blocks.append({"type": "tool_use", "id": f"call-{n}", "name": name, "input": arguments})
        return {
            "type": "message",
            "role": "assistant",
            "content": blocks,
            "stop_reason": self.stop or ("tool_use" if self.tool_calls else "end_turn"),
            "usage": {
                "input_tokens": self.input_tokens - self.cached_tokens,
                "cache_read_input_tokens": self.cached_tokens,
                "output_tokens": self.output_tokens,
            },
        }

    def _chat(self):
        message = {"role": "assistant", "content": self.text}
        for n, (name, arguments) in enumerate(self.tool_calls):
            text = arguments if isinstance(arguments, str) else json.dumps(arguments)
            function = {"name": name, "arguments": text}
            call = {"id": f"call-{n}", "type": "function", "function": function}
            message.setdefault("tool_calls", []).append(call)
        stop = self.stop or ("tool_calls" if self.tool_calls else "stop")
        return {
            "object": "chat.completion",
            "choices": [{"index": 0, "message": message, "finish_reason": stop}],
            "usage": {
                "prompt_tokens": self.input_tokens,
                "prompt_tokens_details": {"cached_tokens": self.cached_tokens},
                "completion_tokens": self.output_tokens,
                "total_tokens": self.input_tokens + self.output_tokens,
            },
        }


@dataclass
class Fail:
    """An error, as the providers word theirs."""

    status: int
    message: str = "it failed"
    code: str = "error"
    headers: dict = field(default_factory=dict)

    def raw(self, seen):
        error = {"type": self.code, "code": self.code, "message": self.message}
        return Raw({"type": "error", "error": error}, self.status, self.headers)


class Drop:
    """Close the connection with no response."""

    def raw(self, seen):
        return None


class FakeApi:
    """A step is a `Say`, `Fail`, `Raw` or `Drop`, or a function from a `Seen` to one."""

    def __init__(self):
        self.requests = []
        self.peak = 0
        """Most requests that waited for their responses at one time."""
        self.default = lambda seen: Say(seen.prompt)
        self.hold_until = 0
        """No response is sent before `peak` is this high, or `patience` seconds have passed."""
        self.patience = 5
        self.closed = threading.Event()
        self._steps = deque()
        self._waiting = 0
        self._changed = threading.Condition()
        self._server = _Server(("127.0.0.1", 0), _Handler)
        self._server.api = self
        self.url = f"http://127.0.0.1:{self._server.server_port}/v1"

    def __enter__(self):
        threading.Thread(target=self._server.serve_forever, args=(0.01,), daemon=True).start()
        return self

    def __exit__(self, *_):
        self.closed.set()
        self._server.shutdown()
        self._server.server_close()

    def script(self, *steps):
        self._steps.extend(steps)

    def reset(self):
        self.requests, self.peak = [], 0
        self._steps.clear()

    @property
    def prompts(self):
        return [seen.prompt for seen in self.requests]

    def respond(self, seen):
        with self._changed:
            self.requests.append(seen)
            step = self._steps.popleft() if self._steps else self.default
            self._waiting += 1
            self.peak = max(self.peak, self._waiting)
            self._changed.notify_all()
            if not self._changed.wait_for(lambda: self.peak >= self.hold_until, self.patience):
                self.hold_until = 0
        try:
            raw = (step(seen) if callable(step) else step).raw(seen)
            self.closed.wait(raw.delay if raw else 0)
            return raw
        finally:
            with self._changed:
                self._waiting -= 1


class _Server(ThreadingHTTPServer):
    request_queue_size = 128


class _Handler(BaseHTTPRequestHandler):
    protocol_version = "HTTP/1.1"
    disable_nagle_algorithm = True

    def handle(self):
        with contextlib.suppress(ConnectionError):  # A client may give up.
            super().handle()

    def do_POST(self):
        body = json.loads(self.rfile.read(int(self.headers["content-length"])))
        headers = {name.lower(): value for name, value in self.headers.items()}
        raw = self.server.api.respond(Seen(self.path, headers, body))
        self.close_connection = raw is None or raw.cut_at is not None
        if raw is not None:
            self._send(raw)

    def _send(self, raw):
        data = raw.body if isinstance(raw.body, bytes) else json.dumps(raw.body).encode()
        self.send_response(raw.status)
        usual = {"content-type": "application/json", "content-length": len(data)}
        for name, value in (usual | raw.headers).items():
            self.send_header(name, value)
        self.end_headers()
        data = data[: raw.cut_at]
        for piece in [bytes([byte]) for byte in data] if raw.trickle else [data]:
            self.wfile.write(piece)
            self.server.api.closed.wait(raw.trickle)
        if raw.stall:
            self.server.api.closed.wait()

    def log_message(self, *_):
        pass
