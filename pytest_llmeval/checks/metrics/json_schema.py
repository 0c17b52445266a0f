"""`json_schema`: whether an answer is JSON that fits `extras.schema`."""

import importlib
import json
import re
from collections.abc import Iterator, Sequence
from functools import lru_cache
from typing import Any

from pytest_llmeval.checks.bounded_regex import search
from pytest_llmeval.checks.metrics.common import Explained, Extras, refuse_misspelt
from pytest_llmeval.core.text import view_of
from pytest_llmeval.errors import CheckError, import_optional

# Keywords that jsonschema reads only as part of another, and that look like one that it lists.
_DEPENDENT_KEYWORDS = ("minContains", "maxContains")


def json_schema(prediction: str, targets: Sequence[str], extras: Extras) -> float:
    found = view_of(prediction).json
    if found.place not in ("whole", "fenced"):
        return Explained.of(0, f"not JSON: {found.fault or 'it stands among prose'}")
    return fit(found.value, extras["schema"])


def fit(value: object, schema: dict[str, Any]) -> float:
    """1 if the value fits the schema, or else 0 with the reason."""
    validator, key_patterns = _validator(json.dumps(schema))
    try:
        # jsonschema searches keys in several places, with no limit. So we try each search first.
        for key in set(_keys(value)) if key_patterns else ():
            for pattern in key_patterns:
                search(pattern, key, "json_schema")
        misfit = next(validator.iter_errors(value), None)
    except RecursionError:
        raise CheckError("json_schema: the schema or the answer nests too deeply") from None
    return 1.0 if misfit is None else Explained.of(0, f"{misfit.json_path}: {misfit.message}")


def validate(targets: Sequence[str], extras: Extras) -> None:
    if not isinstance(extras.get("schema"), dict):
        raise CheckError('has no schema. Give a JSON Schema, as a mapping, in "extras.schema".')
    _validator(json.dumps(extras["schema"]))


@lru_cache(maxsize=128)
def _validator(schema_text: str) -> tuple[Any, set[re.Pattern[str]]]:
    """The validator, and the regexes that it puts to keys."""
    jsonschema = import_optional("jsonschema", "jsonschema", "json_schema")
    schema = json.loads(schema_text)
    kind = jsonschema.Draft202012Validator
    if "$schema" in schema:
        named = {"$schema": str(schema["$schema"])}
        if (kind := jsonschema.validators.validator_for(named, default=None)) is None:
            raise CheckError(f'does not know the "$schema" {schema["$schema"]!r}. Remove it.')
    try:
        kind.check_schema(schema)
    except jsonschema.SchemaError as error:
        place = f"extras.schema{error.json_path[1:]}"
        raise CheckError(f'has an invalid schema. Mend "{place}": {error.message}.') from None
    # Holds the drafts' own schemas. Unlike the default registry, it never fetches another.
    offline = importlib.import_module("jsonschema_specifications").REGISTRY
    drafts = importlib.import_module("referencing.jsonschema")
    resource = drafts.specification_with(kind.ID_OF(kind.META_SCHEMA)).create_resource(schema)
    key_patterns: set[re.Pattern[str]] = set()
    for part, resolver in _parts(resource, offline.resolver_with_root(resource)):
        refuse_misspelt(part, [*kind.VALIDATORS, *_DEPENDENT_KEYWORDS], "extras.schema")
        _require_references(part, resolver)
        key_patterns.update(map(_compiled, part.get("patternProperties", ())))
        if jsonschema.validators.validator_for(part, default=None) is kind:
            del part["$schema"]  # Or jsonschema would go back to its own validator there.
    bounded = jsonschema.validators.extend(kind, {"pattern": _bounded_pattern})
    return bounded(schema, registry=offline), key_patterns


def _parts(resource: Any, resolver: Any) -> Iterator[tuple[dict[str, Any], Any]]:
    """The schema and each within it, with what resolves its references."""
    if isinstance(resource.contents, dict):
        yield resource.contents, resolver
    for part in resource.subresources():
        yield from _parts(part, resolver.in_subresource(part))


def _require_references(part: dict[str, Any], resolver: Any) -> None:
    for key in ("$ref", "$dynamicRef"):
        if isinstance(reference := part.get(key), str):
            try:
                resolver.lookup(reference)
            except importlib.import_module("referencing.exceptions").Unresolvable:
                fix = 'Nothing is fetched: put what it names under "$defs".'
                raise CheckError(f'cannot find the "{key}" "{reference}". {fix}') from None


def _compiled(pattern: str) -> re.Pattern[str]:
    try:
        return re.compile(pattern)
    except re.error as error:  # The oldest drafts do not check those of keys.
        raise CheckError(f'has the bad regex "{pattern}". Python says: {error}.') from None


def _bounded_pattern(validator: Any, pattern: str, value: object, _: object) -> Iterator[Exception]:
    if isinstance(value, str) and search(re.compile(pattern), value, "json_schema") is None:
        misfit = importlib.import_module("jsonschema").ValidationError
        yield misfit(f"{value!r} does not match {pattern!r}")


def _keys(value: object) -> Iterator[str]:
    if isinstance(value, dict):
        yield from value
        value = list(value.values())
    if isinstance(value, list):
        for item in value:
            yield from _keys(item)
