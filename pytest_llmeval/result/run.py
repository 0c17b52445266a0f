"""A run as a whole."""

from __future__ import annotations

from typing import Any

from msgspec import Struct

from pytest_llmeval.result.case import (
    CaseResult,
)
from pytest_llmeval.result.figure import Figure, Goal

RUN_SCHEMA = "llmeval.run.v1"


class StandIn(Struct, frozen=True):
    name: str
    wanted: str
    why: str

    def __str__(self) -> str:
        return f"STAND-IN: {self.name} answers in place of {self.wanted} ({self.why})"


class Shard(Struct, frozen=True):
    index: int
    """From 1."""
    count: int
    of: str
    """A hash of all the cases that were shared out."""


class RunInfo(Struct, kw_only=True):
    """`run.json`."""

    schema: str = RUN_SCHEMA
    run_id: str
    started: str
    finished: str | None = None
    completed: bool = False
    """Whether every selected case reported. False while the run goes on, and after a kill."""
    stopped_by: str | None = None
    selected: int = 0
    counts: dict[str, int] = {}
    models: dict[str, str] = {}
    """The spec of each model, by its name."""
    overridden: bool = False
    """Whether a `llmeval_model` fixture of the project's own took the place of the settings."""
    weights: dict[str, str] = {}
    """The SHA-256 of each model file or checkpoint, by its spec."""
    stand_ins: list[StandIn] = []
    device: str | None = None
    commit: str | None = None
    versions: dict[str, str] = {}
    settings: dict[str, Any] = {}
    paths: list[str] = []
    options: list[str] = []
    """With `paths`, the arguments of pytest that would run the same models again."""
    shard: Shard | None = None
    goals: list[Goal] = []
    metrics: list[Figure] = []
    files: list[str] = []
    """The case files that were read."""
    searched: list[str] = []
    """The folders that were searched for them."""
    unselected: list[tuple[str, str]] = []
    """Suite and id of the cases in those files that have no result, as after `-k`."""

    @property
    def local_models(self) -> list[str]:
        """The GGUF models that ran, and the stand-ins for those that could not."""
        presets = (spec for spec in self.weights if ":" not in spec)
        files = (spec.rpartition("/")[2] for spec in self.weights if spec.startswith("gguf:"))
        return sorted({*presets, *files, *(stand_in.name for stand_in in self.stand_ins)})


class Run(Struct):
    """A run with its results, in collection order."""

    info: RunInfo
    results: list[CaseResult]
    folder: str = ""

    @property
    def models(self) -> list[str]:
        return list(self.info.models)
