"""The host process: threads talk to the workers, and the main thread runs the models."""

import contextlib
import faulthandler
import os
import shutil
import threading
import traceback
from concurrent import futures
from multiprocessing import AuthenticationError, connection
from pathlib import Path

from pytest_llmeval.host.manager import outlast_members
from pytest_llmeval.host.scheduler import Scheduler
from pytest_llmeval.host.wire import (
    HEARTBEAT_SECONDS,
    SETUP_VARIABLE,
    HostResponse,
    HostSetup,
    Plan,
)
from pytest_llmeval.system import services


def main() -> None:
    faulthandler.enable()
    setup = HostSetup.from_text(os.environ.pop(SETUP_VARIABLE))
    threading.excepthook = lambda crash: _die(crash.exc_value)
    threading.Thread(target=_end_with_the_run, args=(setup,), daemon=True).start()
    scheduler = Scheduler()
    threading.Thread(target=_accept, args=(setup, scheduler), daemon=True).start()
    try:
        scheduler.work_forever()
    except BaseException as error:
        _die(error)


def _die(error: BaseException | None) -> None:
    """End the host. With a dead thread it would keep its workers waiting for ever."""
    traceback.print_exception(error)
    os._exit(1)


def _end_with_the_run(setup: HostSetup) -> None:
    if setup.parent_pid is None:
        outlast_members(Path(setup.address.folder))
    else:
        services.outlast_starter(setup.address.socket, setup.parent_pid)
        shutil.rmtree(setup.address.folder, ignore_errors=True)
    os._exit(0)


def _accept(setup: HostSetup, scheduler: Scheduler) -> None:
    listener = services.listen(setup.address.socket)
    while True:
        client = connection.Connection(listener.accept()[0].detach())
        arguments = (client, setup.address.key, scheduler)
        threading.Thread(target=_serve, args=arguments, daemon=True).start()


def _serve(client: connection.Connection, key: bytes, scheduler: Scheduler) -> None:
    with client, contextlib.suppress(OSError, EOFError, AuthenticationError):
        connection.deliver_challenge(client, key)
        connection.answer_challenge(client, key)
        session = scheduler.session(client.recv())
        while True:
            message = client.recv()
            if isinstance(message, Plan):
                session.adopt(message)
                continue
            awaited = session.submit(message.calls)
            while futures.wait(awaited, HEARTBEAT_SECONDS).not_done:
                client.send(HostResponse(message.number, None))
            results = [future.result() for future in awaited]
            client.send(HostResponse(message.number, results, session.cache.warnings))


main()
