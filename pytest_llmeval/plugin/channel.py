"""How an xdist worker reaches the controller: over a channel of the gateway that they share.

It costs an unrelated run no socket and no file. Callbacks run in execnet's receiving thread.
"""

from __future__ import annotations

import contextlib
import pickle
import queue
import threading
from collections.abc import Callable
from functools import partial
from typing import Any

import pytest

from pytest_llmeval.errors import FatalError, LLMEvalError, describe

_CLOSED = ("stop", "the controller is gone")


class ChannelToController:
    """Stands for the controller in a worker: a call of any method is made there."""

    def __init__(self, channel: Any, session: pytest.Session) -> None:
        self._channel = channel
        self._session = session
        self._lock = threading.Lock()
        self._replies: queue.SimpleQueue[Any] = queue.SimpleQueue()
        self._asked = 0
        channel.setcallback(self._receive, endmarker=_CLOSED)

    def __getattr__(self, method: str) -> Callable[..., Any]:
        return partial(self._ask, method)

    def still_waiting(self, progress: object) -> None:
        """Skip the test if the run has stopped. Its block may be minutes away."""
        if self._session.shouldfail:
            pytest.skip("the run was stopped before the model answered")
        self._ask("still_waiting", progress)

    def _ask(self, method: str, *arguments: object) -> Any:
        with self._lock:
            self._asked += 1
            try:
                self._channel.send((self._asked, method, pickle.dumps(arguments)))
            except OSError:
                raise FatalError(_CLOSED[1]) from None
            # An earlier question may have been given up on, after a test's timeout.
            while (reply := self._replies.get())[0] != self._asked:
                if reply == _CLOSED:
                    raise FatalError(_CLOSED[1])
        result = pickle.loads(reply[1])
        if isinstance(result, LLMEvalError):
            raise result
        return result

    def _receive(self, message: tuple[Any, Any]) -> None:
        if message[0] == "stop" and not self._session.shouldfail:
            self._session.shouldfail = message[1]
        self._replies.put(message)


class ChannelToWorker:
    def __init__(self, channel: Any, controller: Callable[[], object], remote: bool) -> None:
        self.remote = remote
        self._channel = channel
        self._controller = controller
        channel.setcallback(self._receive)

    def stop(self, reason: str) -> None:
        """Tell the worker to stop. xdist would let it run all the tests that it was handed."""
        self._send(("stop", reason))

    def _receive(self, message: tuple[int, str, bytes]) -> None:
        # A download must not hold up the thread that carries this worker's reports.
        threading.Thread(target=self._reply, args=message, daemon=True).start()

    def _reply(self, number: int, method: str, arguments: bytes) -> None:
        try:
            result = getattr(self._controller(), method)(*pickle.loads(arguments))
        except Exception as error:
            result = error if isinstance(error, LLMEvalError) else FatalError(describe(error))
        self._send((number, pickle.dumps(result)))

    def _send(self, message: object) -> None:
        with contextlib.suppress(OSError):  # The worker has ended.
            self._channel.send(message)
