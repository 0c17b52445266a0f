"""How well the passages support each claim.

A small NLI model alone lets by added details, and doubts what is spread over several sentences. So
its verdict is weighed with the words of the claim that no passage has. The weights are log-odds,
chosen on BEGIN and RAGTruth together with `benchmarks/accuracy.py --part choose`.
"""

import math
import re
from collections.abc import Sequence

from pytest_llmeval.checks.facts.evidence import Evidence
from pytest_llmeval.checks.facts.words import numbers, terms
from pytest_llmeval.core.helpers import Inference, NliModel
from pytest_llmeval.system import lazy

_FOLLOWS = 2.5
_DOES_NOT_FOLLOW = -0.5
_DOES_NOT_FOLLOW_FROM_EXCERPTS = 0.75
"""The support may lie in sentences that the model was not shown, so the words count for more."""
_ALL_WORDS_NEW = -4.0
_A_NEW_NUMBER = -2.5
_A_NEW_CLAUSE = -1.0
_SPEAKS_OF_ITSELF = -1.0

_SPARE_WORDS = 2
"""Added to a claim's length, so that one new word in two is not like five in ten."""
_SURE_CONTRADICTION = 0.9
_CLAUSE_BREAK = lazy.pattern(r"[,;:]|\b(?:and|but|plus|as well as|along with)\b")
_FIRST_PERSON = lazy.pattern(r"\b(?:i|me|my)\b", re.IGNORECASE)


def support(
    nli: NliModel, evidence: Evidence, statements: Sequence[str], asked: str
) -> list[float]:
    """Score each statement from 0 to 1. A number that the user `asked` about is not new."""
    found = nli.infer([(evidence.premise(statement), statement) for statement in statements])
    return [_score(*pair, evidence, asked) for pair in zip(statements, found, strict=True)]


def _score(statement: str, found: Inference, evidence: Evidence, asked: str) -> float:
    new = terms(statement) - evidence.terms
    otherwise = _DOES_NOT_FOLLOW if evidence.is_read_whole else _DOES_NOT_FOLLOW_FROM_EXCERPTS
    clauses = map(terms, _CLAUSE_BREAK.split(statement))
    otherwise += _A_NEW_CLAUSE * any(len(own) > 1 and own <= new - terms(asked) for own in clauses)
    odds = found.entailment * _FOLLOWS + (1 - found.entailment) * otherwise
    odds += _ALL_WORDS_NEW * len(new) / (len(terms(statement)) + _SPARE_WORDS)
    odds += _A_NEW_NUMBER * bool((numbers(statement) & new) - terms(asked))
    odds += _SPEAKS_OF_ITSELF * bool(_FIRST_PERSON.search(statement))
    score = 1 / (1 + math.exp(-odds))
    if found.contradiction > _SURE_CONTRADICTION:
        return min(score, 1 - found.contradiction)
    return score
