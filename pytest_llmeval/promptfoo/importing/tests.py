"""A config's `tests` and `scenarios`, from YAML or CSV, each with its `defaultTest`."""

import csv
import difflib
import io
import re
from collections.abc import Collection, Iterator, Sequence
from fnmatch import fnmatchcase
from pathlib import Path
from typing import Any

from pytest_llmeval.core.node import Mistake, Node, noting
from pytest_llmeval.promptfoo.importing.sources import ImportLog, Sources, names_a_file
from pytest_llmeval.promptfoo.scripts import SCHEME, ScriptFile
from pytest_llmeval.promptfoo.values import json_of, present, value_of

_TYPED = re.compile(r"((?:not-)?([a-z][\w-]*))(?:\((\d+(?:\.\d+)?)\))?(?::(.*))?", re.DOTALL)
_ALIASES = {"grade": "llm-rubric", "fn": "javascript", "eval": "javascript"}
_DEFAULT_THRESHOLDS = {"similar": "0.8", "levenshtein": "0.75", "latency": "0.75", "cost": "0.75"}
_OWN_THRESHOLD = re.compile(r"__config:__expected(\d*):threshold")
_KEY_COLUMNS = ("__description", "__threshold", "__providerOutput")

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
_KEYS = ("description", "vars", "assert", "threshold", "options", "metadata", "prompts")
_KEYS_LOST = ("provider", "providers", "providerOutput", "assertScoringFunction")
_OPTIONS = (
    *("prefix", "suffix", "provider", "transform", "postprocess"),
    *("disableVarExpansion", "disableDefaultAsserts"),
)
_OPTIONS_LOST = ("transformVars", "storeOutputAs", "threshold", "factuality")
_IDLE_OPTIONS = ("runSerially", "disableConversationVar", "rubricPrompt")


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


class Test:
    """One test. Its `layers` are `defaultTest`, a scenario's config if any, and the test itself."""

    def __init__(self, layers: Sequence[Node], sources: Sources) -> None:
        self.node = layers[-1]
        self.losses: list[Mistake] = []
        self.fields: dict[str, Node] = {}
        self.options: dict[str, Node] = {}
        self.metadata: dict[str, Any] = {}
        self.vars: dict[str, Node] = {}
        self.assertions: list[Node] = []
        self.names: list[str] = []
        for place, layer in enumerate(layers):
            with noting(self.losses):
                self._add(layer, sources, is_default=not place)

    def _add(self, layer: Node, sources: Sources, *, is_default: bool) -> None:
        self.losses += stray_keys(layer, (*_KEYS, *_KEYS_LOST), sources.log)
        fields = present(layer)
        options = present(fields["options"]) if "options" in fields else {}
        for key in filter(_KEYS_LOST.__contains__, fields):
            self.losses.append(fields[key].mistake(f'a test\'s "{key}"'))
        for key in sorted(options.keys() - {*_OPTIONS, *_IDLE_OPTIONS}):
            loss = options[key].mistake(f'the option "{key}"')
            holds_checks = any(part.key == "assert" for part in options[key].walk())
            if holds_checks or difflib.get_close_matches(key, (*_OPTIONS, *_OPTIONS_LOST), 1, 0.7):
                self.losses.append(loss)
            else:  # promptfoo hands it to the provider, so it costs what a provider's option does.
                sources.log.lose(loss)
        self.fields |= fields
        self.options |= options
        if "disableDefaultAsserts" in options and options["disableDefaultAsserts"].flag():
            self.assertions = []
        for item in fields["assert"].items() if "assert" in fields else ():
            with noting(self.losses):
                self.assertions += sources.included(item).items() if names_a_file(item) else [item]
        if "metadata" in fields:
            self.metadata |= {key: value_of(n) for key, n in fields["metadata"].mapping().items()}
        own = _variables(fields["vars"], sources) if "vars" in fields else {}
        self.vars |= own
        if "assert" in own:
            self.losses.append(own["assert"].mistake('"assert" is under "vars"', "Indent it less."))
        first = next(iter(own.values()), None)
        if not is_default and "description" in fields:
            self.names.append(label(fields["description"]))
        elif not is_default and first and isinstance(first.value, str):
            self.names.append(label(first))  # A list gives each of its cases a name later.

    def is_for(self, prompt_labels: Sequence[str]) -> bool:
        if "prompts" not in self.fields:
            return True
        return any(
            fnmatchcase(name, str(wanted.value)) or name.startswith(f"{wanted.value}:")
            for wanted in self.fields["prompts"].items()
            for name in prompt_labels
        )

    def option(self, key: str) -> str:
        return label(self.options[key]) if key in self.options else ""


def read_tests(
    config: Node, sources: Sources, unread: list[Mistake], common: list[Mistake]
) -> list[Test]:
    """Read all the tests. `unread` gains what hides some, and `common` what may change any."""
    fields, empty = present(config), config.with_value({})
    default = empty
    with noting(common):
        default = sources.included(fields.get("defaultTest", empty))
    stacks = [[test] for test in _listed(fields.get("tests"), sources, unread)]
    if "scenarios" in fields:
        stacks += _scenarios(fields["scenarios"], sources, unread)
    if not stacks and not unread:
        stacks = [[empty]]
    return [Test([default, *stack], sources) for stack in stacks]


def _listed(node: Node | None, sources: Sources, losses: list[Mistake]) -> list[Node]:
    """Read the tests that are in place, and those in the files that it names."""
    tests = []
    for entry in node.items() if node else []:
        if isinstance(entry.value, dict) and "path" not in entry.value:
            tests.append(entry)
            continue
        with noting(losses):
            for path in sources.paths(entry.option("path")):
                with noting(losses):
                    tests += _tests_in(path, sources)
    return tests


def _tests_in(path: Path, sources: Sources) -> list[Node]:
    if path.suffix.lower() == ".csv":
        return _read_csv(sources.text(path), sources.display(path))
    return sources.document(path, with_references=True).items()


def _scenarios(node: Node, sources: Sources, losses: list[Mistake]) -> Iterator[list[Node]]:
    """Each test, under the entry of `config` that it is run with."""
    for entry in node.items():
        with noting(losses):
            for scenario in sources.included(entry).items():
                losses += scenario.unknown_keys(("description", "config", "tests"))
                tests = _listed(present(scenario).get("tests"), sources, losses)
                tests = tests or [scenario.with_value({})]
                for config in scenario.required("config").items():
                    yield from ([config, test] for test in tests)


def _variables(node: Node, sources: Sources) -> dict[str, Node]:
    if isinstance(node.value, dict):
        return node.value
    folder = (sources.folder / node.file).parent
    paths = [path for item in node.items() for path in sources.paths(item, folder)]
    return {name: n for path in paths for name, n in sources.document(path).mapping().items()}


def label(node: Node) -> str:
    if not isinstance(node.value, str):
        return json_of(node.as_typed())
    return Path(node.value).stem if names_a_file(node) else node.value


def _read_csv(text: str, file: str) -> list[Node]:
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
        elif key == "__metric":
            for assertion in assertions:
                assertion.fields["metric"] = cell
        elif own:
            place = int(own[1] or 1)
            for assertion in assertions[place - 1 : place]:
                assertion.fields["threshold"] = cell
        else:
            test[key[2:] if key in _KEY_COLUMNS else key] = cell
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
