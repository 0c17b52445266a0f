"""Sums up `no_worse_than`: each model's wins, ties and losses, and whether they are chance."""

from collections import Counter
from collections.abc import Iterator, Sequence

from pytest_llmeval.core.result import CaseResult
from pytest_llmeval.gate.statistics import mcnemar
from pytest_llmeval.system.text import plural


def preference_tally(results: Sequence[CaseResult]) -> str | None:
    """The tally of one model's results. The sign test is two-sided, and leaves out the ties."""
    counts = Counter(check.preference for result in results for check in result.checks)
    wins, ties, losses = counts["win"], counts["tie"], counts["loss"]
    if not wins + ties + losses:
        return None
    p_value = min(1.0, 2 * mcnemar(max(wins, losses), min(wins, losses)))
    return (
        f"{plural(wins, 'win')}, {plural(ties, 'tie')}, {losses:,} loss{'es' * (losses != 1)}"
        f" (sign test, p = {p_value:.2g})"
    )


def preference_tallies(results: Sequence[CaseResult]) -> Iterator[str]:
    models = list(dict.fromkeys(result.model for result in results))
    for model in models:
        if tally := preference_tally([result for result in results if result.model == model]):
            yield f"Pairwise{f', {model}' * (len(models) > 1)}: {tally}."


def self_judged(results: Sequence[CaseResult]) -> Iterator[str]:
    """Warn of each model that compared its own answers with others."""
    compared = (r for r in results if r.judging and any(check.preference for check in r.checks))
    names = (step.model for r in compared for step in r.judging if step.model == r.answered_model)
    for name in dict.fromkeys(names):
        yield f"The judge, {name}, is the model under test, and may favour its own answers"
