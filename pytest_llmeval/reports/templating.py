"""What every page is made with: the files in a `templates/` folder, and data that stays data."""

from __future__ import annotations

import base64
import contextlib
import hashlib
from collections.abc import Callable
from pathlib import Path
from typing import TYPE_CHECKING, Any

from pytest_llmeval.system.serial import to_json

if TYPE_CHECKING:
    from jinja2 import BytecodeCache, Template

_FOLDER = Path(__file__).with_name("templates")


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
