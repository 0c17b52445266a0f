"""The files that hold recorded model calls: finding an answer, adding one, and pruning."""

from __future__ import annotations

import contextlib
import math
import re
import threading
from collections.abc import Collection, Iterable, Mapping, Sequence
from functools import cached_property
from pathlib import Path
from typing import Any

from msgspec import Struct, structs

from pytest_llmeval.capture import matching
from pytest_llmeval.capture.matching import Placeholders
from pytest_llmeval.core.masking import mask_secrets
from pytest_llmeval.core.result import Key
from pytest_llmeval.core.run import Run
from pytest_llmeval.core.settings.main import Settings
from pytest_llmeval.errors import ModelError, StoredFileError
from pytest_llmeval.system.files import write_atomically
from pytest_llmeval.system.serial import digest, read_versioned, to_json, to_pretty_json
from pytest_llmeval.system.text import command_line

SCHEMA = "llmeval.recording.v1"
_SHARED = "_shared"
_PLAIN_NAME = re.compile(r"(?!(con|prn|aux|nul|com\d|lpt\d)(\.|$))[a-z0-9][a-z0-9_.-]{0,79}(?<!\.)")
"""What every file system takes, and tells from every other such name."""

Used = dict[str, list[str]]
"""For each recording whose case ran to its end, the hashes of the calls that it used."""


class RecordedCall(Struct, frozen=True, kw_only=True, omit_defaults=True):
    api: str
    """The format of its request and response."""
    model: str
    upstream: str = ""
    sample: int = 0
    cost: float | None = None
    """Of an upstream's answer, which the response does not tell."""
    unread: bool = False
    """Whether we could not read the response even as it came."""
    request: dict[str, Any]
    response: Any = None

    @property
    def key(self) -> str:
        """All that two calls must share, but for their sample."""
        asked = {"api": self.api, "model": self.model, "upstream": self.upstream, "": self.request}
        return to_json(asked, sort_keys=True).decode()


class _File(Struct, frozen=True, kw_only=True, omit_defaults=True):
    schema: str
    suite: str = ""
    id: str = ""
    model: str = ""
    file: str = ""
    calls: list[RecordedCall]


class Recordings:
    """The folder of recordings, as one process of a run uses it."""

    def __init__(self, root: Path, settings: Settings, options: Sequence[str] = ()) -> None:
        """`options` are those of pytest that would choose the same models and baseline again."""
        self.root = root
        self.folder = root / settings.recordings_dir
        self.mode = settings.calls
        self.ignore = matching.compiled(settings.recording_ignore)
        self.options = options
        self.used: dict[Path, set[str]] = {}
        self.unfinished: set[Path] = set()
        self.changed: set[Path] = set()
        self.is_read_only = self.mode == "replay"
        self.shared = _SharedRecording(self)

    def of_case(self, key: Key, file: str) -> Recording:
        suite, case_id, model = key
        header = _File(
            schema=SCHEMA, suite=suite, id=case_id, model=mask_secrets(model), file=file, calls=[]
        )
        *folders, name = map(_file_name, (header.model, *suite.split("/"), case_id))
        return Recording(self, self.folder.joinpath(*folders, f"{name}.json"), header)

    def shown(self, path: Path) -> str:
        return (path.relative_to(self.root) if path.is_relative_to(self.root) else path).as_posix()

    def read(self, path: Path) -> _File:
        try:
            return read_versioned(path.read_bytes(), self.shown(path), SCHEMA, _File)
        except OSError as error:
            raise StoredFileError(f"cannot read {self.shown(path)}: {error.strerror}") from None

    def write(self, path: Path, file: _File, calls: list[RecordedCall]) -> None:
        try:
            write_atomically(path, to_pretty_json(structs.replace(file, calls=calls)))
        except OSError as error:
            raise StoredFileError(f"cannot write {self.shown(path)}: {error.strerror}") from None

    def report(self) -> Used:
        finished = self.used.keys() - self.unfinished
        return {self.shown(path): sorted(self.used[path]) for path in finished}

    def prune(self, run: Run, used: Used) -> int:
        """Remove what a complete run did not use, and count the calls removed.

        The calls of a case that did not run to its end stay, as do other models' and files that
        were not collected. While any such is left, so are the shared calls, which it may need.
        """
        knows_all, removed, shared = all(result.checked for result in run.results), 0, []
        for path in list(self.folder.rglob("*.json")):
            try:
                file = self.read(path)
            except StoredFileError:  # It is someone else's, or needs mending.
                continue
            if path.parent == self.shared.path:
                shared.append((path, file))
            elif self.shown(path) in used or self._is_gone(file, run):
                removed += self._keep_only(path, file, used.get(self.shown(path), ()))
            else:
                knows_all = False
        if knows_all:
            for path, file in shared:
                removed += self._keep_only(path, file, used[self.shown(self.shared.path)])
        return removed

    def _is_gone(self, file: _File, run: Run) -> bool:
        """Whether the run would have met this case, if it still existed."""
        if file.model not in mask_secrets(run.models):
            return False
        if file.file not in run.info.files and (self.root / file.file).exists():
            return False
        # A Python test that ends early has none of the results that it names with `id=`.
        names = (file.id, file.id.rpartition("::")[0])
        return not any(r.suite == file.suite and r.id in names for r in run.results)

    def _keep_only(self, path: Path, file: _File, used: Collection[str]) -> int:
        kept = [call for call in file.calls if digest(call) in used]
        if not kept and _SHARED not in used:
            path.unlink()
            for folder in path.relative_to(self.folder).parents[:-1]:
                with contextlib.suppress(OSError):  # It holds more.
                    (self.folder / folder).rmdir()
        elif len(kept) < len(file.calls):
            self.write(path, file, kept)
        return len(file.calls) - len(kept)


class Recording:
    """The recorded calls of one case on one model. Any thread may use it."""

    def __init__(self, recordings: Recordings, path: Path, header: _File) -> None:
        self.path = path
        self._recordings = recordings
        self._header = header
        self._lock = threading.RLock()
        self._taken: set[int] = set()
        self._new: list[tuple[float, RecordedCall]] = []
        self._renamed: Placeholders = {}
        self._used: set[str] = set()

    def take(self, call: RecordedCall) -> RecordedCall | None:
        """Find the answer to a call, or give `None` if the call is to go out.

        Equal requests get their answers in the order in which they were recorded.
        """
        asked, placeholders = self._steady(call)
        with self._lock:
            found = self._find(asked, placeholders)
            if found is None and self._recordings.mode == "replay":
                raise ModelError(self._why_missing(asked))
            if found is None:
                return None
            recorded, secrets = found
            self._note_use(recorded)
        values = {name: value for value, name in [*placeholders.items(), *secrets.items()]}
        return structs.replace(recorded, response=matching.replaced(recorded.response, values))

    def add(self, call: RecordedCall, sent: float = math.inf) -> None:
        """Keep an answer. Equal requests are kept in the order in which they were `sent`."""
        with self._lock:
            asked, placeholders = self._steady(call)
            # Its ids must differ from those in the answers to equal requests.
            seed = digest(asked.key, asked.sample, self._count_equal(asked))
            response = matching.replaced(call.response, self._renamed)
            response, renamed = matching.steady_response(response, placeholders, seed)
            self._renamed |= renamed
            recorded = structs.replace(asked, response=response)
            self._keep(recorded, sent)
            self._note_use(recorded)

    def shared(self) -> Recording:
        """Give the calls that serve all cases. This case's file keeps them from being pruned."""
        self._used.add(_SHARED)
        return self._recordings.shared

    def has_sample(self, sample: int) -> bool:
        return any(call.sample == sample for call in self._calls)

    def corrupt(self, why: str) -> StoredFileError:
        return StoredFileError(
            f"{self._recordings.shown(self.path)}: corrupt ({why}). Restore it from git, or delete"
            " it and record it again."
        )

    def save(self, *, finished: bool) -> None:
        """Write the new calls. `finished` says that the case made all the calls that it has."""
        recordings = self._recordings
        if recordings.is_read_only:
            return
        with self._lock:
            recordings.used.setdefault(self.path, set()).update(self._used)
            if not finished:
                recordings.unfinished.add(self.path)
            if self._new:
                recordings.changed.add(self.path)
            elif not self._used or self.path.exists():
                return
            new = [call for _, call in sorted(self._new, key=lambda pair: pair[0])]
            calls = [*self._not_replaced_by(new), *new]
            # An agent's requests grow, so this is the order of its steps, however they were timed.
            calls.sort(key=lambda call: (call.sample, call.api, len(call.key), call.key))
            recordings.write(self.path, self._header, calls)

    def _not_replaced_by(self, new: Sequence[RecordedCall]) -> list[RecordedCall]:
        if self._recordings.mode != "refresh":
            return self._calls
        again = {(call.sample, call.key) for call in new}
        return [
            old
            for old in self._calls
            if again.isdisjoint((old.sample, key) for key in self._keys_of(old))
        ]

    @cached_property
    def _calls(self) -> list[RecordedCall]:
        return self._recordings.read(self.path).calls if self.path.exists() else []

    @cached_property
    def _places(self) -> dict[str, list[int]]:
        """Where the calls that may answer are, by their keys."""
        places: dict[str, list[int]] = {}
        for place, call in enumerate(self._calls):
            for key in self._keys_of(call):
                places.setdefault(key, []).append(place)
        return {} if self._recordings.mode == "refresh" else places

    def _keys_of(self, call: RecordedCall) -> set[str]:
        """`recording_ignore` may have grown since it was recorded."""
        request = matching.without_ignored(call.request, self._recordings.ignore)
        return {call.key, structs.replace(call, request=request).key}

    def _steady(self, call: RecordedCall) -> tuple[RecordedCall, Placeholders]:
        request = matching.replaced(call.request, self._renamed)
        request, placeholders = matching.steady_request(request, self._recordings.ignore)
        return structs.replace(call, request=request, response=None), placeholders

    def _find(
        self, asked: RecordedCall, placeholders: Placeholders
    ) -> tuple[RecordedCall, Placeholders] | None:
        """The recorded call, and the words that stand where it has secrets."""
        key = asked.key
        if recorded := self._next_of(self._places.get(key, ()), asked.sample):
            return recorded, {}
        for other, places in self._places.items():
            secrets = matching.secrets_that_fit(other, key, placeholders)
            if secrets is not None and (recorded := self._next_of(places, asked.sample)):
                return recorded, secrets
        return None

    def _next_of(self, places: Iterable[int], sample: int) -> RecordedCall | None:
        for place in places:
            if place not in self._taken and self._calls[place].sample == sample:
                self._taken.add(place)
                return self._calls[place]
        return None

    def _count_equal(self, asked: RecordedCall) -> int:
        made = [*(self._calls[place] for place in self._taken), *(call for _, call in self._new)]
        return sum(call.sample == asked.sample and call.key == asked.key for call in made)

    def _keep(self, call: RecordedCall, sent: float) -> None:
        self._new.append((sent, call))

    def _note_use(self, call: RecordedCall) -> None:
        if not self._recordings.is_read_only:
            self._used.add(digest(call))

    def _why_missing(self, asked: RecordedCall) -> str:
        from rapidfuzz import fuzz

        where, key = self._recordings.shown(self.path), asked.key
        lines = [f"a call to {asked.model or asked.api} is not recorded in {where}."]
        if key in self._places:
            lines.append("Its request is there, but not as often, or not for this sample.")
        elif self._calls:
            unused = [call for n, call in enumerate(self._calls) if n not in self._taken]
            nearest = max(unused or self._calls, key=lambda call: fuzz.ratio(call.key, key))
            lines.append("It differs from the nearest recorded request:")
            changes = matching.difference(_compared(nearest), _compared(asked))
            lines += (f"  {line}" for line in changes)
        return "\n".join([*lines, f"Record it, with a key: {self._command()}"])

    def _command(self) -> str:
        header, words = self._header, ["pytest"]
        if header.file.endswith(".py"):
            test = re.match(r"(?:Test\w*::)*\w+(?:\[.*\])?", header.id)
            words.append(f"{header.file}::{test[0]}" if test else header.file)
        elif header.file:
            words += [header.file, f"--llmeval-case={header.id}"]
        return command_line(*words, *self._recordings.options, "--llmeval-calls=record")


class _SharedRecording(Recording):
    """The calls that may serve any case, any number of times: embeddings, imports and fixtures.

    Each has a file of its own, so that workers and branches never write to the same one.
    """

    def __init__(self, recordings: Recordings) -> None:
        super().__init__(recordings, recordings.folder / _SHARED, _File(schema=SCHEMA, calls=[]))
        recordings.used[self.path] = self._used

    def shared(self) -> Recording:
        return self

    @cached_property
    def _calls(self) -> list[RecordedCall]:
        files = map(self._recordings.read, sorted(self.path.glob("*.json")))
        return [call for file in files for call in file.calls]

    def _next_of(self, places: Iterable[int], sample: int) -> RecordedCall | None:
        return next((self._calls[place] for place in places), None)

    def _steady(self, call: RecordedCall) -> tuple[RecordedCall, Placeholders]:
        return super()._steady(structs.replace(call, sample=0))

    def _keep(self, call: RecordedCall, sent: float) -> None:
        self._places.setdefault(call.key, []).append(len(self._calls))
        self._calls.append(call)
        name = f"{_file_name(call.model or 'call')}-{digest(call.key)[:12]}.json"
        self._recordings.write(self.path / name, self._header, [call])


def merged(reports: Iterable[Mapping[str, Sequence[str]]]) -> Used:
    used: Used = {}
    for report in reports:
        for name, calls in report.items():
            used.setdefault(name, []).extend(calls)
    return used


def _compared(call: RecordedCall) -> dict[str, Any]:
    return {"api": call.api, "model": call.model, "upstream": call.upstream} | call.request


def _file_name(name: str) -> str:
    if _PLAIN_NAME.fullmatch(name):
        return name
    readable = re.sub(r"[^A-Za-z0-9_]+", "-", name)[:60].strip("-_")
    return f"{readable}-{digest(name)[:8]}".lstrip("-")
