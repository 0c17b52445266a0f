"""A baseline as files, laid out so that plain git merges any two branches' baselines.

`NAME.json` names the format, and never changes. The rest is in the folder `NAME.cases`. Each case
has a file of its own, since two additions to one file conflict whenever they land side by side.

What cases share is kept as facts, such as a file's hash or a suite's metrics. A fact's file is
named for its content, so that it is only ever added or deleted. A merge may leave two of a kind.

The folder is flat: git takes a new file in a renamed subfolder for a conflict.
"""

import hashlib
import re
from collections import Counter
from collections.abc import Callable, Iterable, Iterator, Sequence

import msgspec
from msgspec import Struct, structs

from pytest_llmeval.core.masking import mask_secrets
from pytest_llmeval.core.reply import FileHashes
from pytest_llmeval.errors import StoredFileError
from pytest_llmeval.gate.baseline import (
    BASELINE_SCHEMA,
    ENTRY_SCHEMA,
    Baseline,
    BaselineEntry,
    SavedMetric,
)
from pytest_llmeval.system.serial import read_versioned, short_digest, to_json, to_pretty_json

HEAD = to_pretty_json({"schema": BASELINE_SCHEMA})
"""The content of `NAME.json`."""
FILE_NAME = re.compile(r"[\w-]*\.[0-9a-f]{12}\.(?:json|txt)", re.ASCII)
"""Whatever else is in the folder is not ours."""

_FIRST_SCHEMA = "llmeval.baseline.v1"
_LONGEST_NAME = 64
_UNSAFE = re.compile(r"[^a-z0-9_-]+")
_WITHIN_A_CALL = re.compile(rb"\n {8,}|\n {6}(?=\})")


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


Part = BaselineEntry | _LocalModel | _FileHash | _Metric | _Values
"""What one file of the folder holds."""

_PARTS: msgspec.json.Decoder[Part] = msgspec.json.Decoder(Part)


class _Head(Struct):
    schema: str


class _FirstFormat(Struct):
    """All in one file."""

    local_models: list[str]
    cases: list[BaselineEntry]
    metrics: list[SavedMetric] = []
    file_sets: dict[str, dict[str, str]] = {}


def folder_of(file: str) -> str:
    return f"{file.removesuffix('.json')}.cases"


def in_one_file(data: bytes, file: str) -> Baseline | None:
    """Read `NAME.json`. Give the baseline if it is of the first format, which has no folder."""
    try:
        if msgspec.json.decode(data, type=_Head).schema == BASELINE_SCHEMA:
            return None
    except (msgspec.DecodeError, UnicodeDecodeError):
        pass  # The slower reader takes other encodings, and says what is wrong.
    if _FIRST_SCHEMA.encode() not in data.replace(b"\0", b""):
        read_versioned(data, file, BASELINE_SCHEMA, _Head)
        return None
    old = read_versioned(data, file, _FIRST_SCHEMA, _FirstFormat)
    files = tuple(sorted({pair for own in old.file_sets.values() for pair in own.items()}))
    models = {entry.model for entry in old.cases} | {metric.model for metric in old.metrics}
    # A model's name was kept as it was typed, even with a key in it.
    names = {name: mask_secrets(name) for name in models}
    cases = [structs.replace(e, model=names[e.model], files=files, tools=None) for e in old.cases]
    metrics = [structs.replace(metric, model=names[metric.model]) for metric in old.metrics]
    return Baseline(old.local_models, _in_order(cases, file), metrics)


def decode(name: str, data: bytes, folder: str) -> Part:
    is_fact = name.endswith(".txt")
    try:
        return _PARTS.decode(data.partition(b"\n")[0] if is_fact else data)
    except (msgspec.DecodeError, UnicodeDecodeError) as error:
        if is_fact:
            raise StoredFileError(
                f"{folder}/{name}: corrupt ({error}). Restore it from git, or delete it."
            ) from None
    return read_versioned(data, f"{folder}/{name}", ENTRY_SCHEMA, BaselineEntry)


def encode(part: Part) -> bytes:
    if isinstance(part, BaselineEntry):
        data = to_pretty_json(structs.replace(part, files=()) if part.files else part)
        return _WITHIN_A_CALL.sub(b" ", data) if part.calls else data
    # Git takes a new file for a deleted one renamed if half of them is alike, and two branches
    # that rename one file conflict. The hash makes up more than half.
    line = to_json(part)
    return b"%s\n%s\n" % (line, hashlib.shake_128(line).hexdigest(len(line) // 2 + 8).encode())


def assemble(
    parts: Iterable[Part], folder: str, exists: Callable[[str], bool] = lambda _: True
) -> Baseline:
    """`exists` says whether a file of the project is still there. One that is not has no hash."""
    cases: list[BaselineEntry] = []
    facts: list[Part] = []
    for part in parts:
        if isinstance(part, BaselineEntry):
            cases.append(part)
        else:
            facts.append(part)
    if not cases:
        raise StoredFileError(
            f"{folder}/ is missing or empty, and it holds the baseline's cases. Commit or copy it"
            " along with the .json file, or save the baseline again."
        )
    hashes = {(fact.path, fact.hash) for fact in facts if isinstance(fact, _FileHash)}
    hashes |= {(path, "") for path, _ in hashes if not exists(path)}
    cases = _in_order(with_files(cases, tuple(sorted(hashes))), folder)
    local_models = sorted(fact.name for fact in facts if isinstance(fact, _LocalModel))
    return Baseline(local_models, cases, _metrics(facts, cases))


def with_files(cases: list[BaselineEntry], files: FileHashes) -> list[BaselineEntry]:
    return [
        entry if entry.files == files else structs.replace(entry, files=files) for entry in cases
    ]


def _in_order(cases: list[BaselineEntry], file: str) -> list[BaselineEntry]:
    for (suite, case_id, _), count in Counter(entry.key for entry in cases).items():
        if count > 1:
            raise StoredFileError(
                f"{file}: corrupt, {suite}::{case_id} is in it {count} times. Restore it from git,"
                " or delete it and save it again."
            )
    return sorted(cases, key=lambda entry: entry.key)


def _metrics(facts: Sequence[Part], cases: Sequence[BaselineEntry]) -> list[SavedMetric]:
    declared = [fact.metric for fact in facts if isinstance(fact, _Metric)]
    states = _states(declared, cases)
    current = {
        (fact.suite, name, fact.model): value
        for fact in sorted(facts, key=to_json)
        if isinstance(fact, _Values) and fact.of == states.get((fact.suite, fact.model))
        for name, value in fact.values.items()
    }
    metrics = [
        structs.replace(metric, value=current.get(metric.key), stale=metric.key not in current)
        for metric in declared
    ]
    return sorted(metrics, key=lambda metric: (metric.key, sorted(metric.limits.items())))


def _states(
    metrics: Sequence[SavedMetric], cases: Sequence[BaselineEntry]
) -> dict[tuple[str, str], str]:
    """Hash what the metrics of each suite and model are measured on."""
    seen: dict[tuple[str, str], list[object]] = {(m.suite, m.model): [] for m in metrics}
    for e in cases if seen else ():
        if (e.suite, e.model) in seen:
            answer = (e.id, e.status, e.score, e.output, e.measures, e.predictions, e.replies)
            seen[e.suite, e.model].append(answer)
    return {scope: short_digest(answers) for scope, answers in seen.items()}


def facts_of(baseline: Baseline) -> Iterator[tuple[str, Part]]:
    """Give each fact with the name of its file. The entries must share their `files`."""
    facts: list[tuple[str, Part]] = []
    facts += ((f"model-{name}", _LocalModel(name)) for name in baseline.local_models)
    facts += ((f"file-{pair[0]}", _FileHash(*pair)) for pair in baseline.cases[0].files)
    for metric in baseline.metrics:
        declared = _Metric(structs.replace(metric, value=None, stale=False))
        facts.append((f"metric-{metric.suite}--{metric.name}", declared))
    for (suite, model), state in _states(baseline.metrics, baseline.cases).items():
        own = (m for m in baseline.metrics if (m.suite, m.model) == (suite, model))
        if values := {metric.name: metric.value for metric in own if not metric.stale}:
            facts.append((f"values-{suite}", _Values(suite, model, values, state)))
    return ((f"_{_slug(words)}.{short_digest(fact)}.txt", fact) for words, fact in facts)


def name_of(entry: BaselineEntry) -> str:
    return f"{_slug(f'{entry.suite}--{entry.id}')}.{short_digest(entry.key)}.json"


def _slug(words: str) -> str:
    """Make a name that any file system takes. The hash after it keeps names apart."""
    return _UNSAFE.sub("_", words[:_LONGEST_NAME].lower())
