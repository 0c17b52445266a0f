"""The folder of a run, and its pages. Nothing in it is ever deleted."""

import contextlib
import os
import sys
from collections.abc import Iterator
from pathlib import Path
from typing import Any
from urllib.parse import quote

from pytest_llmeval.core.masking import mask_secrets
from pytest_llmeval.core.project import new_run_id
from pytest_llmeval.errors import SettingsError, StoredFileError
from pytest_llmeval.reports.diff import edit_script
from pytest_llmeval.reports.html import embedded, policy_hash, source, template
from pytest_llmeval.reports.text import visible_lines
from pytest_llmeval.system.files import (
    folder_locked,
    make_ignored_folder,
    would_be_lost,
    write_atomically,
)
from pytest_llmeval.system.serial import read_versioned, to_pretty_json, well_formed
from pytest_llmeval.tools.distill import wording
from pytest_llmeval.tools.distill.journal import now
from pytest_llmeval.tools.distill.summary import (
    BEST,
    CALLS,
    DETAIL,
    LOG,
    PAGE,
    SCHEMA,
    SUMMARY,
    Summary,
)
from pytest_llmeval.tools.distill.teacher import Skill

# The summary moves last: until it has, a run that is killed will take the move up again.
_OURS = ("SKILL_round_*.md", BEST, CALLS, DETAIL, LOG, PAGE, SUMMARY)
_PROGRESS_STEPS = 4

OVERVIEW = "overview.html"

_TEMPLATES = Path(__file__).with_name("templates")


class Folder:
    def __init__(self, path: Path, skill: Skill) -> None:
        self.path = path
        self._skill = skill

    @property
    def is_on_overview(self) -> bool:
        return _is_our_page(self.path.parent / OVERVIEW)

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
            if files := self._files():
                if not _is_our_page(self.path / PAGE):
                    raise would_be_lost(files[0])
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
        summary.error = mask_secrets(summary.error)
        self._write(SUMMARY, to_pretty_json(summary))
        self._write(PAGE, render_page(summary))

    def say(self, message: str) -> None:
        message = visible_lines(mask_secrets(message))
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


def _is_our_page(file: Path) -> bool:
    return file.is_file() and "· llmeval distill</title>".encode() in file.read_bytes()


def read_summary(file: Path) -> Summary:
    return read_versioned(file.read_bytes(), str(file), SCHEMA, Summary)


def render_page(summary: Summary) -> bytes:
    texts = []
    for ended in summary.rounds:
        label = f"Round {ended.round} · {ended.score:.3f}"
        mark = " · best" if ended.round == summary.best_round else ""
        texts.append({"id": str(ended.round), "label": label + mark, "text": ended.text})
        if ended.dropped_text:
            label = f"Round {ended.round} · its dropped rewrite"
            texts.append({"id": f"{ended.round}d", "label": label, "text": ended.dropped_text})
    data: dict[str, Any] = {
        "running": summary.state == "running",
        "best": summary.best_round,
        "texts": texts,
    }
    each = [entry["text"] for entry in texts]
    data["diffs"] = [[edit_script(old, new) for old in each[: n + 1]] for n, new in enumerate(each)]
    return _render(summary.skill, data, run=summary, runs=None)


def write_overview(folder: Path) -> Path:
    """Write one page of the runs in the folders right below `folder`."""
    files = [f for f in sorted(folder.glob(f"*/{SUMMARY}")) if SCHEMA.encode() in f.read_bytes()]
    if not files:
        raise StoredFileError(f"no run of llmeval distill is in a folder right below {folder}.")
    runs = [(f"./{quote(os.fsencode(f.parent.name))}/{PAGE}", read_summary(f)) for f in files]
    data = {"running": any(run.state == "running" for _, run in runs), "texts": []}
    if (folder / OVERVIEW).exists() and not _is_our_page(folder / OVERVIEW):
        raise would_be_lost(folder / OVERVIEW)
    write_atomically(folder / OVERVIEW, _render("Overview", data, run=None, runs=runs))
    return folder / OVERVIEW


def _render(title: str, data: dict[str, Any], **content: object) -> bytes:
    style = source("report.css") + source("distill.css", _TEMPLATES)
    scripts = (source("dom.js"), source("diff.js"), source("distill.js", _TEMPLATES))
    script = "\n".join(['"use strict";', *scripts])
    page = template("distill.html.j2", _TEMPLATES, visible=visible_lines).render(
        title=title,
        style=style,
        style_hash=policy_hash(style),
        script=script,
        script_hash=policy_hash(script),
        data=embedded(data).decode(),
        wording=wording,
        **content,
    )
    return well_formed(page).encode()
