"""`report.html`: one file that works offline. Its script draws the cases from embedded JSON."""

from __future__ import annotations

import base64
import contextlib
import hashlib
import io
import itertools
from collections.abc import Callable, Iterator, Mapping
from pathlib import Path
from typing import TYPE_CHECKING, Any
from urllib.parse import urlencode

from pytest_llmeval.reports import sections
from pytest_llmeval.reports.overview import Overview
from pytest_llmeval.reports.page_data import PageData
from pytest_llmeval.reports.text import excerpt, visible
from pytest_llmeval.system.serial import to_json, well_formed

if TYPE_CHECKING:
    from jinja2 import BytecodeCache, Template

_DATA_HERE = "<!-- data -->"
_SCRIPTS = (
    *("dom.js", "address.js", "states.js", "diff.js", "labels.js", "answers.js", "sections.js"),
    *("panel.js", "cases.js", "history.js", "main.js"),
)
_FOLDER = Path(__file__).with_name("templates")


def render_html(overview: Overview) -> bytes:
    comparison, models, data = overview.comparison, overview.models, PageData(overview)
    style = source("report.css")
    script = "\n".join(['"use strict";', *map(source, _SCRIPTS)])
    dimensions = ("suite", "category", "difficulty", "tag", "field")
    page = template("report.html.j2", visible=visible, excerpt=excerpt, link=_link).render(
        verdict=overview.verdict,
        warnings=sections.warnings(overview),
        blamed=[] if overview.verdict.passed else overview.blamed,
        next_steps=list(sections.next_steps(comparison)),
        info=overview.run.info,
        several_models=len(models) > 1,
        baseline=comparison and comparison.baseline,
        changes=list(sections.changes_with_notes(overview)),
        history_note=comparison and comparison.history_note,
        accepted=len(data.accepted),
        leaderboard=list(sections.leaderboard(overview)),
        is_ranked=bool(overview.rankings),
        metrics=[*sections.metrics(overview), *sections.matrices(models, most_labels=30)],
        breakdowns=[*sections.breakdowns(models, dimensions), *sections.by_check(models)],
        details={
            "Repeats": list(sections.repeats(models)),
            "Cost and time": list(sections.costs(models)),
        },
        style=style,
        style_hash=policy_hash(style),
        script=script,
        script_hash=policy_hash(script),
        data=_DATA_HERE,
    )
    # The data is most of the page, and as text it would be copied many times.
    before, _, after = page.encode().rpartition(_DATA_HERE.encode())
    whole = io.BytesIO()
    whole.writelines(itertools.chain([before], _page_json(data), [after]))
    return whole.getvalue()


def _page_json(data: PageData) -> Iterator[bytes]:
    yield b'{"results":['
    for place, result in enumerate(data.results()):
        yield (b"," if place else b"") + embedded(result)
    yield b"]," + embedded(data.about_the_run())[1:]


def _link(filters: Mapping[str, str]) -> str:
    """The address at which the page's script shows these cases."""
    return "#" + urlencode({name: well_formed(value) for name, value in filters.items() if value})


def source(name: str, folder: Path = _FOLDER) -> str:
    return (folder / name).read_text("utf-8")


def template(name: str, folder: Path = _FOLDER, **filters: Callable[..., Any]) -> Template:
    # Imported late: workers load this module too, and write no report.
    import jinja2

    def compiled(cache: BytecodeCache | None) -> Template:
        environment = jinja2.Environment(
            loader=jinja2.FileSystemLoader(folder),
            bytecode_cache=cache,
            autoescape=name.endswith(".html.j2"),
            undefined=jinja2.StrictUndefined,
            trim_blocks=True,
            lstrip_blocks=True,
            keep_trailing_newline=True,
            optimized=False,
        )
        environment.filters.update(filters)
        return environment.get_template(name)

    # Compiling is a good part of a warm run. Jinja keeps its cache in a private temporary folder.
    with contextlib.suppress(OSError, RuntimeError, EOFError):
        if folder == _FOLDER:
            return compiled(jinja2.FileSystemBytecodeCache(pattern="llmeval-%s.cache"))
    return compiled(None)


def policy_hash(text: str) -> str:
    """How a Content-Security-Policy names one inline script or style."""
    return f"sha256-{base64.b64encode(hashlib.sha256(text.encode()).digest()).decode()}"


def embedded(value: object) -> bytes:
    """JSON for a script element. Without a "<", no text can end that."""
    return to_json(value).replace(b"<", b"\\u003c")
