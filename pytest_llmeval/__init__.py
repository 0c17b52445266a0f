"""LLM eval cases as pytest tests. What `__all__` lists is public; all else is private."""

from __future__ import annotations

import importlib
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from pytest_llmeval.core.case import Answer, Case, Verdict
    from pytest_llmeval.core.model import Model
    from pytest_llmeval.core.registry import Registry
    from pytest_llmeval.core.reply import Reply, Usage
    from pytest_llmeval.core.request import Message, Params, Request, ToolCall
    from pytest_llmeval.core.result import CaseResult, CheckResult
    from pytest_llmeval.core.run import Run
    from pytest_llmeval.errors import CaseFileWarning, LLMEvalError, ModelError
    from pytest_llmeval.host.standalone import make_router, route
    from pytest_llmeval.models.router.router import Router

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

_HOMES = (
    "errors",
    "core.request",
    "core.reply",
    "core.model",
    "core.result",
    "core.run",
    "core.case",
    "core.registry",
    "host.standalone",
)


def __getattr__(name: str) -> Any:
    """Imported on first use, since every pytest run imports this package."""
    if name in __all__:
        for home in _HOMES:
            if hasattr(module := importlib.import_module(f"{__name__}.{home}"), name):
                return getattr(module, name)
    raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
