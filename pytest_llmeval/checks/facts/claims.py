"""The claims of an answer, and how well the passages support each.

Every sentence is a claim, also a question or an offer. A small NLI model alone lets by added
details, and doubts what is spread over several sentences. So in English its verdict is weighed with
the words of the claim that no passage has. The weights are log-odds, chosen on BEGIN and RAGTruth
together with `benchmarks/accuracy.py --part choose`.
"""

import math
import re
from collections.abc import Sequence

from msgspec import Struct

from pytest_llmeval.checks.facts.evidence import Evidence
from pytest_llmeval.checks.facts.words import numbers, terms, words
from pytest_llmeval.checks.meaning import SURE
from pytest_llmeval.core.helpers import Inference, NliModel
from pytest_llmeval.core.text import sentences, without_emphasis
from pytest_llmeval.system import lazy

_SMALL_TALK = (
    "Hello! Sure. Thank you. I am sorry for the trouble. I do not know, and the given passages do"
    " not say. Here are the steps and the answer. Which one do you mean? Anything else? Let me"
    " know, I am happy to help, and hope this helps. Have a nice day. Best regards, the support"
    " team."
)
"""What anybody may say with no evidence. The model finds the other ways to say it."""
_COURTESIES = ("Hello.", "I am sorry.")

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

_MOST_TERSE_WORDS = 2
_CLAUSE_BREAK = lazy.pattern(r"[,;:]|\b(?:and|but)\b")
_FIRST_PERSON = lazy.pattern(r"\b(?:i|me|my)\b", re.IGNORECASE)
_MARKS = lazy.pattern(
    r"^(?:[-*•+>]\s|#+\s|\d{1,2}[.)](?!\d)|step \d+\s*[:.]|```\w*$)|\[\^?\d+(?:, ?\d+)*\]"
    r"|(?<=passage) \d+\b|(?<=passages) \d+(?:(?:,? and|,) \d+)*",
    re.IGNORECASE,
)
"""Those of lists and headings, and the numbers that cite a passage."""


class Claim(Struct, frozen=True):
    sentence: str
    """As it stands in the answer."""
    statement: str
    """What it asserts."""


def claims(answer: str, question: str = "") -> list[Claim]:
    """Each sentence once. A bare "Yes" or "$15" asserts nothing, and is read after the question."""
    found = [
        Claim(sentence, _MARKS.sub("", without_emphasis(sentence)).strip())
        for sentence in dict.fromkeys(sentences(answer))
    ]
    found = [claim for claim in found if words(claim.statement)]
    is_terse = len(found) == 1 and len(words(found[0].statement)) <= _MOST_TERSE_WORDS
    if is_terse and question.endswith(("?", "？")):
        return [Claim(found[0].sentence, f"{question} {found[0].statement}")]
    return found


class Support(Struct, frozen=True):
    """Scores statements from 0 to 1, by how well the evidence supports them."""

    nli: NliModel
    evidence: Evidence
    asked: str
    """All that the user said. It is no evidence, but a number in it is not made up."""
    is_english: bool = True

    def scores(self, statements: Sequence[str], threshold: float) -> list[float]:
        found = self.nli.infer([(self.evidence.premise(s), s) for s in statements])
        scores = list(map(self._weighed, statements, found))
        for place, statement in enumerate(statements):
            if scores[place] < threshold and self._adds_only_small_talk(statement, found[place]):
                scores[place] = 1.0
        return scores

    def _weighed(self, statement: str, found: Inference) -> float:
        if not self.is_english:
            return found.entailment
        evidence, asked = self.evidence, terms(self.asked)
        new = terms(statement) - evidence.terms
        otherwise = _DOES_NOT_FOLLOW if evidence.is_read_whole else _DOES_NOT_FOLLOW_FROM_EXCERPTS
        if any(len(own) > 1 and own <= new - asked for own in _clauses(statement)):
            otherwise += _A_NEW_CLAUSE
        odds = found.entailment * _FOLLOWS + (1 - found.entailment) * otherwise
        odds += _ALL_WORDS_NEW * len(new) / (len(terms(statement)) + _SPARE_WORDS)
        if (numbers(statement) & new) - asked:
            odds += _A_NEW_NUMBER
        if _FIRST_PERSON.search(statement):
            odds += _SPEAKS_OF_ITSELF
        score = 1 / (1 + math.exp(-odds))
        return min(score, 1 - found.contradiction) if found.contradiction > SURE else score

    def _adds_only_small_talk(self, statement: str, found: Inference) -> bool:
        """Whether the statement surely follows, once small talk is granted beside the evidence."""
        if numbers(statement) - self.evidence.terms - terms(self.asked):
            return False
        if self._follows(_SMALL_TALK, statement):
            return True
        # If the evidence alone will do for the model, then it is the words that speak against it.
        doubted = found.entailment < 0.5 and found.contradiction < SURE
        if doubted and self._follows(
            f"{_SMALL_TALK} {self.evidence.premise(statement)}", statement
        ):
            return True
        return self._only_takes_up_the_users_words(statement)

    def _only_takes_up_the_users_words(self, statement: str) -> bool:
        """Such as "Here is how to reset it:", or "I am sorry that your order is late"."""
        said = sentences(self.asked)
        if not statement.endswith((":", "：")):
            said = tuple(sentence for sentence in said if not sentence.endswith(("?", "？")))
            if not said or any(word.isdigit() for word in words(statement)):
                return False
            courteous = self.nli.infer([(statement, words) for words in _COURTESIES])
            if all(found.entailment < 0.5 for found in courteous):
                return False
        return self._follows(f'You wrote: "{" ".join(said)}" {_SMALL_TALK}', statement, 0.5)

    def _follows(self, premise: str, statement: str, least: float = SURE) -> bool:
        return self.nli.infer([(premise, statement)])[0].entailment >= least


def _clauses(statement: str) -> list[frozenset[str]]:
    return [terms(clause) for clause in _CLAUSE_BREAK.split(statement)]
