"""Which of a baseline's entries a case is compared with, and what became of the others.

A case is found though its file, suite or id has changed. An entry that is left over was either
removed, or only not selected.
"""

from __future__ import annotations

import re
from collections import deque
from collections.abc import Callable, Collection, Hashable, Iterable, Mapping
from functools import cache
from pathlib import Path
from typing import NamedTuple

from pytest_llmeval.core.case import Case
from pytest_llmeval.core.project import Project
from pytest_llmeval.core.result import Fingerprint, Key
from pytest_llmeval.core.run import Run
from pytest_llmeval.engine.fingerprints import fingerprint_as_written
from pytest_llmeval.gate.baseline import PROMPT_EXCERPT, BaselineEntry

_HASHED_ID = re.compile(r"[0-9a-f]{12}")
_LEAST_SIMILARITY = 80

Name = tuple[str, str]
"""Suite and id."""


class Content(NamedTuple):
    """What a case asks and checks."""

    suite: str
    id: str
    prompt: str
    """A hash of what the user says."""
    rest: str
    """The hashes of the system prompt, the parameters and the checks."""
    excerpt: str

    @classmethod
    def of(cls, suite: str, case_id: str, hashes: Fingerprint, prompt: str) -> Content:
        return cls(suite, case_id, *hashes.content, prompt[:PROMPT_EXCERPT])

    @classmethod
    def of_case(cls, case: Case) -> Content:
        return cls.of(case.suite, case.id, fingerprint_as_written(case), case.request.prompt)

    @property
    def name(self) -> Name:
        return (self.suite, self.id)

    @property
    def numbering(self) -> Name | None:
        return numbering(self.suite, self.id)


def numbering(suite: str, case_id: str) -> Name | None:
    """What a case shares with the other rows of a table, if its id may be a row's number."""
    stem = re.sub(r"\d+", "#", case_id)
    return None if stem == case_id or _HASHED_ID.fullmatch(case_id) else (suite, stem)


def old_keys(
    entries: Mapping[Key, BaselineEntry],
    cases: Iterable[Content],
    is_gone: Callable[[BaselineEntry], bool],
) -> dict[Key, Key]:
    """Give the key in `entries` of each renamed case, by the key that it has now.

    `cases` are all that were read, selected or not. `is_gone` says whether an entry with no case of
    its name has left its file, as against the file not having been read.
    """
    now = {case.name: case for case in cases}
    by_model: dict[str, dict[Name, BaselineEntry]] = {}
    for (suite, case_id, model), entry in entries.items():
        by_model.setdefault(model, {})[suite, case_id] = entry
    renamed: dict[Key, Key] = {}
    for model, own in by_model.items():
        for new, old in _Matcher(own, now, is_gone).match().items():
            renamed[(*new, model)] = (*old, model)
    return renamed


def under_new_keys(
    entries: Mapping[Key, BaselineEntry], renamed: Mapping[Key, Key]
) -> dict[Key, BaselineEntry]:
    """The entry that each case is compared with."""
    taken = set(renamed.values())
    kept = {key: entry for key, entry in entries.items() if key not in taken}
    return kept | {new: entries[old] for new, old in renamed.items()}


class _Matcher:
    """Pairs one model's entries with cases, one to one, from the surest sign to the least sure.

    A case that keeps its name is compared under it, whatever else has changed. Only row numbers
    are not trusted so: an inserted row moves every later one.
    """

    def __init__(
        self,
        entries: Mapping[Name, BaselineEntry],
        cases: Mapping[Name, Content],
        is_gone: Callable[[BaselineEntry], bool],
    ) -> None:
        self._old: dict[Name, Content] = {}
        self._new = {name: case for name, case in cases.items() if name not in entries}
        for name, entry in entries.items():
            old = Content.of(*name, entry.fingerprint, entry.prompt)
            case = cases.get(name)
            if not old.prompt:
                continue
            if case is None:
                if is_gone(entry):
                    self._old[name] = old
            elif (old.prompt, old.rest) != (case.prompt, case.rest) and old.numbering:
                self._old[name], self._new[name] = old, case
        self._reused = self._old.keys() & self._new.keys()
        self._pairs: dict[Name, Name] = {}

    def match(self) -> dict[Name, Name]:
        if not (self._old and self._new):
            return {}

        def is_free(case: Content) -> bool:
            return case.name not in self._reused

        # The same case in another file, the same row under another number, and under any name.
        self._pair(lambda c: is_free(c) and (c.prompt, c.rest, c.id))
        moved = {old[0]: new[0] for new, old in self._pairs.items()}
        self._pair(lambda c: c.numbering and (c.prompt, c.rest, c.numbering))
        shifted = {new[0] for new, old in self._pairs.items() if new[0] == old[0]}
        self._pair(lambda c: is_free(c) and (c.prompt, c.rest))
        # What is left has an edited prompt. It is known by its id in a file that has moved.
        self._pair(lambda c: is_free(c) and (moved.get(c.suite, c.suite), c.id, c.rest))
        for name in self._old.keys() & self._new.keys():
            del self._old[name], self._new[name]
        self._pair_similar(lambda c: bool(_HASHED_ID.fullmatch(c.id)) and (c.suite, c.rest))
        self._pair_similar(lambda c: c.suite in shifted and c.numbering and (c.numbering, c.rest))
        return self._pairs

    def _pair(self, sign: Callable[[Content], Hashable]) -> None:
        """Pair those that have the same sign. A false one is no sign."""
        waiting = _grouped(self._old, sign)
        for new in sorted(self._new.values()):
            if candidates := waiting.get(sign(new)):
                self._join(new, candidates.popleft())

    def _pair_similar(self, sign: Callable[[Content], Hashable]) -> None:
        """Pair those that have the same sign and nearly the same prompt, the nearest first."""
        from rapidfuzz import fuzz, process

        waiting = _grouped(self._old, sign)
        near = []
        for group, cases in _grouped(self._new, sign).items():
            texts = {old: old.excerpt for old in waiting.get(group, ())}
            for new in cases:
                found = process.extract(
                    new.excerpt, texts, scorer=fuzz.ratio, score_cutoff=_LEAST_SIMILARITY
                )
                near += [(-score, new, old) for _, score, old in found]
        for _, new, old in sorted(near):
            if new.name in self._new and old.name in self._old:
                self._join(new, old)

    def _join(self, new: Content, old: Content) -> None:
        self._pairs[new.name] = old.name
        del self._new[new.name], self._old[old.name]


def _grouped(
    cases: Mapping[Name, Content], sign: Callable[[Content], Hashable]
) -> dict[Hashable, deque[Content]]:
    """Group cases in an order that the workers and the controller share."""
    groups: dict[Hashable, deque[Content]] = {}
    for case in sorted(cases.values()):
        if group := sign(case):
            groups.setdefault(group, deque()).append(case)
    return groups


def has_left(entry: BaselineEntry, files_read: Collection[str], root: Path) -> bool:
    """Whether an entry that matches no case that was read is surely no longer in its file."""
    return entry.file in files_read or not (root / entry.file).exists()


class RemovedCases:
    """Tells whether an entry that has no result in a run was removed, or only not selected.

    Only the command line selects. What a `conftest.py` or the settings leave out is removed.
    """

    def __init__(self, run: Run, project: Project, entries: Iterable[BaselineEntry]) -> None:
        self._info = info = run.info
        self._project = project
        self.models_were_chosen = any(o.startswith("--llmeval-model=") for o in info.options)
        self._ran = {(result.suite, result.id) for result in run.results}
        # A Python test that names its results ran, though it has no result of its own name.
        self._unselected = set(info.unselected).difference(*map(_owners, self._ran))
        self._tests_run = self._ran | (set(info.unselected) - self._unselected)
        self._read = {*info.files, *info.dropped_files}
        self._dropped = set(info.dropped_cases)
        self._left_out = set(info.left_out_files)
        self._new_files_left_out = bool(self._left_out - {entry.file for entry in entries})
        self._searched = [project.root / folder for folder in info.searched]
        self._is_gone = cache(self._file_is_gone)

    def is_removed(self, key: Key, file: str) -> bool:
        """`key` is the one that the entry has in this run."""
        info = self._info
        name, model = key[:2], key[2]
        if not self._is_known(name):
            return not self._tests_run.isdisjoint(_owners(name)) or self._is_gone(file)
        if info.shard or not info.completed:
            return False
        if name not in self._ran:
            is_dropped = not self._dropped.isdisjoint([name, *_owners(name)])
            return is_dropped or (info.whole_files and file not in self._left_out)
        # The case ran, but not on this model.
        return not self.models_were_chosen and (info.whole_files or model not in info.models)

    def was_renamed_away(self, entry: BaselineEntry) -> bool:
        """Whether an entry is free to be the old self of a case with another name."""
        if self._is_known((entry.suite, entry.id)) or entry.file in self._left_out:
            return False
        return has_left(entry, self._read, self._project.root)

    def _is_known(self, name: Name) -> bool:
        return name in self._ran or not self._unselected.isdisjoint([name, *_owners(name)])

    def _file_is_gone(self, file: str) -> bool:
        if file in self._read or file in self._left_out:
            return file in self._read
        path = self._project.root / file
        searched = any(folder in path.parents for folder in self._searched)
        if path.exists():  # `paths` may no longer cover it.
            return searched and not self._project.holds_cases(path)
        # It may have moved to a file that this run was not asked to read.
        return searched or not self._new_files_left_out


def _owners(name: Name) -> list[Name]:
    """The Python tests that may have recorded a result, since each adds `::ID` to its own name."""
    suite, case_id = name
    parts = case_id.split("::")
    return [(suite, "::".join(parts[:count])) for count in range(1, len(parts))]
