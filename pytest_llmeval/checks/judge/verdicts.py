"""Reads a judge's verdict. A reply that is not plainly one is an error, never a score."""

import json
import re
from collections.abc import Collection, Iterator
from typing import Annotated, Any, Literal, TypeVar

import msgspec
from msgspec import Meta, Struct

from pytest_llmeval.checks.judge.prompt import KEY_PREFIX
from pytest_llmeval.core.helpers import Finding
from pytest_llmeval.core.reasoning import split_reasoning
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


class _Preference(Struct):
    better: Literal["first", "second"]
    reason: str = ""


def read_preference(text: str, key: str) -> Finding:
    verdict = _convert(_verdict(text, key), _Preference)
    return Finding(float(verdict.better == "first"), well_formed(verdict.reason))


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
    """Find the verdict that carries `key`, whatever fences and prose stand around it."""
    verdicts = list(_candidates(split_reasoning(text).answer, key))
    if not verdicts:
        raise UnreadableVerdictError("it holds no verdict with this answer's mark")
    if any(verdict != verdicts[0] for verdict in verdicts[1:]):
        raise UnreadableVerdictError("it holds two verdicts that differ")
    return verdicts[0]


def _candidates(text: str, key: str) -> Iterator[object]:
    """Give each verdict of the form `{KEY: VERDICT}` or `{"mark": KEY, "verdict": VERDICT}`."""
    marks = (key, key.removeprefix(KEY_PREFIX))  # The material's delimiters have the short one.
    openings = rf'(?P<keyed>"{key}"\s*:\s*)'
    if re.search(rf'"mark"\s*:\s*"({"|".join(marks)})"', text):
        openings += r'|(?=\{\s*"(mark|verdict)"\s*:)'
    found = list(re.finditer(openings, text))
    if len(found) > _MOST_CANDIDATES:
        raise UnreadableVerdictError("it holds many verdicts")
    decoder = json.JSONDecoder(object_pairs_hook=_without_repeats)
    for opening in found:
        try:
            value = decoder.raw_decode(text, opening.end())[0]
        except (ValueError, RecursionError):
            # An earlier one may be the form, quoted. The last is the judge's final word.
            if opening is found[-1]:
                raise UnreadableVerdictError("its JSON is broken") from None
            continue
        if opening["keyed"]:
            yield value
        elif value.get("mark") in marks and "verdict" in value:
            yield value["verdict"]


def _without_repeats(pairs: list[tuple[str, Any]]) -> dict[str, Any]:
    if len(fields := dict(pairs)) < len(pairs):
        raise UnreadableVerdictError("it gives a key twice")
    return fields


def _convert(value: object, kind: type[T]) -> T:
    try:
        return msgspec.convert(value, kind)
    except (msgspec.ValidationError, UnicodeError) as error:
        raise UnreadableVerdictError(str(error)) from None
