"""Reads and saves baselines, and holds the ones that a run is judged by."""

import os
import subprocess
from collections import Counter
from collections.abc import Collection, Sequence
from functools import cached_property
from pathlib import Path

from pytest_llmeval.core.project import Project
from pytest_llmeval.core.run import Run, StandIn
from pytest_llmeval.core.settings.main import Settings
from pytest_llmeval.errors import StoredFileError
from pytest_llmeval.gate.baseline import BASELINE_SCHEMA, Baseline, BaselineEntry
from pytest_llmeval.gate.changes import ANY_MODEL, Policy
from pytest_llmeval.gate.metric_limits import Measure, built_in_metrics
from pytest_llmeval.gate.renames import Content, old_keys, under_new_keys
from pytest_llmeval.gate.selection import RemovedCases, has_left
from pytest_llmeval.system.files import folder_locked, write_atomically
from pytest_llmeval.system.serial import read_versioned, to_pretty_json

_GIT = "git:"


class BaselineStore:
    def __init__(self, project: Project, folder: str, working_folder: Path) -> None:
        self._project = project
        self._folder = project.root / folder
        self._working_folder = working_folder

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

    def load(self, name: str) -> Baseline:
        if name.startswith(_GIT):
            return _decode(self._from_git(name), name)
        path = self.path(name)
        shown = self._project.display(path)
        try:
            return _decode(path.read_bytes(), shown)
        except FileNotFoundError:
            others = sorted(file.stem for file in self._folder.glob("*.json"))
            known = f" There are: {', '.join(others)}." if others else ""
            raise StoredFileError(
                f"no baseline at {shown}. Make it with --save-baseline {name}.{known}"
            ) from None
        except OSError as error:
            raise StoredFileError(f"cannot read {shown}: {error.strerror}") from None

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

    def _from_git(self, name: str) -> bytes:
        (reference, path), root = self.locate(name), self._project.root.resolve()
        file = Path(os.path.relpath(path, root)).as_posix()
        command = ["git", "cat-file", "blob", f"{reference}:./{file}"]
        try:
            done = subprocess.run(command, cwd=root, capture_output=True)
        except OSError as error:
            raise StoredFileError(f"cannot run git to read {name}: {error.strerror}") from None
        if done.returncode:
            complaint = done.stderr.decode(errors="replace").strip()
            raise StoredFileError(
                f"cannot read {file} at {reference}: {complaint}\n"
                "Commit it there or, if a shallow clone lacks that branch, git fetch it."
            )
        return done.stdout

    def existing(self, name: str) -> Baseline | None:
        """What saving would update. One that cannot be read is an error, and is not overwritten."""
        return self.load(name) if self.path(name).exists() else None

    def save(self, name: str, run: Run) -> Baseline:
        if not run.info.completed:
            raise StoredFileError("the run is incomplete")
        if errors := sum(result.status == "error" for result in run.results):
            raise StoredFileError(f"{errors} of the cases ended in an error")
        baseline = Baseline.of(run)
        if not baseline.cases:
            raise StoredFileError("no case was checked")
        path = self.path(name)
        try:
            path.parent.mkdir(parents=True, exist_ok=True)
            # Two runs that each save a selection must both end up in it.
            with folder_locked(path.parent):
                baseline = self._over_the_old(name, baseline, run)
                drafts = Path(run.folder) if run.folder else None
                write_atomically(path, to_pretty_json(baseline.packed()), drafts=drafts)
        except OSError as error:
            raise StoredFileError(f"cannot write {path}: {error.strerror}") from None
        return baseline

    def _over_the_old(self, name: str, baseline: Baseline, run: Run) -> Baseline:
        if old := self.existing(name):
            old.refuse_stand_ins(run.info.stand_ins, name, "saved over")
            if kept := self._unselected(old, run):
                cases = sorted([*baseline.cases, *kept], key=lambda entry: entry.key)
                local_models = sorted({*old.local_models, *baseline.local_models})
                unfinished = {(entry.suite, entry.model) for entry in kept}
                earlier = [f for f in old.metrics if (f.suite, f.model) in unfinished]
                figures = {figure.key: figure for figure in (*earlier, *baseline.metrics)}
                metrics = [figures[key] for key in sorted(figures)]
                baseline = Baseline(BASELINE_SCHEMA, local_models, cases, metrics)
        return baseline

    def _unselected(self, old: Baseline, run: Run) -> list[BaselineEntry]:
        presence = RemovedCases(run, self._project, old.cases)
        ran = {result.key for result in run.results}
        left = {
            key: entry
            for key, entry in old.entries_for(run.models, run.results).items()
            if key not in ran and not presence.is_removed(entry, key[2])
        }
        if renamed := next((key for key, entry in left.items() if key != entry.key), None):
            raise StoredFileError(
                f"it is of {left[renamed].model}, and {renamed[2]} ran only some of its cases."
                " Run them all, or save under another name"
            )
        return list(left.values())


def _decode(data: bytes, file: str) -> Baseline:
    baseline = read_versioned(data, file, BASELINE_SCHEMA, Baseline)
    for (suite, case_id, _), count in Counter(entry.key for entry in baseline.cases).items():
        if count > 1:
            raise StoredFileError(
                f"{file}: corrupt, {suite}::{case_id} is in it {count} times, as after a merge that"
                " kept both sides. Restore it from git, or delete it and save it again."
            )
    return baseline.unpacked()


class GateConfig:
    def __init__(
        self,
        project: Project,
        settings: Settings,
        here: Path,
        baseline_name: str | None = None,
        save_name: str | None = None,
    ) -> None:
        self.project = project
        self.settings = settings
        self.here = here
        self.baselines = BaselineStore(project, settings.baselines_dir, here)
        self.baseline_name = baseline_name
        self.save_name = save_name
        self.measure: Measure = built_in_metrics
        """Where the project's own code is at hand, this is set to what knows its metrics too."""

    @cached_property
    def baseline(self) -> Baseline | None:
        return None if self.baseline_name is None else self.baselines.load(self.baseline_name)

    @cached_property
    def overwritten(self) -> Baseline | None:
        if self.save_name is None:
            return None
        self.refuse_among_cases(self.baselines.path(self.save_name))
        return self.baselines.existing(self.save_name)

    def refuse_among_cases(self, file: Path) -> None:
        if self.project.holds_cases(Path(os.path.normpath(file))):
            raise StoredFileError(
                f"the next run would take {self.project.display(file)} for a file of cases."
                " Choose a place outside their folder."
            )

    def policy(
        self, models: Collection[str], cases: Sequence[Content], files_read: Collection[str]
    ) -> Policy:
        """`cases` are all that those files hold, selected or not."""
        saved = self.baseline.entries_for(models) if self.baseline else {}
        entries = {(*key[:2], ANY_MODEL) if e.given else key: e for key, e in saved.items()}
        root, settings = self.project.root, self.settings
        tests = {key: entry for key, entry in entries.items() if entry.file.endswith(".py")}
        of_files = {key: entry for key, entry in entries.items() if key not in tests}
        renamed = old_keys(of_files, cases, lambda entry: has_left(entry, files_read, root))
        return Policy(
            self.baseline_name,
            under_new_keys(entries, renamed),
            self.save_name,
            settings.gate,
            settings.fail_on,
            {(key[2], *entry.fingerprint.content): entry for key, entry in tests.items()},
        )

    def refuse_stand_ins(self, stand_ins: Sequence[StandIn]) -> None:
        if self.baseline and self.baseline_name:
            self.baseline.refuse_stand_ins(stand_ins, self.baseline_name, "gated against")
        if self.overwritten and self.save_name:
            self.overwritten.refuse_stand_ins(stand_ins, self.save_name, "saved over")
