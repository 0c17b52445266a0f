"""One run, from the paths that were given to its verdict."""

from __future__ import annotations

import contextlib
from collections.abc import Sequence
from pathlib import Path

from msgspec import structs

from pytest_llmeval.case import Case, scorer_of
from pytest_llmeval.distill import hooks, proof, suite, wording
from pytest_llmeval.distill.classroom import Classroom
from pytest_llmeval.distill.folder import BEST, CALLS, DETAIL, Folder
from pytest_llmeval.distill.journal import CostLimitError, Journal, Lines, now
from pytest_llmeval.distill.loop import Loop
from pytest_llmeval.distill.pages import PAGE, write_overview
from pytest_llmeval.distill.roles import Desk, cast, model_identity, name_roles
from pytest_llmeval.distill.rubrics import Rubrics, lacks_rubric
from pytest_llmeval.distill.skill import Skill
from pytest_llmeval.distill.summary import Round, Summary
from pytest_llmeval.errors import LLMEvalError, SettingsError, StoredFileError
from pytest_llmeval.library import Workbench
from pytest_llmeval.node import Mistake
from pytest_llmeval.project import Project
from pytest_llmeval.reports.text import plural
from pytest_llmeval.serial import short_digest
from pytest_llmeval.settings import Settings, listed


class Job:
    """Making one checks the input, and writes nothing."""

    def __init__(
        self,
        project: Project,
        settings: Settings,
        skill: Skill,
        case_paths: Sequence[Path],
        out: Path | None,
    ) -> None:
        self._project = project
        self._settings = settings
        self._skill = skill
        self._student, self._teacher = cast(settings)
        self._shelf = project.root / settings.distill.out_dir
        self._folder = Folder(out or self._shelf / skill.name, skill)
        files = suite.case_files(project, case_paths)
        self._conftests = hooks.conftests(project, files)
        self._registry = hooks.registry_of(self._conftests)
        loaded = suite.load_cases(files, project, self._registry, settings.persona_prompt)
        self._all = [c for c in loaded if not any(s.covers(self._student) for s in c.skip)]
        self._cases = suite.split(self._all, settings.distill.holdout, settings.distill.seed)
        self._judges = self._needed_judges()
        cache = project.root / settings.cache_dir / "rubrics"
        self._rubrics = Rubrics(skill.text, self._cases, self._folder.path / "rubrics", cache)

    def run(self) -> Summary:
        """Its `state` is `failed` after an outage. Either way, the same job goes on from here."""
        with self._folder.claimed():
            summary = self._folder.resumed(self._fresh_summary())
            journal = Journal(self._folder.path / CALLS)
            try:
                with contextlib.closing(self._workbench(journal)) as workbench:
                    self._work(summary, workbench, journal)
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
            self._conclude(summary)
        return summary

    def _needed_judges(self) -> tuple[str, ...]:
        def judged(case: Case) -> bool:
            asks = any(scorer_of(check) == "judge" for check in case.checks)
            return lacks_rubric(case) or (asks and self._settings.judge_mode != "rule-only")

        if (case := next(filter(judged, self._all), None)) is None:
            return ()
        if not self._settings.judge:
            problem = f"{case.file}:{case.line}: {case.id} needs a judge, and none is named"
            raise SettingsError(f'{problem}. Give --judge, or set "judge".')
        return listed(self._settings.judge)

    def _fresh_summary(self) -> Summary:
        settings, out = self._settings, self._folder.path
        judging = (settings.judge_samples, settings.judge_mode, settings.judge_weights)
        notes = []
        if any(message.role == "system" for case in self._all for message in case.messages):
            notes.append("the text takes the place of the cases' own system prompts")
        if others := self._skill.other_files(out):
            notes.append(f"only SKILL.md is rewritten, not the skill's {len(others)} other files")
        return Summary(
            skill=self._skill.name,
            started=now(),
            training=[case.id for case in self._cases.training],
            held_out=[case.id for case in self._cases.held_out],
            notes=notes,
            inputs={
                "skill": self._skill.digest(out),
                "suite": self._cases.digest,
                "conftest": short_digest([file.read_bytes() for file in self._conftests]),
                "student": model_identity(settings, self._student),
                "teacher": model_identity(settings, self._teacher),
                "judge": short_digest(model_identity(settings, *self._judges), judging),
                "rubrics": self._rubrics.digest,
            },
        )

    def _workbench(self, journal: Journal) -> Workbench:
        """The host is given what earlier sittings have left of the cost limit."""
        settings = self._settings
        own = settings.distill.max_cost
        journal.limit = settings.max_cost if own is None else own
        if journal.limit is not None:
            settings = structs.replace(settings, max_cost=max(0.0, journal.limit - journal.spent()))
        return Workbench(self._project, settings, self._registry)

    def _work(self, summary: Summary, workbench: Workbench, journal: Journal) -> None:
        folder, settings = self._folder, self._settings
        desks = [
            Desk(workbench, journal, self._student) for _ in range(settings.distill.batch_size)
        ]
        teacher = desks[0].model("teacher", self._teacher)
        judges = [desks[0].model("judge", spec) for spec in self._judges]
        models = name_roles(settings, [desks[0].student, teacher, *judges])
        if summary.rounds and models != summary.models:
            raise SettingsError(f"this run began with {summary.models}. Give another --out.")
        summary.models = models
        folder.say(
            f"{summary.skill}: {plural(len(summary.training), 'training case')},"
            f" {len(summary.held_out)} held out; "
            + ", ".join(f"{role} {name}" for role, name in summary.models.items())
        )
        for note in summary.notes:
            folder.say(f"note: {note}")
        if not all(file.exists() for file in self._rubrics.files.values()):
            summary.inputs.pop("rubrics", None)  # Until all are written, a change is our own.
        self._save(summary, journal)
        self._rubrics.write_missing(lambda: judges[0])
        summary.inputs["rubrics"] = self._rubrics.digest
        self._save(summary, journal)
        if self._rubrics.files:
            folder.say(f"rubrics: {self._project.display(folder.path / 'rubrics')}")
        cases = self._rubrics.applied(self._registry)

        def round_ended(ended: Round) -> None:
            self._save(summary, journal)
            folder.say(wording.round_line(ended))

        detail = Lines(folder.path / DETAIL)
        classroom = Classroom(desks, settings, journal, detail, folder.progress)
        loop = Loop(summary, cases, classroom, teacher, journal, settings.distill)
        summary.stop_reason = loop.run(self._skill.text, round_ended)
        if not summary.rounds:
            raise CostLimitError("stopped at the cost limit before round 1 had ended")
        scorers = workbench.runner.scorers
        summary.copied = proof.copied(self._skill.text, loop.best.text, cases.training, scorers)
        try:
            loop.measure()
        except CostLimitError:
            summary.stop_reason = "max_cost"

    def _save(self, summary: Summary, journal: Journal) -> None:
        answered = [entry for entry in journal.entries if entry.reply]
        summary.calls, summary.cost = len(answered), round(journal.spent(), 6)
        summary.unpriced_calls = sum(entry.spent is None for entry in answered)
        self._folder.save(summary)
        if (parent := self._folder.path.parent) == self._shelf or self._folder.is_on_overview:
            # A neighbour's broken summary must not end this run.
            with contextlib.suppress(StoredFileError, OSError):
                write_overview(parent)

    def _conclude(self, summary: Summary) -> None:
        say, out = self._folder.say, self._project.display(self._folder.path)
        if summary.stop_reason:
            say(f"stopped, since {wording.STOPS[summary.stop_reason]}")
        if history := summary.score_history:
            scores = f"{history[0]:.3f} to {max(history):.3f} on the training cases"
            say(f"best: round {summary.best_round}, {scores}, in {out}/{BEST}")
        say(f"{wording.verdict(summary)}: {wording.evidence(summary)}")
        for flag in wording.flags(summary):
            say(f"warning, {flag}")
        say(f"{plural(summary.calls, 'call')}, cost {wording.cost(summary)}; see {out}/{PAGE}")
