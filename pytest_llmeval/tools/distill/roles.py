"""The student, the teacher and the judge, as models."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from pathlib import Path

from msgspec import structs

from pytest_llmeval.checks.judge.panel import JudgePanel
from pytest_llmeval.core.model import Model
from pytest_llmeval.core.settings.main import Settings
from pytest_llmeval.core.settings.models import ModelSettings, listed
from pytest_llmeval.errors import SettingsError
from pytest_llmeval.host.evaluator import Evaluator, ModelUnderTest
from pytest_llmeval.host.standalone import StandaloneRun
from pytest_llmeval.models.api.model import ApiModel
from pytest_llmeval.models.router.router import Router
from pytest_llmeval.system.serial import short_digest
from pytest_llmeval.tools.distill.journal import Journal, JournaledModel, Role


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
    return student or settings.model_specs[0], teacher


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
    command = model.command
    return (
        *(model.spec, model.base_url, model.version, model.lora, model.base, model.vision),
        *(model.rag, model.agent.body, model.agent.request),
        *(command.args, command.model, command.env, command.max_turns),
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
        if isinstance(model, Router):
            router = self._standalone.settings.router
            is_plain = self._standalone.settings.spec_of(spec) == "router" and not router.remote
            return is_plain and all(map(self.is_local, listed(router.local)))
        return model.runs_in_host and not isinstance(model, ApiModel)
