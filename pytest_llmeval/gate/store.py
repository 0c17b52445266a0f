"""A baseline's files, laid out so that plain git merges any two branches' baselines.

`NAME.json` names the format, and never changes. The rest is in the folder `NAME.cases`. Each case
has a file of its own, since two additions to one file conflict whenever they land side by side.

What cases share is kept as facts, such as a file's hash or a suite's metrics. A fact's file is
named for its content, so that it is only ever added or deleted. A merge may leave two of a kind.

The folder is flat: git takes a new file in a renamed subfolder for a conflict.
"""

import contextlib
import hashlib
import os
import re
from collections import Counter
from collections.abc import Callable, Collection, Iterator, Sequence
from pathlib import Path, PurePosixPath

import msgspec
from msgspec import Struct, structs

from pytest_llmeval.core.masking import mask_secrets
from pytest_llmeval.core.project import Project
from pytest_llmeval.core.result import Key
from pytest_llmeval.errors import StoredFileError
from pytest_llmeval.gate.baseline import (
    BASELINE_SCHEMA,
    ENTRY_SCHEMA,
    Baseline,
    BaselineEntry,
    SavedMetric,
    Scope,
    case_name,
    with_files,
)
from pytest_llmeval.system.files import folder_locked, would_be_lost, write_atomically
from pytest_llmeval.system.git import GitError, Repository
from pytest_llmeval.system.serial import read_versioned, short_digest, to_json, to_pretty_json

HEAD = to_pretty_json({"schema": BASELINE_SCHEMA})
"""The content of `NAME.json`."""

_GIT = "git:"
_FIRST_SCHEMA = "llmeval.baseline.v1"
_OUR_NAME = re.compile(r"[\w-]*\.[0-9a-f]{12}\.(?:json|txt)", re.ASCII)
_UNSAFE_IN_A_NAME = re.compile(r"[^a-z0-9_-]+")
_LONGEST_NAME = 64
_BREAK_WITHIN_A_CALL = re.compile(rb"\n {8,}|\n {6}(?=\})")


class _Fact(Struct, frozen=True, tag_field="schema"):
    pass


class _LocalModel(_Fact, frozen=True, tag=f"{BASELINE_SCHEMA}.local_model"):
    name: str


class _FileHash(_Fact, frozen=True, tag=f"{BASELINE_SCHEMA}.file"):
    path: str
    hash: str


class _Metric(_Fact, frozen=True, tag=f"{BASELINE_SCHEMA}.metric"):
    metric: SavedMetric
    """Without its value."""


class _Values(_Fact, frozen=True, tag=f"{BASELINE_SCHEMA}.values"):
    suite: str
    model: str
    values: dict[str, float | None]
    of: str
    """A hash of the entries that they were measured on."""


_Part = BaselineEntry | _LocalModel | _FileHash | _Metric | _Values
"""What one file of the folder holds."""
_DECODER: msgspec.json.Decoder[_Part] = msgspec.json.Decoder(_Part)


class _Head(Struct):
    schema: str


class _FirstFormat(Struct):
    """All in one file."""

    local_models: list[str]
    cases: list[BaselineEntry]
    metrics: list[SavedMetric] = []
    file_sets: dict[str, dict[str, str]] = {}


class BaselineStore:
    """Finds a project's baselines by their names, and reads and writes them."""

    def __init__(self, project: Project, folder: str, working_folder: Path) -> None:
        self._project = project
        self._folder = project.root / folder
        self._working_folder = working_folder
        self._read_from_git: dict[str, _Part] = {}
        """By object id. Most files are the same from one commit to the next."""

    def path(self, name: str) -> Path:
        if not name.strip():
            raise StoredFileError("the baseline's name is empty. Give one, such as main.")
        if name.startswith(_GIT):
            raise StoredFileError(f"{name} is in git's history, where nothing can be saved.")
        if "/" in name or name.endswith(".json"):
            return (self._working_folder / Path(name).expanduser()).resolve()
        return (self._folder / f"{name}.json").resolve()

    def same(self, one: str, other: str) -> bool:
        return not other.startswith(_GIT) and self.path(one) == self.path(other)

    def locate(self, name: str) -> tuple[str | None, Path]:
        """The git reference that a name gives, if any, and the baseline's path."""
        if not name.startswith(_GIT):
            return None, self.path(name)
        reference, _, rest = name.removeprefix(_GIT).partition(":")
        if not reference or not rest or reference.startswith("-"):
            raise StoredFileError(
                f'bad baseline "{name}". Write git:REF:NAME, as in git:HEAD~1:main'
            )
        return reference, self.path(rest)

    def load(self, name: str) -> Baseline:
        reference, path = self.locate(name)
        shown = self._project.display(path)
        if reference:
            try:
                repository = Repository(path)
                return self.at_commit(repository, reference, repository.file, name)
            except GitError as error:
                raise StoredFileError(
                    f"cannot read {shown} at {reference}: {error}\n"
                    "Commit it there or, if a shallow clone lacks that branch, git fetch it."
                ) from None
        if not path.exists():
            others = sorted(file.stem for file in self._folder.glob("*.json"))
            known = f" There are: {', '.join(others)}." if others else ""
            raise StoredFileError(
                f"no baseline at {shown}. Make it with --save-baseline {name}.{known}"
            )
        return _with_cases(self._read(path), folder_of(shown))

    def at_commit(self, repository: Repository, commit: str, file: str, shown: str) -> Baseline:
        folder = folder_of(file)
        listed = repository.object_ids(commit, file, f"{folder}/")
        if file not in listed:
            raise GitError("there is no such file")
        ids = {path.rpartition("/")[2]: listed[path] for path in listed if path != file}
        ours = list(filter(_OUR_NAME.fullmatch, ids))
        unread = [name for name in ours if ids[name] not in self._read_from_git]
        head, *contents = repository.contents([listed[file], *(ids[name] for name in unread)])
        if _is_first_format(head, shown):
            return _migrated(head, shown)
        shown_folder = f"{PurePosixPath(folder).name} of {shown}"
        for name, data in zip(unread, contents, strict=True):
            self._read_from_git[ids[name]] = _decode(name, data, shown_folder)
        parts = [self._read_from_git[ids[name]] for name in ours]
        return _with_cases(_assemble(parts, shown_folder, lambda _: True), shown_folder)

    def existing(self, name: str) -> Baseline | None:
        """What saving would update. One that cannot be read is an error, and is not overwritten."""
        path = self.path(name)
        if not self._has_head(path):  # Nothing vouches for the files in the folder.
            for file, data in _files(path):
                if data and b'"llmeval.baseline.' not in data[:64]:
                    raise would_be_lost(Path(folder_of(str(path)), file))
        baseline = self._read(path) if path.exists() else None
        return baseline if baseline and baseline.cases else None

    @contextlib.contextmanager
    def locked(self, name: str) -> Iterator[None]:
        """Hold a baseline for a save. Two runs that each save a selection both end up in it."""
        path = self.path(name)
        try:
            path.parent.mkdir(parents=True, exist_ok=True)
            with folder_locked(path.parent):
                yield
        except OSError as error:
            raise StoredFileError(f"cannot write {path}: {error.strerror}") from None

    def write(self, name: str, baseline: Baseline, changed: Collection[BaselineEntry]) -> None:
        """Store `baseline`, of whose entries only those `changed` are not as they were stored.

        Each file is replaced whole, so a kill leaves what the save of a selection would.
        """
        path = self.path(name)
        folder = folder_of(str(path))
        Path(folder).mkdir(exist_ok=True)
        is_new = not self._has_head(path)
        stored = set(_names(path))
        outdated = set() if is_new else set(map(_name_of, changed))
        wanted = {_name_of(entry): entry for entry in baseline.cases} | dict(_facts(baseline))
        draft = Path(folder, ".draft.tmp")
        draft.unlink(missing_ok=True)  # A kill may have left it.
        for file, part in wanted.items():
            if is_new:  # Nobody reads its folder until its `NAME.json` is there.
                _write(f"{folder}/{file}", part)
            elif file in outdated or file not in stored:
                _write(draft, part)
                draft.replace(f"{folder}/{file}")
        for file in stored - wanted.keys():
            Path(folder, file).unlink()
        if is_new:
            write_atomically(path, HEAD)

    def _has_head(self, path: Path) -> bool:
        """Whether `NAME.json` is there, and of the format that has a folder."""
        with self._reading(path) as shown:
            return path.exists() and not _is_first_format(path.read_bytes(), shown)

    def _read(self, path: Path) -> Baseline:
        with self._reading(path) as shown:
            if not self._has_head(path):
                return _migrated(path.read_bytes(), shown)
            folder = folder_of(shown)
            parts = [_decode(name, data, folder) for name, data in _files(path)]
        return _assemble(parts, folder, lambda file: (self._project.root / file).exists())

    @contextlib.contextmanager
    def _reading(self, path: Path) -> Iterator[str]:
        shown = self._project.display(path)
        try:
            yield shown
        except OSError as error:
            raise StoredFileError(f"cannot read {shown}: {error.strerror}") from None


def folder_of(file: str) -> str:
    return f"{file.removesuffix('.json')}.cases"


def name_to_save(name: str) -> str:
    """`git:REF:NAME` is read only. Saving NAME is how a branch comes to have another."""
    return name.split(":", 2)[-1] if name.startswith(_GIT) else name


# With a file for each case, `Path` objects and large buffers would take longer than the files do.


def _names(path: Path) -> list[str]:
    """List our files in a baseline's folder. Whatever else is there is left alone."""
    folder = folder_of(str(path))
    names = os.listdir(folder) if Path(folder).is_dir() else ()  # noqa: PTH208
    return list(filter(_OUR_NAME.fullmatch, names))


def _files(path: Path) -> Iterator[tuple[str, bytes]]:
    folder = folder_of(str(path))
    for name in _names(path):
        with open(f"{folder}/{name}", "rb", buffering=0) as file:  # noqa: PTH123
            yield name, file.read()


def _write(path: str | Path, part: _Part) -> None:
    with open(path, "wb", buffering=4096) as file:  # noqa: PTH123
        file.write(_encode(part))


def _is_first_format(head: bytes, file: str) -> bool:
    """Raise if `NAME.json` is of neither format."""
    if _FIRST_SCHEMA.encode() in head.replace(b"\0", b""):  # UTF-16 has those bytes between.
        return True
    read_versioned(head, file, BASELINE_SCHEMA, _Head)
    return False


def _migrated(data: bytes, file: str) -> Baseline:
    old = read_versioned(data, file, _FIRST_SCHEMA, _FirstFormat)
    files = tuple(sorted({pair for own in old.file_sets.values() for pair in own.items()}))
    models = {entry.model for entry in old.cases} | {metric.model for metric in old.metrics}
    # A model's name was kept as it was typed, even with a key in it.
    names = {name: mask_secrets(name) for name in models}
    cases = [structs.replace(e, model=names[e.model], files=files, tools=None) for e in old.cases]
    metrics = [structs.replace(metric, model=names[metric.model]) for metric in old.metrics]
    return Baseline(old.local_models, _in_order(cases, file), metrics)


def _decode(name: str, data: bytes, folder: str) -> _Part:
    is_fact = name.endswith(".txt")
    try:
        return _DECODER.decode(data.partition(b"\n")[0] if is_fact else data)
    except (msgspec.DecodeError, UnicodeDecodeError) as error:
        if is_fact:
            raise StoredFileError(
                f"{folder}/{name}: corrupt ({error}). Restore it from git, or delete it."
            ) from None
    # This slower reader takes other encodings, and says what is wrong.
    return read_versioned(data, f"{folder}/{name}", ENTRY_SCHEMA, BaselineEntry)


def _encode(part: _Part) -> bytes:
    if isinstance(part, BaselineEntry):
        data = to_pretty_json(structs.replace(part, files=()))
        return _BREAK_WITHIN_A_CALL.sub(b" ", data) if part.calls else data
    # Git takes a new file for a deleted one renamed if half of them is alike, and two branches
    # that rename one file conflict. The hash makes up more than half.
    line = to_json(part)
    filler = hashlib.shake_128(line).hexdigest(len(line) // 2 + 8)
    return b"%s\n%s\n" % (line, filler.encode())


def _assemble(parts: Sequence[_Part], folder: str, exists: Callable[[str], bool]) -> Baseline:
    """`exists` says whether a file of the project is still there. One that is not has no hash."""
    facts = [part for part in parts if isinstance(part, _Fact)]
    hashes = {(fact.path, fact.hash) for fact in facts if isinstance(fact, _FileHash)}
    hashes |= {(path, "") for path, _ in hashes if not exists(path)}
    cases = _in_order([part for part in parts if isinstance(part, BaselineEntry)], folder)
    local_models = sorted(fact.name for fact in facts if isinstance(fact, _LocalModel))
    return Baseline(local_models, with_files(cases, tuple(sorted(hashes))), _metrics(facts, cases))


def _with_cases(baseline: Baseline, folder: str) -> Baseline:
    if not baseline.cases:
        raise StoredFileError(
            f"{folder}/ is missing or empty, and it holds the baseline's cases. Commit or copy it"
            " along with the .json file, or save the baseline again."
        )
    return baseline


def _in_order(cases: list[BaselineEntry], file: str) -> list[BaselineEntry]:
    for key, count in Counter(entry.key for entry in cases).items():
        if count > 1:
            raise StoredFileError(
                f"{file}: corrupt, {case_name(key)} is in it {count} times. Restore it from git,"
                " or delete it and save it again."
            )
    return sorted(cases, key=lambda entry: entry.key)


def _metrics(facts: Sequence[_Fact], cases: Sequence[BaselineEntry]) -> list[SavedMetric]:
    """Give each metric its value, if that was measured on the very entries that are here."""
    declared = [fact.metric for fact in facts if isinstance(fact, _Metric)]
    states = _states(declared, cases)
    values: dict[Key, float | None] = {}
    for fact in sorted(facts, key=to_json):
        if isinstance(fact, _Values) and fact.of == states.get((fact.suite, fact.model)):
            values |= {(fact.suite, name, fact.model): fact.values[name] for name in fact.values}
    declared.sort(key=lambda metric: (metric.key, sorted(metric.limits.items())))
    return [
        structs.replace(metric, value=values.get(metric.key), stale=metric.key not in values)
        for metric in declared
    ]


def _states(metrics: Sequence[SavedMetric], cases: Sequence[BaselineEntry]) -> dict[Scope, str]:
    """Hash what the metrics of each suite and model are measured on."""
    answers: dict[Scope, list[object]] = {metric.scope: [] for metric in metrics}
    for e in cases:
        if e.scope in answers:
            answer = (e.id, e.status, e.score, e.output, e.measures, e.predictions, e.replies)
            answers[e.scope].append(answer)
    return {scope: short_digest(own) for scope, own in answers.items()}


def _facts(baseline: Baseline) -> Iterator[tuple[str, _Part]]:
    """Give each fact with the name of its file. The entries must share their `files`."""

    def named(words: str, fact: _Part) -> tuple[str, _Part]:
        return f"_{_slug(words)}.{short_digest(fact)}.txt", fact

    for name in baseline.local_models:
        yield named(f"model-{name}", _LocalModel(name))
    for path, hashed in baseline.cases[0].files:
        yield named(f"file-{path}", _FileHash(path, hashed))
    for metric in baseline.metrics:
        declared = _Metric(structs.replace(metric, value=None, stale=False))
        yield named(f"metric-{metric.suite}--{metric.name}", declared)
    for scope, state in _states(baseline.metrics, baseline.cases).items():
        values = {m.name: m.value for m in baseline.metrics if m.scope == scope and not m.stale}
        if values:
            yield named(f"values-{scope[0]}", _Values(*scope, values, state))


def _name_of(entry: BaselineEntry) -> str:
    words = f"{entry.suite}--{entry.id}"
    return f"{_slug(words)}.{short_digest(entry.key)}.json"


def _slug(words: str) -> str:
    """Make a name that any file system takes. The hash after it keeps names apart."""
    return _UNSAFE_IN_A_NAME.sub("_", words[:_LONGEST_NAME].lower())
