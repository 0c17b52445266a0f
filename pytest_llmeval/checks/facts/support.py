"""How well the passages support each claim."""

from collections.abc import Sequence

from pytest_llmeval.checks.facts.evidence import Evidence
from pytest_llmeval.checks.facts.words import numbers, terms
from pytest_llmeval.core.helpers import NliModel


def support(
    nli: NliModel, evidence: Evidence, statements: Sequence[str], asked: str
) -> list[float]:
    """Score each statement by the NLI model. A number that nobody gave is never supported."""
    found = nli.infer([(evidence.premise(statement), statement) for statement in statements])
    known = evidence.terms | terms(asked)
    return [
        0.0 if numbers(statement) - known else inference.entailment
        for statement, inference in zip(statements, found, strict=True)
    ]
