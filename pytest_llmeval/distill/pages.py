"""A run's page, and the overview of several. Each is one file that works offline."""

from __future__ import annotations

import base64
import hashlib
import os
from collections.abc import Sequence
from pathlib import Path
from typing import Any, NamedTuple
from urllib.parse import quote

from pytest_llmeval.distill import wording
from pytest_llmeval.distill.summary import PAGE, SCHEMA, SUMMARY, Summary
from pytest_llmeval.errors import StoredFileError
from pytest_llmeval.reports.templating import source, template
from pytest_llmeval.reports.text import visible_lines
from pytest_llmeval.serial import read_versioned, to_json, well_formed
from pytest_llmeval.system import write_atomically

OVERVIEW = "overview.html"

_TEMPLATES = Path(__file__).with_name("templates")
_LEFT, _RIGHT, _TOP, _BOTTOM = 56, 536, 28, 218


class Point(NamedTuple):
    x: float
    y: float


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
    data = {"running": summary.state == "running", "best": summary.best_round, "texts": texts}
    return _render(summary.skill, data, run=summary, runs=None)


def write_overview(folder: Path) -> Path:
    """Of the runs in the folders right below `folder`."""
    files = [f for f in sorted(folder.glob(f"*/{SUMMARY}")) if SCHEMA.encode() in f.read_bytes()]
    if not files:
        raise StoredFileError(f"no run of llmeval distill is in a folder right below {folder}.")
    runs = [(f"./{quote(os.fsencode(f.parent.name))}/{PAGE}", read_summary(f)) for f in files]
    data = {"running": any(run.state == "running" for _, run in runs), "texts": []}
    write_atomically(folder / OVERVIEW, _render("Overview", data, run=None, runs=runs))
    return folder / OVERVIEW


def _render(title: str, data: dict[str, Any], **content: object) -> bytes:
    style = source("report.css") + source(str(_TEMPLATES / "distill.css"))
    scripts = ("dom.js", "diff.js", str(_TEMPLATES / "distill.js"))
    script = "\n".join(['"use strict";', *map(source, scripts)])
    page = template(str(_TEMPLATES / "distill.html.j2"), visible=visible_lines).render(
        title=title,
        style=style,
        style_hash=_hash(style),
        script=script,
        script_hash=_hash(script),
        # Without a "<", no text can end the element that holds the data.
        data=to_json(data).replace(b"<", b"\\u003c").decode(),
        wording=wording,
        points=_points,
        height=_height,
        **content,
    )
    return well_formed(page).encode()


def _hash(text: str) -> str:
    return f"sha256-{base64.b64encode(hashlib.sha256(text.encode()).digest()).decode()}"


def _height(score: float) -> float:
    return round(_BOTTOM - score * (_BOTTOM - _TOP), 1)


def _points(history: Sequence[float]) -> list[Point]:
    step = (_RIGHT - _LEFT) / max(1, len(history) - 1)
    return [Point(round(_LEFT + n * step, 1), _height(score)) for n, score in enumerate(history)]
