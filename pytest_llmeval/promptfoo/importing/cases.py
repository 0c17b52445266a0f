"""One test under one prompt, as a case for each combination of its vars."""

import itertools
import math
import re
from collections.abc import Iterator
from typing import Any

from msgspec import Struct

from pytest_llmeval.core.node import Mistake, Node, noting
from pytest_llmeval.loading.diagnostics import as_it_stands
from pytest_llmeval.promptfoo.importing.assertions import Reader, graded_keys
from pytest_llmeval.promptfoo.importing.prompts import NO_PROMPT, UNWRITTEN, Prompt, said
from pytest_llmeval.promptfoo.importing.providers import Providers
from pytest_llmeval.promptfoo.importing.sources import (
    DATA_SUFFIXES,
    ImportLog,
    Sources,
    names_a_file,
    slug,
)
from pytest_llmeval.promptfoo.importing.templates import (
    Scope,
    has_open_tag,
    literal,
    without_templates,
)
from pytest_llmeval.promptfoo.importing.tests import Test, label
from pytest_llmeval.promptfoo.inputs import FROM_SCRIPT
from pytest_llmeval.promptfoo.scripts import SCHEME, ScriptFile
from pytest_llmeval.promptfoo.values import json_of, names_only, value_of

MAX_CASES = 100_000
UNKNOWN = "7040704070407040"
"""Stands for a var that code will give. No filter of text changes digits."""


class Draft(Struct):
    """A case before it has an id of its own."""

    name: str
    keys: dict[str, Any]
    losses: list[Mistake]
    node: Node


def drafts(test: Test, prompt: Prompt, sources: Sources, providers: Providers) -> Iterator[Draft]:
    losses = [*prompt.losses, *test.losses]
    rows: list[tuple[dict[str, Node], list[str]]] = [({}, [])]
    with noting(losses):
        expand = test.option("disableVarExpansion").lower() != "true"
        rows = _combinations(test.vars, sources, expand=expand)
    for given, differences in rows:
        parts = [slug(" ".join(test.names)), *(slug(text, 24) for text in differences)]
        own = list(losses)
        scope = _scope_of(given, sources, own)
        keys = _keys(test, prompt, Reader(sources, providers, scope, test.options), given, own)
        yield Draft("-".join(filter(None, parts)), keys, own, test.node)


def _keys(
    test: Test, prompt: Prompt, reader: Reader, given: dict[str, Node], losses: list[Mistake]
) -> dict[str, Any]:
    dialogue: dict[str, Any] = {"prompt": UNWRITTEN}
    checks: dict[str, Any] = {}
    with noting(losses):
        dialogue = _dialogue(test, prompt, reader.scope, reader.sources.log)
    with noting(losses):
        checks = graded_keys(test.assertions, test.fields.get("threshold"), reader, losses)
    if not checks.keys() - {"min_score"} and not losses:
        checks = {"review": True}
    values = {
        name: {FROM_SCRIPT: reader.sources.script(given[name])} if value is UNKNOWN else value
        for name, value in reader.scope.values.items()
    }
    keys = dialogue | checks
    keys = keys | {"vars": values} if values else without_templates(keys)
    _keep_messages_as_they_stand(keys, values)
    if UNKNOWN in json_of(keys):
        losses.append(test.node.mistake("a var from code, where its value is needed to import"))
    metadata = test.metadata
    description = label(test.fields["description"]) if "description" in test.fields else ""
    if slug(description) != slug(description, 1000):  # Or else the id says it all.
        metadata = {"description": description} | metadata
    return keys | {"metadata": metadata} if metadata else keys


def _dialogue(test: Test, prompt: Prompt, scope: Scope, log: ImportLog) -> dict[str, Any]:
    text, prefix, suffix = prompt.text, test.option("prefix"), test.option("suffix")
    if prompt.script and (prefix or suffix):
        raise test.node.mistake("a prefix or suffix around a prompt that code writes")
    if prompt.script:
        return {"prompt": prompt.script}
    first = next((n for n, v in scope.values.items() if isinstance(v, str) and v.strip()), "")
    if text is NO_PROMPT and "prompt" not in scope.values and first:
        # The provider then reads the vars. A case needs a prompt, for the judge and reports.
        log.note(prompt.node, f'with no prompt, the var "{first}" stands for it')
        text = f"{{{{ {first} }}}}" if first.isidentifier() else literal(scope.values[first])
    return said(prefix + text + suffix, prompt.node, scope)


def _keep_messages_as_they_stand(case: dict[str, Any], variables: dict[str, Any]) -> None:
    """Escape what the loader would take for a mistake, such as `{name}`. promptfoo sent it so."""
    for key in ("system", "prompt"):
        if isinstance(case.get(key), str):
            case[key] = as_it_stands(case[key], variables)
    for message in case.get("messages", ()):
        message["content"] = as_it_stands(message["content"], variables)


def _combinations(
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


def _options(node: Node, sources: Sources) -> list[Node]:
    """List a var's alternatives. Only a list that starts with text is such a list."""
    if names_a_file(node) and re.search(r"[*?]", node.text()):
        return [node.with_value(SCHEME + sources.display(path)) for path in sources.paths(node)]
    is_list = isinstance(node.value, list) and node.value
    return node.items() if is_list and isinstance(value_of(node.items()[0]), str) else [node]


def _scope_of(given: dict[str, Node], sources: Sources, losses: list[Mistake]) -> Scope:
    """Make a case's vars, with files read, and with those filled in that name other vars."""
    scope = Scope(dict.fromkeys(given, ""), sources.log)
    for name, node in given.items():
        with noting(losses):
            if _names_a_script(node):
                sources.script(node)
                scope.values[name] = UNKNOWN
            else:
                scope.values[name] = _value(node, sources)
    for _ in range(3):  # A var may name one that names another.
        for name, node in given.items():
            text = scope.values[name]
            if not isinstance(text, str) or text is UNKNOWN or has_open_tag(text):
                continue
            if names_only(text, scope.values) or re.search(r"\{\{\s*env[.\[]", text):
                with noting(losses):
                    scope.values[name] = scope.render(text, node)
            else:
                scope.values[name] = _with_first_filled(text, node, scope)
    return scope


def _names_a_script(var: Node) -> bool:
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
    if value is None:
        return ""
    return value.removesuffix("\n") if isinstance(value, str) else value
