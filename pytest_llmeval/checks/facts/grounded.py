"""`grounded`: each claim of the answer is supported by its passages or tool results."""

import json
from collections.abc import Iterable, Iterator, Sequence
from typing import Any

from msgspec import Struct, structs

from pytest_llmeval.checks.agents.calls import calls_so_far, decoded
from pytest_llmeval.checks.agrees import question_of
from pytest_llmeval.checks.facts.claims import Claim, Support, claims
from pytest_llmeval.checks.facts.common import Decider, by_judge, decider, overrules, roles, rounded
from pytest_llmeval.checks.facts.evidence import Evidence
from pytest_llmeval.checks.facts.words import terms
from pytest_llmeval.checks.meaning import reader
from pytest_llmeval.checks.metric import measured
from pytest_llmeval.core.check import Answer, Check, Verdict
from pytest_llmeval.core.language import foreign_language
from pytest_llmeval.core.reply import Passage, Reply
from pytest_llmeval.core.request import ToolCall
from pytest_llmeval.core.result import reaches
from pytest_llmeval.core.values import Share
from pytest_llmeval.errors import CheckError
from pytest_llmeval.system.text import plural

DEFAULT_THRESHOLD = 0.5

_SENTENCES_PER_VERDICT = 20
_MOST_JUDGED_CHARACTERS = 16_000
_CRITERION = "The passages support this, or it is only a courtesy: {}"
_OF_ONE_SENTENCE = "The passages support everything that it says."
_QUERY_KEYS = ("query", "q")


class Scored(Struct, frozen=True):
    """How well one sentence of the answer is supported."""

    claim: Claim
    score: float
    reason: str = ""
    probability: float | None = None
    """The judge's, if it gave one."""

    def overrules(self, local: float, threshold: float) -> bool:
        return self.probability is not None and overrules(self.probability, local, threshold)


class Grounded(Check):
    """Each claim of the answer is supported by `retrieved`, `context` or the tool results."""

    key = "grounded"
    needs_whole_reply = True

    threshold: Share = DEFAULT_THRESHOLD
    by: Decider = "local"

    @property
    def needs(self) -> tuple[str, ...]:
        return roles(self.by)

    def asks_judge(self, answer: Answer) -> bool:
        return decider(self.by, answer) != "local"

    def evaluate(self, answer: Answer) -> Verdict:
        passages = [
            p for p in (*answer.passages, *tool_passages(calls_so_far(answer))) if p.text.strip()
        ]
        if not passages:
            raise CheckError(
                '"grounded" has no text to check the answer against. Give the case a "context",'
                ' or have the application return its passages as "retrieved".'
            )
        evidence = Evidence([passage.text for passage in passages])
        found = claims(answer.text, question_of(answer.case.request.prompt))
        scored = self._scored(found, answer, evidence, passages)
        score = min((each.score for each in scored), default=1.0)
        missed = [each for each in scored if not reaches(each.score, self.threshold)]
        counted = plural(len(scored), "sentence")
        lines = [f" ({len(missed)} of {counted} unsupported)" if missed else f" ({counted})"]
        for each in missed:
            lines.append(f'unsupported: "{each.claim.sentence}" {each.reason}'.rstrip())
            lines.append(f"    nearest: {_nearest(each.claim.statement, evidence, passages)}")
        verdict = measured(score, self.threshold, note="\n".join(lines))
        return structs.replace(verdict, quotes=tuple(each.claim.sentence for each in missed))

    def _scored(
        self, found: Sequence[Claim], answer: Answer, evidence: Evidence, passages: list[Passage]
    ) -> list[Scored]:
        if self.by == "judge":
            return _by_judge(found, answer, evidence, passages)
        texts = (answer.text, *(passage.text for passage in passages))
        asked = "\n".join(m.content for m in answer.case.messages if m.role == "user")
        support = Support(reader(answer, *texts), evidence, asked, not foreign_language(*texts))
        scores = support.scores([claim.statement for claim in found], self.threshold)
        local = [Scored(c, rounded(s, self.key)) for c, s in zip(found, scores, strict=True)]
        if not self.asks_judge(answer):
            return local
        pairs = zip(local, _by_judge(found, answer, evidence, passages), strict=True)
        return [
            judged if judged.overrules(own.score, self.threshold) else own for own, judged in pairs
        ]


def _by_judge(
    found: Sequence[Claim], answer: Answer, evidence: Evidence, passages: Sequence[Passage]
) -> list[Scored]:
    """Have the judge score each sentence.

    Of passages that are too long to be shown whole, it gets the parts nearest to each sentence.
    """
    fit = sum(len(passage.text) for passage in passages) <= _MOST_JUDGED_CHARACTERS
    scored = []
    for start in range(0, len(found), _SENTENCES_PER_VERDICT):
        group = dict(enumerate(found[start : start + _SENTENCES_PER_VERDICT], start + 1))
        nearest = (Passage(text=evidence.premise(claim.statement)) for claim in group.values())
        case = structs.replace(answer.case, context=tuple(passages if fit else nearest), targets=())
        shown = Answer(answer.text, Reply(answer.text), case, answer.scorers, answer.judging)
        criteria = {
            f"line_{number}": _CRITERION.format(json.dumps(claim.statement, ensure_ascii=False))
            for number, claim in group.items()
        }
        if len(found) == 1:
            criteria = dict.fromkeys(criteria, _OF_ONE_SENTENCE)
        findings = answer.scorers.judge.score(shown, criteria)
        if all(finding.score is None for finding in findings.values()):
            raise CheckError('the judge found "grounded" not to apply to any sentence')
        for claim, name in zip(group.values(), criteria, strict=True):
            finding = findings[name]
            reason = " ".join(finding.reason.split())
            score = 1.0 if finding.score is None else by_judge(finding.score)
            scored.append(Scored(claim, score, reason and f"({reason})", finding.score))
    return scored


def _nearest(sentence: str, evidence: Evidence, passages: Sequence[Passage]) -> str:
    excerpt = evidence.nearest(sentence)
    source = passages[excerpt.passage].source
    notes = [source] * bool(source) + ["no word in common"] * (not excerpt.terms & terms(sentence))
    return f'"{excerpt.text}"' + (f" ({', '.join(notes)})" if notes else "")


def tool_passages(calls: Iterable[ToolCall]) -> Iterator[Passage]:
    """Each call's outcome as text. A query is left out, since asking for a fact is no evidence."""
    for call in calls:
        action = call.name.replace("_", " ")
        if call.error is not None:
            yield Passage(call.name, f"{action} failed: {call.error}")
        elif call.result is not None:
            given = ", ".join(_lines(call.arguments))
            outcome = "\n".join(_lines(decoded(call.result))) or "nothing was found."
            yield Passage(call.name, f"{action} ({given}): {outcome}")


def _lines(value: Any) -> Iterator[str]:
    """Write data as a line for each record, so that its fields are read together."""
    if isinstance(value, list | tuple):
        yield from (line for item in value for line in _lines(item))
    elif isinstance(value, dict):
        fields = {str(k).replace("_", " "): [*_lines(v)] for k, v in value.items()}
        fields = {name: lines for name, lines in fields.items() if name not in _QUERY_KEYS}
        if plain := [f"{name} is {lines[0]}" for name, lines in fields.items() if len(lines) == 1]:
            yield ", ".join(plain)
        for name, lines in fields.items():
            yield from (f"{name}: {line}" for line in lines if len(lines) > 1)
    elif value is not None:
        yield str(value)
