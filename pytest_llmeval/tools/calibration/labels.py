"""Labelled answers: the sheet that a person labels, reading labels, and finding their cases."""

import csv
import io
import re
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any, NamedTuple

import msgspec
from msgspec import Struct

from pytest_llmeval.checks.meaning.evidence import tool_passages
from pytest_llmeval.core.case import Case
from pytest_llmeval.core.node import Mistake
from pytest_llmeval.core.reply import Reply
from pytest_llmeval.core.request import ToolCall
from pytest_llmeval.core.result import CaseResult, Trace
from pytest_llmeval.core.run import Run
from pytest_llmeval.core.stops import STOP
from pytest_llmeval.errors import CaseFileError, StoredFileError, suggestion
from pytest_llmeval.loading.documents import read_documents, read_text
from pytest_llmeval.loading.tables import plain_name
from pytest_llmeval.reports.text import visible
from pytest_llmeval.system.files import write_atomically
from pytest_llmeval.system.serial import as_row, to_json, well_formed
from pytest_llmeval.system.text import command_line, json_rows, lazy_pattern, listing, plural

_FORM = 'Each line is {"id": ..., "output": ..., "label": true or false}.'
_TABLES = (".csv", ".tsv", ".xlsx")
_WORDS = dict.fromkeys(("true", "pass", "passed", "good", "yes", "y", "1"), True)
_WORDS |= dict.fromkeys(("false", "fail", "failed", "bad", "no", "n", "0"), False)
_MOST_MISTAKES_SHOWN = 20
_LONGEST_HINT = 200
_COLUMNS = ("suite", "id", "model", "prompt", "output", "label", "note", "reference", "status")
_EVIDENCE = "evidence"
"""With a number, the column of each passage and tool result, for the reviewer to read."""
_DATA = "data"
"""With a number, the columns of JSON that give `llmeval calibrate` the sources and tool calls."""
_DATA_COLUMN = re.compile(rf"{_DATA}\W?_?\d+")
_LONGEST_CELL = 32_000
"""Excel holds 32,767 UTF-16 units in a cell, and cuts off the rest."""

_MONTH = r"(?:jan|feb|mar|apr|may|jun|jul|aug|sep|oct|nov|dec)[a-z]*+"
_CONVERTED = lazy_pattern(
    r"""[\s'#=+\-@\uff1d\uff0b\uff0d\uff20].*"""  # A formula or an error, or our own apostrophe.
    r"|(?:true|false)\s*"
    rf"|(?=\D*\d)(?:[\W\d]|{_MONTH}|[ap]m|[etz])*+",  # A number, date or time.
    re.IGNORECASE | re.DOTALL,
)


class Labelled(Struct, frozen=True):
    place: str
    """Its file and line."""
    id: str
    suite: str | None
    reply: Reply
    """With the passages and tool calls that the run gave the checks."""
    good: bool
    note: str = ""

    @property
    def identity(self) -> bytes:
        """All that a check can see of it. Ids of calls are made up anew in each run."""
        reply = self.reply
        calls = [(c.name, c.arguments, c.result, c.error) for c in reply.tool_calls or ()]
        passages = [(passage.source, passage.text) for passage in reply.retrieved]
        return to_json([self.suite, self.id, reply.text, passages, calls])


class _LabelRow(Struct):
    """One row of labels. Other keys pass, so that a `results.jsonl` can be labelled."""

    id: str | int
    output: str
    label: bool | int | str
    suite: str | None = None
    retrieved: Any = None
    trace: Trace | None = None
    tool_calls: tuple[ToolCall, ...] | None = None
    stop_reason: str | None = None
    model: Any = None
    note: Any = None

    def reply(self) -> Reply:
        calls = tuple(self.trace.tool_calls) if self.trace else self.tool_calls
        if calls is None and self.model:  # It is from a run, which keeps a trace of any call.
            calls = ()
        return Reply(
            self.output,
            self.stop_reason or STOP,
            tool_calls=calls,
            turns=self.trace.turn_count if self.trace else None,
            retrieved=self.retrieved or (),
        )


class Labels(NamedTuple):
    answers: list[Labelled]
    conflicts: list[str]
    """For each answer that is labelled both good and bad, its case and places."""


def read_labels(path: Path) -> Labels:
    """Read JSON Lines or a table. An answer whose label is blank has not been reviewed yet."""
    # Counted twice, an answer would make the sample look larger than it is.
    alike: dict[bytes, list[Labelled]] = {}
    mistakes = []
    is_table = path.suffix.lower() in _TABLES
    for number, value in _table_rows(path) if is_table else _json_rows(path):
        place = f"{path}:{number}"
        try:
            row = as_row(value, _LabelRow)
            reply = row.reply()
        except (ValueError, msgspec.ValidationError) as error:
            mistakes.append(f"{place}: {error}. {_FORM}")
            continue
        word = str(row.label).strip().lower()
        if not word:
            continue
        if word not in _WORDS:
            fix = 'Give "good" or true for an answer that should pass, and else "bad" or false.'
            mistakes.append(f"{place}: the label is {row.label!r:.40}. {fix}")
            continue
        labelled = Labelled(place, str(row.id), row.suite, reply, _WORDS[word], str(row.note or ""))
        alike.setdefault(labelled.identity, []).append(labelled)
    labels = Labels([], [])
    for first, *others in alike.values():
        if other := next((each for each in others if each.good != first.good), None):
            liked, disliked = (first, other) if first.good else (other, first)
            places = f"good at {liked.place}, and bad at {disliked.place}"
            labels.conflicts.append(f'the same answer to "{first.id}" is {places}')
        else:
            labels.answers.append(first)
    form = 'Write good or bad in the "label" column.' if is_table else _FORM
    _refuse(mistakes)
    if not labels.answers:
        _refuse(labels.conflicts or [f"{path}:1: no labelled answers. {form}"])
    return labels


def _json_rows(path: Path) -> Iterator[tuple[int, object]]:
    text = read_text(path, str(path))
    if re.match(r'"?\w[\w" ]*[\t,;]', text):  # A header, as in Excel's "Unicode Text".
        _refuse([f'{path}:1: a table, but not named .csv, .tsv or .xlsx. Save it as "CSV UTF-8".'])
    return json_rows(text)


def _table_rows(path: Path) -> Iterator[tuple[int, object]]:
    mistakes: list[Mistake] = []
    sheets = read_documents(path, str(path), mistakes, columns=_COLUMNS)
    _refuse(list(dict.fromkeys(map(str, mistakes))))
    rows = [row for sheet in sheets for row in sheet.items()]
    tables = [{plain_name(name): cell for name, cell in row.mapping().items()} for row in rows]
    for name in ("id", "output", "label"):
        if tables and not any(name in cells for cells in tables):
            _refuse([f'{path}:1: no column "{name}". The table needs id, output and label.'])
    for row, cells in zip(rows, tables, strict=True):
        texts = {name: from_cell(str(cell.value or "")) for name, cell in cells.items()}
        passages = [text for name, text in texts.items() if name.startswith(_EVIDENCE) and text]
        own = {"suite": texts.get("suite") or None, "retrieved": passages}
        if data := [text for name, text in texts.items() if _DATA_COLUMN.fullmatch(name) and text]:
            try:
                own |= msgspec.json.decode("".join(cell[1:-1] for cell in data), type=dict)
            except msgspec.DecodeError:
                fix = "Copy its cells back from a new sheet of this run."
                _refuse([f'{path}:{row.line}: the "{_DATA}" of this row was changed. {fix}'])
        known = {name: text for name, text in texts.items() if name in _COLUMNS}
        yield row.line, {"label": ""} | known | own


def with_cases(labels: Sequence[Labelled], cases: Sequence[Case]) -> list[tuple[Labelled, Case]]:
    """Find each label's case.

    A reviewer labels all of a run, so two kinds of answer are left out and are no mistake: those
    to conversations, and those of suites with no case file, such as Python tests.
    """
    by_id: dict[str, dict[str, Case]] = {}
    for case in cases:
        by_id.setdefault(case.id, {})[case.suite] = case
    collected = {None, *(case.suite for case in cases)}
    pairs, mistakes, left_out = [], [], []
    for label in labels:
        suites = by_id.get(label.id, {})
        own = [case for suite, case in suites.items() if label.suite in (None, suite)]
        if not suites and label.suite not in collected:
            left_out.append(f'{label.place}: no selected case file has the suite "{label.suite}".')
            continue
        if not suites:
            hint = suggestion(label.id, by_id)
            fix = hint if len(hint) < _LONGEST_HINT else "Correct it, or name the case's file."
            problem = f'no selected case has the id "{label.id}". {fix}'
        elif len(own) != 1:
            problem = f'"{label.id}" is a case of {listing(list(suites))}. Name one as "suite".'
        elif own[0].follow_ups or own[0].user:
            problem = f'"{label.id}" is a conversation, and a line holds one answer.'
            left_out.append(f"{label.place}: {problem}")
            continue
        else:
            pairs.append((label, own[0]))
            continue
        mistakes.append(f"{label.place}: {problem}".rstrip())
    _refuse(mistakes if pairs or mistakes else left_out)
    return pairs


def _refuse(mistakes: list[str]) -> None:
    if mistakes:
        raise CaseFileError(listing(mistakes, _MOST_MISTAKES_SHOWN, "\n"))


def write_sheet(run: Run, path: Path) -> None:
    """Write a run's answers to `path`, and say what to do next."""
    if path.suffix.lower() != ".csv":
        raise StoredFileError(f"--csv writes CSV, so {path} needs a name that ends in .csv.")
    # A case that is only for review is skipped, but has an answer.
    answered = [r for r in run.results if r.checked or (r.status == "skipped" and r.output)]
    rows = list(filter(_fits, answered))
    if not rows:
        raise StoredFileError(f"run {run.info.run_id} has no answer to put in a spreadsheet.")
    data = render_sheet(rows)
    # A file of this name may be a day's work of labelling.
    if path.exists() and path.read_bytes() not in (b"", data):
        raise StoredFileError(f"{path} exists, and may hold labels. Move it, or name another file.")
    write_atomically(path, data)
    print(visible(f"{path}: {plural(len(rows), 'answer')}. Label each good or bad, and then run:"))
    print(visible(f"  llmeval calibrate {command_line(str(path))}"))
    if unanswered := len(run.results) - len(answered):
        print(f"Left out: {plural(unanswered, 'case')} with an error or a skip.")
    if long := [result.id for result in answered if not _fits(result)]:
        print(visible(f"Left out, as too long for a cell: {listing(long)}. Use report.html."))


def as_cell(text: str) -> str:
    """Put an apostrophe before text that a spreadsheet would run as a formula, or convert."""
    if not text.strip():
        return ""
    return f"'{text}" if _CONVERTED.fullmatch(text) else text


def from_cell(cell: str) -> str:
    """Undo `as_cell`. Any other apostrophe is part of the text."""
    return cell[1:] if cell.startswith("'") and _CONVERTED.fullmatch(cell, 1) else cell


def _evidence(result: CaseResult) -> list[str]:
    calls = result.trace.tool_calls if result.trace else []
    return [passage.text for passage in (*result.retrieved, *tool_passages(calls))]


def _data(result: CaseResult) -> list[str]:
    """The JSON in as many cells as it takes. Brackets keep a spreadsheet from trimming one."""
    fields: dict[str, object] = {"retrieved": result.retrieved, "trace": result.trace}
    if result.stop_reason != STOP:
        fields["stop_reason"] = result.stop_reason
    if not any(fields.values()):
        return []
    text, size = to_json(fields).decode(), _LONGEST_CELL // 2
    return [f"[{text[start : start + size]}]" for start in range(0, len(text), size)]


def _fits(result: CaseResult) -> bool:
    """Whether a cell can hold the answer."""
    return len(well_formed(result.output).encode("utf-16-le")) <= 2 * _LONGEST_CELL


def render_sheet(results: Sequence[CaseResult]) -> bytes:
    """Write a row for each answer. The byte-order mark tells Excel that it is UTF-8."""
    rows = []
    for result in results:
        cells = [*result.key, _shortened(result.prompt), result.output, "", ""]
        cells += [_shortened("\n".join(result.targets)), result.status]
        row = dict(zip(_COLUMNS, cells, strict=True))
        row |= {f"{_EVIDENCE} {n}": _shortened(text) for n, text in enumerate(_evidence(result), 1)}
        row |= {f"{_DATA} {n}": text for n, text in enumerate(_data(result), 1)}
        rows.append({column: as_cell(cell) for column, cell in row.items()})
    columns = dict.fromkeys(column for row in rows for column in row)
    text = io.StringIO()
    header = sorted(columns, key=lambda column: column.startswith(_DATA))
    writer = csv.DictWriter(text, header, quoting=csv.QUOTE_ALL)
    writer.writeheader()
    writer.writerows(rows)
    return well_formed(text.getvalue()).encode("utf-8-sig")


def _shortened(text: str) -> str:
    """Shorten what is only for reading. The end of a long prompt is often its question."""
    end = _LONGEST_CELL // 4
    return text if len(text) <= 2 * end else f"{text[:end]} … {text[-end:]}"
