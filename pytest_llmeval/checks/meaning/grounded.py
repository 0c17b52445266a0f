"""`grounded`: each claim of the answer is supported by its passages or tool results.

Every sentence is a claim, also a question or an offer. A small NLI model alone lets by added
details, and doubts what is spread over several sentences. So in English its verdict is weighed with
the words of the claim that no passage has. The weights are log-odds, chosen on BEGIN and RAGTruth
together with `benchmarks/accuracy.py --part choose`.
"""

import json
import math
import re
from collections.abc import Sequence

from msgspec import Struct, structs

from pytest_llmeval.checks.meaning.evidence import (
    Evidence,
    calls_so_far,
    numbers,
    terms,
    tool_passages,
    words,
)
from pytest_llmeval.checks.meaning.readers import SURE, ModelOrJudge, by_judge, reader, rounded
from pytest_llmeval.checks.meaning.targets import question_of
from pytest_llmeval.checks.metrics.check import measured
from pytest_llmeval.core.check import Answer, Verdict
from pytest_llmeval.core.helpers import Inference, NliModel
from pytest_llmeval.core.language import foreign_language
from pytest_llmeval.core.reply import Passage, Reply
from pytest_llmeval.core.result import reaches
from pytest_llmeval.core.text import sentences, without_emphasis
from pytest_llmeval.core.values import Share
from pytest_llmeval.errors import CheckError
from pytest_llmeval.system.text import lazy_pattern, plural

_SENTENCES_PER_VERDICT = 20
_MOST_JUDGED_CHARACTERS = 16_000
_CRITERION = "The passages support this, or it is only a courtesy: {}"
_OF_ONE_SENTENCE = "The passages support everything that it says."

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
_CLAUSE_BREAK = lazy_pattern(r"[,;:]|\b(?:and|but)\b")
_FIRST_PERSON = lazy_pattern(r"\b(?:i|me|my)\b", re.IGNORECASE)
_MARKS = lazy_pattern(
    r"^(?:[-*•+>]\s|#+\s|\d{1,2}[.)](?!\d)|step \d+\s*[:.]|```\w*$)|\[\^?\d+(?:, ?\d+)*\]"
    r"|(?<=passage) \d+\b|(?<=passages) \d+(?:(?:,? and|,) \d+)*",
    re.IGNORECASE,
)
"""The marks of lists and headings, and the numbers that cite a passage."""


class Claim(Struct):
    """A sentence of the answer, and how well it is supported."""

    sentence: str
    """As it stands in the answer."""
    statement: str
    """What it asserts."""
    score: float = 1.0
    reason: str = ""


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


class Grounded(ModelOrJudge):
    """Each claim of the answer is supported by `retrieved`, `context` or the tool results."""

    key = "grounded"
    needs_whole_reply = True

    threshold: Share = 0.5

    def evaluate(self, answer: Answer) -> Verdict:
        passages = [*answer.passages, *tool_passages(calls_so_far(answer))]
        passages = [passage for passage in passages if passage.text.strip()]
        if not passages:
            raise CheckError(
                '"grounded" has no text to check the answer against. Give the case a "context",'
                ' or have the application return its passages as "retrieved".'
            )
        evidence = Evidence([passage.text for passage in passages])
        found = claims(answer.text, question_of(answer.case.request.prompt))
        if self.by != "judge":
            self._ask_small_model(found, answer, evidence, passages)
        if self.asks_judge(answer):
            self._ask_judge(found, answer, evidence, passages)
        missed = [claim for claim in found if not reaches(claim.score, self.threshold)]
        counted = plural(len(found), "sentence")
        lines = [f" ({len(missed)} of {counted} unsupported)" if missed else f" ({counted})"]
        for claim in missed:
            lines.append(f'unsupported: "{claim.sentence}" {claim.reason}'.rstrip())
            lines.append(f"    nearest: {_nearest(claim.statement, evidence, passages)}")
        score = min((claim.score for claim in found), default=1.0)
        verdict = measured(score, self.threshold, note="\n".join(lines))
        return structs.replace(verdict, quotes=tuple(claim.sentence for claim in missed))

    def _ask_small_model(
        self, found: list[Claim], answer: Answer, evidence: Evidence, passages: list[Passage]
    ) -> None:
        texts = (answer.text, *(passage.text for passage in passages))
        asked = "\n".join(m.content for m in answer.case.messages if m.role == "user")
        support = Support(reader(answer, *texts), evidence, asked, not foreign_language(*texts))
        scores = support.scores([claim.statement for claim in found], self.threshold)
        for claim, score in zip(found, scores, strict=True):
            claim.score = rounded(score, self.key)

    def _ask_judge(
        self, found: list[Claim], answer: Answer, evidence: Evidence, passages: list[Passage]
    ) -> None:
        """Of passages that are too long to be shown whole, it gets the parts nearest to a claim."""
        fit = sum(len(passage.text) for passage in passages) <= _MOST_JUDGED_CHARACTERS
        for start in range(0, len(found), _SENTENCES_PER_VERDICT):
            group = found[start : start + _SENTENCES_PER_VERDICT]
            nearest = (Passage(text=evidence.premise(claim.statement)) for claim in group)
            context = tuple(passages if fit else nearest)
            case = structs.replace(answer.case, context=context, targets=())
            shown = Answer(answer.text, Reply(answer.text), case, answer.scorers, answer.judging)
            criteria = {}
            for number, claim in enumerate(group, start + 1):
                own = _CRITERION.format(json.dumps(claim.statement, ensure_ascii=False))
                criteria[f"line_{number}"] = own if len(found) > 1 else _OF_ONE_SENTENCE
            findings = answer.scorers.judge.score(shown, criteria)
            if all(finding.score is None for finding in findings.values()):
                raise CheckError('the judge found "grounded" not to apply to any sentence')
            for claim, name in zip(group, criteria, strict=True):
                score, reason = findings[name].score, " ".join(findings[name].reason.split())
                if score is not None and (self.by == "judge" or self.overrules(score, claim.score)):
                    claim.score, claim.reason = by_judge(score), reason and f"({reason})"


def _nearest(statement: str, evidence: Evidence, passages: Sequence[Passage]) -> str:
    excerpt = evidence.nearest(statement)
    overlap = "" if excerpt.terms & terms(statement) else "no word in common"
    notes = ", ".join(filter(None, [passages[excerpt.passage].source, overlap]))
    return f'"{excerpt.text}" ({notes})' if notes else f'"{excerpt.text}"'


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
        clauses = map(terms, _CLAUSE_BREAK.split(statement))
        if any(len(clause) > 1 and clause <= new - asked for clause in clauses):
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
        # If the model found support already, new words caused the low score, and they still count.
        doubted = found.entailment < 0.5 and found.contradiction < SURE
        premise = f"{_SMALL_TALK} {self.evidence.premise(statement)}"
        if doubted and self._follows(premise, statement):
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
