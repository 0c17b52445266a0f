"""Answer in, scores out."""

from pytest_llmeval.checks import limits, rules
from pytest_llmeval.checks.agents import tools
from pytest_llmeval.checks.judge.pairwise import NoWorseThan
from pytest_llmeval.checks.judge.panel import JudgePanel
from pytest_llmeval.checks.judge.rubric import Rubric
from pytest_llmeval.checks.matchers import matcher_schema
from pytest_llmeval.checks.meaning.grounded import Grounded
from pytest_llmeval.checks.meaning.targets import Agrees, Correct, Similarity
from pytest_llmeval.checks.metrics.check import MetricCheck, register_metrics
from pytest_llmeval.checks.scoring import Review
from pytest_llmeval.checks.sources import ExpectSources
from pytest_llmeval.core.check import Check
from pytest_llmeval.core.registry import Registry

CHECKS: tuple[type[Check], ...] = (
    *(rules.HardFail, rules.Must, rules.MustNot, rules.JsonField, rules.Length),
    *(tools.ExpectTools, tools.ToolOrder, tools.ForbidTools, tools.AllowTools),
    *(limits.MaxToolCalls, tools.Recovers, rules.FileCheck, ExpectSources),
    *(MetricCheck, Similarity, Agrees, Correct, Grounded, Rubric, NoWorseThan),
    *(limits.RoutedTo, limits.AnsweredBy, limits.MaxLatency, limits.MaxCost),
    *(limits.MaxModelCalls, limits.MaxTotalTokens, Review),
)
"""They run in this order, and those of plugins after them."""


def register(registry: Registry) -> None:
    for check in CHECKS:
        registry.add(check)
    registry.shapes["matcher"] = matcher_schema
    registry.add_helper("judge", lambda source: JudgePanel(source.settings, source.build))
    registry.add_helper("settings", lambda source: source.settings)
    register_metrics(registry)
