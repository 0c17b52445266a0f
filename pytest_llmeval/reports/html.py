"""`report.html`: one file that works offline. Its script draws the page from embedded JSON."""

from __future__ import annotations

import io
import itertools
from collections.abc import Iterator
from typing import Any

import msgspec
from msgspec import structs

from pytest_llmeval.core.request import Message
from pytest_llmeval.core.result import CaseResult
from pytest_llmeval.gate.changes import Change
from pytest_llmeval.gate.compare import CaseChange, Comparison
from pytest_llmeval.reports.diff import edit_script
from pytest_llmeval.reports.gate_summary import CHANGE_TITLES
from pytest_llmeval.reports.metrics import metric_rows
from pytest_llmeval.reports.overview import ModelOverview, Overview
from pytest_llmeval.reports.tally import Tally
from pytest_llmeval.reports.templating import embedded, policy_hash, source, template
from pytest_llmeval.reports.text import visible

_DATA_HERE = "<!-- data -->"
_SCRIPTS = ("dom.js", "charts.js", "diff.js", "panel.js", "cases.js", "main.js")
_NOT_SHOWN = {
    field.name: field.default
    for field in structs.fields(CaseResult)
    if field.name in ("fingerprint", "nodeid", "greedy", "messages")
}


def render_html(overview: Overview) -> bytes:
    comparison = overview.comparison
    style = source("report.css")
    script = "\n".join(['"use strict";', *map(source, _SCRIPTS)])
    page = template("report.html.j2", visible=visible).render(
        verdict=overview.verdict,
        info=overview.run.info,
        metrics=metric_rows(overview.run, comparison),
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
        yield b"," * bool(place) + embedded(structs.replace(result, **_NOT_SHOWN))
    yield b"]}"


def _page_data(overview: Overview, comparison: Comparison | None) -> dict[str, Any]:
    results, info = overview.run.results, overview.run.info
    # A long system prompt is stored once, however many cases share it.
    places: dict[Message, int] = {}
    conversations = [[places.setdefault(m, len(places)) for m in r.messages] for r in results]
    return {
        "about": {"commit": info.commit, "device": info.device, **info.versions},
        "models": [_model(model) for model in overview.models],
        "pairings": [str(pairing) for pairing in overview.pairings],
        "gate": _gate(comparison) if comparison else None,
        "messages": list(places),
        "conversations": conversations,
    }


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


def _gate(comparison: Comparison) -> dict[str, Any]:
    return {
        "baseline": comparison.baseline,
        "titles": {change.value: title for change, title in CHANGE_TITLES.items()},
        "counts": comparison.counts,
        "shifts": comparison.shifts,
        "blind_spots": [(spot.model, str(spot)) for spot in comparison.blind_spots],
        "model_changed": comparison.model_changed,
        "rerun": comparison.rerun,
        "accept": comparison.accept,
        "cases": [
            _case_change(case)
            for case in comparison.cases
            if case.change is not Change.NOT_SELECTED
        ],
    }


def _case_change(case: CaseChange) -> dict[str, Any]:
    shown: dict[str, Any] = msgspec.to_builtins(structs.replace(case, output=None, nodeid=""))
    if case.output_before is not None and case.output not in (None, case.output_before):
        shown["diff"] = edit_script(case.output_before, case.output or "")
    return shown
