"""A host that outlives its run, so that the next one loads no model.

It keeps weights only. Each run takes a lease on it, and brings its own plan, budget, keys and
settings. Its folder is private to the user, and named for the project.
"""

from __future__ import annotations

import contextlib
import os
import re
import sys
import tempfile
import threading
import time
from collections.abc import Callable, Iterator, Mapping
from pathlib import Path
from typing import TYPE_CHECKING

from msgspec import structs

from pytest_llmeval.core.settings.main import Settings
from pytest_llmeval.errors import SettingsError
from pytest_llmeval.host.client import ask_host, connect
from pytest_llmeval.host.manager import HostManager
from pytest_llmeval.host.wire import Address, HostSetup, Lease
from pytest_llmeval.system import services
from pytest_llmeval.system.files import CAN_SHARE_LOCKS, folder_locked
from pytest_llmeval.system.serial import short_digest
from pytest_llmeval.system.services import is_private, temp_folder

if TYPE_CHECKING:
    from multiprocessing.connection import Connection

_FIRST_LEASE_SECONDS = 60.0
# What shapes how models load and APIs are reached. No key is among them.
_HOST_VARIABLES = re.compile(
    r"(PATH|HOME|LANG|TMPDIR|TEMP|SYSTEMROOT|PYTHON(PATH|HOME|UTF8)|XDG_CACHE_HOME|LLMEVAL_HOME)"
    r"|(LC|LD|DYLD|CUDA|HIP|ROCR|GGML|OMP|GOMP|MKL|OPENBLAS|SSL_CERT)_.*|(?i:.*_proxy)"
)


class Leases:
    """The host's count of the runs that use it, and of the time that it has left without one."""

    def __init__(self) -> None:
        self.count = 0
        self._deadline = time.monotonic() + _FIRST_LEASE_SECONDS
        self._retired = False
        self._changed = threading.Condition()

    @property
    def seconds_left(self) -> float:
        return 0.0 if self._retired else max(0.0, self._deadline - time.monotonic())

    @contextlib.contextmanager
    def held(self, lease: Lease) -> Iterator[bool]:
        """Count a run in for the block, and give whether the host will stay for it."""
        with self._changed:
            self.count += 1
            granted = not self._retired
        try:
            yield granted
        finally:
            with self._changed:
                self.count -= 1
                self._deadline = time.monotonic() + lease.keep_warm
                self._changed.notify()

    def retire(self) -> None:
        with self._changed:
            self._retired = True
            self._changed.notify()

    def wait_until_idle(self) -> None:
        with self._changed:
            while self.count or self.seconds_left:
                self._changed.wait(None if self.count else self.seconds_left)
            self._retired = True


class WarmHostManager(HostManager):
    """Takes a lease on the project's warm host, and starts one if none fits."""

    _lease: Connection | None = None

    def _start(self) -> Address:
        variables = {n: v for n, v in self._environment.items() if _HOST_VARIABLES.fullmatch(n)}
        stamp = short_digest(sys.executable, _installed_code(), variables)[:6]
        with folder_locked(self._root):
            for address in warm_hosts(self._root):
                if not Path(address.folder).name.startswith(_prefix(self._root) + stamp):
                    ask_host(address, "retire")
                elif leased := self._take_lease(address):
                    return leased
            folder = tempfile.mkdtemp(prefix=_prefix(self._root) + stamp, dir=temp_folder())
            address = Address(folder, os.urandom(32))
            process = self._spawn(HostSetup(address, None, warm=True), variables)
            threading.Thread(target=process.wait, daemon=True).start()  # Or it would be a zombie.
            Path(folder, "key").write_bytes(address.key)
            return self._take_lease(address) or address  # If it died, its log tells why.

    def _take_lease(self, address: Address) -> Address | None:
        lease = Lease(os.urandom(8).hex(), self._settings.keep_warm)
        with contextlib.suppress(OSError, EOFError), contextlib.ExitStack() as unless_granted:
            connection = unless_granted.enter_context(connect(address, lease))
            if connection.recv():
                unless_granted.pop_all()
                self._lease = connection
                return structs.replace(address, lease=lease.id)
        return None

    def close(self) -> None:
        super().close()
        if self._lease is not None:
            self._lease.close()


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
    for folder in sorted(Path(temp_folder()).glob(f"{_prefix(root)}*")):
        with contextlib.suppress(OSError):  # It may be ending.
            if is_private(folder):
                yield Address(str(folder), (folder / "key").read_bytes())


def _prefix(root: Path) -> str:
    return f"llmeval-{short_digest(os.fsencode(root.resolve()), services.user_id())[:8]}"


def _installed_code() -> list[int]:
    """When our files, and the folders that packages are installed to, were last changed."""
    ours = sorted(Path(__file__).parents[1].rglob("*.py"))
    packages = [Path(folder) for folder in sys.path if folder.endswith("-packages")]
    return [path.stat().st_mtime_ns for path in (*ours, *packages) if path.exists()]
