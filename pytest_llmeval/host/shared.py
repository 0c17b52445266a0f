"""One host for the workers of a machine that has no controller.

They meet in a private folder, and each holds a shared lock on a file in it. The host belongs to
none of them, since any may end or crash first: it ends when the last lock is released.
"""

from __future__ import annotations

import contextlib
import os
import shutil
import threading
from pathlib import Path
from typing import BinaryIO

from pytest_llmeval.errors import FatalError
from pytest_llmeval.host.manager import HostManager
from pytest_llmeval.host.wire import Address
from pytest_llmeval.system.locks import CAN_SHARE_LOCKS, exclusive, lock, unlock
from pytest_llmeval.system.serial import digest
from pytest_llmeval.system.services import is_private, temp_folder, user_id

_MEMBERS = "members"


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
                process = self._spawn(address, parent_pid=None)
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
