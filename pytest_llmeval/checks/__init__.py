"""Answer in, scores out."""

from pytest_llmeval.checks import metrics, sources
from pytest_llmeval.checks.agents.tools import (
    AllowTools,
    ExpectTools,
    ForbidTools,
    MaxToolCalls,
    Recovers,
    ToolOrder,
)
from pytest_llmeval.checks.agrees import Agrees
from pytest_llmeval.checks.delivery import (
    AnsweredBy,
    MaxCost,
    MaxLatency,
    MaxModelCalls,
    MaxTotalTokens,
    RoutedTo,
)
from pytest_llmeval.checks.facts.correct import Correct
from pytest_llmeval.checks.facts.grounded import Grounded
from pytest_llmeval.checks.files import FileCheck
from pytest_llmeval.checks.json_fields import JsonField
from pytest_llmeval.checks.judge.pairwise import NoWorseThan
from pytest_llmeval.checks.judge.panel import JudgePanel
from pytest_llmeval.checks.judge.rubric import Rubric
from pytest_llmeval.checks.length import Length
from pytest_llmeval.checks.matchers import matcher_schema
from pytest_llmeval.checks.metric import MetricCheck
from pytest_llmeval.checks.review import Review
from pytest_llmeval.checks.rules import HardFail, Must, MustNot
from pytest_llmeval.checks.similarity import Similarity
from pytest_llmeval.core.check import Check
from pytest_llmeval.core.registry import Registry

CHECKS: tuple[type[Check], ...] = (
    *(HardFail, Must, MustNot, JsonField, Length),
    *(
        ExpectTools,
        ToolOrder,
        ForbidTools,
        AllowTools,
        MaxToolCalls,
        Recovers,
        FileCheck,
        sources.ExpectSources,
    ),
    *(MetricCheck, Similarity, Agrees, Correct, Grounded, Rubric, NoWorseThan),
    *(RoutedTo, AnsweredBy, MaxLatency, MaxCost, MaxModelCalls, MaxTotalTokens, Review),
)
"""They run in this order, and those of plugins after them."""


def register(registry: Registry) -> None:
    for check in CHECKS:
        registry.add(check)
    registry.shapes["matcher"] = matcher_schema
    registry.add_helper("judge", lambda source: JudgePanel(source.settings, source.build))
    registry.add_helper("settings", lambda source: source.settings)
    metrics.register(registry)
