"""The built-in metrics: `(prediction, targets, extras)` in, 0 to 1 out."""

from __future__ import annotations

from pytest_llmeval.checks.metrics import choice, code_exec, json_schema, numeric, overlap
from pytest_llmeval.registry import Registry


def register(registry: Registry) -> None:
    add = registry.add_metric
    add("exact_match", overlap.exact_match, validate=overlap.validate_texts)
    add("substring_contains", overlap.substring_contains, validate=overlap.validate_texts)
    add("multiple_choice", choice.multiple_choice, validate=choice.validate)
    add("numeric", numeric.numeric, validate=numeric.validate)
    add("rouge_l", overlap.rouge_l, threshold=0.5, validate=overlap.validate_words)
    add("token_f1", overlap.token_f1, threshold=0.5, validate=overlap.validate_words)
    add("json_schema", json_schema.json_schema, validate=json_schema.validate)
    add("code_exec", code_exec.code_exec, validate=code_exec.validate)
