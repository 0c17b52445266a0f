"""Write docs/reference.md from the code. Run it after changing a key, setting or command."""

import argparse
import ast
import inspect
import itertools
import json
from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import Any, get_args, get_origin

import msgspec
from msgspec import Struct, structs

from pytest_llmeval.checks import CHECKS
from pytest_llmeval.checks.matchers import matcher_schema
from pytest_llmeval.cli import build_parser
from pytest_llmeval.core.check import Check
from pytest_llmeval.core.settings.main import Settings
from pytest_llmeval.engine.builtins import builtin_registry
from pytest_llmeval.plugin.options import add_options

PAGE = Path(__file__).parent.parent / "docs" / "reference.md"

_OPENING = """\
# Reference

Generated from the code by `python scripts/generate_reference.py`. Do not edit it.
"""
_SETTINGS = """\
## Settings

Settings go in `[tool.llmeval]` of `pyproject.toml`, or at the top level of `llmeval.toml`, where
tables lose the `tool.llmeval.` prefix. Paths start from that file's folder. An unknown key is an
error.
"""


class _OptionCollector(argparse.ArgumentParser):
    """Takes the place of pytest's parser."""

    addoption = argparse.ArgumentParser.add_argument

    def getgroup(self, *_: str) -> "_OptionCollector":
        return self


def render() -> str:
    options: Any = _OptionCollector()
    add_options(options)
    parts = [
        _OPENING,
        *_case_keys(),
        _SETTINGS,
        *_settings(Settings, "tool.llmeval"),
        "## pytest options\n",
        _arguments(options),
        "## Commands\n",
        *_commands(build_parser()),
    ]
    return "\n".join(parts)


def _case_keys() -> Iterator[str]:
    keys = builtin_registry().keys.values()
    merges = {"replace": "", "append": "adds", "update": "merges"}
    yield "## Case keys\n"
    yield "A case's value replaces the one in `defaults`, unless it adds or merges.\n"
    rows = [(f"`{k.name}`", merges[k.merge], k.description) for k in keys if not k.of_a_check]
    yield _table(("Key", "`defaults`", "Meaning"), rows)
    yield "## Checks\n\nA lone value sets the first option.\n"
    options = {check.key: ", ".join(f"`{name}`" for name in _options(check)) for check in CHECKS}
    rows = [
        (f"`{k.name}`", merges[k.merge], options.get(k.name, ""), k.description)
        for k in keys
        if k.of_a_check
    ]
    yield _table(("Key", "`defaults`", "Options", "Meaning"), rows)


def _options(check: type[Check]) -> Iterable[str]:
    """The keys of its mapping form, without a matcher's own."""
    form, others = check.schema(), []
    while "properties" not in form:
        others += form.get("anyOf", ())
        form = others.pop(0)
    matcher = matcher_schema()["anyOf"][1]["properties"]
    return [name for name in form["properties"] if name not in matcher]


def _settings(kind: type[Struct], table: str) -> Iterator[str]:
    meanings, rows, nested = _attribute_docstrings(kind), [], []
    for field in structs.fields(kind):
        name = field.encode_name
        inner = next(filter(_is_table, (field.type, *get_args(field.type))), None)
        if inner is not None:
            suffix = ".NAME" if get_origin(field.type) is dict else ""
            nested += _settings(inner, f"{table}.{name}{suffix}")
        if field.name in meanings:
            rows.append((f"`{name}`", _default(field), meanings[field.name]))
        elif inner is None:
            raise SystemExit(f"{kind.__name__}.{field.name} needs a docstring below it")
    yield f"### `[{table}]`\n"
    if kind.__doc__:
        yield f"{inspect.cleandoc(kind.__doc__).splitlines()[0]}\n"
    yield _table(("Setting", "Default", "Meaning"), rows)
    yield from nested


def _is_table(kind: object) -> bool:
    return isinstance(kind, type) and issubclass(kind, Struct)


def _attribute_docstrings(kind: type) -> dict[str, str]:
    (definition,) = ast.parse(inspect.getsource(kind)).body
    assert isinstance(definition, ast.ClassDef)
    return {
        ast.unparse(field.target): ast.literal_eval(below.value)
        for field, below in itertools.pairwise(definition.body)
        if isinstance(field, ast.AnnAssign) and isinstance(below, ast.Expr)
    }


def _default(field: structs.FieldInfo) -> str:
    if field.required:
        return "required"
    value = field.default_factory() if field.default is msgspec.NODEFAULT else field.default
    return "unset" if value is None else f"`{json.dumps(value)}`"


def _commands(parser: argparse.ArgumentParser, name: str = "llmeval") -> Iterator[str]:
    yield f"### `{name}`\n\n{str(parser.description).strip()}\n"
    yield _arguments(parser)
    for action in parser._actions:
        if isinstance(action, argparse._SubParsersAction):
            for word, command in sorted(action.choices.items()):
                yield from _commands(command, f"{name} {word}")


def _arguments(parser: argparse.ArgumentParser) -> str:
    rows = []
    for action in parser._actions:
        if isinstance(action, argparse._HelpAction | argparse._SubParsersAction):
            continue
        named = action.metavar or "|".join(action.choices or ()) or action.dest.upper()
        value = "" if action.nargs == 0 else str(named)
        value += " ..." if action.nargs in ("*", "+") else ""
        usage = f"{', '.join(action.option_strings)} {value}".strip()
        rows.append((f"`{usage}`", action.help or ""))
    return _table(("Argument", "Meaning"), rows) if rows else ""


def _table(titles: tuple[str, ...], rows: Iterable[tuple[str, ...]]) -> str:
    def line(cells: Iterable[str]) -> str:
        return "| " + " | ".join(" ".join(c.split()).replace("|", r"\|") for c in cells) + " |\n"

    return line(titles) + "|---" * len(titles) + "|\n" + "".join(map(line, rows))


if __name__ == "__main__":
    PAGE.write_text(render(), "utf-8")
