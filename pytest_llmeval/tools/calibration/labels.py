"""The file of labelled answers."""

from __future__ import annotations

from collections.abc import Sequence
from pathlib import Path

import msgspec
from msgspec import Struct

from pytest_llmeval.core.case import Case
from pytest_llmeval.errors import CaseFileError, suggestion
from pytest_llmeval.loading.documents import read_text
from pytest_llmeval.system.serial import as_row
from pytest_llmeval.system.text import json_rows, listing

_FORM = 'Each line is {"id": ..., "output": ..., "label": true or false}.'
_WORDS = {"true": True, "pass": True, "good": True, "yes": True, "1": True}
_WORDS |= {"false": False, "fail": False, "bad": False, "no": False, "0": False}
_MOST_MISTAKES_SHOWN = 20
_LONGEST_HINT = 200


class Labelled(Struct, frozen=True):
    place: str
    """Its file and line."""
    id: str
    suite: str | None
    output: str
    good: bool


class _LabelRow(Struct):
    """One row of labels. Other keys pass, so that a `results.jsonl` can be labelled."""

    id: str | int
    output: str
    label: bool | int | str
    suite: str | None = None


def read_labels(path: Path) -> list[Labelled]:
    found: dict[tuple[str | None, str, str], Labelled] = {}
    mistakes = []
    for number, value in json_rows(read_text(path, str(path))):
        place = f"{path}:{number}"
        try:
            row = as_row(value, _LabelRow)
        except (ValueError, msgspec.ValidationError) as error:
            mistakes.append(f"{place}: {error}. {_FORM}")
            continue
        if (good := _WORDS.get(str(row.label).strip().lower())) is None:
            fix = "Give true for an answer that should pass, and false for one that should not."
            mistakes.append(f"{place}: the label is {row.label!r:.40}. {fix}")
            continue
        labelled = Labelled(place, str(row.id), row.suite, row.output, good)
        # Counted twice, an answer would make the sample look larger than it is.
        first = found.setdefault((row.suite, labelled.id, row.output), labelled)
        if first is not labelled:
            mistakes.append(f"{place}: this answer is labelled at {first.place} too. Keep one.")
    _refuse(mistakes if found or mistakes else [f"{path}:1: no labelled answers. {_FORM}"])
    return list(found.values())


def with_cases(labels: Sequence[Labelled], cases: Sequence[Case]) -> list[tuple[Labelled, Case]]:
    by_id: dict[str, dict[str, Case]] = {}
    for case in cases:
        by_id.setdefault(case.id, {})[case.suite] = case
    pairs, mistakes = [], []
    for label in labels:
        suites = by_id.get(label.id, {})
        own = [case for suite, case in suites.items() if label.suite in (None, suite)]
        if not suites:
            hint = suggestion(label.id, by_id)
            fix = hint if len(hint) < _LONGEST_HINT else "Correct it, or name the case's file."
            problem = f'no selected case has the id "{label.id}". {fix}'
        elif len(own) != 1:
            problem = f'"{label.id}" is a case of {listing(list(suites))}. Name one as "suite".'
        elif own[0].follow_ups:
            problem = f'"{label.id}" is a conversation, and a line holds one answer. Remove it.'
        else:
            pairs.append((label, own[0]))
            continue
        mistakes.append(f"{label.place}: {problem}".rstrip())
    _refuse(mistakes)
    return pairs


def _refuse(mistakes: list[str]) -> None:
    if mistakes:
        raise CaseFileError(listing(mistakes, _MOST_MISTAKES_SHOWN, "\n"))
