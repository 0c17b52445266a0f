"""What a report is made of. `sections.py` builds these once, and each format draws them."""

from collections.abc import Iterable, Sequence
from typing import NamedTuple
from urllib.parse import urlencode

from msgspec import Struct

from pytest_llmeval.core.statistics import Estimate
from pytest_llmeval.reports.text import Line, Tone
from pytest_llmeval.system.serial import well_formed


class Cell(Struct, frozen=True):
    text: str
    tone: Tone = "plain"
    is_name: bool = False
    """A user or a model wrote it, so Markdown sets it as code."""
    interval: str = ""
    """The figure's 95% interval."""
    bar: Estimate | None = None
    """A share from 0 to 1, which a page draws."""
    link: str = ""
    """Where the cell leads on a page."""


Row = Sequence[Cell | str]


def name(text: str, link: str = "") -> Cell:
    return Cell(text, is_name=True, link=link)


def link_to(**filters: str) -> str:
    """The address at which `report.html` shows the cases that these filters leave."""
    return "#" + urlencode({key: well_formed(value) for key, value in filters.items() if value})


class Table(Struct, frozen=True):
    header: list[Cell]
    rows: list[list[Cell]]
    text_columns: int
    """So many of the first columns are text. The rest are figures."""
    title: str = ""

    @classmethod
    def of(
        cls, header: Row, rows: Iterable[Row], text_columns: int = 1, title: str = ""
    ) -> "Table":
        """Make a table. A column that is empty in every row is left out."""
        head, *body = [list(map(_cell, row)) for row in (header, *rows)]
        kept = [column for column in range(len(head)) if any(row[column].text for row in body)]
        return cls(
            [head[column] for column in kept],
            [[row[column] for column in kept] for row in body],
            sum(column < text_columns for column in kept),
            title,
        )

    def header_with_intervals(self) -> list[Cell]:
        """The header, for a format in which an interval follows its figure in brackets."""
        return [
            Cell(f"{cell.text} (95%)") if any(row[column].interval for row in self.rows) else cell
            for column, cell in enumerate(self.header)
        ]


def _cell(cell: Cell | str) -> Cell:
    return Cell(cell) if isinstance(cell, str) else cell


class CaseList(NamedTuple):
    """The cases that changed in one way."""

    title: str
    names: list[str]
    tone: Tone
    link: str


class Command(NamedTuple):
    purpose: str
    text: str


Block = Line | Table | CaseList | Command
