"""Every file that is made from a finished run."""

from __future__ import annotations

from pathlib import Path

from pytest_llmeval.gate.compare import Comparison
from pytest_llmeval.reports.html import render_html
from pytest_llmeval.reports.leaderboard import leaderboard_files
from pytest_llmeval.reports.markdown import render_markdown
from pytest_llmeval.reports.overview import Overview
from pytest_llmeval.reports.transcripts import transcript_files
from pytest_llmeval.runs import write_file
from pytest_llmeval.serial import to_pretty_json


def write_reports(
    folder: Path, overview: Overview, comparison: Comparison | None, *, per_example: bool = False
) -> None:
    documents = leaderboard_files(overview, per_example=per_example)
    if comparison is not None:
        documents["regression.json"] = comparison
    for name, document in documents.items():
        write_file(folder / name, to_pretty_json(document))
    write_file(folder / "report.md", render_markdown(overview, comparison).encode())
    write_file(folder / "report.html", render_html(overview, comparison))
    for name, page in transcript_files(overview.run).items():
        write_file(folder / name, page.encode())
