"""The confusion matrix of each suite that has classification metrics, for every report."""

from __future__ import annotations

from collections import Counter
from collections.abc import Iterator, Sequence

from msgspec import Struct

from pytest_llmeval.core.result import CaseResult
from pytest_llmeval.reports.text import excerpt, percent

_OTHER = "(other)"
_LONGEST_LABEL = 24
_MOST_MIX_UPS = 10


class Confusion(Struct, frozen=True):
    suite: str
    model: str
    field: str | None
    counts: Counter[tuple[str, str]]
    """By the label that was expected, and the one that was given."""

    @property
    def title(self) -> str:
        field = f", field {self.field}" if self.field else ""
        return f"Confusion of {self.model} in {self.suite}{field}"

    @property
    def labels(self) -> list[str]:
        return sorted({expected for expected, _ in self.counts})

    def matrix(self) -> list[list[str]]:
        """A header, and a row for each expected label. Answers that are none share a column."""
        labels = self.labels
        cells: Counter[tuple[str, str | None]] = Counter()
        for (expected, given), count in self.counts.items():
            cells[expected, given if given in labels else None] += count
        columns = [*labels, *([None] * any(given is None for _, given in cells))]
        rows = [["expected \\ given", *(_OTHER if c is None else _short(c) for c in columns)]]
        rows[0].append("recall")
        for label in labels:
            counts = [cells[label, column] for column in columns]
            recall = percent(cells[label, label] / sum(counts))
            rows.append([_short(label), *(f"{count:,}" for count in counts), recall])
        return rows

    def mix_ups(self) -> list[list[str]]:
        """A header, and the commonest mistakes: for when the matrix would be too wide to read."""
        wrong = sorted((-n, *pair) for pair, n in self.counts.items() if pair[0] != pair[1])
        rows = [
            [_short(expected), _short(given), f"{-count:,}"]
            for count, expected, given in wrong[:_MOST_MIX_UPS]
        ]
        if len(wrong) > len(rows):
            rest = -sum(count for count, _, _ in wrong[len(rows) :])
            rows.append([f"... and {len(wrong) - len(rows):,} more", "", f"{rest:,}"])
        return [["expected", "given", "answers"], *(rows or [["no mistakes", "", "0"]])]

    def table(self, most_labels: int) -> tuple[list[list[str]], int]:
        """The matrix if it has few enough labels, else the mix-ups; and its columns of text."""
        return (self.matrix(), 1) if len(self.labels) <= most_labels else (self.mix_ups(), 2)


def _short(label: str) -> str:
    return excerpt(label, _LONGEST_LABEL) or "(nothing)"


def confusions(results: Sequence[CaseResult]) -> Iterator[Confusion]:
    found: dict[tuple[str, str, str | None], Counter[tuple[str, str]]] = {}
    for result in results:
        for each in result.predictions if result.status != "error" else ():
            counts = found.setdefault((result.suite, result.model, each.field), Counter())
            counts[each.expected, each.given] += 1
    return (Confusion(*key, counts) for key, counts in found.items())
