"""The judge: it asks one model or several, reads their verdicts, and takes the median."""

from collections.abc import Callable, Mapping, Sequence
from functools import cached_property, partial
from statistics import median
from typing import TypeVar

from msgspec import structs

from pytest_llmeval.checks.judge.prompt import (
    JudgePrompt,
    Question,
    comparison_question,
    judge_prompt,
    rubric_question,
    statement_question,
)
from pytest_llmeval.checks.judge.verdicts import (
    UnreadableVerdictError,
    read_preference,
    read_scores,
    read_statement,
)
from pytest_llmeval.core.case import Answer
from pytest_llmeval.core.helpers import Finding
from pytest_llmeval.core.model import Model
from pytest_llmeval.core.reply import Reply, Step
from pytest_llmeval.core.settings.main import Settings
from pytest_llmeval.core.settings.models import ModelSettings, listed, refuse_own_system
from pytest_llmeval.errors import CheckError, FatalError, JudgeOffError, ModelError
from pytest_llmeval.system.serial import digest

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
        self._max_tokens = settings.judge_max_tokens
        named = [settings.models.get(spec) or ModelSettings(spec) for spec in self._specs]
        self._identity = [
            (m.spec, m.base_url, m.version, *filter(None, (m.prompt, m.params, m.args)))
            for m in named
        ]
        self._named = settings.models
        self._build = build

    def prepare(self) -> str:
        if not self.enabled:
            return "rule-only"
        stand_ins = [model.stands_in for model in self._models]
        return digest(self._identity, stand_ins, self._samples, self.share)

    def holds(self, answer: Answer, statement: str, *, expected: bool | None = True) -> Finding:
        return _median(self._ask(answer, statement_question(statement), read_statement))

    def score(self, answer: Answer, criteria: Mapping[str, str]) -> dict[str, Finding]:
        read = partial(read_scores, names=criteria)
        verdicts = self._ask(answer, rubric_question(criteria), read)
        return {name: _median([verdict[name] for verdict in verdicts]) for name in criteria}

    def prefers_first(self, answer: Answer, first: str, second: str) -> Finding:
        return _median(self._ask(answer, comparison_question(first, second), read_preference))

    @cached_property
    def _models(self) -> list[Model]:
        if not self._specs:
            raise NoJudgeError(
                "a case needs a judge, and none is named. Name one with --llmeval-judge or the"
                ' setting "judge" (qwen2.5-3b needs no key), or set judge_mode = "rule-only".'
            )
        for spec in self._specs:
            refuse_own_system(self._named, spec, "judge")
        models = [self._build(spec) for spec in self._specs]
        for model in models:
            model.expect([])
        return models

    def _ask(self, answer: Answer, question: Question, read: Callable[[str, str], T]) -> list[T]:
        """Collect a verdict from every judge and sample.

        One member that fails is an error: the others' median would be another judge's.
        """
        if not self.enabled:
            raise JudgeOffError(RULE_ONLY)
        verdicts: list[T] = []
        try:
            for model in self._models:
                prompt = judge_prompt(answer, question, model, self._max_tokens)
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
                raise UnreadableVerdictError(
                    f"it was cut off at {prompt.request.params.max_tokens} tokens (a judge that"
                    " thinks needs a higher judge_max_tokens)"
                )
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
