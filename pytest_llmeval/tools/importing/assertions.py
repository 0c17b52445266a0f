"""One assertion as one of our checks."""

from __future__ import annotations

import re
from typing import Any

from msgspec import Struct

from pytest_llmeval.core.node import Node
from pytest_llmeval.errors import suggestion
from pytest_llmeval.loading.diagnostics import Diagnostics
from pytest_llmeval.loading.yaml_format import read_yaml
from pytest_llmeval.tools.importing.regexes import python_regex
from pytest_llmeval.tools.importing.schemas import carried_schema
from pytest_llmeval.tools.importing.sources import DATA_SUFFIXES, Sources, names_a_file
from pytest_llmeval.tools.importing.tables import TYPES
from pytest_llmeval.tools.importing.templates import Scope, literal
from pytest_llmeval.tools.importing.values import json_of, present, text_of, value_of

_KEYS = ("type", "value", "threshold", "weight", "metric", "provider", "description")
_KEYS_THAT_CHANGE_IT = (
    "transform",
    "contextTransform",
    "rubricPrompt",
    "config",
    "normalizeUnicode",
)
_CONTAINS = re.compile(r"(i?)contains(?:-(any|all))?")
_LIMITS = {"latency": "max_latency_ms", "cost": "max_cost"}
_LISTED = re.compile(r'\s*"((?:\\["\\]|""|[^"])*)"\s*(?:,|$)|([^,]+)')
_INSTEAD = {
    **dict.fromkeys(
        ("javascript", "python", "ruby", "webhook"), "Register a check in conftest.py."
    ),
    **dict.fromkeys(("factuality", "g-eval", "model-graded-closedqa"), 'Try "rubric".'),
    **dict.fromkeys(("rouge-n", "rouge-l", "bleu", "gleu"), 'Try "metric: rouge_l".'),
}


class ImportedCheck(Struct):
    body: dict[str, Any]
    """A matcher, or else the `targets` of a similarity."""
    wanted: bool
    weight: float
    threshold: float | None
    """Of a check that is graded."""
    tag: str = ""


class Reader(Struct, frozen=True):
    sources: Sources
    scope: Scope

    def read(self, node: Node) -> ImportedCheck:
        fields, name = present(node), node.required("type").text()
        kind = name.removeprefix("not-").removesuffix(":cosine")
        threshold = fields["threshold"].number(0) if "threshold" in fields else None
        body = self._body(kind, node, threshold)
        for key, field in fields.items():
            if key in _KEYS_THAT_CHANGE_IT:
                raise field.mistake(f'the "{key}" of an assertion')
            if key not in _KEYS:
                raise field.unknown_key(_KEYS)
        if kind == "similar" and threshold is None:
            threshold = 0.75
        return ImportedCheck(
            body,
            wanted=not name.startswith("not-"),
            weight=weight_of(node),
            threshold=threshold if kind in ("similar", "llm-rubric") else None,
            tag=self.scope.carry(fields["metric"].text(), node) if "metric" in fields else "",
        )

    def _body(self, kind: str, node: Node, threshold: float | None) -> dict[str, Any]:
        if contains := _CONTAINS.fullmatch(kind):
            given, ignore = node.required("value"), "case" if contains[1] else "nothing"
            if not contains[2]:
                return {"contains": self._text(given), "ignore": ignore}
            return {contains[2]: [{"contains": t} for t in self._texts(given)], "ignore": ignore}
        match kind:
            case "equals":
                given = node.required("value")
                if isinstance(value := self._value(given), dict | list | None):
                    return {"equals_json": literal(value)}
                return {"equals": self._text(given, may_be_empty=True), "ignore": "nothing"}
            case "starts-with":
                return {"starts_with": self._text(node.required("value")), "ignore": "nothing"}
            case "regex":
                self._text(given := node.required("value"))
                return {"regex": literal(python_regex(text_of(self._value(given)), given))}
            case "levenshtein":
                edits = 5 if threshold is None else int(threshold)
                return {"near": {"text": self._text(node.required("value")), "edits": edits}}
            case "is-json":
                return {"is_json": self._schema(node)}
            case "contains-json":
                return {"contains_json": self._schema(node), "ignore": "syntax"}
            case "similar":
                given = node.required("value")
                is_list = isinstance(self._value(given), list)
                return {"targets": self._texts(given) if is_list else [self._text(given)]}
            case "llm-rubric":
                value = self._value(given := node.required("value"))
                is_data = isinstance(value, dict | list)
                return {"judge": literal(json_of(value)) if is_data else self._text(given)}
            case "latency" | "cost":
                return {_LIMITS[kind]: node.required("threshold").number(0)}
        place = node.required("type")
        if kind.partition(":")[0] in (*TYPES.split(), "select-best", "max-score", "promptfoo"):
            raise place.mistake(f'the assertion "{place.value}"', _INSTEAD.get(kind, ""))
        guess = suggestion(kind, TYPES.split())
        fix = guess if guess.startswith("Did") else ""
        raise place.mistake(f'unknown assertion "{place.value}"', fix)

    def _value(self, node: Node) -> Any:
        """Give an assertion's value, with its file read or its template filled in."""
        if isinstance(node.value, list):
            return [self._value(n) if isinstance(n.value, str) else value_of(n) for n in node.value]
        if names_a_file(node) or str(node.value).startswith("package:"):
            path = self.sources.path(node)
            if path.suffix in DATA_SUFFIXES:
                return value_of(self.sources.document(path))
            text = self.sources.text(path)
            # promptfoo fills these in as it reads the tests, and so takes them as if typed there.
            as_typed = self.sources.is_in_included_data(node)
            return self.scope.render(text, node) if as_typed else text.strip()
        value = value_of(node)
        return self.scope.render(value, node) if isinstance(value, str) else value

    def _text(self, node: Node, *, may_be_empty: bool = False) -> str:
        value = self._value(node)
        if isinstance(value, dict | list):
            raise node.mistake("the value is not text", 'Put quotes around it, or use "-any".')
        if re.search("[\a\b\f\v]", text_of(value)):
            fix = 'In double quotes, "\\b" is one. Use single quotes.'
            raise node.mistake("the value holds a control character", fix)
        if value in ("", None) and not may_be_empty:
            raise node.mistake("the value is empty", "Give it text.")
        if isinstance(value, str) and value.strip() and not names_a_file(node):
            return self.scope.carry(str(node.value), node)
        return str(literal(text_of(value)))

    def _texts(self, node: Node) -> list[str]:
        if isinstance(node.value, list):
            texts = [self._text(item) for item in node.value]
        elif isinstance(value := self._value(node), list):
            texts = literal([text_of(item) for item in value])
        elif isinstance(value, str):
            texts = literal(_split(value))
        else:
            raise node.mistake("the value is no list")
        if not texts:
            raise node.mistake("the value is empty", "Give it text.")
        return texts

    def _schema(self, node: Node) -> Any:
        given = present(node).get("value")
        if given is None or not (schema := self._value(given)):
            return True
        if isinstance(schema, str):
            documents = read_yaml(schema, given.file, [], Diagnostics([], []))
            schema = value_of(documents[0]) if documents else None
        return literal(carried_schema(schema, given))


def weight_of(node: Node) -> float:
    return node.required("weight").number(0) if "weight" in present(node) else 1.0


def _split(text: str) -> list[str]:
    """Split text at commas, except within double quotes."""
    return [
        item[2].strip() if item[1] is None else re.sub(r'\\(["\\])|"(")', r"\1\2", item[1])
        for item in _LISTED.finditer(text)
        if item[1] is not None or item[2].strip()
    ]
