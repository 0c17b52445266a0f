"""A test's assertions as our checks, with their sets, weights, transforms and threshold."""

import itertools
import re
from collections.abc import Sequence
from typing import Any

from msgspec import Struct

from pytest_llmeval.core.node import Mistake, Node, noting
from pytest_llmeval.core.result import reaches
from pytest_llmeval.errors import suggestion
from pytest_llmeval.loading.yaml_format import read_yaml
from pytest_llmeval.promptfoo.checks import PARSE_JSON
from pytest_llmeval.promptfoo.importing.providers import Providers
from pytest_llmeval.promptfoo.importing.regexes import carried_schema, python_regex
from pytest_llmeval.promptfoo.importing.sources import DATA_SUFFIXES, Sources, names_a_file
from pytest_llmeval.promptfoo.importing.templates import Scope, literal
from pytest_llmeval.promptfoo.importing.tests import TYPES, stray_keys
from pytest_llmeval.promptfoo.scripts import SCHEME
from pytest_llmeval.promptfoo.values import json_of, present, text_of, value_of

_SCRIPTS = ("javascript", "python")
_LOCAL_OR_JUDGED = ("factuality", "model-graded-factuality", "context-faithfulness")
"""A small local model decides these, unless the config names a grader."""
_JUDGED = (
    *("llm-rubric", "model-graded-closedqa", "g-eval"),
    *("answer-relevance", "context-recall", "context-relevance"),
)

_KEYS = (
    *("type", "value", "threshold", "weight", "metric", "provider", "description"),
    *("transform", "contextTransform", "config"),
)
_KEYS_THAT_CHANGE_IT = ("rubricPrompt", "normalizeUnicode", "config")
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
_SET_KEYS = ("type", "assert", "threshold", "weight", "metric", "description")
_LARGEST_SET = 6
_NO_MATCHERS = {"judge", "targets", "correct", "grounded", *_SCRIPTS}
_CONSISTENT = "The answer is factually consistent with this reference"


class _ImportedCheck(Struct):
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
    """Reads the assertions of one case."""

    sources: Sources
    providers: Providers
    scope: Scope
    options: dict[str, Node]
    """Those of the test."""

    def read(self, node: Node) -> _ImportedCheck:
        fields, name = present(node), node.required("type").text()
        kind = name.removeprefix("not-").removesuffix(":cosine")
        threshold = fields["threshold"].number(0) if "threshold" in fields else None
        body = self._body(kind, node, threshold)
        for key in _KEYS_THAT_CHANGE_IT:
            if key in fields and not (key == "config" and kind in _SCRIPTS):
                raise fields[key].mistake(f'the "{key}" of an assertion')
        for mistake in stray_keys(node.with_value(fields), _KEYS, self.sources.log):
            raise mistake
        if threshold is None:
            threshold = _USUAL_THRESHOLDS.get(kind)
        check = _ImportedCheck(
            body,
            wanted=not name.startswith("not-"),
            weight=_weight_of(node),
            threshold=threshold if kind == "similar" or kind in _JUDGED else None,
            tag=self.scope.carry(fields["metric"].text(), node) if "metric" in fields else "",
        )
        if kind.startswith("context-"):
            self._add_context(check, kind, node)
        if kind not in _LIMITS:
            of_the_test = self.options.get("transform") or self.options.get("postprocess")
            check.steps = tuple(self._code(n) for n in (of_the_test, fields.get("transform")) if n)
            if self.providers.give_json and (check.steps or check.context_by or kind in _SCRIPTS):
                check.steps = (PARSE_JSON, *check.steps)
        return check

    def _code(self, node: Node) -> str:
        """Carry over a transform. Unlike an assertion's code, it is no template."""
        self.sources.names_code = True
        code = SCHEME + self.sources.script(node) if names_a_file(node) else node.text()
        return str(literal(code))

    def _add_context(self, check: _ImportedCheck, kind: str, node: Node) -> None:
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
        if threshold is not None:
            options["threshold"] = threshold
        if config:
            options["config"] = literal(value_of(config))
        return {kind: options}

    def _by_meaning(self, kind: str, node: Node) -> dict[str, Any]:
        """Carry over an assertion that promptfoo has a model grade with a prompt of its own."""
        place = node.required("type")
        grader = present(node).get("provider") or self.options.get("provider")
        self.providers.needs_judge |= kind in _JUDGED or grader is not None
        if grader:
            self.providers.add_judge(grader)
        if "rubricPrompt" in self.options:
            raise self.options["rubricPrompt"].mistake('the option "rubricPrompt"')
        by = {"by": "judge"} if grader else {}
        if kind == "context-faithfulness":
            fix = "Every claim must be supported, so its threshold is left out."
            self.sources.log.note(place, f'"{kind}" becomes "grounded"', fix)
            return {"grounded": by}
        if kind in _LOCAL_OR_JUDGED:
            self.sources.log.note(
                place, f'"{kind}" becomes "correct"', "The answer must give the value."
            )
            return {"correct": by, "targets": [self._text(node.required("value"))]}
        if kind in _STATEMENTS or kind == "context-recall":
            self.sources.log.note(
                place, f'"{kind}" is now up to the judge', "Check its threshold again."
            )
        if kind in _STATEMENTS:
            return {"judge": _STATEMENTS[kind]}
        given = node.required("value")
        value = self._value(given)
        if kind == "context-recall":
            words = "Whatever the answer says, the passages support all of this"
            return {"judge": f"{words}: {self._text(given)}"}
        if kind == "g-eval" and isinstance(value, list):
            return {"judge": "\n".join(self._texts(given))}
        is_data = isinstance(value, dict | list)
        return {"judge": literal(json_of(value)) if is_data else self._text(given)}

    def _word_count(self, given: Node) -> dict[str, Any]:
        """Count as promptfoo does, by white space. Unlike `length`, a regex can be negated."""
        limits = {"min": given, "max": given}
        if isinstance(given.value, dict):
            limits = given.mapping(limits)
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
        if kind in _SCRIPTS:
            return self._script(kind, node, threshold)
        if kind in (*_JUDGED, *_LOCAL_OR_JUDGED):
            return self._by_meaning(kind, node)
        match kind:
            case "is-refusal":
                return {"any": [{"refuses": True}, {"regex": r"\A\s*\Z"}]}
            case "word-count":
                return self._word_count(node.required("value"))
            case "equals":
                given = node.required("value")
                value = self._value(given)
                if isinstance(value, dict | list | None):
                    return {"equals_json": literal(value)}
                return {"equals": self._text(given, may_be_empty=True), "ignore": "nothing"}
            case "starts-with":
                return {"starts_with": self._text(node.required("value")), "ignore": "nothing"}
            case "regex":
                given = node.required("value")
                self._text(given)  # Refuses what is no text.
                return {"regex": literal(python_regex(text_of(self._value(given)), given))}
            case "levenshtein":
                edits = 5 if threshold is None else int(threshold)
                return {"near": {"text": self._text(node.required("value")), "edits": edits}}
            case "is-json":
                return {"is_json": self._schema(node)}
            case "contains-json":
                return {"contains_json": self._schema(node), "ignore": "syntax"}
            case "similar":
                fix = 'Its threshold was chosen for another model than "embedding_model".'
                self.sources.log.note(
                    node.required("type"), '"similar" now uses a local model', fix
                )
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
        value = self._value(node)
        if isinstance(node.value, list):
            texts = [self._text(item) for item in node.value]
        elif isinstance(value, list):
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
        schema = self._value(given) if given else None
        if not given or not schema:
            return True
        if isinstance(schema, str):
            documents = read_yaml(schema, given.file, [], is_data=True)
            schema = value_of(documents[0]) if documents else None
        return literal(carried_schema(schema, given))


def _weight_of(node: Node) -> float:
    return node.required("weight").number(0) if "weight" in present(node) else 1.0


def _split(text: str) -> list[str]:
    """Split text at commas, except within double quotes."""
    return [
        item[2].strip() if item[1] is None else re.sub(r'\\(["\\])|"(")', r"\1\2", item[1])
        for item in _LISTED.finditer(text)
        if item[1] is not None or item[2].strip()
    ]


def graded_keys(
    assertions: Sequence[Node], threshold: Node | None, reader: Reader, losses: list[Mistake]
) -> dict[str, Any]:
    """The keys of a case that hold these assertions, under the test's `threshold`."""
    if threshold is None and len(assertions) == 1 and _is_set(assertions[0]):
        threshold = present(assertions[0]).get("threshold")
    checks = _checks(assertions, reader, losses, by_score=threshold is not None)
    keys = _by_transform(checks, threshold is not None)
    if context := next((check.context for check in checks if check.context), None):
        keys["context"] = context
    if threshold is not None:
        keys["min_score"] = threshold.number(0, 1)
        if not keys["min_score"]:
            reader.sources.log.note(threshold, "a threshold of 0 passes every answer")
    return keys


def _checks(
    assertions: Sequence[Node], reader: Reader, losses: list[Mistake], *, by_score: bool
) -> list[_ImportedCheck]:
    checks, log = list[_ImportedCheck](), reader.sources.log
    for node in assertions:
        with noting(losses):
            if _weight_of(node) == 0 and (by_score or not _is_set(node)):
                log.note(node, "an assertion of weight 0 cannot fail, and is left out")
            elif _is_set(node):
                checks += _set(node, reader, losses, by_score=by_score)
            else:
                check = reader.read(node)
                checks.append(check)
                if "judge" in check.body and not check.wanted and (by_score or check.threshold):
                    log.note(node, '"not-llm-rubric" becomes a yes or no, with no score between')
    return checks


def _set(
    node: Node, reader: Reader, losses: list[Mistake], *, by_score: bool
) -> list[_ImportedCheck]:
    """Carry over an `assert-set`. Under a test's threshold, its own threshold does not count."""
    losses += node.unknown_keys(_SET_KEYS)
    threshold = None if by_score else present(node).get("threshold")
    is_scored = by_score or threshold is not None
    members = _checks(node.required("assert").items(), reader, losses, by_score=is_scored)
    if not members and is_scored:
        raise node.mistake("an assert-set with nothing left to score")
    weight, total = _weight_of(node) or 1.0, sum(member.weight for member in members)
    for member in members:
        member.weight /= total
    if threshold:
        body = _enough_of(members, threshold)
        return [_ImportedCheck(body, True, weight, None, steps=members[0].steps)]
    for member in members:
        member.weight *= weight
    return members


def _is_set(node: Node) -> bool:
    return isinstance(node.value, dict) and node.required("type").value == "assert-set"


def _enough_of(members: list[_ImportedCheck], threshold: Node) -> dict[str, Any]:
    """Any of the smallest groups whose weight reaches the threshold."""
    differs = any(_NO_MATCHERS & m.body.keys() or m.steps != members[0].steps for m in members)
    if len(members) > _LARGEST_SET or differs:
        problem = "the threshold of an assert-set that is large, runs code or is graded by a model"
        raise threshold.mistake(problem, 'Make the set a case of its own, with "min_score".')
    least, groups = threshold.number(0, 1), list[tuple[int, ...]]()
    if not least:
        raise threshold.mistake("an assert-set that cannot fail", "Remove it.")
    for size in range(1, len(members) + 1):
        for group in itertools.combinations(range(len(members)), size):
            is_enough = reaches(sum(members[place].weight for place in group), least)
            if is_enough and not any({*smaller} <= {*group} for smaller in groups):
                groups.append(group)
    bodies = [member.body if member.wanted else {"not": member.body} for member in members]
    options = [{"all": [bodies[p] for p in g]} if g[1:] else bodies[g[0]] for g in groups]
    return {"any": options} if options[1:] else options[0]


def _by_transform(checks: list[_ImportedCheck], by_score: bool) -> dict[str, Any]:
    """Put the checks that see a changed answer under `transformed`, an item for each change."""
    groups: dict[tuple[tuple[str, ...], str], list[_ImportedCheck]] = {}
    for check in checks:
        groups.setdefault((check.steps, check.context_by), []).append(check)
    keys = _as_keys(groups.pop(((), ""), []), by_score)
    for (steps, context_by), group in groups.items():
        how = {"by": list(steps) if steps[1:] else "".join(steps), "context_by": context_by}
        item = {key: value for key, value in how.items() if value} | _as_keys(group, by_score)
        keys.setdefault("transformed", []).append(item)
    return keys


def _as_keys(checks: list[_ImportedCheck], by_score: bool) -> dict[str, Any]:
    keys: dict[str, Any] = {}
    similar, graded = [], []
    for check in checks:
        kind = next(iter(check.body))
        options = _weight(check.weight)
        if check.tag:
            options["tag"] = check.tag
        if kind == "correct" and (kind in keys or not check.wanted):  # A case can have only one.
            kind, check.body = "judge", {"judge": f"{_CONSISTENT}: {check.body['targets'][0]}"}
        if kind in _SCRIPTS:
            item = check.body[kind] | ({} if check.wanted else {"negate": True}) | options
            keys.setdefault(kind, []).append(item if len(item) > 1 else item["value"])
        elif kind in ("correct", "grounded"):
            keys |= check.body | {kind: (check.body[kind] | options) or True}
        elif kind == "targets":
            similar.append(check)
        elif kind == "judge" and check.wanted and (by_score or check.threshold is not None):
            graded.append(check)
        elif kind in _LIMITS.values() and kind not in keys and check.wanted and check.weight == 1:
            keys |= check.body
        else:
            matcher = check.body | options
            keys.setdefault("must" if check.wanted else "must_not", []).append(matcher)
    return keys | _similarity(similar, "targets" in keys) | _rubric(graded)


def _weight(weight: float) -> dict[str, Any]:
    return {} if weight == 1 else {"weight": float(f"{weight:.12g}")}


def _similarity(checks: list[_ImportedCheck], targets_taken: bool) -> dict[str, Any]:
    if len(checks) == 1 and checks[0].wanted and checks[0].weight == 1 and not targets_taken:
        return checks[0].body | {"similarity": checks[0].threshold}
    listed = [
        check.body
        | {"threshold" if check.wanted else "at_most": check.threshold}
        | _weight(check.weight)
        for check in checks
    ]
    return {"similarity": listed} if listed else {}


def _rubric(checks: list[_ImportedCheck]) -> dict[str, Any]:
    if not checks:
        return {}
    lightest = min(check.weight for check in checks)
    criteria = [{"description": c.body["judge"]} | _weight(c.weight / lightest) for c in checks]
    marks = [0.5 if check.threshold is None else check.threshold for check in checks]
    if len(checks) > 1:
        for criterion, mark in zip(criteria, marks, strict=True):
            criterion["pass_threshold"] = mark
    weight = _weight(sum(check.weight for check in checks))
    return {"rubric": {"criteria": criteria, "threshold": min(marks)} | weight}
