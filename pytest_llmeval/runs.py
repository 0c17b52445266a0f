"""A run's folder."""

from __future__ import annotations

import contextlib
import platform
import subprocess
from collections.abc import Iterator
from datetime import UTC, datetime
from importlib import metadata
from pathlib import Path

from pytest_llmeval.errors import StoredFileError
from pytest_llmeval.result import CaseResult, RunInfo
from pytest_llmeval.serial import to_json, to_pretty_json
from pytest_llmeval.system import make_ignored_folder, write_atomically

_PACKAGES = ("pytest-llmeval", "pytest", "llama-cpp-python", "sentence-transformers")
_DERIVED_FILES = ("regression.json",)


def now() -> str:
    return datetime.now(UTC).isoformat(timespec="milliseconds")


def versions() -> dict[str, str]:
    found = {"python": platform.python_version()}
    for package in _PACKAGES:
        with contextlib.suppress(metadata.PackageNotFoundError):
            found[package] = metadata.version(package)
    return found


def current_commit(root: Path) -> str | None:
    try:
        done = subprocess.run(["git", "rev-parse", "HEAD"], cwd=root, capture_output=True)
    except OSError:
        return None
    return done.stdout.decode().strip() if done.returncode == 0 else None


class RunFolder:
    """Written by one process. At any moment, what it holds is true."""

    def __init__(self, path: Path, info: RunInfo) -> None:
        self.path = path
        with self._writing():
            make_ignored_folder(path)
            # A folder that is used again must not keep the verdict of the run before.
            for name in _DERIVED_FILES:
                (path / name).unlink(missing_ok=True)
            self.write_json("run.json", info)
            self._results = (path / "results.jsonl").open("wb", buffering=0)

    def append(self, result: CaseResult) -> None:
        line = to_json(result) + b"\n"
        with self._writing():
            while line:
                line = line[self._results.write(line) :]

    def write_json(self, name: str, value: object) -> None:
        self.write(name, to_pretty_json(value))

    def write(self, name: str, data: bytes) -> None:
        with self._writing():
            write_atomically(self.path / name, data)

    def close(self) -> None:
        self._results.close()

    @contextlib.contextmanager
    def _writing(self) -> Iterator[None]:
        try:
            yield
        except OSError as error:
            raise StoredFileError(
                f"cannot write the run to {self.path}: {error.strerror}."
                " Choose another folder with --llmeval-out."
            ) from None
