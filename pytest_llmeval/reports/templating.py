"""The files in `templates/`."""

from __future__ import annotations

from collections.abc import Callable
from pathlib import Path
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from jinja2 import Template

_FOLDER = Path(__file__).with_name("templates")


def source(name: str) -> str:
    return (_FOLDER / name).read_text("utf-8")


def template(name: str, **filters: Callable[..., Any]) -> Template:
    # Imported late: workers load this module too, and write no report.
    import jinja2

    environment = jinja2.Environment(
        autoescape=name.endswith(".html.j2"),
        undefined=jinja2.StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
        keep_trailing_newline=True,
        optimized=False,
    )
    environment.filters.update(filters)
    return environment.from_string(source(name))
