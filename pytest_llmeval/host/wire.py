"""What passes between a run and its host.

Messages are pickled. That is safe because both ends prove that they know a random key before
anything is unpickled. A Unix socket also lies in a folder that only its owner can enter.
"""

from __future__ import annotations

import json
from collections.abc import Mapping
from pathlib import Path
from typing import Any, Protocol

from msgspec import Struct, convert, structs, to_builtins

from pytest_llmeval.core.backend import Call, Weights
from pytest_llmeval.core.case import Case
from pytest_llmeval.core.check import Check, unwrapped
from pytest_llmeval.core.settings.main import Settings
from pytest_llmeval.errors import LLMEvalError
from pytest_llmeval.suite_metrics.measuring import logprob_probes

SETUP_VARIABLE = "LLMEVAL_HOST_SETUP"
HEARTBEAT_SECONDS = 1.0


class Address(Struct, frozen=True):
    folder: str
    key: bytes
    lease: str = ""
    """The id of the `Lease` that this run's sessions end with, if it has one."""

    @property
    def socket(self) -> str:
        return f"{self.folder}/socket"

    @property
    def log(self) -> str:
        return f"{self.folder}/log"


class HostSetup(Struct, frozen=True):
    """What the host is started with."""

    address: Address
    parent_pid: int | None
    """The host ends with this process. With `None`, it ends when no run holds a `Lease` on it."""

    def as_text(self) -> str:
        """Write it as ASCII, which is true even to a path that the locale cannot decode."""
        return json.dumps(to_builtins(self))

    @classmethod
    def from_text(cls, text: str) -> HostSetup:
        return convert(json.loads(text), cls)


class RunSetup(Struct, frozen=True):
    """The first message on a connection: whose it is, and what that run may use and spend."""

    run_id: str
    cache_folder: Path | None
    max_cost: float | None
    environment: Mapping[str, str]
    lease: str = ""


class Lease(Struct, frozen=True):
    """A first message that keeps a host alive for as long as its connection is open."""

    id: str
    """The remote workers of one run each hold a lease, with the same id."""
    keep_warm: float
    """Seconds for which the host then waits for another run."""


class HostStatus(Struct, frozen=True):
    """The reply to the first message `"status"`, `"stop"` or `"retire"` (stop when idle)."""

    pid: int
    models: int
    loading_seconds: float
    runs: int
    seconds_left: float


class Progress(Struct, frozen=True):
    """How far the host has got with a run's planned cases."""

    done: int
    total: int
    seconds_left: float | None


class PlannedCase(Struct, frozen=True):
    """One sample of a selected case, on one model."""

    name: str
    spec: str
    case: Case

    @classmethod
    def of(cls, name: str, spec: str, case: Case) -> PlannedCase:
        """Keep only the checks that call a helper model, or that can make the judge needless.

        Those of plugins are left out, since the host could not import them.
        """
        ours = list(filter(_is_built_in, case.checks))
        is_judged = any("judge" in check.needs for check in ours)
        checks = tuple(check for check in ours if check.needs or (check.hard and is_judged))
        plain = structs.replace(case, checks=checks, probes=logprob_probes(case), metadata={})
        return cls(name, spec, plain)


def _is_built_in(check: Check) -> bool:
    return type(unwrapped(check)).__module__.startswith("pytest_llmeval.checks.")


class Plan(Struct, frozen=True):
    """All that the host needs to work ahead. Every worker of a run sends the same."""

    number: int
    cases: list[PlannedCase]
    workers: int
    root: str
    settings: Settings
    users_model_kinds: set[str]
    users_helpers: set[str]
    """Like their model kinds, the host cannot import these."""
    weights: dict[str, Weights | LLMEvalError]
    baseline_answers: dict[tuple[str, str], list[str]] = {}
    """By the suite and id of their case. Local models draft from them."""


class HostRequest(Struct, frozen=True):
    number: int
    calls: list[Call]


class HoldRequest(Struct, frozen=True):
    """Asks to set money aside for an application's call. The next message is what it cost."""

    number: int
    name: str
    most: float | None


class HostResponse(Struct, frozen=True):
    number: int
    results: list[Any] | None
    """`None` is a heartbeat: the host is alive, and still working."""
    warnings: tuple[str, ...] = ()
    """All that the host's cache has warned of so far."""
    progress: Progress | None = None


class HostProvider(Protocol):
    """What there is one of for a whole run, however many workers ask."""

    def weights(self, spec: str) -> Weights: ...

    def private_folder(self) -> str:
        """A folder that only this user can enter, and that goes when the run ends."""

    def host(self) -> Address:
        """Start the host if it has never been started."""

    def still_waiting(self, progress: Progress | None) -> None:
        """Called at each heartbeat of the host. Raises if the answer is no longer wanted."""
