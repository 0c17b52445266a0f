"""The folder of a run. Nothing in it is ever deleted."""

from __future__ import annotations

import contextlib
import sys
from collections.abc import Iterator
from pathlib import Path

from pytest_llmeval.core.project import new_run_id
from pytest_llmeval.errors import SettingsError
from pytest_llmeval.reports.text import visible_lines
from pytest_llmeval.system.files import make_ignored_folder, write_atomically
from pytest_llmeval.system.locks import folder_locked
from pytest_llmeval.system.serial import to_pretty_json
from pytest_llmeval.tools.distill.journal import now
from pytest_llmeval.tools.distill.pages import OVERVIEW, read_summary, render_page
from pytest_llmeval.tools.distill.skill import Skill
from pytest_llmeval.tools.distill.summary import BEST, CALLS, DETAIL, LOG, PAGE, SUMMARY, Summary

# The summary moves last: until it has, a run that is killed will take the move up again.
_OURS = ("SKILL_round_*.md", BEST, CALLS, DETAIL, LOG, PAGE, SUMMARY)
_PROGRESS_STEPS = 4


class Folder:
    def __init__(self, path: Path, skill: Skill) -> None:
        self.path = path
        self._skill = skill

    @property
    def is_on_overview(self) -> bool:
        return (self.path.parent / OVERVIEW).is_file()

    @contextlib.contextmanager
    def claimed(self) -> Iterator[None]:
        make_ignored_folder(self.path)
        if any(file.samefile(self._skill.file) for file in self._files()):
            raise SettingsError(
                f"{self._skill.file} is a result in {self.path}. Give another --out."
            )
        with folder_locked(self.path, wait=False) as ours:
            if not ours:
                fix = "Wait for it, or give another --out."
                raise SettingsError(f"another run is at work in {self.path}. {fix}")
            yield

    def resumed(self, fresh: Summary) -> Summary:
        """The run that is here, if it had the same inputs. Any other is put aside."""
        if not (self.path / SUMMARY).exists():
            if self._files():
                self._put_aside(f"there is no {SUMMARY}")
            return fresh
        earlier = read_summary(self.path / SUMMARY)
        changed = [key for key, was in earlier.inputs.items() if fresh.inputs.get(key) != was]
        if changed:
            # The files of the rubrics are named after the skill and the suite.
            named = [key for key in changed if key != "rubrics"] or changed
            self._put_aside(f"the {' and the '.join(named)} changed")
            return fresh
        self.say(f"resuming, with {len(earlier.rounds)} of its rounds done")
        earlier.state, earlier.stop_reason, earlier.error = "running", None, None
        earlier.gain, earlier.overfitted, earlier.notes = None, False, fresh.notes
        return earlier

    def save(self, summary: Summary) -> None:
        summary.updated = now()
        for ended in summary.rounds:
            self._write(f"SKILL_round_{ended.round}.md", self._skill.with_text(ended.text))
        if summary.best_round:
            self._write(BEST, self._skill.with_text(summary.rounds[summary.best_round - 1].text))
        self._write(SUMMARY, to_pretty_json(summary))
        self._write(PAGE, render_page(summary))

    def say(self, message: str) -> None:
        message = visible_lines(message)
        if sys.stderr.isatty():
            print("\r\x1b[K", end="", file=sys.stderr, flush=True)
        print(message, flush=True)
        with (self.path / LOG).open("a", encoding="utf-8") as log:
            print(now(), message, file=log)

    def progress(self, label: str, done: int, total: int) -> None:
        """A bar in a terminal, and a few lines anywhere else."""
        if sys.stderr.isatty():
            bar = ("#" * (20 * done // total)).ljust(20, ".")
            print(f"\r\x1b[K{label} [{bar}] {done}/{total}", end="", file=sys.stderr, flush=True)
        elif done == total or done % max(5, total // _PROGRESS_STEPS) == 0:
            print(f"  {label}: {done}/{total}", file=sys.stderr, flush=True)

    def _write(self, name: str, data: bytes) -> None:
        if not (file := self.path / name).exists() or file.read_bytes() != data:
            write_atomically(file, data)

    def _files(self) -> list[Path]:
        return [file for pattern in _OURS for file in self.path.glob(pattern)]

    def _put_aside(self, why: str) -> None:
        aside = self.path / "earlier" / new_run_id()
        aside.mkdir(parents=True)
        for file in self._files():
            file.rename(aside / file.name)
        self.say(f"starting anew, since {why}. The earlier results are in {aside}")
