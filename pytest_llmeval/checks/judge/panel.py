"""The judge: it asks one model or several, reads their verdicts, and takes the median.

A reply that is not plainly a verdict is an error, never a score.
"""

import json
import re
from collections.abc import Callable, Collection, Mapping, Sequence
from functools import cached_property, partial
from statistics import median
from typing import Annotated, Any, TypeVar

import msgspec
from msgspec import Meta, Struct, structs

from pytest_llmeval.checks.judge.prompt import JudgePrompt, rubric_prompt, statement_prompt
from pytest_llmeval.core.case import Answer
from pytest_llmeval.core.helpers import Finding
from pytest_llmeval.core.model import Model
from pytest_llmeval.core.reasoning import split_reasoning
from pytest_llmeval.core.reply import Reply, Step
from pytest_llmeval.core.settings.main import Settings
from pytest_llmeval.core.settings.models import ModelSettings, listed
from pytest_llmeval.errors import CheckError, FatalError, JudgeOffError, ModelError
from pytest_llmeval.system.serial import digest, well_formed

T = TypeVar("T")

RULE_ONLY = "judge_mode is rule-only"

_ENSEMBLE_TEMPERATURE = 0.7
_MOST_STALE_VERDICTS = 100


class NoJudgeError(FatalError):
    pass


class JudgePanel:
    def __init__(self, settings: Settings, build: Callable[[str], Model]) -> None:
        self.enabled = settings.judge_mode != "rule-only"
        self.share = settings.judge_share
        self._specs = listed(settings.judge)
        self._samples = settings.judge_samples
        named = [settings.models.get(spec) or ModelSettings(spec) for spec in self._specs]
        self._identity = [(model.spec, model.base_url, model.version) for model in named]
        self._build = build

    def prepare(self) -> str:
        if not self.enabled:
            return "rule-only"
        stand_ins = [model.stands_in for model in self._models]
        return digest(self._identity, stand_ins, self._samples, self.share)

    def holds(self, answer: Answer, statement: str) -> Finding:
        return _median(
            self._ask(answer, partial(statement_prompt, answer, statement), read_statement)
        )

    def score(self, answer: Answer, criteria: Mapping[str, str]) -> dict[str, Finding]:
        write = partial(rubric_prompt, answer, criteria)
        verdicts = self._ask(answer, write, lambda text, key: read_scores(text, key, criteria))
        return {name: _median([verdict[name] for verdict in verdicts]) for name in criteria}

    @cached_property
    def _models(self) -> list[Model]:
        if not self._specs:
            raise NoJudgeError(
                "a case needs a judge, and none is named. Name one with --llmeval-judge or the"
                ' setting "judge" (qwen2.5-3b needs no key), or set judge_mode = "rule-only".'
            )
        models = [self._build(spec) for spec in self._specs]
        for model in models:
            model.expect([])
        return models

    def _ask(
        self, answer: Answer, write: Callable[..., JudgePrompt], read: Callable[[str, str], T]
    ) -> list[T]:
        """Collect a verdict from every judge and sample.

        One member that fails is an error: the others' median would be another judge's.
        """
        if not self.enabled:
            raise JudgeOffError(RULE_ONLY)
        verdicts: list[T] = []
        try:
            for model in self._models:
                prompt = write(sees=model.supports_images)
                verdicts += (
                    self._read(answer, model, asked, reply, read)
                    for asked, reply in self._sample(answer, model, prompt)
                )
        except ModelError as error:
            raise CheckError(f"the judge failed: {error}") from error
        return verdicts

    def _sample(
        self, answer: Answer, model: Model, first: JudgePrompt
    ) -> list[tuple[JudgePrompt, Reply]]:
        """Ask one judge `judge_samples` times.

        Only a greedy model is given a temperature. APIs sample anyway, and some refuse one.
        """
        [reply] = _call(answer, model, [first])
        params = first.request.params
        if reply.greedy:
            params = structs.replace(params, temperature=_ENSEMBLE_TEMPERATURE)
        more = [_varied(first, params=params, sample=n) for n in range(1, self._samples)]
        replies = _call(answer, model, more) if more else []
        return [(first, reply), *zip(more, replies, strict=True)]

    def _read(
        self,
        answer: Answer,
        model: Model,
        prompt: JudgePrompt,
        reply: Reply,
        read: Callable[[str, str], T],
    ) -> T:
        """Read a verdict. Ask again if a cached one is unreadable, or the error would never end."""
        try:
            if reply.cut_off:
                raise UnreadableVerdictError("it was cut off")
            return read(reply.text, prompt.key)
        except UnreadableVerdictError as error:
            if reply.cached and prompt.request.sample < _MOST_STALE_VERDICTS * self._samples:
                again = _varied(prompt, sample=prompt.request.sample + self._samples)
                return self._read(answer, model, again, _call(answer, model, [again])[0], read)
            raise CheckError(
                f"the verdict of {reply.model or model.name} cannot be read, since {error}:"
                f" {reply.text[:200]!r}"
            ) from None


def _varied(prompt: JudgePrompt, **changes: object) -> JudgePrompt:
    return structs.replace(prompt, request=structs.replace(prompt.request, **changes))


def _call(answer: Answer, model: Model, prompts: Sequence[JudgePrompt]) -> list[Reply]:
    """Ask the judge, and note the cost at once: an unreadable reply is paid for too."""
    replies = model.answer_all([prompt.request for prompt in prompts])
    for prompt, reply in zip(prompts, replies, strict=True):
        name, took = reply.model or model.name, reply.latency_ms or 0.0
        answer.judging.append(
            Step("judge", name, reply.usage, reply.cost, took, reply.cached, unseen=prompt.unseen)
        )
    return replies


def _median(findings: Sequence[Finding]) -> Finding:
    """Combine findings into their median.

    Not applicable only if most say so. The reason is that of the score nearest the median.
    """
    scored = [(finding.score, finding.reason) for finding in findings if finding.score is not None]
    if 2 * len(scored) < len(findings):
        return next(finding for finding in findings if finding.score is None)
    middle = median(score for score, _ in scored)
    return Finding(middle, min(scored, key=lambda pair: abs(pair[0] - middle))[1])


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
    text = split_reasoning(text).answer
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


def _without_repeats(pairs: list[tuple[str, Any]]) -> dict[str, Any]:
    if len(fields := dict(pairs)) < len(pairs):
        raise UnreadableVerdictError("it gives a key twice")
    return fields


def _convert(value: object, kind: type[T]) -> T:
    try:
        return msgspec.convert(value, kind)
    except (msgspec.ValidationError, UnicodeError) as error:
        raise UnreadableVerdictError(str(error)) from None
