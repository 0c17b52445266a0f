"""`json_schema`: whether an answer is JSON that fits `extras.schema`."""

from __future__ import annotations

import importlib
import json
from collections.abc import Sequence
from functools import lru_cache
from typing import Any

from pytest_llmeval.checks.metrics.common import Explained, Extras
from pytest_llmeval.checks.metrics.fences import fenced_blocks
from pytest_llmeval.errors import CheckError, import_optional


def json_schema(prediction: str, targets: Sequence[str], extras: Extras) -> float:
    validator = _validator(json.dumps(extras["schema"]))
    try:
        value = _parse(prediction)
    except (ValueError, RecursionError) as error:
        return Explained.of(0, f"not JSON: {error}")
    try:
        misfit = next(validator.iter_errors(value), None)
    except RecursionError:
        raise CheckError("json_schema: the schema or the answer nests too deeply") from None
    return 1.0 if misfit is None else Explained.of(0, f"{misfit.json_path}: {misfit.message}")


def validate(targets: Sequence[str], extras: Extras) -> None:
    if not isinstance(extras.get("schema"), dict):
        raise CheckError('has no schema. Give a JSON Schema, as a mapping, in "extras.schema".')
    _validator(json.dumps(extras["schema"]))


def _parse(answer: str) -> object:
    def refuse(constant: str) -> None:
        raise ValueError(f"{constant} is no JSON value")

    try:
        return json.loads(answer, parse_constant=refuse)
    except ValueError:
        if not (blocks := fenced_blocks(answer, ["json"])):
            raise
        return json.loads(blocks[-1], parse_constant=refuse)


@lru_cache(maxsize=128)
def _validator(schema_text: str) -> Any:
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
    _require_references(resource, offline.resolver_with_root(resource))
    return kind(schema, registry=offline)


def _require_references(resource: Any, resolver: Any) -> None:
    for key in ("$ref", "$dynamicRef") if isinstance(resource.contents, dict) else ():
        if isinstance(reference := resource.contents.get(key), str):
            try:
                resolver.lookup(reference)
            except importlib.import_module("referencing.exceptions").Unresolvable:
                fix = 'Nothing is fetched: put what it names under "$defs".'
                raise CheckError(f'cannot find the "{key}" "{reference}". {fix}') from None
    for part in resource.subresources():
        _require_references(part, resolver.in_subresource(part))
