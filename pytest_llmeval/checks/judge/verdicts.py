"""A judge that writes its verdict as JSON. A reply that is not plainly one is an error."""

import json
import re
from collections.abc import Callable, Collection, Iterator, Mapping
from functools import partial
from typing import Annotated, Any, Literal, TypeVar

import msgspec
from msgspec import Meta, Struct, structs

from pytest_llmeval.checks.judge.prompt import (
    KEY_PREFIX,
    JudgePrompt,
    Question,
    ask,
    comparison_question,
    judge_prompt,
    rubric_question,
    statement_question,
)
from pytest_llmeval.core.check import Answer
from pytest_llmeval.core.helpers import Finding
from pytest_llmeval.core.model import Model
from pytest_llmeval.core.reasoning import split_reasoning
from pytest_llmeval.core.reply import Reply
from pytest_llmeval.errors import CheckError
from pytest_llmeval.system.serial import well_formed

T = TypeVar("T")

_ROOM_TO_THINK = 8000
_MOST_CANDIDATES = 20
_MOST_STALE_VERDICTS = 100
_ENSEMBLE_TEMPERATURE = 0.7


class UnreadableVerdictError(CheckError):
    pass


class WritingJudge:
    """Each method gives a verdict for each sample."""

    def __init__(self, model: Model, samples: int, max_tokens: int | None) -> None:
        self._model = model
        self._samples = samples
        self._max_tokens = max_tokens

    def holds(self, answer: Answer, statement: str, expected: bool | None) -> list[Finding]:
        return self._verdicts(answer, statement_question(statement), read_statement)

    def score(self, answer: Answer, criteria: Mapping[str, str]) -> list[dict[str, Finding]]:
        read = partial(read_scores, names=criteria)
        return self._verdicts(answer, rubric_question(criteria), read)

    def prefers_first(self, answer: Answer, first: str, second: str) -> list[Finding]:
        return self._verdicts(answer, comparison_question(first, second), read_preference)

    def _verdicts(
        self, answer: Answer, question: Question, read: Callable[[str, str], T]
    ) -> list[T]:
        """Only a greedy model is given a temperature. APIs sample anyway, and some refuse one."""
        first = judge_prompt(answer, question, self._model, self._max_tokens)
        replies = ask(answer, self._model, [first.request], first.unseen)
        params = first.request.params
        if replies[0].cut_off and self._max_tokens is None:  # Many models think unasked.
            params = structs.replace(params, max_tokens=(params.max_tokens or 0) + _ROOM_TO_THINK)
            first = _varied(first, params=params)
            replies = ask(answer, self._model, [first.request], first.unseen)
        if replies[0].greedy:
            params = structs.replace(params, temperature=_ENSEMBLE_TEMPERATURE)
        more = [_varied(first, params=params, sample=n) for n in range(1, self._samples)]
        if more:
            replies += ask(answer, self._model, [prompt.request for prompt in more], first.unseen)
        pairs = zip([first, *more], replies, strict=True)
        return [self._read(answer, prompt, reply, read) for prompt, reply in pairs]

    def _read(
        self, answer: Answer, prompt: JudgePrompt, reply: Reply, read: Callable[[str, str], T]
    ) -> T:
        """Read a verdict. Ask again if a cached one is unreadable, or the error would never end."""
        try:
            if reply.cut_off:
                raise UnreadableVerdictError(
                    f"it was cut off at {prompt.request.params.max_tokens} tokens (a judge that"
                    " thinks needs a higher judge_max_tokens)"
                )
            return read(reply.text, prompt.key)
        except UnreadableVerdictError as error:
            if reply.cached and prompt.request.sample < _MOST_STALE_VERDICTS * self._samples:
                again = _varied(prompt, sample=prompt.request.sample + self._samples)
                [fresh] = ask(answer, self._model, [again.request], again.unseen)
                return self._read(answer, again, fresh, read)
            raise CheckError(
                f"the verdict of {reply.model or self._model.name} cannot be read, since {error}:"
                f" {reply.text[:200]!r}"
            ) from None


def _varied(prompt: JudgePrompt, **changes: object) -> JudgePrompt:
    return structs.replace(prompt, request=structs.replace(prompt.request, **changes))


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
