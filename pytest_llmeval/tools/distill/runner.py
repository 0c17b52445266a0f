"""Runs cases on the student, several at a time, and each only once under one text."""

from __future__ import annotations

import queue
import threading
import time
from collections.abc import Callable, Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any

import msgspec
from msgspec import structs

from pytest_llmeval.checks.judge.panel import JudgePanel
from pytest_llmeval.core.case import Case
from pytest_llmeval.core.masking import mask_secrets
from pytest_llmeval.core.model import Model
from pytest_llmeval.core.result import CaseResult
from pytest_llmeval.core.settings.main import Settings
from pytest_llmeval.core.settings.models import ModelSettings, listed, refuse_own_system
from pytest_llmeval.engine.variants import VariantModel
from pytest_llmeval.errors import ContextOverflowError, CostLimitError, LLMEvalError, SettingsError
from pytest_llmeval.models.api.model import ApiModel
from pytest_llmeval.models.router.router import Router
from pytest_llmeval.reports.text import excerpt
from pytest_llmeval.runs.evaluator import Evaluator, ModelUnderTest
from pytest_llmeval.runs.standalone import StandaloneRun
from pytest_llmeval.system.serial import short_digest
from pytest_llmeval.tools.distill.journal import Journal, JournaledModel, Lines, Role, Stage
from pytest_llmeval.tools.distill.suite import PromptedCase

_GRACE_SECONDS = 3
_POLL_SECONDS = 0.25


def student_and_teacher(settings: Settings) -> tuple[str, str]:
    """The specs of the student and the teacher."""
    student, teacher = settings.distill.student, settings.distill.teacher
    if student is None and len(settings.model_specs) > 1:
        raise SettingsError('"model" names several models. Choose one with --student.')
    if teacher is None:
        raise SettingsError(
            'no teacher is named. Give --teacher, or set teacher = "anthropic:claude-haiku-4-5"'
            " under [tool.llmeval.distill]."
        )
    student = student or settings.model_specs[0]
    refuse_own_system(settings.models, student, "student")
    refuse_own_system(settings.models, teacher, "teacher")
    return student, teacher


def with_skill(settings: Settings, student: str, folder: Path | None) -> Settings:
    """Give a `command:` student the whole folder of the skill under work."""
    model = settings.models.get(student) or ModelSettings(student)
    if folder is None or not model.spec.startswith("command:"):
        return settings
    command = structs.replace(model.command, skill=str(folder))
    models = settings.models | {student: structs.replace(model, command=command)}
    return structs.replace(settings, models=models)


def model_identity(settings: Settings, *specs: str) -> str:
    """Hash who answers. A price or a key may change in the middle of a run, but this may not."""
    router = settings.router if "router" in map(settings.spec_of, specs) else None
    tiers = (*listed(router.local), *listed(router.remote)) if router else ()
    named = [settings.models.get(spec) or ModelSettings(spec) for spec in (*specs, *tiers)]
    return short_digest(router, [_shaping(model) for model in named])


def _shaping(model: ModelSettings) -> tuple[object, ...]:
    """List the settings that shape a reply. A run may go on with higher limits."""
    command, variant = model.command, (model.system, model.prompt, model.params, model.args)
    return (
        *(model.spec, model.base_url, model.version, model.lora, model.base, model.vision),
        *(model.rag, model.agent.body, model.agent.request),
        *(command.args, command.model, command.env, command.max_turns),
        *(variant if any(variant) else ()),
    )


def resolve_models(standalone: StandaloneRun, roles: Mapping[str, Sequence[str]]) -> dict[str, str]:
    """Who will really answer. A misspelt name or a missing key shows here."""

    def name(spec: str) -> str:
        (model := _model(standalone, standalone.evaluator, spec)).expect([])
        stand_in = standalone.settings.if_unavailable
        return f"{stand_in} in place of {spec}" if model.stands_in else spec

    return {role: ", ".join(map(name, specs)) for role, specs in roles.items() if specs}


def _model(standalone: StandaloneRun, evaluator: Evaluator, spec: str) -> Model:
    if not standalone.settings.spec_of(spec).startswith("python:"):
        return evaluator.catalog.build(spec)
    # The threads share your code, which may be heavy, and it is imported before they start.
    model = standalone.evaluator.catalog.build(spec)
    model.answer_all([])
    return model


class ThreadRunner:
    """What one thread needs to run cases: an evaluator, with a student and a judge of its own."""

    def __init__(self, standalone: StandaloneRun, journal: Journal, student: str) -> None:
        self.evaluator: Evaluator = standalone.new_evaluator()
        self._standalone = standalone
        self._journal = journal
        self.student = self.model("student", student)
        self.student.expect([])
        self.tested = ModelUnderTest(student, self.student, student)
        panel = JudgePanel(standalone.settings, lambda spec: self.model("judge", spec))
        helper = self.evaluator.context.helper
        self.evaluator.context = structs.replace(
            self.evaluator.context, helper=lambda role: panel if role == "judge" else helper(role)
        )

    def model(self, role: Role, spec: str) -> JournaledModel:
        model = _model(self._standalone, self.evaluator, spec)
        return JournaledModel(self._journal, role, spec, model)

    def is_local(self, spec: str) -> bool:
        """Whether the host may work ahead on it: a paid call made ahead would miss the journal."""
        model = self.evaluator.catalog.build(spec)
        model = model.wrapped if isinstance(model, VariantModel) else model
        if isinstance(model, Router):
            router = self._standalone.settings.router
            is_plain = self._standalone.settings.spec_of(spec) == "router" and not router.remote
            return is_plain and all(map(self.is_local, listed(router.local)))
        return model.runs_in_host and not isinstance(model, ApiModel)


_Outcome = tuple[ThreadRunner, CaseResult | BaseException]


class UnscoredError(LLMEvalError):
    """A case ended in an error. A mean without it, or with a 0 for it, would mislead."""


class CaseRunner:
    def __init__(
        self,
        threads: Sequence[ThreadRunner],
        settings: Settings,
        journal: Journal,
        detail: Lines,
        progress: Callable[[str, int, int], None],
    ) -> None:
        self._threads = threads
        self._settings = settings
        self._journal = journal
        self._detail = detail
        self._progress = progress
        self._known: dict[tuple[str, str, str], CaseResult] = {}
        self._written: set[tuple[object, ...]] = set()
        for row in detail.read(dict[str, Any]):
            self._remember(row)

    def run(self, text: str, cases: Sequence[Case], round: int, stage: Stage) -> list[CaseResult]:
        """Run cases under a text, and give the scored results. No text is run twice, for luck."""
        self._journal.round, self._journal.stage = round, stage
        text_hash = short_digest(text)
        keys = [(text_hash, case.suite, case.id) for case in cases]
        place: dict[str, object] = {"round": round, "stage": stage, "text_hash": text_hash}
        waiting = []
        for key, case in zip(keys, cases, strict=True):
            if key not in self._known:
                waiting.append(PromptedCase.of(case, text))
            elif (round, stage, *key) not in self._written:
                self._write(place, self._known[key])
        label = f"round {round}, {stage.replace('_', '-')}"
        for done, result in enumerate(self._work(waiting), len(cases) - len(waiting) + 1):
            self._write(place, result)
            self._progress(label, done, len(cases))
        scored = [self._known[key] for key in keys if self._known[key].checked]
        if cases and not scored:
            raise UnscoredError(f"every case was skipped: {self._known[keys[0]].skip}")
        return scored

    def _write(self, place: dict[str, object], result: CaseResult) -> None:
        row = place | msgspec.to_builtins(mask_secrets(result))
        self._detail.add(row)
        self._remember(row)

    def _remember(self, row: dict[str, Any]) -> None:
        if row["status"] != "error":
            key = (row["text_hash"], row["suite"], row["id"])
            self._known[key] = msgspec.convert(row, CaseResult)
            self._written.add((row["round"], row["stage"], *key))

    def _work(self, cases: Sequence[PromptedCase]) -> Iterator[CaseResult]:
        """Run cases on the threads.

        After an error none is started, and those under way are kept.
        """
        self._plan(cases)
        outcomes: queue.SimpleQueue[_Outcome] = queue.SimpleQueue()
        waiting, free = list(reversed(cases)), list(self._threads)
        busy: dict[ThreadRunner, PromptedCase] = {}
        failure: BaseException | None = None
        while busy or (waiting and not failure):
            while free and waiting and not failure:
                busy[thread := free.pop()] = case = waiting.pop()
                # A daemon, so that neither Ctrl-C nor the end of the run waits for code that hangs.
                threading.Thread(
                    target=_run_case, args=(thread, case, outcomes), daemon=True
                ).start()
            try:
                thread, outcome = outcomes.get(timeout=_POLL_SECONDS)
            except queue.Empty:
                for thread in [thread for thread in busy if self._hangs(thread, busy[thread])]:
                    problem = "timed out. Raise timeout_ms if it needs longer."
                    failure = failure or _unscored(busy[thread], problem)
                    del busy[thread]
                continue
            if (finished := busy.pop(thread, None)) is None:
                continue
            free.append(thread)
            if isinstance(outcome, BaseException):
                failure = failure or outcome
                continue
            if outcome.error is not None:
                failure = failure or _error_of(finished, outcome)
            yield outcome
        if failure:
            raise failure

    def _hangs(self, thread: ThreadRunner, case: Case) -> bool:
        """Whether a thread is past its time limit.

        No alarm can reach it, so this looks from outside.
        """
        since, limit = thread.student.busy_since, case.timeout_ms or self._settings.timeout_ms
        if since is None or thread.student.runs_in_host:
            return False
        return time.monotonic() - since > limit / 1000 + _GRACE_SECONDS

    def _plan(self, cases: Sequence[PromptedCase]) -> None:
        """Give every thread the same plan, so that the host batches it once."""
        first = self._threads[0]
        if not cases or not first.is_local(first.tested.name):
            return
        judged = any("judge" in case.helper_roles for case in cases)
        if judged and not all(map(first.is_local, listed(self._settings.judge))):
            cases = [structs.replace(case, checks=()) for case in cases]
        for thread in self._threads:
            thread.evaluator.plan([(case, thread.tested) for case in cases], len(self._threads))


def _run_case(
    thread: ThreadRunner, case: PromptedCase, outcomes: queue.SimpleQueue[_Outcome]
) -> None:
    try:
        outcomes.put((thread, thread.evaluator.run(case, thread.tested)))
    except BaseException as error:
        outcomes.put((thread, error))


def _error_of(case: Case, result: CaseResult) -> LLMEvalError:
    """Turn a result's error back into an exception. The loop handles two kinds itself."""
    kinds = {kind.__name__: kind for kind in (CostLimitError, ContextOverflowError)}
    if kind := kinds.get(result.error_type or ""):
        return kind(result.error)
    return _unscored(case, result.error or "")


def _unscored(case: Case, problem: str) -> UnscoredError:
    return UnscoredError(f"{case.file}:{case.line}: {case.id}: {excerpt(problem, 600)}")
