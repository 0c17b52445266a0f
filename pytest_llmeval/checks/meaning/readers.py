"""Who reads what a text means: an NLI model that knows its language, or the judge."""

from typing import Any, Literal

from pytest_llmeval.core.check import Answer, Check
from pytest_llmeval.core.helpers import NliModel
from pytest_llmeval.core.language import foreign_language
from pytest_llmeval.core.result import reaches, unit_score
from pytest_llmeval.core.values import Share
from pytest_llmeval.errors import CheckError, MissingPackageError

SURE = 0.9
"""The probability from which a model's finding counts as certain."""

_ROLES = {"local": ("entailment",), "judge": ("judge",), "both": ("entailment", "judge")}


class ModelOrJudge(Check):
    """A check whose option `by` says who decides: the small model, the judge, or both."""

    threshold: Share
    by: Literal["local", "judge", "both"] = "local"

    @property
    def needs(self) -> tuple[str, ...]:
        return _ROLES[self.by]

    def asks_judge(self, answer: Answer) -> bool:
        """With the judge switched off, `both` leaves the small model to decide alone."""
        return self.by == "judge" or (self.by == "both" and answer.scorers.peek("judge").enabled)

    def overrules(self, judged: float | None, local: float) -> bool:
        """Whether the judge is sure of the opposite of what the small model found."""
        if judged is None:
            return False
        if reaches(local, self.threshold):
            return judged <= 1 - SURE
        return judged >= max(SURE, self.threshold)


def by_judge(probability: float | None) -> float:
    """The score of a judge's finding. An even split counts against the answer."""
    return 0.0 if probability is None or probability == 0.5 else round(probability, 4)


def rounded(score: float, key: str) -> float:
    """Round, so that a baseline does not change with the last digits of another CPU."""
    return round(unit_score(score, key), 4)


def able_to_read(answer: Answer, role: str, *texts: str) -> Any:
    """The helper model of a role, once it is known to read the language of these texts."""
    helper, language = answer.scorers[role], foreign_language(*texts)
    if language and hasattr(helper, "require_language"):
        helper.require_language(language)
    return helper


def reader(answer: Answer, *texts: str) -> NliModel:
    """The entailment model for these texts. If it cannot read them, that is an error."""
    role = "multilingual" if foreign_language(*texts) else "entailment"
    nli: NliModel = able_to_read(answer, role, *texts)
    return nli


def has_a_judge(answer: Answer) -> bool:
    judge = answer.scorers.peek("judge")
    return bool(judge and judge.enabled and judge.is_named)


def stand_in(answer: Answer, *texts: str) -> NliModel:
    """The model that reads these texts where there is no judge."""
    try:
        nli = reader(answer, *texts)
        nli.prepare()
    except MissingPackageError as error:
        fix = 'Or name a "judge", which reads it instead. A built-in hard fail needs an API\'s.'
        raise CheckError(f"only a model can read this answer. {error} {fix}") from None
    return nli


def leaning(nli: NliModel, text: str, towards: str, away: str) -> float:
    """The probability that a text rules out the statement `away`, and not its opposite.

    Small models see a contradiction more surely than that something follows.
    """
    this, other = nli.infer([(text, towards), (text, away)])
    return other.contradiction * (1 - this.contradiction)
