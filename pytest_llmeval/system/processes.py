"""Runs a program in a process group, so that nothing of it is left behind. This needs POSIX."""

from __future__ import annotations

import contextlib
import os
import selectors
import signal
import subprocess
import sys
import threading
import time
from collections.abc import Callable, Iterator, Mapping, Sequence
from pathlib import Path
from typing import IO, Any, cast

from pytest_llmeval.system import watchdog

_CHUNK = 1 << 16
_POLL_SECONDS = 0.05
_GRACE_SECONDS = 0.5
_ERRORS_KEPT = 1 << 16


def become(command: Sequence[str]) -> int:
    """Run a program in place of this one, so that signals reach it and nothing is left behind.

    Windows cannot: its `exec` would exit with 0 at once. There, this gives the exit code.
    """
    if sys.platform != "win32":
        os.execv(command[0], list(command))
    signal.signal(signal.SIGINT, lambda *_: None)  # The console sends it to the program too.
    return subprocess.call(command)


@contextlib.contextmanager
def ending_as_interrupt() -> Iterator[None]:
    """Within the block, take SIGTERM and a closed terminal as Ctrl-C, so that clean-up runs."""
    with contextlib.ExitStack() as restoring:
        for name in ("SIGTERM", "SIGHUP"):
            number = getattr(signal, name, None)
            if number and signal.getsignal(number) is signal.SIG_DFL:  # Under nohup it is not.
                with contextlib.suppress(ValueError):  # Only the main thread may.
                    signal.signal(number, signal.default_int_handler)
                    restoring.callback(signal.signal, number, signal.SIG_DFL)
        yield


def start_group(command: Sequence[str], **options: Any) -> subprocess.Popen[bytes]:
    """Start a program in a process group of its own, which Ctrl-C does not reach."""
    return subprocess.Popen(command, start_new_session=True, **options)


def kill_group(leader: subprocess.Popen[bytes], *, gently: bool = False) -> None:
    # macOS refuses to signal a group that holds only zombies.
    with contextlib.suppress(ProcessLookupError, PermissionError):
        os.killpg(leader.pid, signal.SIGTERM if gently else signal.SIGKILL)


@contextlib.contextmanager
def watched(leader: subprocess.Popen[bytes], grace_seconds: float = 0) -> Iterator[None]:
    """Within the block, have the group ended if this process dies.

    With a grace period its leader is interrupted first. Without one the watchdog stays in our own
    group, so that a terminal's Ctrl-C ends the program whichever thread waits for it.
    """
    arguments = map(str, (os.getpid(), leader.pid, grace_seconds))
    command = [sys.executable, "-I", "-S", watchdog.__file__, *arguments]
    streams: dict[str, Any] = dict.fromkeys(("stdin", "stdout", "stderr"), subprocess.DEVNULL)
    with subprocess.Popen(command, start_new_session=grace_seconds > 0, **streams) as process:
        try:
            yield
        finally:
            process.kill()


def remove_when_gone(folder: str) -> None:
    """Have a folder removed once this process has ended, even if it is killed."""
    start_group([sys.executable, "-I", "-S", watchdog.__file__, str(os.getpid()), folder])


class InterruptibleGroup:
    """A program that is interrupted, as by Ctrl-C, before it is killed."""

    GRACE_SECONDS = 5.0
    """How long it then has to write what it has."""

    def __init__(self, command: Sequence[str], **options: Any) -> None:
        self._leader = start_group(command, **options)
        self._watching = contextlib.ExitStack()
        self._watching.enter_context(watched(self._leader, self.GRACE_SECONDS))
        self._killer = threading.Timer(self.GRACE_SECONDS, kill_group, [self._leader])
        self._interrupted = threading.Lock()

    def interrupt(self) -> None:
        if self._interrupted.acquire(blocking=False):
            self._leader.send_signal(signal.SIGINT)
            self._killer.start()

    def wait(self, seconds: float) -> int | None:
        """Give its exit code, or `None` if time ran out. Either way, the group is gone."""
        with self._watching:
            try:
                code = self._leader.wait(seconds)
            except subprocess.TimeoutExpired:
                self.interrupt()
                self._leader.wait()
                return None
            finally:
                self._killer.cancel()
                kill_group(self._leader)
        return code if code >= 0 else 128 - code


class Program:
    """One run, in a process group of its own. It uses no signal handler, so any thread may wait."""

    def __init__(
        self, arguments: Sequence[str], folder: Path, variables: Mapping[str, str]
    ) -> None:
        self.errors = b""
        """The end of its stderr so far."""
        self._arguments = arguments
        self._folder = folder
        self._variables = variables

    def run(self, given: bytes, seconds: float, take: Callable[[bytes], None]) -> int:
        """Hand each piece of its stdout to `take`, which may raise. Gives its exit status.

        Raises `TimeoutError`, or another `OSError` if it cannot be started.
        """
        deadline = time.monotonic() + seconds
        with self._started() as process, selectors.DefaultSelector() as pipes:
            stdin, stdout, stderr = filter(None, (process.stdin, process.stdout, process.stderr))
            os.set_blocking(stdin.fileno(), False)
            pipes.register(stdin, selectors.EVENT_WRITE)
            pipes.register(stdout, selectors.EVENT_READ, take)
            pipes.register(stderr, selectors.EVENT_READ, self._take_errors)
            unsent = memoryview(given)
            while process.poll() is None:
                if (left := deadline - time.monotonic()) <= 0:
                    raise TimeoutError
                if pipes.get_map():
                    unsent = _move(pipes, pipes.select(min(left, _POLL_SECONDS)), unsent)
                else:
                    _wait(process, left)
            # A child may hold the pipes open for ever, so only what is in them now is read.
            kill_group(process)
            deadline = time.monotonic() + _GRACE_SECONDS
            while ready := pipes.select(0):
                _move(pipes, ready, memoryview(b""))
                if time.monotonic() > deadline and not any(k.data is take for k, _ in ready):
                    break
            return process.returncode

    def _take_errors(self, piece: bytes) -> None:
        self.errors = (self.errors + piece)[-_ERRORS_KEPT:]

    @contextlib.contextmanager
    def _started(self) -> Iterator[subprocess.Popen[bytes]]:
        pipe = subprocess.PIPE
        with contextlib.ExitStack() as ending:
            process = start_group(
                self._arguments,
                cwd=self._folder,
                env=self._variables,
                stdin=pipe,
                stdout=pipe,
                stderr=pipe,
            )
            ending.enter_context(process)
            ending.callback(kill_group, process)
            ending.enter_context(watched(process))
            # Asked first, an agent can end the tools that it runs in other groups.
            ending.callback(_wait, process, _GRACE_SECONDS)
            ending.callback(kill_group, process, gently=True)
            yield process


def _move(
    pipes: selectors.BaseSelector,
    ready: Sequence[tuple[selectors.SelectorKey, int]],
    unsent: memoryview,
) -> memoryview:
    """Read and write what can be without waiting. Gives the input that is left."""
    for key, _ in ready:
        if key.data is None:
            try:
                unsent = unsent[os.write(key.fd, unsent[:_CHUNK]) :]
            except BlockingIOError:
                continue
            except BrokenPipeError:
                unsent = memoryview(b"")
            if not unsent:
                pipes.unregister(key.fileobj)
                cast("IO[bytes]", key.fileobj).close()
        elif piece := os.read(key.fd, _CHUNK):
            key.data(piece)
        else:
            pipes.unregister(key.fileobj)
    return unsent


def _wait(process: subprocess.Popen[bytes], seconds: float) -> None:
    with contextlib.suppress(subprocess.TimeoutExpired):
        process.wait(seconds)


def read_plain_file(path: Path, most: int) -> bytes:
    """Read up to `most` bytes, without following a link or waiting on a named pipe."""
    with os.fdopen(os.open(path, os.O_RDONLY | os.O_NOFOLLOW | os.O_NONBLOCK), "rb") as file:
        return file.read(most) or b""
