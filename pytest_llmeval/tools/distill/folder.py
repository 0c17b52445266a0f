"""The folder of a run, and its pages. Nothing in it is ever deleted."""

import contextlib
import os
import sys
from collections.abc import Iterator
from pathlib import Path
from urllib.parse import quote

from pytest_llmeval.core.masking import mask_secrets
from pytest_llmeval.core.project import new_run_id
from pytest_llmeval.errors import SettingsError, StoredFileError
from pytest_llmeval.reports.blocks import Cell, Row, Table, name
from pytest_llmeval.reports.diff import edit_script
from pytest_llmeval.reports.html import page
from pytest_llmeval.reports.text import Tone, visible_lines
from pytest_llmeval.runs.folder import now
from pytest_llmeval.system.files import (
    folder_locked,
    make_ignored_folder,
    would_be_lost,
    write_atomically,
)
from pytest_llmeval.system.serial import read_versioned, to_json, to_pretty_json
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
_OVERVIEW = "overview.html"
_TEMPLATE = Path(__file__).with_name("templates") / "distill.html.j2"
_TONES: dict[str, Tone] = {
    **dict.fromkeys(("proven gain", "kept"), "good"),
    **dict.fromkeys(("no proven gain", "interrupted", "dropped"), "warning"),
    **dict.fromkeys(("proven loss", "failed", "restored"), "bad"),
}


class Folder:
    def __init__(self, path: Path, skill: Skill, shelf: Path) -> None:
        """The runs right below `shelf` always share an overview."""
        self.path = path
        self._skill = skill
        self._shelf = shelf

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
        earlier = _read_summary(self.path / SUMMARY)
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
        if summary.rounds:
            self._write(BEST, self._skill.with_text(summary.best.text))
        summary.error = mask_secrets(summary.error)
        self._write(SUMMARY, to_pretty_json(summary))
        self._write(PAGE, _page_of(summary))
        if self.path.parent == self._shelf or _is_our_page(self.path.parent / _OVERVIEW):
            # A neighbour's broken summary must not end this run.
            with contextlib.suppress(StoredFileError, OSError):
                write_overview(self.path.parent)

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
        file = self.path / name
        if not file.exists() or file.read_bytes() != data:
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


def _read_summary(file: Path) -> Summary:
    return read_versioned(file.read_bytes(), str(file), SCHEMA, Summary)


def _page_of(run: Summary) -> bytes:
    rows: list[Row] = []
    texts = []
    for ended in run.rounds:
        outcome = Cell(ended.outcome, _TONES.get(ended.outcome, "plain"))
        rows.append([f"{ended.round}", f"{ended.score:.3f}", outcome, Cell(ended.why, "quiet")])
        label = f"Round {ended.round} · {ended.score:.3f}"
        mark = " · best" if ended is run.best else ""
        texts.append({"id": str(ended.round), "label": label + mark, "text": ended.text})
        if ended.dropped_text:
            label = f"Round {ended.round} · its dropped rewrite"
            texts.append({"id": f"{ended.round}d", "label": label, "text": ended.dropped_text})
    each = [entry["text"] for entry in texts]
    diffs = [[edit_script(old, new) for old in each[: n + 1]] for n, new in enumerate(each)]
    data = to_json({"best": run.best_round, "texts": texts, "diffs": diffs})
    table = Table.of(["round", "score", "rewrite", ""], rows, text_columns=4)
    tone = _TONES.get(run.verdict, "neutral")
    return page(_TEMPLATE, ["distill.js"], [data], run=run, runs=[run], tone=tone, table=table)


def write_overview(folder: Path) -> Path:
    """Write one page of the runs in the folders right below `folder`."""
    files = [f for f in sorted(folder.glob(f"*/{SUMMARY}")) if SCHEMA.encode() in f.read_bytes()]
    if not files:
        raise StoredFileError(f"no run of llmeval distill is in a folder right below {folder}.")
    overview = folder / _OVERVIEW
    if overview.exists() and not _is_our_page(overview):
        raise would_be_lost(overview)
    runs = list(map(_read_summary, files))
    header = ["skill", "student", "teacher", "original", "peak", "round", "held-out gain"]
    table = Table.of([*header, "verdict", "", "cost"], map(_overview_row, files, runs), 3)
    write_atomically(overview, page(_TEMPLATE, ["distill.js"], run=None, runs=runs, table=table))
    return overview


def _overview_row(file: Path, run: Summary) -> Row:
    link = f"./{quote(os.fsencode(file.parent.name))}/{PAGE}"
    who = [name(run.skill, link), *(name(run.models.get(r, "")) for r in ("student", "teacher"))]
    scores = [f"{run.rounds[0].score:.3f}", f"{run.best.score:.3f}"] if run.rounds else ["–", "–"]
    best = f"{run.best_round or 0} of {len(run.rounds)}"
    gain = Cell(f"{run.gain.change.value:+.3f}", interval=run.gain.interval) if run.gain else "–"
    verdict = Cell(run.verdict, _TONES.get(run.verdict, "plain"))
    flags = Cell(", ".join(flag.partition(":")[0] for flag in run.flags), "warning")
    return [*who, *scores, best, gain, verdict, flags, run.price]
