"""The server's pages: the runs, forms that start one and compare two, and the API."""

import json
from collections.abc import Mapping, Sequence
from http import HTTPStatus
from pathlib import Path
from typing import Any

from pytest_llmeval.reports.html import policy_hash, source, template
from pytest_llmeval.reports.text import visible, visible_lines
from pytest_llmeval.system.text import listing, plural
from pytest_llmeval.tools.server.access import Refusal
from pytest_llmeval.tools.server.shapes import RunList, RunSummary

_TEMPLATES = Path(__file__).with_name("templates")


def index(listed: RunList, offset: int) -> str:
    end = offset + len(listed.runs)
    older = end if listed.runs and end < listed.total else None
    return _page("index", scripted=True, runs=listed.runs, older=older)


def start() -> str:
    return _page("start", scripted=True)


def compare(
    finished: Sequence[RunSummary], later: RunSummary | None, earlier: RunSummary | None
) -> str:
    """Offer the finished runs, and the two that are chosen, however old they are."""
    offered = {run.run_id: run for run in (*finished, later, earlier) if run}
    return _page("compare", scripted=True, runs=offered.values(), later=later, earlier=earlier)


def refusal(refused: Refusal) -> str:
    return _page("refusal", phrase=HTTPStatus(refused.status).phrase, cause=str(refused))


def with_link_back(report: bytes) -> bytes:
    """Add the link here, since a report's file is also read with no server."""
    return report.replace(b"<nav>", '<nav><a href="/">← Runs</a>'.encode(), 1)


def docs(openapi: Mapping[str, Any]) -> str:
    return _page("docs", api=openapi)


def _page(name: str, *, scripted: bool = False, **values: object) -> str:
    style = source("pages.css", _TEMPLATES)
    own = (source("api.js", _TEMPLATES), source(f"{name}.js", _TEMPLATES)) if scripted else ()
    script = "\n".join([source("dom.js"), *own]) if own else ""
    filters: dict[str, Any] = {"visible": visible, "visible_lines": visible_lines, "type": _type}
    filters |= {"outcome": _outcome, "tone": _tone, "counted": _counted, "suites": _suites}
    return template(f"{name}.html.j2", _TEMPLATES, **filters).render(
        style=style,
        style_hash=policy_hash(style),
        script=script,
        script_hash=policy_hash(script),
        **values,
    )


def _outcome(run: RunSummary) -> str:
    if run.status != "finished" or run.passed is None:
        return run.status.replace("-", " ").capitalize()
    return run.verdict or ("Passed" if run.passed else "Failed")


def _tone(run: RunSummary) -> str:
    if not run.passed:
        return "" if run.passed is None or run.status == "cancelled" else "bad"
    # Any other verdict that passes comes with a doubt, such as a stand-in model.
    return "good" if _outcome(run) in ("Passed", "Gate passed") else "warning"


def _suites(run: RunSummary) -> str:
    return run.suite or (listing(run.suites) if run.suites else "")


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
