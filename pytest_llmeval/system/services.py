"""A process that serves its starter from a private folder: starting it, and reaching it.

It listens on a Unix socket. Where there is none, as on Windows, it listens on a loopback port.
Other users can reach that, so callers must be challenged either way.
"""

from __future__ import annotations

import contextlib
import os
import socket
import stat
import struct
import subprocess
import sys
import tempfile
import time
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

from pytest_llmeval.system.files import exclusive, lock, unlock, write_atomically
from pytest_llmeval.system.processes import start_group
from pytest_llmeval.system.watchdog import outlive

_POSIX = hasattr(socket, "AF_UNIX") and sys.platform != "win32"
_LISTENER_VARIABLE = "LLMEVAL_LISTENER"
_LOOPBACK = "127.0.0.1"
_POLL_SECONDS = 0.02
_ENDING_SECONDS = 5.0
# The path of a Unix socket may have 104 bytes on macOS, and 108 on Linux.
_LONGEST_TEMP_PATH = 60


def temp_folder() -> str:
    usual = tempfile.gettempdir()
    return "/tmp" if _POSIX and len(os.fsencode(usual)) > _LONGEST_TEMP_PATH else usual


def user_id() -> int:
    """Windows has none, but gives each user a temporary folder of their own."""
    return 0 if sys.platform == "win32" else os.getuid()


def is_private(folder: Path) -> bool:
    found = folder.lstat()
    return stat.S_ISDIR(found.st_mode) and found.st_uid == user_id() and not found.st_mode & 0o77


def start(
    command: Sequence[str], socket_file: str, env: Mapping[str, str], **options: Any
) -> subprocess.Popen[bytes]:
    """Returns when it can be connected to. Ctrl-C in the terminal does not reach it."""
    if not _POSIX:
        return _OnAPort(command, Path(socket_file), env, options)
    # Listening before the process exists lets clients connect at once. Only that process keeps
    # the socket open, so they are refused from the moment that it dies.
    with socket.socket(socket.AF_UNIX) as listener:
        listener.bind(socket_file)
        listener.listen(socket.SOMAXCONN)
        env = {**env, _LISTENER_VARIABLE: str(listener.fileno())}
        return start_group(command, env=env, pass_fds=[listener.fileno()], **options)


class _OnAPort(subprocess.Popen[bytes]):
    """It lives for as long as we hold a lock in its folder."""

    def __init__(
        self,
        command: Sequence[str],
        port_file: Path,
        env: Mapping[str, str],
        options: dict[str, Any],
    ) -> None:
        self._sign_of_life = port_file.with_suffix(".lock").open("ab")
        lock(self._sign_of_life)
        flags = getattr(subprocess, "CREATE_NEW_PROCESS_GROUP", 0)
        super().__init__(command, env=env, creationflags=flags, **options)
        while not port_file.exists() and self.poll() is None:
            time.sleep(_POLL_SECONDS)

    def kill(self) -> None:
        """Let it end by itself first. Windows removes no folder in which a file is still open.

        In a virtual environment, a kill would reach only the launcher, and return too soon.
        """
        unlock(self._sign_of_life)
        self._sign_of_life.close()
        with contextlib.suppress(subprocess.TimeoutExpired):
            self.wait(_ENDING_SECONDS)
        super().kill()


def listen(socket_file: str) -> socket.socket:
    """Open the listening socket, in the process that was started."""
    if (inherited := os.environ.pop(_LISTENER_VARIABLE, None)) is not None:
        listener = socket.socket(fileno=int(inherited))
        listener.set_inheritable(False)
    else:
        listener = socket.create_server((_LOOPBACK, 0), backlog=socket.SOMAXCONN)
        write_atomically(Path(socket_file), b"%d" % listener.getsockname()[1])
    return listener


def outlast_starter(socket_file: str, pid: int) -> None:
    """Return when the starter has ended, however that came about."""
    if not _POSIX:
        with exclusive(Path(socket_file).with_suffix(".lock")):
            return
    outlive(pid)


def connect(socket_file: str, silence_seconds: int) -> int:
    """The handle of a blocking socket, whose reads and writes fail after that much silence."""
    if sys.platform == "win32":
        limit = struct.pack("L", silence_seconds * 1000)
    else:
        limit = struct.pack("ll", silence_seconds, 0)
    with socket.socket(socket.AF_UNIX if _POSIX else socket.AF_INET) as raw:
        raw.setblocking(True)
        for option in (socket.SO_RCVTIMEO, socket.SO_SNDTIMEO):
            raw.setsockopt(socket.SOL_SOCKET, option, limit)
        raw.connect(socket_file if _POSIX else (_LOOPBACK, int(Path(socket_file).read_bytes())))
        return raw.detach()
