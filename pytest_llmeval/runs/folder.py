"""A run's folder."""

import contextlib
import errno
import platform
from collections import Counter
from collections.abc import Iterable, Iterator, Mapping, Sequence
from datetime import UTC, datetime
from pathlib import Path

import msgspec
from msgspec import Struct

from pytest_llmeval.core.masking import mask_secrets
from pytest_llmeval.core.result import CaseResult, Key
from pytest_llmeval.core.run import RUN_SCHEMA, Run, RunInfo
from pytest_llmeval.errors import StoredFileError
from pytest_llmeval.gate.compare import REGRESSION_SCHEMA, Comparison
from pytest_llmeval.gate.verdict import RunVerdict
from pytest_llmeval.system.files import (
    exclusive,
    kind_of_output,
    lock,
    make_ignored_folder,
    refuse_to_replace,
    would_be_lost,
    write_output,
)
from pytest_llmeval.system.packages import version_of
from pytest_llmeval.system.serial import read_versioned, to_pretty_json

_PACKAGES = ("pytest-llmeval", "pytest", "llama-cpp-python", "sentence-transformers")
_RESULTS = "results.jsonl"
_LOCK = ".llmeval.lock"
"""A run holds it while it goes on. On Windows, nobody else can read a file that is locked."""
_SELECTION = "selection.json"
_DERIVED_FILES = (
    _SELECTION,
    "regression.json",
    "ranking.json",
    "frontier.json",
    "leaderboard.json",
    "report.md",
    "report.html",
    "conversations.md",
    "knowledge_qa.md",
)
_SELECTION_SCHEMA = "llmeval.selection.v1"


class ShardPlan(Struct):
    """What merging needs to know of a shard, beyond its results."""

    tests: int
    """In all the shards together."""
    models: dict[str, str]
    """As configured, whether or not this shard has a case for them."""
    places: dict[str, int]
    """Each test's place among them all, by node id."""
    failed_tests: list[str] = []
    """Those that are not cases."""


class _Selection(Struct, kw_only=True):
    """`selection.json`, which a shard has."""

    schema: str = _SELECTION_SCHEMA
    unread_files: list[str] = []
    """Only in runs of the first release, whose `run.json` has no `left_out_files`."""
    share: ShardPlan | None = None


def now() -> str:
    return datetime.now(UTC).isoformat(timespec="milliseconds")


def versions() -> dict[str, str]:
    installed = {package: version for package in _PACKAGES if (version := version_of(package))}
    return {"python": platform.python_version(), **installed}


def run_folders(place: Path) -> list[Path]:
    """`place` if it is a run, or else the runs in it."""
    if (place / "run.json").is_file():
        return [place]
    return sorted(file.parent for file in place.glob("*/run.json"))


def newest(folders: Sequence[Path]) -> Path:
    return max(folders, key=lambda folder: (read_info(folder).started, folder.name))


def read_info(folder: Path) -> RunInfo:
    info = read_versioned(_read(folder, "run.json"), str(folder / "run.json"), RUN_SCHEMA, RunInfo)
    if info.verdict is None and not info.left_out_files:  # It may be of the first release.
        info.left_out_files = _read_selection(folder).unread_files
        info.partial = bool(info.left_out_files or info.unselected)
    return info


def read_plan(folder: Path) -> ShardPlan | None:
    return _read_selection(folder).share


def _read_selection(folder: Path) -> _Selection:
    path = folder / _SELECTION
    if not path.exists():
        return _Selection()
    return read_versioned(_read(folder, _SELECTION), str(path), _SELECTION_SCHEMA, _Selection)


def _read(folder: Path, name: str) -> bytes:
    try:
        return (folder / name).read_bytes()
    except OSError as error:
        raise StoredFileError(f"no run in {folder}: {error.strerror}: {error.filename}") from None


def read_run(folder: Path) -> Run:
    """Read a run, with its results in the order of their files."""
    info, lines = read_info(folder), _read(folder, "results.jsonl")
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
    """The folder of a run in progress. One process writes it, and it is true at any moment."""

    def __init__(self, path: Path, info: RunInfo) -> None:
        self.path = path
        with _writing(path), contextlib.ExitStack() as held:
            _refuse_others_files(path)
            make_ignored_folder(path)
            held.callback(_remove_if_never_begun, path)
            held.enter_context(_locked(path))
            self._results = held.enter_context((path / _RESULTS).open("ab", buffering=0))
            # A folder that is used again must not keep the verdict of the run before.
            for stale in _derived_files(path):
                stale.unlink()
            write_info(path, info)
            self._results.truncate(0)
            self._held = held.pop_all()

    def append(self, result: CaseResult) -> None:
        line = result.row() + b"\n"
        with _writing(self.path):
            while line:
                line = line[self._results.write(line) :]

    def write_plan(self, plan: ShardPlan) -> None:
        write_file(self.path / _SELECTION, to_pretty_json(_Selection(share=plan)))

    def close(self) -> None:
        self._held.close()


@contextlib.contextmanager
def _locked(folder: Path) -> Iterator[None]:
    with exclusive(folder / _LOCK, wait=False) as is_ours:
        if not is_ours:
            raise StoredFileError(
                f"another run is writing to {folder}. Give each its own --llmeval-out."
            )
        try:
            yield
        finally:
            with contextlib.suppress(OSError):  # Windows deletes no open file.
                (folder / _LOCK).unlink()


def _remove_if_never_begun(folder: Path) -> None:
    with contextlib.suppress(OSError):
        if {file.name for file in folder.iterdir()} == {_RESULTS}:
            (folder / _RESULTS).unlink()
            folder.rmdir()


def _refuse_others_files(folder: Path) -> None:
    """Raise before anything is run or paid for, if a file of the user's is in a run's way."""
    is_run = kind_of_output(folder / "run.json") == b"llmeval.run"
    ours = {*_derived_files(folder), *(folder / name for name in ("run.json", _RESULTS) if is_run)}
    for name in ("run.json", _RESULTS, *_DERIVED_FILES):
        path = folder / name
        if path not in ours and path.is_file() and path.stat().st_size:
            raise would_be_lost(path)


def _derived_files(folder: Path) -> list[Path]:
    """The reports that a run wrote. A file that only has such a name is not among them."""
    named = [*(folder / name for name in _DERIVED_FILES), *folder.glob("leaderboard-*.json")]
    return [path for path in named if kind_of_output(path) not in (None, b"llmeval.baseline")]


def in_progress(folder: Path) -> bool:
    """Whether a run still holds its lock. In `run.json`, a killed run looks the same."""
    with contextlib.suppress(FileNotFoundError), (folder / _LOCK).open("rb") as file:
        return not lock(file, wait=False, shared=True)
    return False


def own_files(folder: Path) -> list[Path]:
    """What a run wrote, and the drafts that a kill left. `run.json` comes last."""
    drafts = folder.glob(f".*.{'[0-9a-f]' * 8}.tmp")
    named = (folder / name for name in (_RESULTS, _LOCK, "run.json"))
    files = [*_derived_files(folder), *drafts, *named]
    return [file for file in files if file.is_file()]


def write_run(run: Run) -> None:
    """Write a run's results. It is incomplete until `write_info` is given `run.info`."""
    unfinished = msgspec.structs.replace(run.info, completed=False)
    with contextlib.closing(RunFolder(Path(run.folder), unfinished)) as folder:
        for result in run.results:
            folder.append(result)


def write_info(folder: Path, info: RunInfo) -> None:
    write_file(folder / "run.json", to_pretty_json(mask_secrets(info)))


def write_file(path: Path, data: bytes) -> None:
    with _writing(path.parent):
        write_output(path, data)


def write_files(folder: Path, files: Mapping[str, bytes]) -> None:
    """Write all of them, or none if one would replace a file of the user's."""
    for name, data in files.items():
        refuse_to_replace(folder / name, data)
    for name, data in files.items():
        write_file(folder / name, data)


@contextlib.contextmanager
def _writing(folder: Path) -> Iterator[None]:
    try:
        yield
    except OSError as error:
        full = "Make room, as with llmeval cache --keep-runs 10, or choose"
        fix = full if error.errno in (errno.ENOSPC, errno.EDQUOT) else "Choose"
        raise StoredFileError(
            f"cannot write the run to {folder}: {error.strerror}."
            f" {fix} another folder with --llmeval-out."
        ) from None


def sum_up(
    run: Run, cases: Iterable[tuple[str, str]], contents: Iterable[tuple[str, str, str, str, str]]
) -> None:
    """Fill in the counts of `run.info`. `cases` are all that could have had a result."""
    info, results = run.info, run.results
    reported = {(result.suite, result.id) for result in results}
    info.counts = dict(Counter[str](result.status for result in results))
    info.device = ", ".join(sorted({result.device for result in results if result.device})) or None
    info.unselected = [case for case in cases if case not in reported]
    checked = {(result.suite, result.id) for result in results if result.checked}
    info.unchecked = [content for content in contents if content[:2] not in checked]
    # A Python test that names each of its results has none of its own name.
    reported |= {(suite, name.rpartition("::")[0]) for suite, name in reported}
    info.partial = bool(info.left_out_files) or not reported.issuperset(info.unselected)


def read_comparison(folder: Path) -> Comparison | None:
    path = folder / "regression.json"
    if not path.exists():
        return None
    return read_versioned(path.read_bytes(), str(path), REGRESSION_SCHEMA, Comparison)


def stored_verdict(run: Run) -> tuple[bool, str]:
    """Give whether a run passed, and its verdict. Earlier releases stored only what it rests on."""
    if run.info.verdict is not None:
        return bool(run.info.passed), run.info.verdict
    verdict = RunVerdict.of(run, read_comparison(Path(run.folder)))
    return verdict.passed, verdict.title
