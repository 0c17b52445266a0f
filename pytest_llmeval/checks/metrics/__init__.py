"""The built-in metrics: `(prediction, targets, extras)` in, 0 to 1 out."""

from pytest_llmeval.checks.metrics import overlap
from pytest_llmeval.core.registry import Registry
from pytest_llmeval.system.lazy import imported


def register(registry: Registry) -> None:
    add = registry.add_metric
    add("exact_match", overlap.exact_match, validate=overlap.validate_texts)
    add("substring_contains", overlap.substring_contains, validate=overlap.validate_texts)
    add("rouge_l", overlap.rouge_l, threshold=0.5, validate=overlap.validate_words)
    add("token_f1", overlap.token_f1, threshold=0.5, validate=overlap.validate_words)
    for name in ("multiple_choice", "numeric", "math", "json_schema", "code_exec"):
        module = f"checks.metrics.{name}"
        add(name, imported(module, name), validate=imported(module, "validate"))
