"""A baseline's figures over time. Its git log is the record, so there is no service to run."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from statistics import fmean

from msgspec import Struct, structs

from pytest_llmeval.core.run import Run
from pytest_llmeval.errors import StoredFileError, suggestion
from pytest_llmeval.gate.baseline import (
    Baseline,
    BaselineEntry,
    SavedMetric,
    case_name,
    gated_score,
)
from pytest_llmeval.gate.matching import Content, old_keys
from pytest_llmeval.gate.metrics import as_run
from pytest_llmeval.gate.store import BaselineStore, folder_of
from pytest_llmeval.system.git import Commit, GitError, Repository
from pytest_llmeval.system.text import listing

UNCOMMITTED = "uncommitted"

_MOST_DRAWN = 30
_MOST_ENTRIES_READ = 10_000
"""Over all the revisions that a report draws, so that a large baseline does not slow each run."""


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
        outcomes = [(e.model, e.status == "passed", e.score) for e in baseline.cases]
        metrics = baseline.metrics
        if any(metric.stale for metric in metrics):  # `as_run` works them out from the entries.
            metrics = list(map(SavedMetric.of, as_run(baseline, "").info.metrics))
        return cls(commit, _figures(outcomes, metrics))

    @classmethod
    def of_run(cls, run: Run) -> Point:
        """An error counts as a case that did not pass."""
        tried = (result for result in run.results if result.status != "skipped")
        outcomes = [(r.model, r.status == "passed", gated_score(r)) for r in tried]
        metrics = [SavedMetric.of(figure) for figure in run.info.metrics if not figure.partial]
        return cls(Commit("this run"), _figures(outcomes, metrics))


def _figures(outcomes: list[tuple[str, bool, float]], metrics: list[SavedMetric]) -> list[Figures]:
    """`outcomes` are each case's model, whether it passed, and its score."""
    found = []
    for model in sorted({outcome[0] for outcome in outcomes}):
        _, passes, scores = zip(*(o for o in outcomes if o[0] == model), strict=True)
        own = [metric for metric in metrics if metric.model == model]
        found.append(Figures(model, len(passes), sum(passes), round(fmean(scores), 4), own))
    return found


def revisions(store: BaselineStore, name: str, most: int | None = None) -> list[Revision]:
    """Read the newest revisions of a baseline, oldest first, and last any that is not committed."""
    reference, path = store.locate(name)
    try:
        repository = Repository(path)
        commits = _log(repository, reference or "HEAD", most)
    except GitError as error:
        raise StoredFileError(
            f"a baseline's history is its git log, and git says: {error}"
        ) from None
    found = []
    for commit, file in reversed(commits):
        try:
            found.append(Revision(commit, store.at_commit(repository, commit.hash, file, name)))
        except GitError:  # That commit deleted it.
            continue
        except StoredFileError:
            found.append(Revision(commit, None))
    if reference or not path.is_file():
        return found
    if not found or repository.has_edits(repository.file, folder_of(repository.file)):
        try:
            saved = store.load(name)
        except StoredFileError:
            saved = None
        found.append(Revision(Commit(UNCOMMITTED), saved))
    return found


def _log(repository: Repository, start: str, most: int | None) -> list[tuple[Commit, str]]:
    """Give each commit that changed the baseline, newest first, with the file's name there."""
    found: list[tuple[Commit, str]] = []
    file: str | None = repository.file
    while file and len(found) != most:
        commits = repository.log(start, most and most - len(found), file, folder_of(file))
        if not commits:
            break
        found += [(commit, file) for commit in commits]
        oldest = commits[-1].hash
        start, file = f"{oldest}^", repository.renamed_from(oldest, file)
    return found


def trend(store: BaselineStore, name: str, run: Run) -> tuple[list[Point], str | None]:
    """Give the points that a report draws, and why the run is not the last of them, if so."""
    most = min(_MOST_DRAWN, _MOST_ENTRIES_READ // max(1, len(run.results)))
    try:
        history = revisions(store, name, most) if most > 1 else []
    except (StoredFileError, GitError):  # A report is whole without it.
        return [], None
    points = [Point.of(revision.commit, revision.baseline) for revision in history]
    note = None
    if not run.info.completed:
        note = "This run is not drawn, since it is incomplete."
    elif run.info.partial or run.info.shard:
        note = "This run is not drawn, since it has only some of the cases."
    else:
        points.append(Point.of_run(run))
    return (points, note) if len(points) > 2 else ([], None)


class CaseStep(Struct, frozen=True):
    """A commit at which one case changed."""

    commit: Commit
    before: BaselineEntry | None
    now: BaselineEntry | None


def case_history(history: Sequence[Revision], case: str) -> Iterator[CaseStep]:
    """Follow `SUITE::ID`, or a bare id, back through its renames, for each model in turn."""
    readable = [(r.commit, r.baseline) for r in history if r.baseline]
    place, entries = _last_seen([baseline for _, baseline in readable], case)
    for last in entries:
        steps = [CaseStep(commit, last, None) for commit, _ in readable[place + 1 : place + 2]]
        entry: BaselineEntry | None = last
        for at in range(place, -1, -1):
            if entry is None:
                break
            commit, baseline = readable[at]
            before = _old_self(entry, baseline, readable[at - 1][1]) if at else None
            if not before or structs.replace(before, files=entry.files) != entry:
                steps.append(CaseStep(commit, before, entry))
            entry = before
        yield from reversed(steps)


def _last_seen(baselines: Sequence[Baseline], case: str) -> tuple[int, list[BaselineEntry]]:
    for place, baseline in reversed(list(enumerate(baselines))):
        found = [entry for entry in baseline.cases if case in (entry.id, case_name(entry.key))]
        names = sorted({case_name(entry.key) for entry in found})
        if len(names) > 1:
            raise StoredFileError(f'several cases are named "{case}". Give one: {listing(names)}')
        if found:
            return place, found
    known = {case_name(e.key) if "::" in case else e.id for b in baselines for e in b.cases}
    raise StoredFileError(f'no revision has the case "{case}". {suggestion(case, sorted(known))}')


def _old_self(entry: BaselineEntry, now: Baseline, earlier: Baseline) -> BaselineEntry | None:
    entries = earlier.entries_for(now.models)
    own = (other for other in now.cases if other.model == entry.model)
    cases = [Content.of(e.suite, e.id, e.fingerprint, e.prompt) for e in own]
    renamed = old_keys(entries, cases, lambda _: True)
    if entry.key not in renamed and entry.key in renamed.values():
        return None  # It is a new row, which has taken another's number.
    return entries.get(renamed.get(entry.key, entry.key))
