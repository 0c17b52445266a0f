"""One run, from the paths that were given to its verdict."""

import contextlib
from collections.abc import Sequence
from pathlib import Path

from msgspec import structs

from pytest_llmeval.core.case import Case
from pytest_llmeval.core.helpers import HelperModels
from pytest_llmeval.core.node import Mistake
from pytest_llmeval.core.project import Project
from pytest_llmeval.core.registry import Registry
from pytest_llmeval.core.settings.main import Settings
from pytest_llmeval.core.settings.models import listed
from pytest_llmeval.errors import CostLimitError, LLMEvalError, SettingsError, StoredFileError
from pytest_llmeval.runs.standalone import StandaloneRun
from pytest_llmeval.system.processes import ending_as_interrupt
from pytest_llmeval.system.serial import short_digest
from pytest_llmeval.tools.distill import proof, suite, wording
from pytest_llmeval.tools.distill.folder import Folder, write_overview
from pytest_llmeval.tools.distill.journal import Journal, Lines, now
from pytest_llmeval.tools.distill.loop import Loop
from pytest_llmeval.tools.distill.rubrics import Rubrics, lacks_rubric
from pytest_llmeval.tools.distill.runner import (
    CaseRunner,
    ThreadRunner,
    model_identity,
    resolve_models,
    student_and_teacher,
    with_skill,
)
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
        self._student, self._teacher = student_and_teacher(settings)
        self._settings = settings = with_skill(settings, self._student, skill.folder)
        self._out_dir = project.root / settings.distill.out_dir
        self._folder = Folder(out or self._out_dir / skill.name, skill)
        self._conftests = suite.conftests(project, files)
        self._registry = registry
        loaded = suite.load_files(files, project, self._registry, settings.persona_prompt)
        cases = (case for file in loaded for case in file.cases)
        self._all = [c for c in cases if not any(s.covers(self._student) for s in c.skip)]
        self._cases = suite.split(self._all, settings.distill.holdout, settings.distill.seed)
        self._judges = self._needed_judges()
        cache = project.root / settings.cache_dir / "rubrics"
        self._rubrics = Rubrics(skill.text, self._cases, self._folder.path / "rubrics", cache)
        # A slip has to show now. Later it would count as a change, and put a run aside.
        if self._rubrics.are_written:
            self._rubrics.applied(self._registry)
        self._roles = {
            "student": [self._student],
            "teacher": [self._teacher],
            "judge": self._judges,
        }
        with contextlib.closing(StandaloneRun(project, settings, self._registry)) as standalone:
            self._models = resolve_models(standalone, self._roles)

    def run(self) -> Summary:
        """Run or resume the job. After an outage, the summary's `state` is `failed`."""
        with self._folder.claimed(), ending_as_interrupt():
            summary = self._folder.resumed(self._fresh_summary())
            journal = Journal(self._folder.path / CALLS)
            self._save(summary, journal)  # First, since it shows whose the other files are.
            try:
                with contextlib.closing(self._standalone(journal)) as standalone:
                    self._work(summary, standalone, journal)
                summary.state = "finished"
            except LLMEvalError as error:
                summary.state, summary.error = "failed", str(error)
                if isinstance(error, SettingsError | StoredFileError | Mistake):
                    raise
            except BaseException:
                summary.state = "interrupted"
                raise
            finally:
                self._save(summary, journal)
            self._folder.say(wording.closing(summary, self._project.display(self._folder.path)))
        return summary

    def _needed_judges(self) -> list[str]:
        def judged(case: Case) -> bool:
            asks = "judge" in case.helper_roles
            return lacks_rubric(case) or (asks and self._settings.judge_mode != "rule-only")

        if (case := next(filter(judged, self._all), None)) is None:
            return []
        if not self._settings.judge:
            problem = f"{case.file}:{case.line}: {case.id} needs a judge, and none is named"
            raise SettingsError(f'{problem}. Give --judge, or set "judge".')
        return list(listed(self._settings.judge))

    def _fresh_summary(self) -> Summary:
        settings, out = self._settings, self._folder.path
        judging = (settings.judge_samples, settings.judge_mode, settings.judge_weights)
        lengths = (settings.local.max_tokens, settings.api_max_tokens)
        scorers = [settings.embedding_model, settings.nli_model]
        if any("entailment" in case.helper_roles for case in self._all):
            scorers.append(settings.entailment_model)
        notes = []
        if any(message.role == "system" for case in self._all for message in case.messages):
            notes.append("the text takes the place of the cases' own system prompts")
        if others := self._skill.other_files(out):
            notes.append(f"only SKILL.md is rewritten, not the skill's {len(others)} other files")
        return Summary(
            skill=self._skill.name,
            started=now(),
            models=self._models,
            training=[case.id for case in self._cases.training],
            held_out=[case.id for case in self._cases.held_out],
            notes=notes,
            inputs={
                "skill": self._skill.digest(out),
                "suite": self._cases.digest,
                "conftest": short_digest([file.read_bytes() for file in self._conftests]),
                **{
                    role: short_digest(model_identity(settings, *specs), self._models.get(role))
                    for role, specs in self._roles.items()
                },
                "way of judging": short_digest(judging, scorers),
                "length of replies": short_digest(lengths),
                "rubrics": self._rubrics.digest,
            },
        )

    def _standalone(self, journal: Journal) -> StandaloneRun:
        """Make the models, with what earlier attempts have left of the cost limit."""
        settings = self._settings
        own = settings.distill.max_cost
        journal.limit = settings.max_cost if own is None else own
        if journal.limit is not None:
            settings = structs.replace(settings, max_cost=max(0.0, journal.limit - journal.spent()))
        return StandaloneRun(self._project, settings, self._registry)

    def _work(self, summary: Summary, standalone: StandaloneRun, journal: Journal) -> None:
        folder, settings = self._folder, self._settings
        threads = [
            ThreadRunner(standalone, journal, self._student)
            for _ in range(settings.distill.batch_size)
        ]
        teacher = threads[0].model("teacher", self._teacher)
        folder.say(wording.opening(summary))
        cases = self._with_rubrics(summary, journal, threads[0])

        def round_ended(ended: Round) -> None:
            self._save(summary, journal)
            folder.say(wording.round_line(ended))

        detail = Lines(folder.path / DETAIL)
        runner = CaseRunner(threads, settings, journal, detail, folder.progress)
        loop = Loop(summary, cases, runner, teacher, journal, settings.distill)
        summary.stop_reason = loop.run(self._skill.text, round_ended)
        if not summary.rounds:
            raise CostLimitError("stopped at the cost limit before round 1 had ended")
        scorers = HelperModels(standalone.evaluator.context.helper)
        summary.copied = proof.copied(self._skill.text, loop.best.text, cases.training, scorers)
        try:
            loop.measure()
        except CostLimitError:
            summary.stop_reason = "max_cost"

    def _with_rubrics(
        self, summary: Summary, journal: Journal, thread: ThreadRunner
    ) -> suite.Split:
        if not self._rubrics.are_written:
            summary.inputs.pop("rubrics", None)  # Until they all are, a change is our own.
            self._save(summary, journal)
            self._rubrics.write_missing(thread.model("judge", self._judges[0]))
            summary.inputs["rubrics"] = self._rubrics.digest
        self._save(summary, journal)
        if self._rubrics.files:
            self._folder.say(f"rubrics: {self._project.display(self._folder.path / 'rubrics')}")
        return self._rubrics.applied(self._registry)

    def _save(self, summary: Summary, journal: Journal) -> None:
        answered = [entry for entry in journal.entries if entry.reply]
        summary.calls, summary.cost = len(answered), round(journal.spent(), 6)
        summary.unpriced_calls = sum(entry.spent is None for entry in answered)
        self._folder.save(summary)
        if (parent := self._folder.path.parent) == self._out_dir or self._folder.is_on_overview:
            # A neighbour's broken summary must not end this run.
            with contextlib.suppress(StoredFileError, OSError):
                write_overview(parent)
