"""A baseline's figures over time. Its git log is the record, so there is no service to run."""

from __future__ import annotations

import io
import subprocess
from collections.abc import Iterator, Sequence
from pathlib import Path
from statistics import fmean

import msgspec
from msgspec import Struct

from pytest_llmeval.core.run import Run
from pytest_llmeval.errors import StoredFileError, suggestion
from pytest_llmeval.gate.baseline import BASELINE_SCHEMA, Baseline, BaselineEntry, SavedMetric
from pytest_llmeval.gate.renames import Content, old_keys
from pytest_llmeval.gate.storage import BaselineStore
from pytest_llmeval.system.text import listing

UNCOMMITTED = "uncommitted"

_MOST_DRAWN = 30
_MOST_ENTRIES_READ = 10_000
"""Over all the revisions that a report draws, so that a large baseline does not slow each run."""


class Commit(Struct, frozen=True):
    hash: str
    date: str = ""
    subject: str = ""


class Revision(Struct, frozen=True):
    commit: Commit
    baseline: Baseline | None
    """`None` if that commit's file cannot be read, as when it holds a merge conflict."""


class Figures(Struct, frozen=True):
    """One model's results in one revision."""

    model: str
    cases: int
    passed: int
    score: float
    metrics: list[SavedMetric]


class Point(Struct, frozen=True):
    commit: Commit
    models: list[Figures]

    @classmethod
    def of(cls, commit: Commit, baseline: Baseline | None) -> Point:
        if baseline is None:
            return cls(commit, [])
        return cls(commit, [_figures(baseline, model) for model in sorted(baseline.models)])


def _figures(baseline: Baseline, model: str) -> Figures:
    own = [entry for entry in baseline.cases if entry.model == model]
    passed = sum(entry.status == "passed" for entry in own)
    metrics = [metric for metric in baseline.metrics if metric.model == model]
    return Figures(model, len(own), passed, round(fmean(e.score for e in own), 4), metrics)


def revisions(store: BaselineStore, name: str, most: int | None = None) -> list[Revision]:
    """Read the newest revisions of a baseline, oldest first, and last any that is not committed."""
    reference, path = store.locate(name)
    folder = next(parent for parent in path.parents if parent.is_dir())
    logged = list(_log(folder, reference or "HEAD", path, most))[::-1]
    blobs = io.BytesIO(_git(folder, "cat-file", "--batch", given=[blob for _, blob in logged]))
    found = []
    for commit, _ in logged:
        header = blobs.readline().split()
        data = blobs.read(int(header[2]) + 1) if header[2:] else b""
        found.append(Revision(commit, _decoded(data)))
    if reference is None and path.is_file():
        saved = _decoded(path.read_bytes())
        if not found or saved != found[-1].baseline:
            found.append(Revision(Commit(UNCOMMITTED), saved))
    return found


def trend(store: BaselineStore, name: str, run: Run) -> list[Point]:
    """The points that a report draws: the newest revisions, and the run if it checked them all."""
    most = max(2, min(_MOST_DRAWN, _MOST_ENTRIES_READ // max(1, len(run.results))))
    try:
        points = [Point.of(r.commit, r.baseline) for r in revisions(store, name, most)]
    except StoredFileError:  # A report is whole without it.
        return []
    info = run.info
    if info.completed and not (info.partial or info.shard or info.counts.get("error")):
        points.append(Point.of(Commit("this run"), Baseline.of(run)))
    return points if len(points) > 2 else []


def is_shallow(root: Path) -> bool:
    return _git(root, "rev-parse", "--is-shallow-repository").strip() == b"true"


def _log(folder: Path, start: str, path: Path, most: int | None) -> Iterator[tuple[Commit, str]]:
    """Give each commit that changed a file, newest first, with the file's object id.

    A merged branch counts as its merge commit, so that the revisions form one line.
    """
    options = ["--first-parent", "--follow", "--raw", "--no-abbrev", "--no-show-signature"]
    options += ["--format=%x00%H %cs %s", *([f"--max-count={most}"] if most else [])]
    log = _git(folder, "--literal-pathspecs", "log", *options, start, "--", str(path))
    for record in log.decode(errors="replace").split("\0")[1:]:
        title, *changes = record.split("\n")
        for _, _, _, blob, status, *_ in (line.split() for line in changes if line.startswith(":")):
            if status != "D":
                yield Commit(*title.split(" ", 2)), blob
            if status.startswith("C"):  # It began as a copy, and what came before is another's.
                return


def _git(folder: Path, *arguments: str, given: Sequence[str] = ()) -> bytes:
    lines = "".join(f"{line}\n" for line in given).encode()
    try:
        done = subprocess.run(["git", *arguments], cwd=folder, input=lines, capture_output=True)
    except OSError as error:
        raise StoredFileError(f"cannot run git: {error.strerror}") from None
    if done.returncode:
        complaint = done.stderr.decode(errors="replace").strip().partition("\n")[0]
        raise StoredFileError(f"a baseline's history is its git log, and git says: {complaint}")
    return done.stdout


def _decoded(data: bytes) -> Baseline | None:
    try:
        baseline = msgspec.json.decode(data, type=Baseline)
    except (msgspec.DecodeError, UnicodeDecodeError):
        return None
    return baseline if baseline.schema == BASELINE_SCHEMA else None


class CaseStep(Struct, frozen=True):
    """A commit at which one case changed."""

    commit: Commit
    before: BaselineEntry | None
    now: BaselineEntry | None


def case_history(history: Sequence[Revision], case: str) -> Iterator[CaseStep]:
    """Follow `SUITE::ID`, or a bare id, back through its renames, for each model in turn."""
    readable = [(r.commit, r.baseline.unpacked()) for r in history if r.baseline]
    place, entries = _last_seen([baseline for _, baseline in readable], case)
    for last in entries:
        steps = [CaseStep(commit, last, None) for commit, _ in readable[place + 1 : place + 2]]
        entry: BaselineEntry | None = last
        for at in range(place, -1, -1):
            if entry is None:
                break
            commit, baseline = readable[at]
            before = _old_self(entry, baseline, readable[at - 1][1]) if at else None
            if before != entry:
                steps.append(CaseStep(commit, before, entry))
            entry = before
        yield from reversed(steps)


def _last_seen(baselines: Sequence[Baseline], case: str) -> tuple[int, list[BaselineEntry]]:
    for place, baseline in reversed(list(enumerate(baselines))):
        found = [e for e in baseline.cases if case in (e.id, f"{e.suite}::{e.id}")]
        if (names := sorted({f"{e.suite}::{e.id}" for e in found}))[1:]:
            raise StoredFileError(f'several cases are named "{case}". Give one: {listing(names)}')
        if found:
            return place, found
    known = {f"{e.suite}::{e.id}" if "::" in case else e.id for b in baselines for e in b.cases}
    raise StoredFileError(f'no revision has the case "{case}". {suggestion(case, sorted(known))}')


def _old_self(entry: BaselineEntry, now: Baseline, earlier: Baseline) -> BaselineEntry | None:
    entries = earlier.entries_for(now.models)
    own = (other for other in now.cases if other.model == entry.model)
    cases = [Content.of(e.suite, e.id, e.fingerprint, e.prompt) for e in own]
    renamed = old_keys(entries, cases, lambda _: True)
    if entry.key not in renamed and entry.key in renamed.values():
        return None  # It is a new row, which has taken another's number.
    return entries.get(renamed.get(entry.key, entry.key))
