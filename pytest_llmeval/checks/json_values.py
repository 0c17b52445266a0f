"""JSON in an answer: finding its values and their fields, and holding them to a schema."""

import importlib
import json
import re
from collections.abc import Iterable, Iterator, Sequence
from contextlib import suppress
from functools import lru_cache
from typing import Any, Literal

import yaml

from pytest_llmeval.checks.metrics.extras import Explained, Extras, refuse_misspelt
from pytest_llmeval.checks.text import MAX_REGEX_SECONDS, find_regex, slow_regex
from pytest_llmeval.core.node import Node
from pytest_llmeval.core.text import json_among_prose, view_of
from pytest_llmeval.errors import CheckError, import_optional
from pytest_llmeval.system.alarms import TimeIsUp, can_interrupt, within_cpu_time

Where = Literal["whole", "anywhere", "loosely anywhere"]

_STRING_OR_COMMENT = re.compile(r"""("(?:\\.|[^"\\\n])*"|'[^'\n]*'|://\S*)|//.*""")
# Keywords that jsonschema reads only as part of another, and that look like one that it lists.
_DEPENDENT_KEYWORDS = ("minContains", "maxContains")


def shown(value: object) -> str:
    text = json.dumps(value, ensure_ascii=False, default=str)
    return text if len(text) <= 100 else f"{text[:100]}…"


def are_equal(one: Any, other: Any) -> bool:
    """Compare two JSON values. Python's own `==` would take true for 1."""
    if isinstance(one, dict) and isinstance(other, dict):
        return one.keys() == other.keys() and all(are_equal(one[key], other[key]) for key in one)
    if isinstance(one, list) and isinstance(other, list | tuple):
        return len(one) == len(other) and all(map(are_equal, one, other))
    return isinstance(one, bool) == isinstance(other, bool) and bool(one == other)


def values_in(text: str, where: Where) -> Iterable[object]:
    """The value that is the whole text, or else each object that stands anywhere in it."""
    if where == "whole":
        found = view_of(text).json
        return [found.value] if found.place == "whole" else []
    repair = _loose_object if where == "loosely anywhere" else None
    return _objects(value for _, value in json_among_prose(text, repair))


def _objects(values: Iterable[object]) -> Iterator[object]:
    for value in values:
        if isinstance(value, list):
            yield from _objects(value)
        elif isinstance(value, dict):
            yield value


def _loose_object(text: str, start: int) -> tuple[object, int]:
    """Read an object with bare or single-quoted text, comments, a last comma or missing braces."""
    depth, end = 0, len(text)
    for brace in re.compile("[{}]").finditer(text, start):
        depth += 1 if brace[0] == "{" else -1
        if not depth:
            end = brace.end()
            break
    source = _STRING_OR_COMMENT.sub(lambda m: m[1] or "", text[start:end]).replace("\t", " ")
    try:
        value = yaml.load(source + "}" * depth, _LooseLoader)
        return json.loads(json.dumps(value)), end
    except (yaml.YAMLError, ValueError, TypeError, RecursionError):
        return None, start + 1


class _LooseLoader(yaml.BaseLoader):
    """A YAML loader that builds only text, lists, mappings and JSON's own scalars."""

    def fetch_alias(self) -> None:
        raise ValueError("an alias")

    def fetch_flow_collection_start(self, token: Any) -> None:
        if self.flow_level > 32:
            raise ValueError("too deep")
        super().fetch_flow_collection_start(token)

    def construct_scalar(self, node: Any) -> Any:
        return Node(node.value, "", 0, bare=not node.style).data()


def field_of(answer: str, path: str) -> Any:
    """The value at a dotted path of a JSON answer. A `LookupError` says what is there instead."""
    value, _, fault = view_of(answer).json
    if fault:
        raise LookupError(f": the answer is not JSON ({fault})")
    steps = path.split(".")
    while steps:
        value, steps = _step(value, steps)
    return value


def _step(value: Any, steps: list[str]) -> tuple[Any, list[str]]:
    """Go one level down, and give the steps that are left. A key may have dots of its own."""
    if isinstance(value, dict):
        for end in range(len(steps), 0, -1):
            key = ".".join(steps[:end])
            if key in value:
                return value[key], steps[end:]
    elif isinstance(value, list):
        with suppress(ValueError, IndexError):
            return value[int(steps[0])], steps[1:]
    raise LookupError(f" from {shown(value)}")


def json_schema(prediction: str, targets: Sequence[str], extras: Extras) -> float:
    """The metric: whether the answer, or its last fenced block, fits `extras.schema`."""
    found = view_of(prediction).json
    if found.place not in ("whole", "fenced"):
        return Explained.of(0, f"not JSON: {found.fault or 'it stands among prose'}")
    fault = misfit(found.value, extras["schema"])
    return 1.0 if fault is None else Explained.of(0, fault)


def validate_extras(targets: Sequence[str], extras: Extras) -> None:
    if not isinstance(extras.get("schema"), dict):
        raise CheckError('has no schema. Give a JSON Schema, as a mapping, in "extras.schema".')
    check_schema(extras["schema"], "extras.schema")


def check_schema(schema: dict[str, Any], key: str) -> None:
    """Raise a `CheckError` if the schema under this key of a case is wrong."""
    _validator(json.dumps(schema), key)


def misfit(value: object, schema: dict[str, Any]) -> str | None:
    """Say why the value does not fit the schema, if so."""
    source = json.dumps(schema)
    errors = _validator(source, "extras.schema").iter_errors(value)
    try:
        # jsonschema searches keys with `re` in several places, and only an alarm stops that.
        if '"patternProperties"' in source and can_interrupt():
            error = within_cpu_time(MAX_REGEX_SECONDS, lambda: next(errors, None))
        else:
            error = next(errors, None)
    except RecursionError:
        raise CheckError("json_schema: the schema or the answer nests too deeply") from None
    except TimeIsUp:
        raise slow_regex("json_schema", 'of "patternProperties"', "the keys") from None
    return None if error is None else f"{error.json_path}: {error.message}"


@lru_cache(maxsize=128)
def _validator(source: str, key: str) -> Any:
    jsonschema = import_optional("jsonschema", "jsonschema", "json_schema")
    schema = json.loads(source)
    kind = jsonschema.Draft202012Validator
    if "$schema" in schema:
        named = {"$schema": str(schema["$schema"])}
        kind = jsonschema.validators.validator_for(named, default=None)
        if kind is None:
            raise CheckError(f'does not know the "$schema" {schema["$schema"]!r}. Remove it.')
    try:
        kind.check_schema(schema)
    except jsonschema.SchemaError as error:
        place = f"{key}{error.json_path[1:]}"
        raise CheckError(f'has an invalid schema. Mend "{place}": {error.message}.') from None
    # Holds the drafts' own schemas. Unlike the default registry, it never fetches another.
    offline = importlib.import_module("jsonschema_specifications").REGISTRY
    drafts = importlib.import_module("referencing.jsonschema")
    resource = drafts.specification_with(kind.ID_OF(kind.META_SCHEMA)).create_resource(schema)
    for part, resolver in _parts(resource, offline.resolver_with_root(resource)):
        refuse_misspelt(part, [*kind.VALIDATORS, *_DEPENDENT_KEYWORDS], key)
        _check_references(part, resolver)
        _check_key_patterns(part)
        if jsonschema.validators.validator_for(part, default=None) is kind:
            del part["$schema"]  # Or jsonschema would go back to its own validator there.
    bounded = jsonschema.validators.extend(kind, {"pattern": _bounded_pattern})
    return bounded(schema, registry=offline)


def _parts(resource: Any, resolver: Any) -> Iterator[tuple[dict[str, Any], Any]]:
    """The schema and each within it, with what resolves its references."""
    if isinstance(resource.contents, dict):
        yield resource.contents, resolver
    for part in resource.subresources():
        yield from _parts(part, resolver.in_subresource(part))


def _check_references(part: dict[str, Any], resolver: Any) -> None:
    for key in ("$ref", "$dynamicRef"):
        if isinstance(part.get(key), str):
            try:
                resolver.lookup(part[key])
            except importlib.import_module("referencing.exceptions").Unresolvable:
                fix = 'Nothing is fetched: put what it names under "$defs".'
                raise CheckError(f'cannot find the "{key}" "{part[key]}". {fix}') from None


def _check_key_patterns(part: dict[str, Any]) -> None:
    """The oldest drafts do not check these."""
    for pattern in part.get("patternProperties", ()):
        try:
            re.compile(pattern)
        except re.error as error:
            raise CheckError(f'has the bad regex "{pattern}". Python says: {error}.') from None


def _bounded_pattern(validator: Any, pattern: str, value: object, _: object) -> Iterator[Exception]:
    if isinstance(value, str) and not find_regex(pattern, value, "json_schema", most=1):
        error = importlib.import_module("jsonschema").ValidationError
        yield error(f"{value!r} does not match {pattern!r}")
