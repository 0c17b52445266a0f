"""Replies and embeddings from earlier runs, in SQLite."""

from __future__ import annotations

import contextlib
import math
import sqlite3
import threading
import time
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import msgspec

from pytest_llmeval.errors import FatalError
from pytest_llmeval.exchange import Reply
from pytest_llmeval.serial import to_json
from pytest_llmeval.system import make_ignored_folder

_FILE = "cache-v1.sqlite3"
_TABLE = """
CREATE TABLE IF NOT EXISTS entries (
    key TEXT PRIMARY KEY, value BLOB NOT NULL, run TEXT NOT NULL, stored REAL NOT NULL
)
"""
_BUSY_SECONDS = 30


class Cache:
    """Shared by threads, processes and runs. With no folder, it holds nothing."""

    def __init__(self, folder: Path | None, run_id: str) -> None:
        self._path = None if folder is None else folder / _FILE
        self._run_id = run_id
        self._lock = threading.Lock()
        self._connection: sqlite3.Connection | None = None

    def get(self, key: str, kind: type, max_age: float = math.inf) -> Any | None:
        """What another run stored. This run's results are fresh, and come from their source."""
        with self._using():
            if self._path is None or (self._connection is None and not self._path.exists()):
                return None
            query = "SELECT value FROM entries WHERE key = ? AND run != ? AND stored > ?"
            row = (
                self._connect()
                .execute(query, (key, self._run_id, time.time() - max_age))
                .fetchone()
            )
        if row is None:
            return None
        value: Any = row[0] if kind is bytes else msgspec.json.decode(row[0], type=kind)
        return msgspec.structs.replace(value, cached=True) if isinstance(value, Reply) else value

    def put(self, key: str, value: object) -> None:
        if self._path is None:
            return
        data = value if isinstance(value, bytes) else to_json(value)
        with self._using():
            row = (key, data, self._run_id, time.time())
            self._connect().execute("INSERT OR REPLACE INTO entries VALUES (?, ?, ?, ?)", row)

    def close(self) -> None:
        with self._lock:
            if self._connection is not None:
                self._connection.close()
                self._connection = None

    @contextlib.contextmanager
    def _using(self) -> Iterator[None]:
        try:
            with self._lock:
                yield
        except TimeoutError:  # A test's own alarm, which says nothing about the cache.
            raise
        except (sqlite3.Error, OSError) as error:
            raise FatalError(
                f"cannot use the cache {self._path}: {error}."
                " Delete it, set cache_dir to another folder, or pass --llmeval-no-cache."
            ) from None

    def _connect(self) -> sqlite3.Connection:
        if self._connection is None:
            assert self._path is not None
            make_ignored_folder(self._path.parent)
            connection = sqlite3.connect(
                self._path, _BUSY_SECONDS, isolation_level=None, check_same_thread=False
            )
            _prepare(connection)
            self._connection = connection
        return self._connection


def _prepare(connection: sqlite3.Connection) -> None:
    deadline = time.monotonic() + _BUSY_SECONDS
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
