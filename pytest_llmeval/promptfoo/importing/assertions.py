"""One assertion as one of our checks."""

import re
from typing import Any

from msgspec import Struct

from pytest_llmeval.core.node import Node
from pytest_llmeval.errors import suggestion
from pytest_llmeval.loading.yaml_format import read_yaml
from pytest_llmeval.promptfoo.checks import PARSE_JSON
from pytest_llmeval.promptfoo.importing.listing import TYPES, stray_keys
from pytest_llmeval.promptfoo.importing.regexes import carried_schema, python_regex
from pytest_llmeval.promptfoo.importing.sources import (
    DATA_SUFFIXES,
    ImportLog,
    Sources,
    json_of,
    names_a_file,
    present,
    text_of,
    value_of,
)
from pytest_llmeval.promptfoo.importing.templates import Scope, literal
from pytest_llmeval.promptfoo.scripts import SCHEME

SCRIPTS = ("javascript", "python")
LOCAL_OR_JUDGED = ("factuality", "model-graded-factuality", "context-faithfulness")
"""A small local model decides these, unless the config names a grader."""
JUDGED = (
    *("llm-rubric", "model-graded-closedqa", "g-eval"),
    *("answer-relevance", "context-recall", "context-relevance"),
)

_KEYS = (
    *("type", "value", "threshold", "weight", "metric", "provider", "description"),
    *("transform", "contextTransform", "config"),
)
_KEYS_THAT_CHANGE_IT = ("rubricPrompt", "normalizeUnicode")
_USUAL_THRESHOLDS = {"similar": 0.75, "g-eval": 0.7}
_STATEMENTS = {
    "answer-relevance": "The answer addresses what was asked, and keeps to it.",
    "context-relevance": "The passages hold what is needed to answer, and little else.",
}
_CONTAINS = re.compile(r"(i?)contains(?:-(any|all))?")
_LIMITS = {"latency": "max_latency_ms", "cost": "max_cost"}
_LISTED = re.compile(r'\s*"((?:\\["\\]|""|[^"])*)"\s*(?:,|$)|([^,]+)')
_INSTEAD = {
    **dict.fromkeys(("ruby", "webhook"), "Register a check in conftest.py."),
    **dict.fromkeys(("rouge-n", "rouge-l", "bleu", "gleu"), 'Try "metric: rouge_l".'),
}


class ImportedCheck(Struct):
    body: dict[str, Any]
    """A matcher, the `targets` of a similarity, or the key of another check with its options."""
    wanted: bool
    weight: float
    threshold: float | None
    """Of a check that is graded."""
    tag: str = ""
    steps: tuple[str, ...] = ()
    """The transforms that the answer goes through first."""
    context_by: str = ""
    context: list[str] = []


class Reader(Struct, frozen=True):
    sources: Sources
    scope: Scope
    log: ImportLog
    transform: Node | None = None
    """That of the whole test."""
    gets_json: bool = False
    """Whether the providers hand over a parsed answer."""
    has_grader: bool = False

    def read(self, node: Node) -> ImportedCheck:
        fields, name = present(node), node.required("type").text()
        kind = name.removeprefix("not-").removesuffix(":cosine")
        threshold = fields["threshold"].number(0) if "threshold" in fields else None
        body = self._body(kind, node, threshold)
        for key in (*_KEYS_THAT_CHANGE_IT, *["config"] * (kind not in SCRIPTS)):
            if key in fields:
                raise fields[key].mistake(f'the "{key}" of an assertion')
        for mistake in stray_keys(node.with_value(fields), _KEYS, self.log):
            raise mistake
        is_graded = kind == "similar" or kind in JUDGED
        check = ImportedCheck(
            body,
            wanted=not name.startswith("not-"),
            weight=weight_of(node),
            threshold=_USUAL_THRESHOLDS.get(kind) if threshold is None else threshold,
            tag=self.scope.carry(fields["metric"].text(), node) if "metric" in fields else "",
        )
        check.threshold = check.threshold if is_graded else None
        if kind.startswith("context-"):
            self._add_context(check, kind, node)
        if kind not in _LIMITS:
            steps = [self._code(n) for n in (self.transform, fields.get("transform")) if n]
            parses = self.gets_json and bool(steps or check.context_by or kind in SCRIPTS)
            check.steps = (*[PARSE_JSON] * parses, *steps)
        return check

    def _code(self, node: Node) -> str:
        """Carry over a transform. Unlike an assertion's code, it is no template."""
        self.sources.names_code = True
        code = SCHEME + self.sources.script(node) if names_a_file(node) else node.text()
        return str(literal(code))

    def _add_context(self, check: ImportedCheck, kind: str, node: Node) -> None:
        given = self.scope.values.get("context")
        if kind == "context-faithfulness" and not check.wanted:
            raise node.required("type").mistake(f'the assertion "not-{kind}"')
        if transform := present(node).get("contextTransform"):
            check.context_by = self._code(transform)
        elif given and isinstance(given, str | list):
            is_text = isinstance(given, str)
            check.context = ["{{ context }}"] if is_text else literal(list(map(text_of, given)))
        else:
            raise node.mistake(f'"{kind}" has no context', 'Add a var "context".')

    def _script(self, kind: str, node: Node, threshold: float | None) -> dict[str, Any]:
        given, config = node.required("value"), present(node).get("config")
        if str(given.value).startswith("package:"):
            raise given.mistake('"package:" is neither fetched nor run', "Call it from a file.")
        self.sources.names_code = True
        options: dict[str, Any] = {
            "value": self._code(given) if names_a_file(given) else self._text(given)
        }
        options |= {} if threshold is None else {"threshold": threshold}
        return {kind: options | ({"config": literal(value_of(config))} if config else {})}

    def _by_meaning(self, kind: str, node: Node) -> dict[str, Any]:
        """Carry over an assertion that promptfoo has a model grade with a prompt of its own."""
        place = node.required("type")
        by = {"by": "judge"} if self.has_grader or "provider" in present(node) else {}
        if kind == "context-faithfulness":
            fix = "Every claim must be supported, so its threshold is left out."
            self.log.note(place, f'"{kind}" becomes "grounded"', fix)
            return {"grounded": by}
        if kind in LOCAL_OR_JUDGED:
            self.log.note(place, f'"{kind}" becomes "correct"', "The answer must give the value.")
            return {"correct": by, "targets": [self._text(node.required("value"))]}
        if kind in _STATEMENTS or kind == "context-recall":
            self.log.note(place, f'"{kind}" is now up to the judge', "Check its threshold again.")
        if kind in _STATEMENTS:
            return {"judge": _STATEMENTS[kind]}
        value = self._value(given := node.required("value"))
        if kind == "context-recall":
            words = "Whatever the answer says, the passages support all of this"
            return {"judge": f"{words}: {self._text(given)}"}
        if kind == "g-eval" and isinstance(value, list):
            return {"judge": "\n".join(self._texts(given))}
        is_data = isinstance(value, dict | list)
        return {"judge": literal(json_of(value)) if is_data else self._text(given)}

    def _word_count(self, given: Node) -> dict[str, Any]:
        """Count as promptfoo does, by white space. Unlike `length`, a regex can be negated."""
        limits = given.mapping(("min", "max")) if isinstance(given.value, dict) else None
        limits = {"min": given, "max": given} if limits is None else limits
        if not limits:
            raise given.mistake("the value is empty", 'Give it "min" or "max".')
        least, most = (limits[key].integer(0) if key in limits else "" for key in ("min", "max"))
        return {"regex": literal(rf"\A\s*+(?:\S++\s*+){{{least or 0},{most}}}\Z")}

    def _body(self, kind: str, node: Node, threshold: float | None) -> dict[str, Any]:
        if contains := _CONTAINS.fullmatch(kind):
            given, ignore = node.required("value"), "case" if contains[1] else "nothing"
            if not contains[2]:
                return {"contains": self._text(given), "ignore": ignore}
            return {contains[2]: [{"contains": t} for t in self._texts(given)], "ignore": ignore}
        if kind in SCRIPTS:
            return self._script(kind, node, threshold)
        if kind in (*JUDGED, *LOCAL_OR_JUDGED):
            return self._by_meaning(kind, node)
        match kind:
            case "is-refusal":
                return {"any": [{"refuses": True}, {"regex": r"\A\s*\Z"}]}
            case "word-count":
                return self._word_count(node.required("value"))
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
            documents = read_yaml(schema, given.file, [], is_data=True)
            schema = value_of(documents[0]) if documents else None
        return literal(carried_schema(schema, given))


def consistent_with(reference: str) -> str:
    return f"The answer is factually consistent with this reference: {reference}"


def weight_of(node: Node) -> float:
    return node.required("weight").number(0) if "weight" in present(node) else 1.0


def _split(text: str) -> list[str]:
    """Split text at commas, except within double quotes."""
    return [
        item[2].strip() if item[1] is None else re.sub(r'\\(["\\])|"(")', r"\1\2", item[1])
        for item in _LISTED.finditer(text)
        if item[1] is not None or item[2].strip()
    ]
