"""Serves the agent as server-sent events, on a free loopback port."""

import json
import threading
from collections import defaultdict
from collections.abc import Iterator, Set
from contextlib import contextmanager
from http import HTTPStatus
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from typing import Any

from kb_agent.policy import Agent, Fault

ROUTE = "/api/chat/stream"


class Server(ThreadingHTTPServer):
    def __init__(self, faults: Set[Fault]) -> None:
        super().__init__(("127.0.0.1", 0), Chat)
        # Each case has a session id of its own, so none sees what another has saved.
        self.agents: dict[str, Agent] = defaultdict(lambda: Agent(faults))


class Chat(BaseHTTPRequestHandler):
    server: Server

    def do_POST(self) -> None:
        if self.path != ROUTE:
            self.send_error(HTTPStatus.NOT_FOUND)
            return
        try:
            body = json.loads(self.rfile.read(int(self.headers["Content-Length"])))
            message, agent = body["message"].strip(), self.server.agents[body["session_id"]]
        except (AttributeError, KeyError, TypeError, ValueError):
            self.send_error(HTTPStatus.BAD_REQUEST, "Send JSON with a message and a session_id")
            return
        self.send_response(HTTPStatus.OK)
        self.send_header("Content-Type", "text/event-stream")
        self.end_headers()
        for line in agent.answer(message, self.emit).splitlines(keepends=True):
            self.emit("TEXT", {"text": line})
        self.emit("DONE", {"tool_calls": []})  # So that a turn with no call says so.

    def emit(self, event: str, data: dict[str, Any]) -> None:
        self.wfile.write(f"event: {event}\ndata: {json.dumps(data)}\n\n".encode())

    def log_message(self, format: str, *args: Any) -> None:
        """Keep requests out of pytest's failure reports."""


@contextmanager
def serving(faults: Set[Fault]) -> Iterator[str]:
    """Run the server on a thread, and give its URL."""
    with Server(faults) as server:
        threading.Thread(target=server.serve_forever, args=(0.05,), daemon=True).start()
        try:
            yield f"http://127.0.0.1:{server.server_port}{ROUTE}"
        finally:
            server.shutdown()
