"""What passes between a worker and the controller, which under xdist collects nothing itself."""

import hashlib
from collections.abc import Iterable
from typing import Any, Protocol

import pytest
from msgspec import Struct

from pytest_llmeval.core.backend import Weights
from pytest_llmeval.core.result import Key
from pytest_llmeval.core.run import MetricSpec, Shard
from pytest_llmeval.gate.matching import Content
from pytest_llmeval.host.manager import SharedHostManager
from pytest_llmeval.host.wire import Address, HostProvider
from pytest_llmeval.plugin.channel import ChannelToController
from pytest_llmeval.plugin.config import RunConfig
from pytest_llmeval.runs.folder import ShardPlan
from pytest_llmeval.system.git import checked_out, git
from pytest_llmeval.system.serial import digest

RESULTS_ATTRIBUTE = "llmeval_results"
"""The attribute of a test report that carries its `CaseResult`s, as one JSON string."""
CANNOT_GO_ON = "llmeval cannot go on"
"""Why pytest stops after a fatal error. The summary gives the error itself."""


class Manifest(Struct):
    """What a worker has collected."""

    selected: dict[str, tuple[Key, str, int]] = {}
    """By node id: the key, file and line, which are enough for a result if the worker crashes."""
    models: dict[str, str] = {}
    overridden: bool = False
    files: list[str] = []
    cases: list[tuple[str, str]] = []
    """Suite and id of every case in those files, selected or not."""
    goals: list[MetricSpec] = []
    contents: list[Content] = []
    """What each case of those files holds, if the gate may need to know."""
    whole_files: bool = False
    dropped_cases: list[tuple[str, str]] = []
    shard: Shard | None = None
    share: ShardPlan | None = None
    checkout: dict[str, str] = {}
    """That of a worker which may have one of its own."""
    error: str | None = None
    """Why the run cannot begin."""


class Link(HostProvider, Protocol):
    """The controller, as a worker sees it."""

    def collected(self, manifest: Manifest) -> None: ...

    def warn(self, message: str) -> None:
        """Put a line in the summary, once however many workers send it."""


class RemoteLink(ChannelToController):
    """The link of a worker on another machine, which finds its weights and its host there."""

    def __init__(
        self, channel: Any, session: pytest.Session, setup: RunConfig, meeting: str
    ) -> None:
        super().__init__(channel, session)
        self._machine = SharedHostManager(
            setup.project.root, setup.settings, environment=setup.environment, say=self.say
        )
        self._machine.join(meeting)
        session.config.add_cleanup(self._machine.close)

    def weights(self, spec: str) -> Weights:
        try:
            return self._machine.weights(spec)
        finally:
            self.found(spec, self._machine.outcome(spec))

    def private_folder(self) -> str:
        return self._machine.private_folder()

    def host(self) -> Address:
        return self._machine.host()


def checkout_of(setup: RunConfig, case_files: Iterable[str]) -> dict[str, str]:
    """Hash each thing that two checkouts must agree on. What this one cannot tell is left out."""
    root, hashes = setup.project.root, {}
    commit, _ = checked_out(root)
    if commit:  # A copy made by rsync has no history.
        edits = git(root, "diff-index", "--patch", "--full-index", "HEAD", "--", ".")
        hashes = {"commit": commit, "uncommitted edits": hashlib.sha256(edits).hexdigest()}
    hashes["settings"] = digest(setup.settings)
    for file in case_files:
        content = (root / file).read_bytes() if (root / file).is_file() else b""
        hashes[f"file {file}"] = hashlib.sha256(content.replace(b"\r\n", b"\n")).hexdigest()
    return hashes
