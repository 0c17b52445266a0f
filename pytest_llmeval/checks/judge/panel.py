"""The judge: one model or several, each asked once or more, and the median of what they say."""

from __future__ import annotations

from collections.abc import Callable, Mapping, Sequence
from functools import cached_property
from statistics import median
from typing import TypeVar

from msgspec import structs

from pytest_llmeval.case import Answer, Finding
from pytest_llmeval.checks.judge.brief import Brief, rubric_brief, statement_brief
from pytest_llmeval.checks.judge.reading import UnreadableVerdictError, read_scores, read_statement
from pytest_llmeval.errors import CheckError, FatalError, ModelError
from pytest_llmeval.exchange import Reply, Request, Step
from pytest_llmeval.protocols import Model
from pytest_llmeval.serial import digest
from pytest_llmeval.settings import ModelSettings, Settings, listed

T = TypeVar("T")

_ENSEMBLE_TEMPERATURE = 0.7
_MOST_STALE_VERDICTS = 100


class Panel:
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
        brief = statement_brief(answer, statement)
        return _median(self._ask(answer, brief, lambda text: read_statement(text, brief.key)))

    def score(self, answer: Answer, criteria: Mapping[str, str]) -> dict[str, Finding]:
        brief = rubric_brief(answer, criteria)
        verdicts = self._ask(answer, brief, lambda text: read_scores(text, brief.key, criteria))
        return {name: _median([verdict[name] for verdict in verdicts]) for name in criteria}

    @cached_property
    def _models(self) -> list[Model]:
        if not self._specs:
            raise FatalError(
                "a case needs a judge, and none is named. Name one with --llmeval-judge or the"
                ' setting "judge" (qwen2.5-3b needs no key), or set judge_mode = "rule-only".'
            )
        models = [self._build(spec) for spec in self._specs]
        for model in models:
            model.expect([])
        return models

    def _ask(self, answer: Answer, brief: Brief, read: Callable[[str], T]) -> list[T]:
        """One member that fails is an error: the others' median would be another judge's."""
        try:
            return [
                self._read(answer, model, request, reply, read)
                for model in self._models
                for request, reply in self._sample(answer, model, brief.request)
            ]
        except ModelError as error:
            raise CheckError(f"the judge failed: {error}") from error

    def _sample(self, answer: Answer, model: Model, first: Request) -> list[tuple[Request, Reply]]:
        """Only a greedy model is given a temperature. APIs sample anyway, and some refuse one."""
        [reply] = _call(answer, model, [first])
        params = first.params
        if reply.greedy:
            params = structs.replace(params, temperature=_ENSEMBLE_TEMPERATURE)
        more = [structs.replace(first, params=params, sample=n) for n in range(1, self._samples)]
        replies = _call(answer, model, more) if more else []
        return [(first, reply), *zip(more, replies, strict=True)]

    def _read(
        self, answer: Answer, model: Model, request: Request, reply: Reply, read: Callable[[str], T]
    ) -> T:
        """An unreadable reply from the cache is asked for anew, or the error would never end."""
        try:
            if reply.cut_off:
                raise UnreadableVerdictError("it was cut off")
            return read(reply.text)
        except UnreadableVerdictError as error:
            if reply.cached and request.sample < _MOST_STALE_VERDICTS * self._samples:
                again = structs.replace(request, sample=request.sample + self._samples)
                return self._read(answer, model, again, _call(answer, model, [again])[0], read)
            raise CheckError(
                f"the verdict of {reply.model or model.name} cannot be read, since {error}:"
                f" {reply.text[:200]!r}"
            ) from None


def _call(answer: Answer, model: Model, requests: Sequence[Request]) -> list[Reply]:
    """A reply is put on the account before it is read: an unreadable one is paid for too."""
    replies = model.answer_all(requests)
    answer.judging.extend(
        Step("judge", r.model or model.name, r.usage, r.cost, r.latency_ms or 0.0, r.cached)
        for r in replies
    )
    return replies


def _median(findings: Sequence[Finding]) -> Finding:
    """Not applicable only if most say so. The reason is that of the score nearest the median."""
    scored = [(finding.score, finding.reason) for finding in findings if finding.score is not None]
    if 2 * len(scored) < len(findings):
        return next(finding for finding in findings if finding.score is None)
    middle = median(score for score, _ in scored)
    return Finding(middle, min(scored, key=lambda pair: abs(pair[0] - middle))[1])
