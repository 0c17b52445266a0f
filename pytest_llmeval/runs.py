"""A run's folder."""

from __future__ import annotations

import contextlib
import platform
import subprocess
from collections.abc import Iterator
from datetime import UTC, datetime
from importlib import metadata
from pathlib import Path

import msgspec

from pytest_llmeval.errors import StoredFileError
from pytest_llmeval.result import RUN_SCHEMA, CaseResult, Key, Run, RunInfo
from pytest_llmeval.serial import read_versioned, to_json, to_pretty_json
from pytest_llmeval.system import make_ignored_folder, write_atomically

_PACKAGES = ("pytest-llmeval", "pytest", "llama-cpp-python", "sentence-transformers")
_DERIVED_FILES = (
    "regression.json",
    "ranking.json",
    "leaderboard*.json",
    "report.md",
    "report.html",
)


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


def read_run(folder: Path) -> Run:
    """Results are put in the order of their files, whichever worker ended first."""
    try:
        header, lines = ((folder / name).read_bytes() for name in ("run.json", "results.jsonl"))
    except OSError as error:
        raise StoredFileError(f"no run in {folder}: {error.strerror}: {error.filename}") from None
    info = read_versioned(header, str(folder / "run.json"), RUN_SCHEMA, RunInfo)
    decoder = msgspec.json.Decoder(CaseResult)
    results: dict[Key, CaseResult] = {}
    rows = lines.splitlines()
    for number, row in enumerate(rows, 1):
        try:
            result = decoder.decode(row)
        except (msgspec.DecodeError, UnicodeDecodeError) as error:
            if number == len(rows) and not info.completed:
                break  # The run was killed while it wrote this line.
            raise StoredFileError(
                f"{folder / 'results.jsonl'}:{number}: corrupt ({error})"
            ) from None
        results[result.key] = result
    if info.completed and len(results) != info.selected:
        raise StoredFileError(
            f"{folder / 'results.jsonl'} holds {len(results)} of the run's {info.selected} results"
        )
    ordered = sorted(results.values(), key=lambda result: (result.file, result.line, result.model))
    return Run(info, ordered, str(folder))


class RunFolder:
    """Written by one process. At any moment, what it holds is true."""

    def __init__(self, path: Path, info: RunInfo) -> None:
        self.path = path
        with _writing(path):
            make_ignored_folder(path)
            # A folder that is used again must not keep the verdict of the run before.
            for pattern in _DERIVED_FILES if (path / "run.json").exists() else ():
                for stale in path.glob(pattern):
                    stale.unlink()
            self.write_info(info)
            self._results = (path / "results.jsonl").open("wb", buffering=0)

    def append(self, result: CaseResult) -> None:
        line = to_json(result) + b"\n"
        with _writing(self.path):
            while line:
                line = line[self._results.write(line) :]

    def write_info(self, info: RunInfo) -> None:
        write_file(self.path / "run.json", to_pretty_json(info))

    def close(self) -> None:
        self._results.close()


def write_file(path: Path, data: bytes) -> None:
    with _writing(path.parent):
        write_atomically(path, data)


@contextlib.contextmanager
def _writing(folder: Path) -> Iterator[None]:
    try:
        yield
    except OSError as error:
        raise StoredFileError(
            f"cannot write the run to {folder}: {error.strerror}."
            " Choose another folder with --llmeval-out."
        ) from None
