"""A registry of everything that is built in."""

from pytest_llmeval import checks, models
from pytest_llmeval.core.registry import Origin, Registry, registering_as
from pytest_llmeval.engine.variants import with_variant
from pytest_llmeval.loading.case_keys import CASE_KEYS
from pytest_llmeval.suite_metrics import classification, expectations, replies


def builtin_registry() -> Registry:
    registry = Registry()
    registry.keys |= {key.name: key for key in CASE_KEYS}
    with registering_as(registry, Origin.BUILT_IN):
        checks.register(registry)
        replies.register(registry)
        expectations.register(registry)
        classification.register(registry)
        models.register(registry)
    registry.model_wrappers.append(with_variant)
    return registry
