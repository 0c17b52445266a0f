"""What a worker tells the controller, which under xdist collects nothing itself."""

from __future__ import annotations

from typing import Protocol

from msgspec import Struct

from pytest_llmeval.host.wire import Provider
from pytest_llmeval.result import Goal, Shard
from pytest_llmeval.runs import Share

RESULT_ATTRIBUTE = "llmeval_result"
"""The attribute of a test report that carries a `CaseResult`, as one JSON string."""

Selected = tuple[str, str, str, str, int]
"""Suite, id, model, file and line: enough for the result of a case whose worker crashed."""


class Manifest(Struct):
    selected: dict[str, Selected] = {}
    """By node id, in collection order."""
    models: dict[str, str] = {}
    overridden: bool = False
    files: list[str] = []
    cases: list[tuple[str, str]] = []
    """Suite and id of every case in those files, selected or not."""
    goals: list[Goal] = []
    error: str | None = None
    """Why the run cannot begin."""
    shard: Shard | None = None
    share: Share | None = None


class Link(Provider, Protocol):
    """The controller, as a worker sees it."""

    def collected(self, manifest: Manifest) -> None: ...

    def warn(self, message: str) -> None:
        """Put a line in the summary, once however many workers send it."""
