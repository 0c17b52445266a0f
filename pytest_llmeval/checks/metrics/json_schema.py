"""JSON Schema, for the metric `json_schema` and for the matchers that take a schema."""

import importlib
import json
import re
from collections.abc import Iterator, Sequence
from functools import lru_cache
from typing import Any

from pytest_llmeval.checks.metrics.extras import Explained, Extras, refuse_misspelt
from pytest_llmeval.checks.text import MAX_REGEX_SECONDS, find_regex, slow_regex
from pytest_llmeval.core.text import view_of
from pytest_llmeval.errors import CheckError
from pytest_llmeval.system.alarms import TimeIsUp, can_interrupt, within_cpu_time
from pytest_llmeval.system.packages import import_optional

# Keywords that jsonschema reads only as part of another, and that look like one that it lists.
_DEPENDENT_KEYWORDS = ("minContains", "maxContains")


def json_schema(prediction: str, targets: Sequence[str], extras: Extras) -> float:
    """The metric: whether the answer, or its last fenced block, fits `extras.schema`."""
    found = view_of(prediction).json
    if found.place not in ("whole", "fenced"):
        return Explained.of(0, f"not JSON: {found.fault or 'it stands among prose'}")
    fault = misfit(found.value, extras["schema"])
    return 1.0 if fault is None else Explained.of(0, fault)


def validate(targets: Sequence[str], extras: Extras) -> None:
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
