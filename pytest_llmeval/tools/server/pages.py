"""The server's pages: the runs, forms that start one and compare two, and the API."""

import json
from collections.abc import Mapping
from http import HTTPStatus
from pathlib import Path
from typing import Annotated, Any

from fastapi import APIRouter, Query, Request
from fastapi.responses import HTMLResponse

from pytest_llmeval.reports.html import page
from pytest_llmeval.system.text import listing, plural
from pytest_llmeval.tools.server.history import History
from pytest_llmeval.tools.server.shapes import RunSummary

Offset = Annotated[int, Query(ge=0)]

RUNS_ON_A_PAGE = 100
_TEMPLATES = Path(__file__).with_name("templates")


def routes(history: History) -> APIRouter:
    pages = APIRouter()

    @pages.get("/")
    def index(offset: Offset = 0) -> HTMLResponse:
        listed = history.runs(offset, RUNS_ON_A_PAGE)
        end = offset + len(listed.runs)
        older = end if listed.runs and end < listed.total else None
        return HTMLResponse(_page("index", runs=listed.runs, older=older))

    @pages.get("/start")
    def start() -> HTMLResponse:
        return HTMLResponse(_page("start"))

    @pages.get("/compare")
    def compare(run: str | None = None, baseline: str | None = None) -> HTMLResponse:
        if run and baseline:
            return _with_link_back(history.compared_report(run, baseline))
        finished = [
            each for each in history.runs(0, RUNS_ON_A_PAGE).runs if each.status == "finished"
        ]
        later = history.summary(run) if run else next(iter(finished), None)
        earlier = history.likely_baseline(later) if later else None
        # The two that are chosen are offered however old they are.
        offered = {each.run_id: each for each in (*finished, later, earlier) if each}
        return HTMLResponse(_page("compare", runs=offered.values(), later=later, earlier=earlier))

    @pages.get("/docs")
    def docs(request: Request) -> HTMLResponse:
        return HTMLResponse(_page("docs", api=request.app.openapi(), type_of=_type))

    @pages.get("/runs/{run_id}/report.html")
    def report(run_id: str) -> HTMLResponse:
        return _with_link_back(history.report(run_id))

    return pages


def refusal(status: int, cause: str) -> bytes:
    return _page("refusal", phrase=HTTPStatus(status).phrase, cause=cause)


def _with_link_back(report: bytes) -> HTMLResponse:
    """Add the link here, since a report's file is also read with no server."""
    return HTMLResponse(report.replace(b"<nav>", '<nav><a href="/">← Runs</a>'.encode(), 1))


def _page(name: str, **values: Any) -> bytes:
    words = {"outcome": _outcome, "counted": _counted, "listing": listing}
    return page(_TEMPLATES / f"{name}.html.j2", ["server.js"], (), **words, **values)


def _outcome(run: RunSummary) -> tuple[str, str]:
    """A run's verdict or status, and its tone."""
    title = run.status.replace("-", " ").capitalize()
    if run.status == "finished" and run.passed is not None:
        title = run.verdict or ("Passed" if run.passed else "Failed")
    if run.passed is None or run.status == "cancelled":
        return title, "neutral"
    if not run.passed:
        return title, "bad"
    # Any other verdict that passes comes with a doubt, such as a stand-in model.
    return title, "good" if title in ("Passed", "Gate passed") else "warning"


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
