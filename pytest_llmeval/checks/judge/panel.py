"""The judge: it asks one model or several, reads their verdicts, and takes the median."""

from collections.abc import Callable, Mapping, Sequence
from functools import cached_property
from statistics import median
from typing import TypeVar

from pytest_llmeval.checks.judge.local import WORDING, LocalJudge
from pytest_llmeval.checks.judge.verdicts import WritingJudge
from pytest_llmeval.core.check import Answer
from pytest_llmeval.core.helpers import Finding
from pytest_llmeval.core.model import Model
from pytest_llmeval.core.settings.main import Settings
from pytest_llmeval.core.settings.models import ModelSettings, listed, refuse_own_system
from pytest_llmeval.errors import CheckError, FatalError, ModelError, NotRunError
from pytest_llmeval.system.serial import digest

T = TypeVar("T")

RULE_ONLY = "judge_mode is rule-only"


class NoJudgeError(FatalError):
    pass


class JudgePanel:
    def __init__(self, settings: Settings, build: Callable[[str], Model]) -> None:
        self.enabled = settings.judge_mode != "rule-only"
        self.share = settings.judge_share
        self._specs = listed(settings.judge)
        self.is_named = bool(self._specs)
        self._samples = settings.judge_samples
        self._max_tokens = settings.judge_max_tokens
        named = [settings.models.get(spec) or ModelSettings(spec) for spec in self._specs]
        self._identity = [
            (m.spec, m.base_url, m.version, *filter(None, (m.prompt, m.params, m.args)))
            for m in named
        ]
        self._named = settings.models
        self._build = build

    @property
    def is_local(self) -> bool:
        return any(model.supports_first_words for model in self._models)

    def prepare(self) -> str:
        if not self.enabled:
            return "rule-only"
        stand_ins = [model.stands_in for model in self._models]
        wording = [WORDING for model in self._models if model.supports_first_words]
        return digest(self._identity, stand_ins, self._samples, self.share, *wording)

    def holds(self, answer: Answer, statement: str, *, expected: bool | None = True) -> Finding:
        return _median(self._ask(lambda judge: judge.holds(answer, statement, expected)))

    def score(self, answer: Answer, criteria: Mapping[str, str]) -> dict[str, Finding]:
        verdicts = self._ask(lambda judge: judge.score(answer, criteria))
        return {name: _median([verdict[name] for verdict in verdicts]) for name in criteria}

    def prefers_first(self, answer: Answer, first: str, second: str) -> Finding:
        return _median(self._ask(lambda judge: judge.prefers_first(answer, first, second)))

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

    def _ask(self, question: Callable[[LocalJudge | WritingJudge], list[T]]) -> list[T]:
        """Collect a verdict from every judge and sample.

        One member that fails is an error: the others' median would be another judge's.
        """
        if not self.enabled:
            raise NotRunError(RULE_ONLY)
        verdicts: list[T] = []
        try:
            for model in self._models:
                if model.supports_first_words:
                    verdicts += question(LocalJudge(model))
                else:
                    verdicts += question(WritingJudge(model, self._samples, self._max_tokens))
        except ModelError as error:
            raise CheckError(f"the judge failed: {error}") from error
        return verdicts


def _median(findings: Sequence[Finding]) -> Finding:
    """Combine findings into their median.

    Not applicable only if most say so. The reason is that of the score nearest the median.
    """
    scored = [(finding.score, finding.reason) for finding in findings if finding.score is not None]
    if 2 * len(scored) < len(findings):
        return next(finding for finding in findings if finding.score is None)
    middle = median(score for score, _ in scored)
    return Finding(middle, min(scored, key=lambda pair: abs(pair[0] - middle))[1])
