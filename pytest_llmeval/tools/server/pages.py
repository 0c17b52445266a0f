"""The server's two pages: the runs, and the API. Neither has a script."""

import json
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

from pytest_llmeval.reports.html import policy_hash, source, template
from pytest_llmeval.reports.text import visible, visible_lines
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


def docs(openapi: Mapping[str, Any]) -> str:
    return _page("docs", api=openapi, refresh=False)


def _page(name: str, **values: object) -> str:
    style = source("pages.css", _TEMPLATES)
    filters: dict[str, Any] = {"visible": visible, "visible_lines": visible_lines, "type": _type}
    page = template(f"{name}.html.j2", _TEMPLATES, **filters)
    return page.render(style=style, style_hash=policy_hash(style), **values)


def _type(schema: Mapping[str, Any]) -> str:
    """A JSON Schema in a few words."""
    if "$ref" in schema:
        return str(schema["$ref"]).rpartition("/")[2]
    if "enum" in schema:
        return " | ".join(map(json.dumps, schema["enum"]))
    if "anyOf" in schema:
        return " | ".join(map(_type, schema["anyOf"]))
    return f"{_type(schema['items'])}[]" if "items" in schema else str(schema.get("type", "any"))
