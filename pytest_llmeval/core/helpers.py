"""The models that help to evaluate another: the judge, the embedder and the NLI model."""

from __future__ import annotations

import operator
from collections.abc import Callable, Iterable, Mapping, Sequence
from typing import TYPE_CHECKING, Any, Protocol, cast

from msgspec import Struct

from pytest_llmeval.system.serial import short_digest

if TYPE_CHECKING:
    from pytest_llmeval.core.check import Answer

Vector = Sequence[float]


class Embedder(Protocol):
    """Turns texts into vectors.

    Example: `[vector] = answer.scorers.embedder.embed([answer.text])`
    """

    def prepare(self) -> str:
        """Fetch the model if need be, and give a hash of it."""

    def embed(self, texts: Sequence[str]) -> list[Vector]:
        """A vector of length 1 for each text."""


class Inference(Struct, frozen=True):
    """The probabilities that one text follows from another, and that it contradicts it.

    Example: `follows = inference.entailment > 0.5`
    """

    entailment: float
    contradiction: float


class NliModel(Protocol):
    """Tells whether one text follows from another, or contradicts it.

    Example: `[inference] = answer.scorers.nli.infer([("It is red.", answer.text)])`
    """

    def prepare(self) -> str:
        """Fetch the model if need be, and give a hash of it."""

    def infer(self, pairs: Sequence[tuple[str, str]]) -> list[Inference]:
        """How the second text of each pair stands to the first."""


def cosine(one: Vector, other: Vector) -> float:
    """Cosine similarity of two vectors of length 1."""
    return float(sum(map(operator.mul, one, other)))


class Finding(Struct, frozen=True):
    """What the judge found, and why.

    Example: `return Verdict(finding.score > 0.5, finding.reason)`
    """

    score: float | None
    """From 0 to 1, or `None` for a criterion that does not apply."""
    reason: str


class Judge(Protocol):
    """The model that decides statements and scores rubrics.

    Example: `finding = answer.scorers.judge.holds(answer, "It apologises.")`
    """

    enabled: bool
    """False under `judge_mode = "rule-only"`."""
    is_named: bool
    """Whether the settings name a model. If not, a small model reads what it can."""
    share: float | None
    """The part of a case's score that is the judge's, if that is fixed."""

    def prepare(self) -> str:
        """Fetch the models if need be, and give a hash of who judges."""

    def holds(self, answer: Answer, statement: str, *, expected: bool | None = True) -> Finding:
        """Give the probability that a statement is true of the answer. An API gives 1 or 0.

        A local judge writes a reason only if it finds the opposite of what is `expected`.
        """

    def score(self, answer: Answer, criteria: Mapping[str, str]) -> dict[str, Finding]:
        """A finding for each criterion. They are given as descriptions by name."""

    def prefers_first(self, answer: Answer, first: str, second: str) -> Finding:
        """Give the probability that the first of two answers to the case is the better one."""


class HelperModels:
    """The helper models of a run, by role. None is loaded before it is used.

    `Registry.add_helper` adds a role. Example::

        one, other = answer.scorers["embedder"].embed([answer.text, "Goodbye"])
    """

    def __init__(self, find: Callable[[str], Any]) -> None:
        self.used: set[str] = set()
        """The roles that were asked for. A case's fingerprint holds their versions."""
        self.peek = find
        """Gives a role's model without counting it as used."""

    def __getitem__(self, role: str) -> Any:
        self.used.add(role)
        return self.peek(role)

    @property
    def judge(self) -> Judge:
        return cast("Judge", self["judge"])

    @property
    def embedder(self) -> Embedder:
        return cast("Embedder", self["embedder"])

    @property
    def nli(self) -> NliModel:
        return cast("NliModel", self["nli"])

    def prepare(self, roles: Iterable[str]) -> str:
        """Fetch the models of these roles if need be, and give a hash of their versions."""
        versions = [self.peek(role).prepare() for role in sorted(roles)]
        return short_digest(versions) if versions else ""
