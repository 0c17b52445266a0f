"""`report.html`: one file that works offline. Its script draws the page from embedded JSON."""

from __future__ import annotations

import base64
import contextlib
import hashlib
import io
import itertools
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import TYPE_CHECKING, Any

import msgspec
from msgspec import structs

from pytest_llmeval.core.request import Message, ToolCall
from pytest_llmeval.core.result import CaseResult, Key
from pytest_llmeval.gate.changes import CaseChange, Change
from pytest_llmeval.gate.compare import Comparison
from pytest_llmeval.reports.confusion import confusions
from pytest_llmeval.reports.diff import word_diff
from pytest_llmeval.reports.overview import ModelOverview, Overview, metric_rows
from pytest_llmeval.reports.tally import Tally
from pytest_llmeval.reports.terminal import CHANGE_TITLES, SHIFTS_NOTE
from pytest_llmeval.reports.text import visible
from pytest_llmeval.system.serial import to_json

if TYPE_CHECKING:
    from jinja2 import BytecodeCache, Template

_DATA_HERE = "<!-- data -->"
_SCRIPTS = (
    *("dom.js", "address.js", "states.js", "charts.js", "diff.js", "labels.js", "answers.js"),
    *("sections.js", "panel.js", "cases.js", "history.js", "main.js"),
)
_LONGEST_JSON_LINE = 160
# The page puts a count before each, and that may be 1.
_TITLES = CHANGE_TITLES | {Change.ERROR: "ended in an error", Change.HARD_FAIL: "hit a hard fail"}
_SAME = (Change.RENAMED, Change.CHECKS_CHANGED)
"""Changes that leave a case's verdict as it was."""
_NOT_SHOWN = {
    field.name: field.default
    for field in structs.fields(CaseResult)
    if field.name in ("fingerprint", "nodeid", "greedy", "messages")
}

_FOLDER = Path(__file__).with_name("templates")


def render_html(overview: Overview) -> bytes:
    comparison = overview.comparison
    style = source("report.css")
    script = "\n".join(['"use strict";', *map(source, _SCRIPTS)])
    page = template("report.html.j2", visible=visible).render(
        verdict=overview.verdict,
        gate_notes=_gate_notes(overview),
        info=overview.run.info,
        metrics=metric_rows(overview.run, comparison),
        confusions=confusions(overview.run.results),
        style=style,
        style_hash=policy_hash(style),
        script=script,
        script_hash=policy_hash(script),
        data=_DATA_HERE,
    )
    # The data is most of the page, and as text it would be copied many times.
    before, _, after = page.encode().rpartition(_DATA_HERE.encode())
    whole = io.BytesIO()
    whole.writelines(itertools.chain([before], _page_json(overview, comparison), [after]))
    return whole.getvalue()


def _page_json(overview: Overview, comparison: Comparison | None) -> Iterator[bytes]:
    """Write the page's data. A field that is added to `CaseResult` reaches it by itself."""
    yield embedded(_page_data(overview, comparison))[:-1] + b',"results":['
    for place, result in enumerate(overview.run.results):
        yield b"," * bool(place) + embedded(_result(result))
    yield b"]}"


def _result(result: CaseResult) -> CaseResult:
    """Make a result for the page. A user's data goes as text: JavaScript rounds long numbers."""
    shown: dict[str, Any] = dict(_NOT_SHOWN)
    if result.metadata:
        shown["metadata"] = _as_text(result.metadata)
    if result.trace:
        turns = [
            structs.replace(turn, tool_calls=tuple(map(_tool_call, turn.tool_calls)))
            for turn in result.trace.turns
        ]
        shown["trace"] = structs.replace(result.trace, turns=turns)
    return structs.replace(result, **shown)


def _tool_call(call: ToolCall) -> ToolCall:
    return structs.replace(call, arguments=_as_text(call.arguments), result=_as_text(call.result))


def _as_text(value: object) -> str:
    if isinstance(value, str):
        return value
    line = to_json(value)
    return (line if len(line) <= _LONGEST_JSON_LINE else msgspec.json.format(line)).decode()


def _page_data(overview: Overview, comparison: Comparison | None) -> dict[str, Any]:
    results, info = overview.run.results, overview.run.info
    # A long system prompt is stored once, however many cases share it.
    places: dict[Message, int] = {}
    conversations = [[places.setdefault(m, len(places)) for m in r.messages] for r in results]
    failing = {result.key for result in overview.verdict.failing}
    return {
        "run_id": info.run_id,
        "failing": [place for place, result in enumerate(results) if result.key in failing],
        "accepted": _accepted(overview, failing),
        "gate_notes": _gate_notes(overview),
        "ranking_notes": overview.ranking_notes,
        "about": {"commit": info.commit, "device": info.device, **info.versions},
        "models": [_model(model) for model in overview.models],
        "rankings": [
            {
                "finding": ranking.finding,
                "models": [_model(model) for model in ranking.models],
                "pairings": [str(pairing) for pairing in ranking.pairings],
            }
            for ranking in overview.rankings
        ],
        "gate": _gate(comparison) if comparison else None,
        "messages": list(places),
        "conversations": conversations,
    }


def _accepted(overview: Overview, failing: set[Key]) -> list[int]:
    """Find the places of the failures that the baseline has too, or is being saved with."""
    comparison = overview.comparison
    if comparison is None and not overview.run.info.saved_as:
        return []
    changed = [case for case in comparison.cases if case.change not in _SAME] if comparison else []
    others = failing | {case.key for case in changed}
    return [
        place
        for place, result in enumerate(overview.run.results)
        if result.status == "failed" and result.xfail is None and result.key not in others
    ]


def _model(model: ModelOverview) -> dict[str, Any]:
    repeats = model.repeats
    return {
        "name": model.name,
        "tally": _tally(model.tally),
        "groups": {
            dimension: [(name, _tally(tally)) for name, tally in groups.items()]
            for dimension, groups in model.groups.items()
        },
        "dimensions": list(model.dimensions.items()),
        "failure_tags": list(model.failure_tags.items()),
        "pass_at": list(repeats.pass_at.items()) if repeats else [],
        "flaky": len(repeats.flaky) if repeats else 0,
        "account": model.account,
        "cost": model.cost,
    }


def _tally(tally: Tally) -> dict[str, Any]:
    return {
        "passed": tally.passed,
        "attempted": tally.attempted,
        "errors": tally.errors,
        "rate": tally.pass_interval,
        "score": tally.score_interval,
    }


def _gate_notes(overview: Overview) -> list[str]:
    """Give the notes for the gate's card. If no case is to blame, they stay under the verdict."""
    return overview.comparison.notes if overview.comparison and overview.verdict.failing else []


def _gate(comparison: Comparison) -> dict[str, Any]:
    return {
        "baseline": comparison.baseline,
        "titles": {change.value: title for change, title in _TITLES.items()},
        "counts": comparison.counts,
        "shifts": comparison.shifts,
        "shifts_note": SHIFTS_NOTE,
        "blind_spots": [(spot.model, str(spot)) for spot in comparison.blind_spots_to_tell],
        "model_changed": comparison.model_changed,
        "history": comparison.history,
        "rerun": comparison.rerun,
        "accept": comparison.accept,
        "cannot_accept": comparison.cannot_accept,
        "cases": [
            _case_change(case)
            for case in comparison.cases
            if case.change is not Change.NOT_SELECTED
        ],
    }


def _case_change(case: CaseChange) -> dict[str, Any]:
    shown: dict[str, Any] = msgspec.to_builtins(structs.replace(case, output=None, nodeid=""))
    shown["titles"] = [_TITLES[kind] for kind in dict.fromkeys([case.change, *case.kinds])]
    if case.output_before is not None and case.output not in (None, case.output_before):
        pieces = word_diff(case.output_before, case.output or "")
        shown["diff"] = [(kind, len(text)) for kind, text in pieces]
    return shown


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
