"""Reads labelled answers, and puts them to their cases' checks."""

import re
from collections.abc import Collection, Iterator, Sequence
from pathlib import Path
from typing import Any

import msgspec
from msgspec import Struct, structs

from pytest_llmeval.checks.agents.hard_fails import NamedHardFail
from pytest_llmeval.checks.facts.grounded import Grounded, tool_passages
from pytest_llmeval.checks.judge.panel import NoJudgeError
from pytest_llmeval.checks.judge.rubric import Rubric, TrackedRubric
from pytest_llmeval.checks.metric import MetricCheck
from pytest_llmeval.checks.review import Review
from pytest_llmeval.checks.rules import Rule
from pytest_llmeval.core.case import Case, Check, unwrapped
from pytest_llmeval.core.node import Mistake
from pytest_llmeval.core.reply import Passage
from pytest_llmeval.core.result import Trace
from pytest_llmeval.engine.evaluate import Context, evaluate_answers
from pytest_llmeval.errors import CaseFileError, FatalError, SettingsError, suggestion
from pytest_llmeval.loading.csv_format import plain_name
from pytest_llmeval.loading.documents import read_documents, read_text
from pytest_llmeval.reports.sheet import COLUMNS, EVIDENCE, from_cell
from pytest_llmeval.system.serial import as_row
from pytest_llmeval.system.text import json_rows, listing

_FORM = 'Each line is {"id": ..., "output": ..., "label": true or false}.'
_TABLES = (".csv", ".tsv", ".xlsx")
_WORDS = dict.fromkeys(("true", "pass", "passed", "good", "yes", "y", "1"), True)
_WORDS |= dict.fromkeys(("false", "fail", "failed", "bad", "no", "n", "0"), False)
_MOST_MISTAKES_SHOWN = 20
_LONGEST_HINT = 200


class Labelled(Struct, frozen=True):
    place: str
    """Its file and line."""
    id: str
    suite: str | None
    output: str
    good: bool
    retrieved: Any = None
    trace: Any = None
    """Both as a row of `results.jsonl` has them. Only `grounded` reads them."""
    note: str = ""


class _LabelRow(Struct):
    """One row of labels. Other keys pass, so that a `results.jsonl` can be labelled."""

    id: str | int
    output: str
    label: bool | int | str
    suite: str | None = None
    retrieved: Any = None
    trace: Any = None
    model: Any = None
    note: Any = None


def read_labels(path: Path) -> list[Labelled]:
    """Read JSON Lines or a table. An answer whose label is blank has not been reviewed yet."""
    found: dict[tuple[str | None, str, str], tuple[Labelled, object]] = {}
    mistakes = []
    is_table = path.suffix.lower() in _TABLES
    for number, value in _table_rows(path) if is_table else _json_rows(path):
        place = f"{path}:{number}"
        try:
            row = as_row(value, _LabelRow)
        except (ValueError, msgspec.ValidationError) as error:
            mistakes.append(f"{place}: {error}. {_FORM}")
            continue
        if not (word := str(row.label).strip().lower()):
            continue
        if (good := _WORDS.get(word)) is None:
            fix = 'Give "good" or true for an answer that should pass, and else "bad" or false.'
            mistakes.append(f"{place}: the label is {row.label!r:.40}. {fix}")
            continue
        note = str(row.note or "")
        labelled = Labelled(
            place, str(row.id), row.suite, row.output, good, row.retrieved, row.trace, note
        )
        # Counted twice, an answer would make the sample look larger than it is. Two models may
        # well give the same one, so that is no mistake unless their labels differ.
        first, model = found.setdefault((row.suite, labelled.id, row.output), (labelled, row.model))
        if first is not labelled and (model == row.model or first.good != good):
            mistakes.append(f"{place}: this answer is labelled at {first.place} too. Keep one.")
    form = 'Write good or bad in the "label" column.' if is_table else _FORM
    _refuse(mistakes if found or mistakes else [f"{path}:1: no labelled answers. {form}"])
    return [labelled for labelled, _ in found.values()]


def _json_rows(path: Path) -> Iterator[tuple[int, object]]:
    text = read_text(path, str(path))
    if re.match(r'"?\w[\w" ]*[\t,;]', text):  # A header, as in Excel's "Unicode Text".
        _refuse([f'{path}:1: a table, but not named .csv, .tsv or .xlsx. Save it as "CSV UTF-8".'])
    return json_rows(text)


def _table_rows(path: Path) -> Iterator[tuple[int, object]]:
    mistakes: list[Mistake] = []
    sheets = read_documents(path, str(path), mistakes, columns=COLUMNS)
    _refuse(list(dict.fromkeys(map(str, mistakes))))
    rows = [row for sheet in sheets for row in sheet.items()]
    tables = [{plain_name(name): cell for name, cell in row.mapping().items()} for row in rows]
    for name in ("id", "output", "label"):
        if tables and not any(name in cells for cells in tables):
            _refuse([f'{path}:1: no column "{name}". The table needs id, output and label.'])
    for row, cells in zip(rows, tables, strict=True):
        texts = {name: from_cell(str(cell.value or "")) for name, cell in cells.items()}
        passages = [text for name, text in texts.items() if name.startswith(EVIDENCE) and text]
        own = {"suite": texts.get("suite") or None, "retrieved": passages, "trace": None}
        yield row.line, {"label": ""} | texts | own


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


class Trial(Struct, frozen=True):
    """What one kind of check made of one labelled answer."""

    answer: Labelled
    passed: bool = False
    score: float | None = None
    """`None` if the answer fails whatever the threshold."""
    threshold: float | None = None
    """`None` for a check that says only yes or no."""
    detail: str = ""
    error: str = ""


def kind_of(check: Check) -> str:
    """The name that `--check` knows it by. A rubric with tracks cannot be scored alone."""
    check = unwrapped(check)
    if isinstance(check, Rule) and check.needs:
        return "judge"
    if isinstance(check, MetricCheck | NamedHardFail):
        return check.name
    return "" if isinstance(check, TrackedRubric) else check.label.partition(" ")[0]


def run_trials(
    pairs: Sequence[tuple[Labelled, Case]], wanted: Collection[str], context: Context
) -> dict[str, list[Trial]]:
    """Try each kind of check. By default, those that have a threshold or a helper model."""
    checks = [check for _, case in pairs for check in case.checks if not isinstance(check, Review)]
    if not checks:
        fix = 'Add one to compare with the labels, such as "rubric" or "correct".'
        raise SettingsError(f"the labelled cases have no check yet. {fix}")
    present = sorted(set(map(kind_of, checks)) - {""})
    scored = {kind_of(c) for c in checks if c.needs or hasattr(c, "threshold")}
    kinds = list(wanted) or [kind for kind in present if kind in scored]
    if (missing := [kind for kind in kinds if kind not in present]) or not kinds:
        lacking = f'the check "{missing[0]}"' if missing else "a judge or a threshold"
        fix = f"Give --check one of: {', '.join(present)}." if present else "Add one."
        raise SettingsError(f"no labelled case has {lacking}. {fix}")
    judged = {"judge", "rubric", *(kind_of(c) for c in checks if getattr(c, "by", "") == "judge")}
    if context.settings.judge_mode == "rule-only" and judged & set(kinds):
        raise SettingsError('judge_mode is "rule-only". Change it, or name another --check.')
    return {
        kind: [
            _trial(labelled, case, own, context)
            for labelled, case in pairs
            if (own := [check for check in case.checks if kind_of(check) == kind])
        ]
        for kind in kinds
    }


def _passages(labelled: Labelled) -> list[Passage]:
    """What the labelled answer rested on: the passages that it retrieved, and its tool results."""
    calls = msgspec.convert(labelled.trace, Trace).tool_calls if labelled.trace else []
    retrieved = msgspec.convert(labelled.retrieved or [], list[Any])
    return [*map(Passage.of, retrieved), *tool_passages(calls)]


def _trial(labelled: Labelled, case: Case, checks: Sequence[Check], context: Context) -> Trial:
    trial = Trial(labelled, threshold=getattr(checks[0], "threshold", None))
    if isinstance(checks[0], Grounded):
        try:
            case = structs.replace(case, context=(*case.context, *_passages(labelled)))
        except (ValueError, msgspec.ValidationError) as error:
            return structs.replace(trial, error=str(error))
    result = evaluate_answers(
        structs.replace(case, checks=tuple(checks)), [labelled.output], context
    )
    if result.error_type == NoJudgeError.__name__:
        raise SettingsError("no judge is named. Give --judge SPEC, or another --check.")
    if result.fatal:
        raise FatalError(result.error)
    if not result.checked:
        return structs.replace(trial, error=result.error or result.skip)
    worst = min(result.checks, key=lambda check: (check.passed, check.score))
    if result.checks[0].name == "answer":
        return structs.replace(trial, detail=result.checks[0].detail)
    vetoed = isinstance(checks[0], Rubric) and checks[0].vetoes(worst.parts)
    score = None if vetoed else min(check.score for check in result.checks)
    reasons = [f"{part.name}: {part.detail}" for part in worst.parts if part.passed == worst.passed]
    detail = "; ".join([worst.detail, *reasons])
    return structs.replace(trial, passed=worst.passed, score=score, detail=detail)
