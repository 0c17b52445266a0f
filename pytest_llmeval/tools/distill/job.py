"""One run, from the paths that were given to its verdict."""

import contextlib
from collections.abc import Sequence
from pathlib import Path

from msgspec import structs

from pytest_llmeval.core.check import HelperModels
from pytest_llmeval.core.node import Mistake
from pytest_llmeval.core.project import Project
from pytest_llmeval.core.registry import Registry
from pytest_llmeval.core.settings.main import Settings
from pytest_llmeval.core.settings.models import ModelSettings, listed, refuse_own_system
from pytest_llmeval.errors import LLMEvalError, SettingsError, StoredFileError
from pytest_llmeval.runs.folder import now
from pytest_llmeval.runs.standalone import StandaloneRun
from pytest_llmeval.system.processes import ending_as_interrupt
from pytest_llmeval.system.serial import short_digest
from pytest_llmeval.tools.distill import cases, proof
from pytest_llmeval.tools.distill.cases import Rubrics, lacks_rubric
from pytest_llmeval.tools.distill.folder import Folder
from pytest_llmeval.tools.distill.rounds import Rounds
from pytest_llmeval.tools.distill.runner import CaseRunner, Journal
from pytest_llmeval.tools.distill.summary import CALLS, DETAIL, Round, Summary
from pytest_llmeval.tools.distill.teacher import Skill


class DistillJob:
    """One run of `llmeval distill`. Making it checks the input, and calls no model."""

    def __init__(
        self,
        project: Project,
        settings: Settings,
        skill: Skill,
        registry: Registry,
        files: Sequence[Path],
        out: Path | None,
    ) -> None:
        self._project = project
        self._skill = skill
        self._registry = registry
        self._files = files
        self._student, self._teacher = _student_and_teacher(settings)
        self._settings = settings = _with_skill(settings, self._student, skill.folder)
        shelf = project.root / settings.distill.out_dir
        self._folder = Folder(out or shelf / skill.name, skill, shelf)
        loaded = cases.load(files, project, registry, settings.persona_prompt)
        self._all = [c for c in loaded if not any(s.covers(self._student) for s in c.skip)]
        self._cases = cases.split(self._all, settings.distill.holdout, settings.distill.seed)
        self._judges = self._needed_judges()
        cache = project.root / settings.cache_dir / "rubrics"
        self._rubrics = Rubrics(skill.text, self._cases, self._folder.path / "rubrics", cache)
        # A slip has to show now. Later it would count as a change, and put a run aside.
        if self._rubrics.are_written:
            self._rubrics.applied(registry)
        self._summary = self._fresh_summary()

    def run(self, *, write: bool) -> bool:
        """Run or resume the job, and tell whether it finished. With `write`, change the skill."""
        folder, settings = self._folder, self._settings
        with folder.claimed(), ending_as_interrupt():
            summary = self._summary = folder.resumed(self._summary)
            own_limit = settings.distill.max_cost
            journal = Journal(
                folder.path / CALLS, settings.max_cost if own_limit is None else own_limit
            )
            self._save(journal)  # First, since the summary shows whose the other files are.
            try:
                self._work(journal)
                summary.state = "finished"
            except LLMEvalError as error:
                summary.state, summary.error = "failed", str(error)
                if isinstance(error, SettingsError | StoredFileError | Mistake):
                    raise
            except BaseException:
                summary.state = "interrupted"
                raise
            finally:
                self._save(journal)
            folder.say(summary.closing(self._project.display(folder.path)))
            if write and summary.state == "finished":
                self._write_best()
        return summary.state == "finished"

    def _write_best(self) -> None:
        best, file = self._summary.best, self._project.display(self._skill.file)
        if best.round == 1 or self._summary.verdict == "proven loss":
            self._folder.say(f"left {file} as it is, since no rewrite is better")
        else:
            self._skill.overwrite(best.text)
            self._folder.say(f"wrote round {best.round} to {file}")

    def _needed_judges(self) -> list[str]:
        can_judge = self._settings.judge_mode != "rule-only"
        judged = [
            c for c in self._all if lacks_rubric(c) or (can_judge and "judge" in c.helper_roles)
        ]
        if judged and not self._settings.judge:
            case = judged[0]
            problem = f"{case.file}:{case.line}: {case.id} needs a judge, and none is named"
            raise SettingsError(f'{problem}. Give --judge, or set "judge".')
        return list(listed(self._settings.judge)) if judged else []

    def _fresh_summary(self) -> Summary:
        settings, out = self._settings, self._folder.path
        roles = {"student": [self._student], "teacher": [self._teacher], "judge": self._judges}
        with contextlib.closing(StandaloneRun(self._project, settings, self._registry)) as models:
            names = {role: _who_answers(models, specs) for role, specs in roles.items() if specs}
        judging = (settings.judge_samples, settings.judge_mode, settings.judge_weights)
        scorers = _scorers(settings, {role for case in self._all for role in case.helper_roles})
        inputs = {
            "skill": self._skill.digest(out),
            "suite": self._cases.digest,
            "conftest": cases.conftest_digest(self._project, self._files),
            **{r: short_digest(_identity(settings, s), names.get(r)) for r, s in roles.items()},
            "way of judging": short_digest(judging, scorers),
            "length of replies": short_digest((settings.local.max_tokens, settings.api_max_tokens)),
            "rubrics": self._rubrics.digest,
        }
        notes = []
        if any(message.role == "system" for case in self._all for message in case.messages):
            notes.append("the text takes the place of the cases' own system prompts")
        if others := self._skill.other_files(out):
            notes.append(f"only SKILL.md is rewritten, not the skill's {len(others)} other files")
        return Summary(
            skill=self._skill.name,
            started=now(),
            models=names,
            training=[case.id for case in self._cases.training],
            held_out=[case.id for case in self._cases.held_out],
            notes=notes,
            inputs=inputs,
        )

    def _work(self, journal: Journal) -> None:
        folder, settings, summary = self._folder, self._settings, self._summary
        if journal.limit is not None:  # The host gets what earlier attempts have left.
            settings = structs.replace(settings, max_cost=max(0.0, journal.limit - journal.spent()))

        def round_ended(ended: Round) -> None:
            self._save(journal)
            folder.say(str(ended))

        with contextlib.ExitStack() as ending:
            models = StandaloneRun(self._project, settings, self._registry)
            ending.callback(models.close)
            runner = CaseRunner(
                models, self._student, journal, folder.path / DETAIL, folder.progress
            )
            ending.callback(runner.close)
            folder.say(summary.opening)
            graded = self._with_rubrics(runner)
            teacher = runner.model("teacher", self._teacher)
            Rounds(summary, graded, runner, teacher, settings.distill).run(
                self._skill.text, round_ended
            )
            scorers = HelperModels(models.evaluator.context.helper)
            summary.copied = proof.copied(
                self._skill.text, summary.best.text, graded.training, scorers
            )

    def _with_rubrics(self, runner: CaseRunner) -> cases.Split:
        if not self._rubrics.are_written:
            self._summary.inputs.pop("rubrics", None)  # Until they all are, a change is our own.
            self._save(runner.journal)
            self._rubrics.write_missing(runner.model("judge", self._judges[0]))
            self._summary.inputs["rubrics"] = self._rubrics.digest
            self._save(runner.journal)
        if self._rubrics.files:
            self._folder.say(f"rubrics: {self._project.display(self._folder.path / 'rubrics')}")
        return self._rubrics.applied(self._registry)

    def _save(self, journal: Journal) -> None:
        answered = [entry for entry in journal.entries if entry.reply]
        self._summary.calls = len(answered)
        self._summary.cost = round(journal.spent(), 6)
        self._summary.unpriced_calls = sum(entry.spent is None for entry in answered)
        self._folder.save(self._summary)


def _student_and_teacher(settings: Settings) -> tuple[str, str]:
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


def _with_skill(settings: Settings, student: str, folder: Path | None) -> Settings:
    """Give a `command:` student the whole folder of the skill under work."""
    model = settings.models.get(student) or ModelSettings(student)
    if folder is None or not model.spec.startswith("command:"):
        return settings
    command = structs.replace(model.command, skill=str(folder))
    models = settings.models | {student: structs.replace(model, command=command)}
    return structs.replace(settings, models=models)


def _scorers(settings: Settings, roles: set[str]) -> list[str]:
    """Name the small models that score the cases."""
    # Where no case needs it, stored runs have this name in their hash.
    nli = settings.entailment_model if "nli" in roles else "facebook/bart-large-mnli"
    names = [settings.embedding_model, settings.nli_model or nli]
    if "entailment" in roles:
        names.append(settings.entailment_model)
    return names


def _identity(settings: Settings, specs: Sequence[str]) -> str:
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


def _who_answers(models: StandaloneRun, specs: Sequence[str]) -> str:
    """Name the models, or their stand-in. A misspelt name or a missing key shows here."""
    names = []
    for spec in specs:
        model = models.evaluator.catalog.build(spec)
        model.expect([])
        _ = model.case_inputs  # This imports your own code.
        stand_in = f"{models.settings.if_unavailable} in place of {spec}"
        names.append(stand_in if model.stands_in else spec)
    return ", ".join(names)
