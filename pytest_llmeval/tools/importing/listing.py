"""`tests` and `scenarios` as one list, and the vars of each."""

from __future__ import annotations

import itertools
import math
import re
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from pytest_llmeval.core.node import Mistake, Node
from pytest_llmeval.tools.importing.log import ImportLog, noting, unknown_keys
from pytest_llmeval.tools.importing.sources import DATA_SUFFIXES, SCHEME, Sources, names_a_file
from pytest_llmeval.tools.importing.tables import read_rows
from pytest_llmeval.tools.importing.templates import Scope, has_open_tag
from pytest_llmeval.tools.importing.values import json_of, present, value_of

MAX_CASES = 100_000


def read_tests(node: Node, sources: Sources, losses: list[Mistake]) -> list[Node]:
    """Read the tests that are in place, and those in the files that it names."""
    tests = []
    for entry in node.items():
        if isinstance(entry.value, dict) and "path" not in entry.value:
            tests.append(entry)
            continue
        with noting(losses):
            name = entry.required("path") if isinstance(entry.value, dict) else entry
            for path in sources.paths(name):
                with noting(losses):
                    tests += _tests_in(path, sources)
    return tests


def _tests_in(path: Path, sources: Sources) -> list[Node]:
    if path.suffix.lower() == ".csv":
        return read_rows(sources.text(path), sources.display(path))
    return sources.document(path, with_references=True).items()


def read_scenarios(node: Node, sources: Sources, losses: list[Mistake]) -> Iterator[list[Node]]:
    """Each test, under the entry of `config` that it is run with."""
    for entry in node.items():
        with noting(losses):
            for scenario in sources.included(entry).items():
                losses += unknown_keys(scenario, ("description", "config", "tests"))
                given = present(scenario).get("tests", scenario.with_value([]))
                tests = read_tests(given, sources, losses) or [scenario.with_value({})]
                for config in scenario.required("config").items():
                    yield from ([config, test] for test in tests)


def variables(node: Node, sources: Sources) -> dict[str, Node]:
    if isinstance(node.value, dict):
        return node.value
    folder = (sources.folder / node.file).parent
    paths = [path for item in node.items() for path in sources.paths(item, folder)]
    return {name: n for path in paths for name, n in sources.document(path).mapping().items()}


def combinations(
    given: dict[str, Node], sources: Sources, *, expand: bool
) -> list[tuple[dict[str, Node], list[str]]]:
    """The vars of each case, and the values that tell it from the others."""
    options = {name: _options(n, sources) if expand else [n] for name, n in given.items()}
    if math.prod(map(len, options.values())) > MAX_CASES:
        longest = given[max(options, key=lambda name: len(options[name]))]
        raise longest.mistake(f"the lists in vars make more than {MAX_CASES:,} cases")
    varying = [name for name, values in options.items() if len(values) > 1]
    chosen = (dict(zip(options, row, strict=True)) for row in itertools.product(*options.values()))
    return [(row, [label(row[name]) for name in varying]) for row in chosen]


def label(node: Node) -> str:
    if not isinstance(node.value, str):
        return json_of(node.as_typed())
    return Path(node.value).stem if names_a_file(node) else node.value


def _options(node: Node, sources: Sources) -> list[Node]:
    """List a var's alternatives. Only a list that starts with text is such a list."""
    if names_a_file(node) and re.search(r"[*?]", node.text()):
        return [node.with_value(SCHEME + sources.display(path)) for path in sources.paths(node)]
    is_list = isinstance(node.value, list) and node.value
    return node.items() if is_list and isinstance(value_of(node.items()[0]), str) else [node]


def scope_of(
    given: dict[str, Node], sources: Sources, log: ImportLog, losses: list[Mistake]
) -> Scope:
    """Make a case's vars, with files read, and with those filled in that name other vars."""
    scope = Scope(dict.fromkeys(given, ""), log)
    for name, node in given.items():
        with noting(losses):
            scope.values[name] = _value(node, sources)
    for _ in range(3):
        for name, node in given.items():
            text = scope.values[name]
            if not isinstance(text, str) or has_open_tag(text):
                continue
            if scope.knows_all_of(text) or re.search(r"\{\{\s*env[.\[]", text):
                with noting(losses):
                    scope.values[name] = scope.render(text, node)
            else:
                scope.values[name] = _with_first_filled(text, node, scope)
    return scope


def _with_first_filled(text: str, node: Node, scope: Scope) -> str:
    """Fill in names up to the first that is no var, where promptfoo stops."""
    first = re.search(r"\{\{\s*(\w+)\s*\}\}", text)
    if not first or first[1] not in scope.values:
        return text
    return text[: first.start()] + scope.render(first[0], node) + text[first.end() :]


def _value(node: Node, sources: Sources) -> Any:
    if names_a_file(node) or str(node.value).startswith("package:"):
        path = sources.path(node)
        if path.suffix in DATA_SUFFIXES and path.suffix != ".json":
            return json_of(value_of(sources.document(path)))
        return sources.text(path).strip()
    value = value_of(node)
    return value.removesuffix("\n") if isinstance(value, str) else "" if value is None else value
