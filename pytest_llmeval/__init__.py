"""LLM eval cases as pytest tests. What `__all__` lists is public; all else is private."""

from __future__ import annotations

import importlib
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from pytest_llmeval.case import Answer, Case, Verdict
    from pytest_llmeval.errors import CaseFileWarning, LLMEvalError, ModelError
    from pytest_llmeval.exchange import Message, Params, Reply, Request, ToolCall, Usage
    from pytest_llmeval.library import make_router, route
    from pytest_llmeval.protocols import Model
    from pytest_llmeval.registry import Registry
    from pytest_llmeval.result import CaseResult, CheckResult, Run
    from pytest_llmeval.routing.router import Router

__all__ = [
    "Answer",
    "Case",
    "CaseFileWarning",
    "CaseResult",
    "CheckResult",
    "LLMEvalError",
    "Message",
    "Model",
    "ModelError",
    "Params",
    "Registry",
    "Reply",
    "Request",
    "Router",
    "Run",
    "ToolCall",
    "Usage",
    "Verdict",
    "make_router",
    "route",
]

_HOMES = ("errors", "exchange", "protocols", "result", "case", "registry", "library")


def __getattr__(name: str) -> Any:
    """Imported on first use, since every pytest run imports this package."""
    if name in __all__:
        for home in _HOMES:
            if hasattr(module := importlib.import_module(f"{__name__}.{home}"), name):
                return getattr(module, name)
    raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
