"""What passes between a run and its host.

Messages are pickled. That is safe because the socket lies in a folder that only its owner can
enter, and both ends prove that they know a random key before anything is unpickled.
"""

from __future__ import annotations

from typing import Any, Protocol

from msgspec import Struct, structs

from pytest_llmeval.case import Case
from pytest_llmeval.checks.judge.rubric import Rubric
from pytest_llmeval.checks.rules import Rule
from pytest_llmeval.checks.scoring import is_hard, scorer_of
from pytest_llmeval.errors import LLMEvalError
from pytest_llmeval.exchange import Request
from pytest_llmeval.protocols import Call, Weights
from pytest_llmeval.settings import Settings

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


class Setup(Struct, frozen=True):
    """What the host is started with."""

    address: Address
    listener_fd: int
    parent_pid: int | None
    """`None` for a host that the workers of a machine share, and that ends with the last."""
    cache_folder: str | None
    run_id: str
    max_cost: float | None


class Job(Struct, frozen=True):
    """A selected case, on one model."""

    spec: str
    request: Request
    judged: Case | None = None
    """The case, if the host should ask the judge about its answer too."""


def judged_part(case: Case) -> Case | None:
    """A case with only the checks that call the judge, or that can make that needless."""
    kept = tuple(
        c for c in case.checks if isinstance(c, Rule | Rubric) and (scorer_of(c) or is_hard(c))
    )
    return structs.replace(case, checks=kept) if any(map(scorer_of, kept)) else None


class Plan(Struct, frozen=True):
    """All that the host needs to work ahead. Every worker of a run sends the same."""

    number: int
    jobs: list[Job]
    workers: int
    root: str
    settings: Settings
    model_kinds: list[str]
    weights: dict[str, Weights | LLMEvalError]


class Question(Struct, frozen=True):
    number: int
    calls: list[Call]
    job: int | None
    """The place in the plan of the case that asks, if it has one."""


class Response(Struct, frozen=True):
    number: int
    results: list[Any] | None
    """`None` is a heartbeat: the host is alive, and still working."""


class Provider(Protocol):
    """What there is one of for a whole run, however many workers ask."""

    def weights(self, spec: str) -> Weights: ...

    def private_folder(self) -> str:
        """A folder that only this user can enter, and that goes when the run ends."""

    def host(self) -> Address:
        """Start the host if it has never been started."""

    def still_waiting(self) -> None:
        """Called at each heartbeat of the host. Raises if the answer is no longer wanted."""
