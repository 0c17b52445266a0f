"""Fetches each model once, and starts and ends the host.

The controller does this. Workers on a machine without one meet in a private folder, and each holds
a shared lock on a file in it. Their host ends when the last lock is released.
"""

from __future__ import annotations

import contextlib
import os
import shutil
import subprocess
import sys
import tempfile
import threading
from collections.abc import Callable, Mapping
from pathlib import Path
from typing import BinaryIO

from pytest_llmeval.core.backend import Weights
from pytest_llmeval.core.run import StandIn
from pytest_llmeval.core.settings.main import Settings
from pytest_llmeval.errors import FatalError, LLMEvalError, ModelUnavailableError
from pytest_llmeval.host.client import ask_host
from pytest_llmeval.host.wire import SETUP_VARIABLE, Address, HostSetup, Progress
from pytest_llmeval.models.local.store import SMALLEST, Store
from pytest_llmeval.system import services
from pytest_llmeval.system.files import CAN_SHARE_LOCKS, exclusive, lock, unlock
from pytest_llmeval.system.hardware import THREAD_ENVIRONMENT
from pytest_llmeval.system.serial import digest
from pytest_llmeval.system.services import is_private, temp_folder, user_id

_MEMBERS = "members"


class HostManager:
    """Fetches weights, and starts and ends the host. Any thread may call it."""

    def __init__(
        self,
        root: Path,
        settings: Settings,
        *,
        environment: Mapping[str, str],
        say: Callable[[str], None],
    ) -> None:
        self.found: dict[str, Weights] = {}
        self.stand_ins: list[StandIn] = []
        self._root = root
        self._settings = settings
        self._environment = environment
        self._say = say
        self._store = Store(root, say)
        self._refused: dict[str, LLMEvalError] = {}
        self._fetching = threading.Lock()
        self._starting = threading.RLock()
        self._folder: str | None = None
        self._process: subprocess.Popen[bytes] | None = None
        self._address: Address | None = None
        self._closed = False

    def weights(self, spec: str) -> Weights:
        with self._fetching:
            if spec not in self.found and spec not in self._refused:
                self._fetch(spec)
        if spec in self._refused:
            raise self._refused[spec]
        return self.found[spec]

    def outcome(self, spec: str) -> str | StandIn | None:
        """The hash of what `weights` found, or the stand-in that it chose."""
        if spec in self.found:
            return self.found[spec].sha256
        return next((stand_in for stand_in in self.stand_ins if stand_in.wanted == spec), None)

    def _fetch(self, spec: str) -> None:
        stand_in = self._settings.if_unavailable
        is_gguf = not spec.startswith("checkpoint:")
        replaceable = is_gguf and stand_in is not None and spec != self._settings.spec_of(stand_in)
        try:
            self.found[spec] = self._store.weights(spec, trust_refusal=replaceable)
        except ModelUnavailableError as error:
            if replaceable and stand_in:
                self.stand_ins.append(StandIn(stand_in, spec, str(error)))
                self._say(str(self.stand_ins[-1]))
            elif is_gguf and not stand_in:
                error = ModelUnavailableError(
                    f"{spec} is unavailable: {error}. Check the network, choose another model,"
                    f' or name a stand-in in the settings: if_unavailable = "{SMALLEST}"'
                )
            self._refused[spec] = error
        except LLMEvalError as error:
            self._refused[spec] = error

    def private_folder(self) -> str:
        with self._starting:
            if self._folder is None:
                try:
                    self._folder = tempfile.mkdtemp(prefix="llmeval-", dir=services.temp_folder())
                except OSError as error:
                    fix = "Set TMPDIR to a folder with room."
                    raise FatalError(f"cannot make a temporary folder: {error}. {fix}") from None
            return self._folder

    def host(self) -> Address:
        """Start the host, once. If it dies, its cases must show as errors."""
        with self._starting:
            if self._closed:
                raise FatalError("the run has ended, and its model host with it")
            if self._address is None:
                try:
                    self._address = self._start()
                except OSError as error:
                    raise FatalError(f"cannot start the model host: {error}") from None
            return self._address

    def still_waiting(self, progress: Progress | None) -> None:
        """Do nothing: in the process that owns the host, nothing else can stop the run."""

    def loading_seconds(self) -> float:
        """How long this run's own host has spent loading models."""
        is_own = self._process is not None and self._process.poll() is None
        status = ask_host(self._address, "status") if self._address and is_own else None
        return status.loading_seconds if status else 0.0

    def _start(self) -> Address:
        address = Address(self.private_folder(), os.urandom(32))
        self._process = self._spawn(HostSetup(address, os.getpid()), self._environment)
        return address

    def _spawn(self, setup: HostSetup, variables: Mapping[str, str]) -> subprocess.Popen[bytes]:
        address = setup.address
        with Path(address.log).open("wb") as log:
            return services.start(
                [sys.executable, "-P", "-m", "pytest_llmeval.host"],
                address.socket,
                {**THREAD_ENVIRONMENT, **variables, SETUP_VARIABLE: setup.as_text()},
                cwd=self._root,
                stdin=subprocess.DEVNULL,
                stdout=log,
                stderr=log,
            )

    def close(self) -> None:
        with self._starting:
            self._closed = True
            if self._process:
                # Each result is in the cache before anyone sees it, so there is nothing to save.
                self._process.kill()
                self._process.wait()
            if self._folder:
                shutil.rmtree(self._folder, ignore_errors=True)


class SharedHostManager(HostManager):
    def join(self, meeting: str) -> None:
        """Join this machine's workers. `meeting` is a random word that only they know."""
        if not CAN_SHARE_LOCKS:
            raise FatalError("remote workers need Linux or macOS. Use -n, or --llmeval-shard.")
        folder = Path(temp_folder(), f"llmeval-{digest(meeting, user_id())[:16]}")
        try:
            while (membership := _enter(folder)) is None:
                pass
        except OSError as error:
            raise FatalError(f"cannot make a folder for the model host: {error}") from None
        self._membership = membership
        self._folder = str(folder)

    def _start(self) -> Address:
        folder = Path(self.private_folder())
        with exclusive(folder / "start.lock"):
            if not (folder / "key").exists():
                address = Address(str(folder), os.urandom(32))
                process = self._spawn(HostSetup(address, None), self._environment)
                # A socket server outlives the run, and would keep the host as a zombie.
                threading.Thread(target=process.wait, daemon=True).start()
                (folder / "key").write_bytes(address.key)
            return Address(str(folder), (folder / "key").read_bytes())

    def close(self) -> None:
        with self._starting, self._membership as membership:
            self._closed = True
            unlock(membership)
            if lock(membership, wait=False):  # Or else others are still at work.
                _clear(Path(self.private_folder()), membership)


def outlast_members(folder: Path) -> None:
    """Return when the last worker has left, with the folder removed."""
    with contextlib.suppress(FileNotFoundError), (folder / _MEMBERS).open("rb") as file:
        lock(file)
        _clear(folder, file)


def _enter(folder: Path) -> BinaryIO | None:
    """Take a shared lock in the folder, or give `None` if the last member just removed it."""
    with contextlib.suppress(FileExistsError):
        folder.mkdir(mode=0o700)
    try:
        if not is_private(folder):
            raise PermissionError(f"{folder} is not private")
        file = (folder / _MEMBERS).open("a+b")
    except FileNotFoundError:
        return None
    lock(file, shared=True)
    if _is_current(folder, file):
        return file
    file.close()
    return None


def _clear(folder: Path, members: BinaryIO) -> None:
    if _is_current(folder, members):
        # Moved first, so that a latecomer finds all of it or nothing.
        leftovers = folder.rename(folder.with_name(f"{folder.name}-{os.urandom(4).hex()}"))
        shutil.rmtree(leftovers, ignore_errors=True)


def _is_current(folder: Path, members: BinaryIO) -> bool:
    try:
        return os.path.samestat(os.fstat(members.fileno()), (folder / _MEMBERS).stat())
    except FileNotFoundError:
        return False
