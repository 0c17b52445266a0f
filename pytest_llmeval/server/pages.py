"""The server's two pages: the runs, and the API. Neither has a script."""

from __future__ import annotations

import base64
import hashlib
import json
from collections.abc import Mapping, Sequence
from typing import Any

import jinja2

from pytest_llmeval.reports.text import visible, visible_lines
from pytest_llmeval.server.jobs import ACTIVE
from pytest_llmeval.server.shapes import RunSummary

_LOADER = jinja2.PackageLoader("pytest_llmeval.server")
_TEMPLATES = jinja2.Environment(
    loader=_LOADER,
    autoescape=True,
    undefined=jinja2.StrictUndefined,
    trim_blocks=True,
    lstrip_blocks=True,
)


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
    style = _LOADER.get_source(_TEMPLATES, "pages.css")[0]
    digest = base64.b64encode(hashlib.sha256(style.encode()).digest()).decode()
    template = _TEMPLATES.get_template(f"{name}.html.j2")
    return template.render(style=style, style_hash=f"sha256-{digest}", **values)


def _type(schema: Mapping[str, Any]) -> str:
    """A JSON Schema in a few words."""
    if "$ref" in schema:
        return str(schema["$ref"]).rpartition("/")[2]
    if "enum" in schema:
        return " | ".join(map(json.dumps, schema["enum"]))
    if "anyOf" in schema:
        return " | ".join(map(_type, schema["anyOf"]))
    return f"{_type(schema['items'])}[]" if "items" in schema else str(schema.get("type", "any"))


_TEMPLATES.filters.update(visible=visible, visible_lines=visible_lines, type=_type)
