"""What passes between a run and its host.

Messages are pickled. That is safe because both ends prove that they know a random key before
anything is unpickled. A Unix socket also lies in a folder that only its owner can enter.
"""

from __future__ import annotations

import json
from typing import Any, Protocol

from msgspec import Struct, convert, structs, to_builtins

from pytest_llmeval.core.backend import Call, Weights
from pytest_llmeval.core.case import Case, Check, is_hard, scorer_of, unwrapped
from pytest_llmeval.core.request import Request
from pytest_llmeval.core.settings.main import Settings
from pytest_llmeval.engine.measuring import logprob_probes
from pytest_llmeval.errors import LLMEvalError

SETUP_VARIABLE = "LLMEVAL_HOST_SETUP"
HEARTBEAT_SECONDS = 1.0


class Address(Struct, frozen=True):
    folder: str
    key: bytes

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
    """`None` for a host that the workers of a machine share, and that ends with the last."""
    cache_folder: str | None
    run_id: str
    max_cost: float | None

    def as_text(self) -> str:
        """ASCII, and true to a path whose bytes the locale cannot decode."""
        return json.dumps(to_builtins(self))

    @classmethod
    def from_text(cls, text: str) -> HostSetup:
        return convert(json.loads(text), cls)


class PlannedCase(Struct, frozen=True):
    """A selected case, on one model."""

    spec: str
    request: Request
    case: Case
    """As `for_dry_run` leaves it."""


def for_dry_run(case: Case) -> Case:
    """A case with only the checks that call the judge, or that can make that needless.

    Those of plugins are left out, since the host could not import them.
    """
    kept = tuple(c for c in case.checks if _is_ours(c) and (scorer_of(c) == "judge" or is_hard(c)))
    judged = any(scorer_of(check) == "judge" for check in kept)
    return structs.replace(
        case, checks=kept if judged else (), probes=logprob_probes(case), metadata={}
    )


def _is_ours(check: Check) -> bool:
    return type(unwrapped(check)).__module__.startswith("pytest_llmeval.checks.")


class Plan(Struct, frozen=True):
    """All that the host needs to work ahead. Every worker of a run sends the same."""

    number: int
    jobs: list[PlannedCase]
    workers: int
    root: str
    settings: Settings
    model_kinds: list[str]
    weights: dict[str, Weights | LLMEvalError]


class HostRequest(Struct, frozen=True):
    number: int
    calls: list[Call]
    job: int | None
    """The place in the plan of the case that asks, if it has one."""


class HostResponse(Struct, frozen=True):
    number: int
    results: list[Any] | None
    """`None` is a heartbeat: the host is alive, and still working."""
    warnings: tuple[str, ...] = ()
    """All that the host's cache has warned of so far."""


class HostProvider(Protocol):
    """What there is one of for a whole run, however many workers ask."""

    def weights(self, spec: str) -> Weights: ...

    def private_folder(self) -> str:
        """A folder that only this user can enter, and that goes when the run ends."""

    def host(self) -> Address:
        """Start the host if it has never been started."""

    def still_waiting(self) -> None:
        """Called at each heartbeat of the host. Raises if the answer is no longer wanted."""
