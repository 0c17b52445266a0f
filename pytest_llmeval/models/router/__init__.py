"""A router is a model made of models: the cheapest layer that can answer does."""

from __future__ import annotations

from pytest_llmeval.core.model import Model
from pytest_llmeval.core.registry import ModelSource, Registry


def register(registry: Registry) -> None:
    registry.add_model_kind("router", _router)


def _router(source: ModelSource) -> Model:
    from pytest_llmeval.models.router.router import Router

    return Router(source)
