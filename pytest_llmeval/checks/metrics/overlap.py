"""Metrics of how much text an answer shares with a target."""

from collections import Counter
from collections.abc import Callable, Sequence

from pytest_llmeval.checks.metrics.common import Extras, require_targets, tokenize
from pytest_llmeval.checks.text import fold
from pytest_llmeval.errors import CheckError


def exact_match(prediction: str, targets: Sequence[str], extras: Extras) -> float:
    return float(fold(prediction) in map(fold, targets))


def substring_contains(prediction: str, targets: Sequence[str], extras: Extras) -> float:
    return float(any(fold(target) in fold(prediction) for target in targets))


def rouge_l(prediction: str, targets: Sequence[str], extras: Extras) -> float:
    return _best_f1(prediction, targets, common_subsequence_length)


def token_f1(prediction: str, targets: Sequence[str], extras: Extras) -> float:
    return _best_f1(prediction, targets, lambda a, b: (Counter(a) & Counter(b)).total())


def validate_texts(targets: Sequence[str], extras: Extras) -> None:
    require_targets(targets)
    if not all(map(fold, targets)):
        raise CheckError("has a target of invisible characters alone. Remove it.")


def validate_words(targets: Sequence[str], extras: Extras) -> None:
    require_targets(targets)
    for target in targets:
        if not tokenize(target):
            raise CheckError(f'finds no word in the target "{target}". Use exact_match.')


def common_subsequence_length(one: Sequence[str], other: Sequence[str]) -> int:
    """The length of the longest common subsequence, by Hyyrö's bit-parallel method."""
    places: dict[str, int] = {}
    for place, token in enumerate(other):
        places[token] = places.get(token, 0) | 1 << place
    row = full = (1 << len(other)) - 1
    for token in one:
        matches = row & places.get(token, 0)
        row = ((row + matches) | (row - matches)) & full
    return len(other) - row.bit_count()


def _best_f1(
    prediction: str, targets: Sequence[str], shared: Callable[[list[str], list[str]], int]
) -> float:
    said = tokenize(prediction)
    if not said:
        return 0.0
    wanted = map(tokenize, targets)
    return max(2 * shared(said, tokens) / (len(said) + len(tokens)) for tokens in wanted)
