"""Who reads what a text means: an NLI model that knows its language, or the judge."""

from typing import Any, cast

from pytest_llmeval.core.check import Answer
from pytest_llmeval.core.helpers import NliModel
from pytest_llmeval.core.language import foreign_language
from pytest_llmeval.errors import CheckError, MissingPackageError

ROLE = "entailment"
"""The helper model that reads English. The setting `entailment_model` names it."""
SURE = 0.9
"""The probability from which a model's finding counts as certain."""


def reader(answer: Answer, *texts: str) -> NliModel:
    """The entailment model for these texts. If it cannot read them, that is an error."""
    role = "multilingual" if foreign_language(*texts) else ROLE
    return cast("NliModel", able_to_read(answer, role, *texts))


def able_to_read(answer: Answer, role: str, *texts: str) -> Any:
    """The helper model of a role, once it is known to read the language of these texts."""
    helper = answer.scorers[role]
    if (language := foreign_language(*texts)) and hasattr(helper, "require_language"):
        helper.require_language(language)
    return helper


def has_a_judge(answer: Answer) -> bool:
    judge = answer.scorers.peek("judge")
    return bool(judge and judge.enabled and judge.is_named)


def stand_in(answer: Answer, *texts: str) -> NliModel:
    """The model that reads these texts where there is no judge."""
    try:
        nli = reader(answer, *texts)
        nli.prepare()
    except MissingPackageError as error:
        fix = 'Or name a "judge", which reads it instead.'
        raise CheckError(f"only a model can read this answer. {error} {fix}") from None
    return nli


def leaning(nli: NliModel, text: str, towards: str, away: str) -> float:
    """The probability that a text rules out the statement `away`, and not its opposite.

    Small models see a contradiction more surely than that something follows.
    """
    this, other = nli.infer([(text, towards), (text, away)])
    return other.contradiction * (1 - this.contradiction)
