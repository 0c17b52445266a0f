"""Fetches each model once, and gets a run its host.

A host is the run's own, and ends with the controller. Or it is leased, and ends a while after the
last run that uses it: with `keep_warm`, and for remote workers, which have no controller nearby.
A leased host keeps weights only. Each run brings its own plan, budget, keys and settings.
"""

import contextlib
import os
import re
import shutil
import subprocess
import sys
import tempfile
import threading
from collections.abc import Callable, Iterator, Mapping
from pathlib import Path

from msgspec import structs

from pytest_llmeval.core.backend import Weights
from pytest_llmeval.core.run import StandIn
from pytest_llmeval.core.settings.main import Settings
from pytest_llmeval.errors import FatalError, LLMEvalError, ModelUnavailableError, SettingsError
from pytest_llmeval.host.client import ask_host, connect
from pytest_llmeval.host.wire import SETUP_VARIABLE, Address, HostSetup, Lease, Progress
from pytest_llmeval.models.local.store import SMALLEST, Store
from pytest_llmeval.system import services
from pytest_llmeval.system.files import CAN_SHARE_LOCKS, folder_locked
from pytest_llmeval.system.hardware import THREAD_ENVIRONMENT
from pytest_llmeval.system.serial import short_digest

# What shapes how models load and APIs are reached. No key is among them.
_HOST_VARIABLES = re.compile(
    r"(PATH|HOME|LANG|TMPDIR|TEMP|SYSTEMROOT|PYTHON(PATH|HOME|UTF8)|XDG_CACHE_HOME|LLMEVAL_HOME)"
    r"|(LC|LD|DYLD|CUDA|HIP|ROCR|GGML|OMP|GOMP|MKL|OPENBLAS|SSL_CERT)_.*|(?i:.*_proxy)"
)
_LATECOMER_SECONDS = 1.0
"""How long a host waits for another of its machine's remote workers."""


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
        self._root = root
        self._settings = settings
        self._environment = environment
        self._say = say
        self._store = Store(root, say)
        self._fetched: dict[str, Weights | LLMEvalError] = {}
        self._stand_ins: dict[str, StandIn] = {}
        self._fetching = threading.Lock()
        self._starting = threading.RLock()
        self._folder: str | None = None
        self._address: Address | None = None
        self._closed = False
        self._ending = contextlib.ExitStack()

    def weights(self, spec: str) -> Weights:
        with self._fetching:
            if spec not in self._fetched:
                self._fetched[spec] = self._fetch(spec)
        fetched = self._fetched[spec]
        if isinstance(fetched, LLMEvalError):
            raise fetched
        return fetched

    def outcome(self, spec: str) -> str | StandIn | None:
        """The hash of what `weights` found, or the stand-in that it chose."""
        fetched = self._fetched.get(spec)
        return fetched.sha256 if isinstance(fetched, Weights) else self._stand_ins.get(spec)

    def _fetch(self, spec: str) -> Weights | LLMEvalError:
        stand_in = self._settings.if_unavailable
        is_gguf = not spec.startswith("checkpoint:")
        replaceable = is_gguf and stand_in is not None and spec != self._settings.spec_of(stand_in)
        try:
            return self._store.weights(spec, trust_refusal=replaceable)
        except ModelUnavailableError as error:
            if is_gguf and not stand_in:
                return ModelUnavailableError(
                    f"{spec} is unavailable: {error}. Check the network, choose another model,"
                    f' or name a stand-in in the settings: if_unavailable = "{SMALLEST}"'
                )
            if replaceable and stand_in:
                self._stand_ins[spec] = StandIn(stand_in, spec, str(error))
                self._say(str(self._stand_ins[spec]))
            return error
        except LLMEvalError as error:
            return error

    def private_folder(self) -> str:
        with self._starting:
            if self._folder is None:
                try:
                    self._folder = tempfile.mkdtemp(prefix="llmeval-", dir=services.temp_folder())
                except OSError as error:
                    fix = "Set TMPDIR to a folder with room."
                    raise FatalError(f"cannot make a temporary folder: {error}. {fix}") from None
                self._ending.callback(shutil.rmtree, self._folder, ignore_errors=True)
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
        address = self._address
        status = ask_host(address, "status") if address and not address.lease else None
        return status.loading_seconds if status else 0.0

    def _start(self) -> Address:
        address = Address(self.private_folder(), os.urandom(32))
        process = self._spawn(HostSetup(address, os.getpid()), self._environment)
        self._ending.callback(process.wait)
        # Each result is in the cache before anyone sees it, so there is nothing to save.
        self._ending.callback(process.kill)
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
            self._ending.close()


class WarmHostManager(HostManager):
    """Takes a lease on the project's warm host, and starts one if none fits."""

    def _start(self) -> Address:
        lease = Lease(os.urandom(8).hex(), self._settings.keep_warm)
        return self._leased(_prefix(self._root.resolve()), lease)

    def _leased(self, prefix: str, lease: Lease) -> Address:
        """Find the host by the `prefix` of its folder. One that was started otherwise retires."""
        variables = {n: v for n, v in self._environment.items() if _HOST_VARIABLES.fullmatch(n)}
        fitting = prefix + short_digest(sys.executable, _installed_code(), variables)[:6]
        with folder_locked(self._root):
            for address in _hosts(prefix):
                if not Path(address.folder).name.startswith(fitting):
                    ask_host(address, "retire")
                elif self._take(lease, address):
                    return structs.replace(address, lease=lease.id)
            folder = tempfile.mkdtemp(prefix=fitting, dir=services.temp_folder())
            address = Address(folder, os.urandom(32), lease.id)
            process = self._spawn(HostSetup(address, None), variables)
            threading.Thread(target=process.wait, daemon=True).start()  # Or it would be a zombie.
            Path(folder, "key").write_bytes(address.key)
            self._take(lease, address)  # If it has died, the first call shows its log.
            return address

    def _take(self, lease: Lease, address: Address) -> bool:
        with contextlib.suppress(OSError, EOFError):
            connection = self._ending.enter_context(connect(address, lease))
            if connection.recv():
                return True
            connection.close()
        return False


class SharedHostManager(WarmHostManager):
    """For a remote worker. Those of one run on one machine share a host, and its folder."""

    def join(self, meeting: str) -> None:
        """`meeting` is a random word that only the run's workers know."""
        if not CAN_SHARE_LOCKS:
            raise FatalError("remote workers need Linux or macOS. Use -n, or --llmeval-shard.")
        self._meeting = meeting

    def private_folder(self) -> str:
        return self.host().folder

    def _start(self) -> Address:
        return self._leased(_prefix(self._meeting), Lease(self._meeting, _LATECOMER_SECONDS))


def host_manager(
    root: Path, settings: Settings, environment: Mapping[str, str], say: Callable[[str], None]
) -> HostManager:
    """Make the manager that the settings ask for."""
    if settings.keep_warm and not CAN_SHARE_LOCKS:
        raise SettingsError("keep_warm needs Linux or macOS.")
    kind = WarmHostManager if settings.keep_warm else HostManager
    return kind(root, settings, environment=environment, say=say)


def warm_hosts(root: Path) -> Iterator[Address]:
    """Find this user's warm hosts for a project."""
    return _hosts(_prefix(root.resolve()))


def _hosts(prefix: str) -> Iterator[Address]:
    for folder in sorted(Path(services.temp_folder()).glob(f"{prefix}*")):
        with contextlib.suppress(OSError):  # It may be ending.
            if services.is_private(folder):
                yield Address(str(folder), (folder / "key").read_bytes())


def _prefix(owner: Path | str) -> str:
    return f"llmeval-{short_digest(os.fsencode(owner), services.user_id())[:8]}"


def _installed_code() -> list[int]:
    """When our files, and the folders that packages are installed to, were last changed."""
    ours = sorted(Path(__file__).parents[1].rglob("*.py"))
    packages = [Path(folder) for folder in sys.path if folder.endswith("-packages")]
    return [path.stat().st_mtime_ns for path in (*ours, *packages) if path.exists()]
