"""A run's page, and the overview of several. Each is one file that works offline."""

from __future__ import annotations

import os
from collections.abc import Sequence
from pathlib import Path
from typing import Any, NamedTuple
from urllib.parse import quote

from pytest_llmeval.errors import StoredFileError
from pytest_llmeval.reports.diff import edit_script
from pytest_llmeval.reports.templating import embedded, policy_hash, source, template
from pytest_llmeval.reports.text import visible_lines
from pytest_llmeval.system.files import write_atomically
from pytest_llmeval.system.serial import read_versioned, well_formed
from pytest_llmeval.tools.distill import wording
from pytest_llmeval.tools.distill.summary import PAGE, SCHEMA, SUMMARY, Summary

OVERVIEW = "overview.html"

_TEMPLATES = Path(__file__).with_name("templates")
_LEFT, _RIGHT, _TOP, _BOTTOM = 56, 536, 28, 218


class ChartPoint(NamedTuple):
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
        points=_points,
        height=_height,
        **content,
    )
    return well_formed(page).encode()


def _height(score: float) -> float:
    return round(_BOTTOM - score * (_BOTTOM - _TOP), 1)


def _points(history: Sequence[float]) -> list[ChartPoint]:
    step = (_RIGHT - _LEFT) / max(1, len(history) - 1)
    return [
        ChartPoint(round(_LEFT + n * step, 1), _height(score)) for n, score in enumerate(history)
    ]
