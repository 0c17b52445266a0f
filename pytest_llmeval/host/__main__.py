"""The host process: threads talk to the workers, and the main thread runs the models."""

from __future__ import annotations

import contextlib
import faulthandler
import os
import shutil
import socket
import threading
import time
import traceback
from concurrent import futures
from multiprocessing import AuthenticationError, connection
from pathlib import Path

import msgspec

from pytest_llmeval.cache import Cache
from pytest_llmeval.host.ledger import Ledger
from pytest_llmeval.host.machine import outlast_members
from pytest_llmeval.host.remote import RemoteLane
from pytest_llmeval.host.scheduler import Scheduler
from pytest_llmeval.host.wire import HEARTBEAT_SECONDS, SETUP_VARIABLE, Plan, Response, Setup

_PARENT_CHECK_SECONDS = 0.2


def main() -> None:
    faulthandler.enable()
    setup = msgspec.json.decode(os.environ.pop(SETUP_VARIABLE), type=Setup)
    threading.excepthook = lambda crash: _die(crash.exc_value)
    threading.Thread(target=_end_with_the_run, args=(setup,), daemon=True).start()
    folder = None if setup.cache_folder is None else Path(setup.cache_folder)
    scheduler = Scheduler(Ledger(Cache(folder, setup.run_id), RemoteLane(setup.max_cost)))
    threading.Thread(target=_accept, args=(setup, scheduler), daemon=True).start()
    try:
        scheduler.work_forever()
    except BaseException as error:
        _die(error)


def _die(error: BaseException | None) -> None:
    """A host with a dead thread would keep its workers waiting, with heartbeats, for ever."""
    traceback.print_exception(error)
    os._exit(1)


def _end_with_the_run(setup: Setup) -> None:
    if setup.parent_pid is None:
        outlast_members(Path(setup.address.folder))
    else:
        # A pipe would be held open by the parent's other children, and a pid can be reused.
        while os.getppid() == setup.parent_pid:
            time.sleep(_PARENT_CHECK_SECONDS)
        shutil.rmtree(setup.address.folder, ignore_errors=True)
    os._exit(0)


def _accept(setup: Setup, scheduler: Scheduler) -> None:
    listener = socket.socket(fileno=setup.listener_fd)
    listener.set_inheritable(False)
    while True:
        client = connection.Connection(listener.accept()[0].detach())
        arguments = (client, setup.address.key, scheduler)
        threading.Thread(target=_serve, args=arguments, daemon=True).start()


def _serve(client: connection.Connection, key: bytes, scheduler: Scheduler) -> None:
    with client, contextlib.suppress(OSError, EOFError, AuthenticationError):
        connection.deliver_challenge(client, key)
        connection.answer_challenge(client, key)
        while True:
            message = client.recv()
            if isinstance(message, Plan):
                scheduler.adopt(message)
                continue
            awaited = scheduler.submit(message)
            while futures.wait(awaited, HEARTBEAT_SECONDS).not_done:
                client.send(Response(message.number, None))
            client.send(Response(message.number, [future.result() for future in awaited]))


main()
