"""What came of a check, a case and a run. These are also the formats of a run's files."""

from pytest_llmeval.result.case import (
    KNOWLEDGE_TAG,
    CaseResult,
    FileShown,
    Fingerprint,
    Key,
    Sample,
    Status,
    Trace,
    TracedTurn,
)
from pytest_llmeval.result.check import (
    ROUTING_CHECKS,
    CheckResult,
    NotRun,
    blended,
    dimensions_of,
    evidence_of,
    failure_tags_of,
    reaches,
    tracks_of,
    weighted_mean,
)
from pytest_llmeval.result.figure import Better, Figure, Goal
from pytest_llmeval.result.run import RUN_SCHEMA, Run, RunInfo, Shard, StandIn

__all__ = [
    "KNOWLEDGE_TAG",
    "ROUTING_CHECKS",
    "RUN_SCHEMA",
    "Better",
    "CaseResult",
    "CheckResult",
    "Figure",
    "FileShown",
    "Fingerprint",
    "Goal",
    "Key",
    "NotRun",
    "Run",
    "RunInfo",
    "Sample",
    "Shard",
    "StandIn",
    "Status",
    "Trace",
    "TracedTurn",
    "blended",
    "dimensions_of",
    "evidence_of",
    "failure_tags_of",
    "reaches",
    "tracks_of",
    "weighted_mean",
]
