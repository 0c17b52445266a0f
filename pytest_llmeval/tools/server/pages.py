"""The server's pages: the runs, forms that start one and compare two, and the API."""

import json
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

from pytest_llmeval.reports.html import policy_hash, source, template
from pytest_llmeval.reports.text import visible, visible_lines
from pytest_llmeval.system.text import plural
from pytest_llmeval.tools.server.jobs import ACTIVE
from pytest_llmeval.tools.server.shapes import RunSummary

_TEMPLATES = Path(__file__).with_name("templates")


def index(runs: Sequence[RunSummary], offset: int, most: int) -> str:
    return _page(
        "index",
        runs=runs[offset : offset + most],
        older=offset + most if offset + most < len(runs) else None,
        refresh=any(run.status in ACTIVE for run in runs),
    )


def start() -> str:
    return _page("start", script="\n".join([source("dom.js"), source("start.js", _TEMPLATES)]))


def compare(runs: Sequence[RunSummary], run_id: str | None) -> str:
    """Offer the finished runs. By default, one is compared with the last before it of its suite."""
    finished = [run for run in runs if run.status == "finished"]
    place = next((place for place, run in enumerate(finished) if run.run_id == run_id), 0)
    older = sorted(finished[place + 1 :], key=lambda run: run.suite != finished[place].suite)
    return _page("compare", runs=finished, later=run_id, earlier=older[0].run_id if older else None)


def docs(openapi: Mapping[str, Any]) -> str:
    return _page("docs", api=openapi)


def _page(name: str, script: str = "", refresh: bool = False, **values: object) -> str:
    style = source("pages.css", _TEMPLATES)
    filters: dict[str, Any] = {"visible": visible, "visible_lines": visible_lines, "type": _type}
    filters |= {"outcome": _outcome, "tone": _tone, "counted": _counted}
    return template(f"{name}.html.j2", _TEMPLATES, **filters).render(
        style=style,
        style_hash=policy_hash(style),
        script=script,
        script_hash=policy_hash(script),
        refresh=refresh,
        **values,
    )


def _outcome(run: RunSummary) -> str:
    if run.status != "finished" or run.passed is None:
        return run.status.capitalize()
    return run.verdict or ("Passed" if run.passed else "Failed")


def _tone(run: RunSummary) -> str:
    if not run.passed:
        return "" if run.passed is None else "bad"
    # Any other verdict that passes comes with a doubt, such as a stand-in model.
    return "good" if _outcome(run) in ("Passed", "Gate passed") else "warning"


def _counted(counts: Mapping[str, int]) -> str:
    return ", ".join(
        plural(count, status) if status == "error" else f"{count:,} {status}"
        for status, count in sorted(counts.items())
    )


def _type(schema: Mapping[str, Any]) -> str:
    """A JSON Schema in a few words."""
    if "$ref" in schema:
        return str(schema["$ref"]).rpartition("/")[2]
    if "enum" in schema:
        return " | ".join(map(json.dumps, schema["enum"]))
    if "anyOf" in schema:
        return " | ".join(map(_type, schema["anyOf"]))
    return f"{_type(schema['items'])}[]" if "items" in schema else str(schema.get("type", "any"))
