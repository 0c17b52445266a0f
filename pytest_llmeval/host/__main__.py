"""The host process: threads talk to the workers, and the main thread runs the models."""

import contextlib
import faulthandler
import os
import shutil
import threading
import traceback
from concurrent import futures
from multiprocessing import AuthenticationError, connection
from typing import NoReturn

from pytest_llmeval.errors import LLMEvalError
from pytest_llmeval.host.apis import Budget
from pytest_llmeval.host.scheduler import HostSession, Scheduler
from pytest_llmeval.host.wire import (
    HEARTBEAT_SECONDS,
    SETUP_VARIABLE,
    HoldRequest,
    HostResponse,
    HostSetup,
    Lease,
    Plan,
    RunSetup,
)
from pytest_llmeval.system import services
from pytest_llmeval.system.processes import remove_when_gone


class Host:
    def __init__(self, setup: HostSetup) -> None:
        self._address = setup.address
        self._parent_pid = setup.parent_pid
        self._scheduler = Scheduler()

    def run(self) -> None:
        threading.excepthook = lambda crash: _die(crash.exc_value)
        if self._parent_pid is None:
            # Before any thread: an import that sets a variable meanwhile would break the exec.
            remove_when_gone(self._address.folder)
        threading.Thread(target=self._end_in_time, daemon=True).start()
        threading.Thread(target=self._accept, daemon=True).start()
        try:
            self._scheduler.work_forever()
        except BaseException as error:
            _die(error)

    def _end_in_time(self) -> None:
        if self._parent_pid is None:
            self._scheduler.wait_until_idle()
        else:
            services.outlast_starter(self._address.socket, self._parent_pid)
        self._end()

    def _end(self) -> NoReturn:
        shutil.rmtree(self._address.folder, ignore_errors=True)
        os._exit(0)

    def _accept(self) -> None:
        listener = services.listen(self._address.socket)
        while True:
            client = connection.Connection(listener.accept()[0].detach())
            threading.Thread(target=self._serve, args=[client], daemon=True).start()

    def _serve(self, client: connection.Connection) -> None:
        with client, contextlib.suppress(OSError, EOFError, AuthenticationError):
            connection.deliver_challenge(client, self._address.key)
            connection.answer_challenge(client, self._address.key)
            match client.recv():
                case RunSetup() as run:
                    if session := self._scheduler.session(run):
                        _serve_worker(client, session)
                case Lease() as lease:
                    with self._scheduler.leased(lease) as granted:
                        client.send(granted)
                        client.recv()  # It fails when the run ends, however that comes about.
                case command:
                    if command == "retire":
                        self._scheduler.retire()
                    client.send(self._scheduler.status())
                    if command == "stop":
                        self._end()


def _serve_worker(client: connection.Connection, session: HostSession) -> None:
    while not session.ended:
        message = client.recv()
        if isinstance(message, Plan):
            session.adopt(message)
            continue
        if isinstance(message, HoldRequest):
            _serve_hold(client, session.apis.budget, message)
            continue
        awaited = session.submit(message.calls)
        while futures.wait(awaited, HEARTBEAT_SECONDS).not_done:
            if session.ended:
                return
            client.send(HostResponse(message.number, None, progress=session.progress))
        results = [future.result() for future in awaited]
        client.send(HostResponse(message.number, results, session.cache.warnings))


def _serve_hold(client: connection.Connection, budget: Budget, hold: HoldRequest) -> None:
    """If the worker dies before it has told the cost, all that was set aside counts as spent."""
    try:
        while not budget.hold(hold.name, hold.most, HEARTBEAT_SECONDS):
            client.send(HostResponse(hold.number, None))
    except LLMEvalError as error:
        client.send(HostResponse(hold.number, [error]))
        return
    cost = held = hold.most or 0.0
    try:
        client.send(HostResponse(hold.number, [None]))
        cost = client.recv()
    finally:
        excess = budget.settle(held, cost)
    client.send(HostResponse(hold.number, [excess]))


def _die(error: BaseException | None) -> None:
    """End the host. With a dead thread it would keep its workers waiting for ever."""
    traceback.print_exception(error)
    os._exit(1)


faulthandler.enable()
Host(HostSetup.from_text(os.environ.pop(SETUP_VARIABLE))).run()
