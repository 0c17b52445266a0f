"""The confusion matrix of each suite that has classification metrics."""

from __future__ import annotations

from collections import Counter
from collections.abc import Iterator, Sequence

from msgspec import Struct

from pytest_llmeval.core.result import CaseResult
from pytest_llmeval.reports.blocks import Cell, Table, name
from pytest_llmeval.reports.text import percent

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

    def table(self, most_labels: int) -> Table:
        """The matrix if it has few enough labels, and else the commonest mistakes."""
        labels = sorted({expected for expected, _ in self.counts})
        return self._matrix(labels) if len(labels) <= most_labels else self._mix_ups()

    def _matrix(self, labels: Sequence[str]) -> Table:
        """A row for each expected label. Answers that are none of them share a column."""
        cells: Counter[tuple[str, str | None]] = Counter()
        for (expected, given), count in self.counts.items():
            cells[expected, given if given in labels else None] += count
        columns: list[str | None] = list(labels)
        if any(given is None for _, given in cells):
            columns.append(None)
        header = [Cell("(other)") if column is None else _label(column) for column in columns]
        rows = []
        for label in labels:
            counts = [self._count(cells[label, column], label, column) for column in columns]
            total = sum(cells[label, column] for column in columns)
            rows.append([_label(label), *counts, Cell(percent(cells[label, label] / total))])
        return Table.of(["expected \\ given", *header, "recall"], rows, title=self.title)

    def _mix_ups(self) -> Table:
        wrong = sorted((-n, *pair) for pair, n in self.counts.items() if pair[0] != pair[1])
        rows: list[list[Cell | str]] = [
            [_label(expected), _label(given), self._count(-count, expected, given)]
            for count, expected, given in wrong[:_MOST_MIX_UPS]
        ]
        if rest := wrong[_MOST_MIX_UPS:]:
            rows.append([f"... and {len(rest):,} more", "", f"{-sum(n for n, _, _ in rest):,}"])
        header = ["expected", "given", "answers"]
        return Table.of(header, rows or [["no mistakes", "", "0"]], 2, self.title)

    def _count(self, count: int, expected: str, given: str | None) -> Cell:
        """A count, which links to its cases. With `given=None`, those that gave no known label."""
        if not count:
            return Cell("0", "quiet")
        filters = {"suite": self.suite, "model": self.model, "field": self.field or ""}
        filters |= {
            "expected": expected,
            "given": "(other)" if given is None else given or "(nothing)",
        }
        return Cell(f"{count:,}", "good" if given == expected else "bad", filters=filters)


def _label(label: str) -> Cell:
    return name(label) if label else Cell("(nothing)")


def confusions(results: Sequence[CaseResult]) -> Iterator[Confusion]:
    found: dict[tuple[str, str, str | None], Counter[tuple[str, str]]] = {}
    for result in results:
        for each in result.predictions if result.status != "error" else ():
            counts = found.setdefault((result.suite, result.model, each.field), Counter())
            counts[each.expected, each.given] += 1
    return (Confusion(*key, counts) for key, counts in found.items())
