"""`tests` and `scenarios`, from YAML or CSV, as one list, and the vars of each."""

import csv
import difflib
import io
import itertools
import math
import re
from collections.abc import Collection, Iterator
from pathlib import Path
from typing import Any

from pytest_llmeval.core.node import Mistake, Node
from pytest_llmeval.promptfoo.importing.sources import (
    DATA_SUFFIXES,
    ImportLog,
    Sources,
    json_of,
    names_a_file,
    noting,
    present,
    unknown_keys,
    value_of,
)
from pytest_llmeval.promptfoo.importing.templates import Scope, has_open_tag
from pytest_llmeval.promptfoo.scripts import SCHEME, ScriptFile

MAX_CASES = 100_000
UNKNOWN = "7040704070407040"
"""Stands for a var that code will give. No filter of text changes digits."""

_TYPED = re.compile(r"((?:not-)?([a-z][\w-]*))(?:\((\d+(?:\.\d+)?)\))?(?::(.*))?", re.DOTALL)
_ALIASES = {"grade": "llm-rubric", "fn": "javascript", "eval": "javascript"}
_DEFAULT_THRESHOLDS = {"similar": "0.8", "levenshtein": "0.75", "latency": "0.75", "cost": "0.75"}
_OWN_THRESHOLD = re.compile(r"__config:__expected(\d*):threshold")
_KEYS = ("__description", "__threshold", "__providerOutput")

# A cell that starts with none of promptfoo's types is text for the answer to equal.
TYPES = """agent-rubric answer-relevance bleu classifier contains contains-all contains-any
    contains-html contains-json contains-sql contains-xml context-faithfulness context-recall
    context-relevance conversation-relevance cost equals factuality finish-reason g-eval gleu
    guardrails icontains icontains-all icontains-any is-html is-json is-refusal is-sql
    is-valid-function-call is-valid-openai-function-call is-valid-openai-tools-call is-xml
    javascript latency levenshtein llm-rubric meteor model-graded-closedqa model-graded-factuality
    moderation perplexity perplexity-score pi python regex rouge-l rouge-n rouge-s ruby
    search-rubric similar skill-used starts-with tool-call-f1 trace-error-spans trace-span-count
    trace-span-duration trajectory webhook word-count"""
_DECISIVE = (
    *("assert", "assertions", "defaultTest", "tests", "scenarios", "vars"),
    *("threshold", "options", "transform", "weight", "value"),
)


def stray_keys(node: Node, known: Collection[str], log: ImportLog) -> list[Mistake]:
    """Find the unknown keys that were meant to shape a verdict, and only note the others.

    promptfoo ignores them all, and so passes a test whose `assert` is misspelt.
    """
    losses = []
    for key, field in node.mapping().items():
        if key in known:
            continue
        kinds = (str(n.value).removeprefix("not-") for n in field.walk() if n.key == "type")
        meant = [name.lower() for name in _DECISIVE if name in known or name.startswith("assert")]
        is_misspelt = difflib.get_close_matches(key.lower(), meant, 1, 0.7)
        if is_misspelt or key.startswith("_") or any(kind in TYPES.split() for kind in kinds):
            losses.append(field.unknown_key(known))
        else:
            log.note(Node("", field.file, field.key_line), f'promptfoo ignores "{key}", as we do')
    return losses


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
            if names_a_script(node):
                sources.script(node)
                scope.values[name] = UNKNOWN
            else:
                scope.values[name] = _value(node, sources)
    for _ in range(3):
        for name, node in given.items():
            text = scope.values[name]
            if not isinstance(text, str) or text is UNKNOWN or has_open_tag(text):
                continue
            if scope.knows_all_of(text) or re.search(r"\{\{\s*env[.\[]", text):
                with noting(losses):
                    scope.values[name] = scope.render(text, node)
            else:
                scope.values[name] = _with_first_filled(text, node, scope)
    return scope


def names_a_script(var: Node) -> bool:
    """Whether code gives a var's value. TypeScript there is more often a sample to be read."""
    file = ScriptFile.named_in(var.text()) if names_a_file(var) else None
    return file is not None and not file.path.endswith("ts")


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
        return sources.media(path) or sources.text(path).strip()
    value = value_of(node)
    return value.removesuffix("\n") if isinstance(value, str) else "" if value is None else value


def read_rows(text: str, file: str) -> list[Node]:
    # Read by commas, a spreadsheet's semicolons would make one var of a row and its checks.
    delimiter = next((mark for mark in ",;\t" if mark in text.partition("\n")[0]), ",")
    reader, tests = csv.reader(io.StringIO(text), delimiter=delimiter), []
    try:
        header = [name.strip() for name in next(reader, [])]
        line = reader.line_num + 1
        for cells in reader:
            if cells and len(cells) != len(header):
                problem = f"{len(cells)} cells under {len(header)} headings"
                raise Mistake(file, line, problem, "Put quotes around a cell that holds a comma.")
            if cells:
                row = [Node(c, file, line, key=k) for k, c in zip(header, cells, strict=True)]
                tests.append(_test(row))
            line = reader.line_num + 1
    except csv.Error as error:
        raise Mistake(file, reader.line_num, f"not valid CSV: {error}") from None
    return tests


def _test(row: list[Node]) -> Node:
    test: dict[str, Node] = {}
    parts: dict[str, dict[str, Node]] = {"vars": {}, "options": {}, "metadata": {}}
    expected = [c for c in row if c.key.startswith("__expected") and str(c.value).strip()]
    assertions = [_assertion(cell) for cell in expected]
    for cell in row:
        key, own = cell.key, _OWN_THRESHOLD.fullmatch(cell.key)
        if not re.match(r"__|_(expected|threshold)", key):
            parts["vars"][key] = cell
        elif key.startswith("__expected") or not str(cell.value).strip():
            continue
        elif key in ("__prefix", "__suffix"):
            parts["options"][key[2:]] = cell
        elif key.startswith("__metadata:"):
            items = [cell.with_value(t.strip()) for t in re.split(r"(?<!\\),", cell.text())]
            is_list = key.endswith("[]")
            name = key.partition(":")[2].removesuffix("[]")
            parts["metadata"][name] = cell.with_value(items) if is_list else cell
        elif key == "__metric" or own:
            place = int(own[1] or 1) if own else 0
            for assertion in assertions[place - 1 : place] if own else assertions:
                assertion.mapping()["threshold" if own else "metric"] = cell
        else:
            test[key[2:] if key in _KEYS else key] = cell
    test |= {key: row[0].with_value(part) for key, part in parts.items()}
    return row[0].with_value(test | {"assert": row[0].with_value(assertions)})


def _assertion(cell: Node) -> Node:
    text = cell.text().strip()
    typed = _TYPED.fullmatch(text)
    fields: dict[str, str | None] = {"type": "equals", "value": text}
    if text.startswith(SCHEME) and (file := ScriptFile.named_in(text)):
        fields["type"] = "python" if file.is_python else "javascript"
    elif typed and typed[1] in _ALIASES and typed[4] is not None:
        fields = {"type": _ALIASES[typed[1]], "value": typed[4].strip()}
    elif typed and re.match(r"similar:(cosine|dot|euclidean)\b", text.removeprefix("not-")):
        fields = {"type": f"{typed[1]}:METRIC"}
    elif typed and typed[2] in TYPES.split():
        threshold = typed[3] or _DEFAULT_THRESHOLDS.get(typed[2])
        fields = {"type": typed[1], "value": (typed[4] or "").strip(), "threshold": threshold}
    given = {k: Node(v, cell.file, cell.line, key=k) for k, v in fields.items() if v}
    return cell.with_value(given)
