"""Replies and embeddings from earlier runs, in SQLite.

All of it can be made again, so a fault here is a warning and never an error.
"""

import contextlib
import math
import os
import sqlite3
import sys
import threading
import time
import zlib
from collections.abc import Callable
from pathlib import Path
from typing import Any

import msgspec

from pytest_llmeval.system.files import folder_locked, make_ignored_folder
from pytest_llmeval.system.serial import to_json

CACHE_FILE = "cache-v2.sqlite3"
BUSY_SECONDS = 30

_TABLE = """
CREATE TABLE IF NOT EXISTS entries (
    key TEXT PRIMARY KEY, value BLOB NOT NULL, run TEXT NOT NULL, stored REAL NOT NULL,
    checksum INTEGER NOT NULL
)
"""
_GET = """
SELECT CAST(value AS BLOB), CAST(checksum AS INTEGER) FROM entries
WHERE key = ? AND run != ? AND stored > ?
"""
_PUT = "INSERT OR REPLACE INTO entries VALUES (?, ?, ?, ?, ?)"
# The statements are sound, so a plain error means that the table is not as it was made.
_DAMAGE = (sqlite3.SQLITE_CORRUPT, sqlite3.SQLITE_NOTADB, sqlite3.SQLITE_ERROR)
FAULTS = (sqlite3.Error, OSError, UnicodeDecodeError)


def say_on_stderr(message: str) -> None:
    print(f"llmeval: {message}", file=sys.stderr)


class Cache:
    """A store that threads, processes and runs share. With no folder, it holds nothing."""

    def __init__(
        self, folder: Path | None, run_id: str, say: Callable[[str], None] = say_on_stderr
    ) -> None:
        self.warnings: tuple[str, ...] = ()
        self._path = None if folder is None else folder / CACHE_FILE
        self.folder = folder
        self.run_id = run_id
        self._say = say
        self._lock = threading.Lock()
        self._connection: sqlite3.Connection | None = None
        self._opened: os.stat_result | None = None
        self._writable = True

    def get(self, key: str, kind: type, max_age: float = math.inf) -> Any | None:
        """Get what another run stored, with its `cached` flag set if it has one."""
        if self._path is None or (self._connection is None and not os.access(self._path, os.F_OK)):
            return None
        row = self._execute(_GET, (key, self.run_id, time.time() - max_age))
        if row is None:
            return None
        data, checksum = row
        with contextlib.suppress(msgspec.DecodeError):
            # SQLite does not notice a changed byte, which could turn a wrong answer right.
            if data is not None and checksum == _checksum(key, data):
                value: Any = data if kind is bytes else msgspec.json.decode(data, type=kind)
                has_flag = hasattr(value, "cached")
                return msgspec.structs.replace(value, cached=True) if has_flag else value
        self.warn(f"the cache {self._path} had corrupt entries, which were rebuilt.")
        return None

    def put(self, key: str, value: object) -> None:
        if self._path is None:
            return
        data = value if isinstance(value, bytes) else to_json(value)
        self._execute(_PUT, (key, data, self.run_id, time.time(), _checksum(key, data)))

    def warn(self, message: str) -> None:
        if message not in self.warnings:
            self.warnings += (message,)
            self._say(message)

    def close(self) -> None:
        with self._lock:
            self._disconnect()

    def _execute(self, statement: str, values: tuple[object, ...]) -> Any:
        """Run a statement. Each fault costs one step: a new file, no writing, then no cache."""
        with self._lock:
            rebuilt = False
            while (path := self._path) and (self._writable or statement is _GET):
                try:
                    if statement is _PUT and self._connection and not self._is_current(path):
                        self._disconnect()  # Another process has rebuilt it.
                    return self._connect(path).execute(statement, values).fetchone()
                except TimeoutError:  # A test's own alarm, which says nothing about the cache.
                    raise
                except FAULTS as error:
                    if is_damage(error) and not rebuilt and self._discard(path):
                        rebuilt = True
                    else:
                        self._step_down(path, error)
            return None

    def _step_down(self, path: Path, error: Exception) -> None:
        self._disconnect()
        if self._writable:
            cause = error.strerror if isinstance(error, OSError) else error
            self.warn(
                f"cannot write to the cache {path} ({cause}), so new answers are not kept."
                " Make room, or set cache_dir to a folder that can be written to."
            )
        else:
            self._path = None
        self._writable = False

    def _discard(self, path: Path) -> bool:
        try:
            with folder_locked(path.parent):
                # Of the processes that meet the same damage, only the first removes the file.
                is_first = self._is_current(path)
                self._disconnect()
                if is_first:
                    for file in cache_files(path):
                        file.unlink(missing_ok=True)
        except OSError:
            return False
        self.warn(f"the cache {path} was corrupt, and was rebuilt.")
        return True

    def _is_current(self, path: Path) -> bool:
        try:
            return self._opened is not None and os.path.samestat(self._opened, path.stat())
        except FileNotFoundError:
            return False

    def _connect(self, path: Path) -> sqlite3.Connection:
        if self._connection is not None:
            return self._connection
        if not self._writable:
            address = f"{path.absolute().as_uri()}?immutable=1"
            self._connection = sqlite3.connect(address, uri=True, check_same_thread=False)
            return self._connection
        make_ignored_folder(path.parent)
        with folder_locked(path.parent):
            # Kept open even if it is damaged, so that no new file can get the same number.
            self._connection = sqlite3.connect(
                path, timeout=BUSY_SECONDS, isolation_level=None, check_same_thread=False
            )
            self._opened = path.stat()
            try:
                _prepare(self._connection)
            except BaseException as error:
                if not is_damage(error):
                    self._disconnect()
                raise
        return self._connection

    def _disconnect(self) -> None:
        if self._connection is not None:
            self._connection.close()
        self._connection = self._opened = None


def is_damage(error: BaseException) -> bool:
    code = getattr(error, "sqlite_errorcode", 0) & 0xFF
    return code in _DAMAGE or isinstance(error, UnicodeDecodeError)


def cache_files(path: Path) -> list[Path]:
    return [path.with_name(path.name + ending) for ending in ("-wal", "-shm", "")]


def _checksum(key: str, data: bytes) -> int:
    return zlib.crc32(data, zlib.crc32(key.encode()))


def _prepare(connection: sqlite3.Connection) -> None:
    deadline = time.monotonic() + BUSY_SECONDS
    while True:
        try:
            connection.execute("PRAGMA journal_mode = WAL")
            break
        except sqlite3.OperationalError as error:
            # Changing the journal mode does not wait for other processes, as statements do.
            if error.sqlite_errorcode != sqlite3.SQLITE_BUSY or time.monotonic() > deadline:
                raise
            time.sleep(0.01)
    connection.execute("PRAGMA synchronous = NORMAL")
    connection.execute(_TABLE)
