"""What workers tell the controller, which under xdist collects nothing itself."""

import threading
from typing import Protocol

from msgspec import Struct

from pytest_llmeval.core.run import MetricSpec, Shard, StandIn
from pytest_llmeval.errors import FatalError
from pytest_llmeval.gate.renames import Content
from pytest_llmeval.host.wire import HostProvider
from pytest_llmeval.runs.folder import ShardPlan

RESULTS_ATTRIBUTE = "llmeval_results"
"""The attribute of a test report that carries its `CaseResult`s, as one JSON string."""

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
    goals: list[MetricSpec] = []
    error: str | None = None
    """Why the run cannot begin."""
    shard: Shard | None = None
    share: ShardPlan | None = None
    contents: list[Content] = []
    """What each case of those files holds, if the gate may need to know."""
    whole_files: bool = False
    checkout: dict[str, str] = {}
    """That of a worker which may have one of its own."""


class Link(HostProvider, Protocol):
    """The controller, as a worker sees it."""

    def collected(self, manifest: Manifest) -> None: ...

    def warn(self, message: str) -> None:
        """Put a line in the summary, once however many workers send it."""


class ResolvedWeights:
    def __init__(self) -> None:
        self.hashes: dict[str, str] = {}
        self.stand_ins: list[StandIn] = []
        self._found: dict[str, str] = {}
        self._lock = threading.Lock()

    def note(self, spec: str, found: str | StandIn) -> None:
        """Note the hash or stand-in that a machine has for `spec`. All machines must agree."""
        words = f"the stand-in {found.name}" if isinstance(found, StandIn) else f"SHA-256 {found}"
        with self._lock:
            if spec in self._found:
                if self._found[spec] != words:
                    raise FatalError(
                        f"the machines of this run differ on {spec}: one has {self._found[spec]},"
                        f" and another {words}. Give each the same weights."
                    )
                return
            self._found[spec] = words
            if isinstance(found, StandIn):
                self.stand_ins.append(found)
            else:
                self.hashes[spec] = found
