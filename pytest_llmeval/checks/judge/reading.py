"""Reading a judge's reply. What is not plainly a verdict is an error, never a score."""

from __future__ import annotations

import json
import re
from collections.abc import Collection
from typing import Annotated, Any, TypeVar

import msgspec
from msgspec import Meta, Struct

from pytest_llmeval.core.helpers import Finding
from pytest_llmeval.errors import CheckError
from pytest_llmeval.system.serial import well_formed

T = TypeVar("T")

_MOST_CANDIDATES = 20


class UnreadableVerdictError(CheckError):
    pass


class _Statement(Struct):
    holds: bool
    reason: str = ""


class _Score(Struct):
    score: Annotated[float, Meta(ge=0, le=1)] | None = None
    applies: bool = True
    reason: str = ""


def read_statement(text: str, key: str) -> Finding:
    verdict = _convert(_verdict(text, key), _Statement)
    return Finding(float(verdict.holds), well_formed(verdict.reason))


def read_scores(text: str, key: str, names: Collection[str]) -> dict[str, Finding]:
    """Read a score for each criterion, and ignore whatever else the judge adds, such as a total."""
    verdict, findings = _convert(_verdict(text, key), dict[str, Any]), {}
    for name in names:
        if name not in verdict:
            raise UnreadableVerdictError(f'it leaves out the criterion "{name}"')
        given = _convert(verdict[name], _Score)
        if given.applies and given.score is None:
            raise UnreadableVerdictError(f'it gives no score for "{name}"')
        findings[name] = Finding(given.score if given.applies else None, well_formed(given.reason))
    return findings


def _verdict(text: str, key: str) -> object:
    """Find the JSON value under `key`, whatever fences and prose stand around it."""
    text = _after_thoughts(text)
    decoder = json.JSONDecoder(object_pairs_hook=_without_repeats)
    starts = [match.end() for match in re.finditer(rf'"{re.escape(key)}"\s*:\s*', text)]
    if len(starts) > _MOST_CANDIDATES:
        raise UnreadableVerdictError("it holds many verdicts")
    verdicts: list[object] = []
    for start in starts:
        try:
            verdicts.append(decoder.raw_decode(text, start)[0])
        except (ValueError, RecursionError):
            # An earlier one may be the form, quoted. The last is the judge's final word.
            if start == starts[-1]:
                raise UnreadableVerdictError("its JSON is broken") from None
    if not verdicts:
        raise UnreadableVerdictError("it holds no verdict")
    if any(verdict != verdicts[0] for verdict in verdicts[1:]):
        raise UnreadableVerdictError("it holds two verdicts that differ")
    return verdicts[0]


def _after_thoughts(text: str) -> str:
    """Drop a reasoning block at the start. A later tag may be quoted from the answer."""
    if text.lstrip().startswith(("{", "```")):
        return text
    _, closed, rest = text.partition("</think>")
    return rest if closed or text.lstrip().startswith("<think>") else text


def _without_repeats(pairs: list[tuple[str, Any]]) -> dict[str, Any]:
    if len(fields := dict(pairs)) < len(pairs):
        raise UnreadableVerdictError("it gives a key twice")
    return fields


def _convert(value: object, kind: type[T]) -> T:
    try:
        return msgspec.convert(value, kind)
    except (msgspec.ValidationError, UnicodeError) as error:
        raise UnreadableVerdictError(str(error)) from None
