"""LLM eval cases as pytest tests. What `__all__` lists is public; all else is private."""

from __future__ import annotations

import importlib
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from pytest_llmeval.core.case import (
        Case,
        Exchange,
        Mark,
        ScriptedTool,
        SimulatedUser,
        ToolOutcome,
    )
    from pytest_llmeval.core.check import Answer, CaseSource, Check, HelperModels, Judge, Verdict
    from pytest_llmeval.core.helpers import Embedder, Finding, Inference, NliModel
    from pytest_llmeval.core.model import Model, ModelWrapper
    from pytest_llmeval.core.node import Mistake, Node
    from pytest_llmeval.core.registry import ModelSource, Registry, SuiteMetricKind, SuiteResults
    from pytest_llmeval.core.reply import (
        Computation,
        ModelCall,
        Passage,
        Reply,
        Routing,
        Step,
        Usage,
        WrittenFile,
    )
    from pytest_llmeval.core.request import (
        GivenFile,
        Image,
        Message,
        Params,
        Request,
        ToolCall,
        ToolDefinition,
        ToolUse,
    )
    from pytest_llmeval.core.result import (
        CaseResult,
        CheckResult,
        FileShown,
        Fingerprint,
        NotRun,
        Prediction,
        Sample,
        Trace,
        TracedTurn,
    )
    from pytest_llmeval.core.run import MetricSpec, MetricValue, Run, RunInfo, Shard, StandIn
    from pytest_llmeval.core.settings.main import Settings
    from pytest_llmeval.core.settings.models import ModelSettings
    from pytest_llmeval.errors import CheckError, LLMEvalError, ModelError
    from pytest_llmeval.models.router.router import Router
    from pytest_llmeval.plugin.fixture import LLMEval
    from pytest_llmeval.runs.standalone import make_router, route

# fmt: off
__all__ = [
    "Answer",
    "Case",
    "CaseResult",
    "CaseSource",
    "Check",
    "CheckError",
    "CheckResult",
    "Computation",
    "Embedder",
    "Exchange",
    "FileShown",
    "Finding",
    "Fingerprint",
    "GivenFile",
    "HelperModels",
    "Image",
    "Inference",
    "Judge",
    "LLMEval",
    "LLMEvalError",
    "Mark",
    "Message",
    "MetricSpec",
    "MetricValue",
    "Mistake",
    "Model",
    "ModelCall",
    "ModelError",
    "ModelSettings",
    "ModelSource",
    "ModelWrapper",
    "NliModel",
    "Node",
    "NotRun",
    "Params",
    "Passage",
    "Prediction",
    "Registry",
    "Reply",
    "Request",
    "Router",
    "Routing",
    "Run",
    "RunInfo",
    "Sample",
    "ScriptedTool",
    "Settings",
    "Shard",
    "SimulatedUser",
    "StandIn",
    "Step",
    "SuiteMetricKind",
    "SuiteResults",
    "ToolCall",
    "ToolDefinition",
    "ToolOutcome",
    "ToolUse",
    "Trace",
    "TracedTurn",
    "Usage",
    "Verdict",
    "WrittenFile",
    "make_router",
    "route",
]
# fmt: on

_HOMES = """errors core.helpers core.model core.node core.reply core.request core.result core.run
    core.settings.main core.settings.models core.case core.check core.registry runs.standalone
    models.router.router plugin.fixture"""


def __getattr__(name: str) -> Any:
    """Import a public name on first use, since every pytest run imports this package."""
    if name in __all__:
        for home in _HOMES.split():
            if hasattr(module := importlib.import_module(f"{__name__}.{home}"), name):
                return getattr(module, name)
    raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
