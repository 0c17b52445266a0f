"""What a run is judged by, whether pytest or a command does the judging."""

from __future__ import annotations

import os
from collections.abc import Collection, Sequence
from functools import cached_property
from pathlib import Path

from pytest_llmeval.core.project import Project
from pytest_llmeval.core.run import StandIn
from pytest_llmeval.core.settings.main import Settings
from pytest_llmeval.errors import StoredFileError
from pytest_llmeval.gate.baseline import Baseline
from pytest_llmeval.gate.changes import Policy
from pytest_llmeval.gate.storage import BaselineStore


class GateConfig:
    def __init__(
        self,
        project: Project,
        settings: Settings,
        here: Path,
        baseline_name: str | None = None,
        save_name: str | None = None,
    ) -> None:
        self.project = project
        self.settings = settings
        self.here = here
        self.baselines = BaselineStore(project, settings.baselines_dir, here)
        self.baseline_name = baseline_name
        self.save_name = save_name

    @cached_property
    def baseline(self) -> Baseline | None:
        return None if self.baseline_name is None else self.baselines.load(self.baseline_name)

    @cached_property
    def overwritten(self) -> Baseline | None:
        if self.save_name is None:
            return None
        self.refuse_among_cases(self.baselines.path(self.save_name))
        return self.baselines.existing(self.save_name)

    def refuse_among_cases(self, file: Path) -> None:
        if self.project.holds_cases(Path(os.path.normpath(file))):
            raise StoredFileError(
                f"the next run would take {self.project.display(file)} for a file of cases."
                " Choose a place outside their folder."
            )

    def policy(self, models: Collection[str]) -> Policy:
        entries = self.baseline.entries_for(models) if self.baseline else {}
        return Policy(self.baseline_name, entries, self.save_name, self.settings.gate)

    def refuse_stand_ins(self, stand_ins: Sequence[StandIn]) -> None:
        if self.baseline and self.baseline_name:
            self.baseline.refuse_stand_ins(stand_ins, self.baseline_name, "gated against")
        if self.overwritten and self.save_name:
            self.overwritten.refuse_stand_ins(stand_ins, self.save_name, "saved over")
