"""The baselines that a run is judged by and saved as, and the policy that follows from them."""

import os
from collections.abc import Collection, Sequence
from functools import cache, cached_property
from pathlib import Path

from pytest_llmeval.core.project import Project
from pytest_llmeval.core.result import Key
from pytest_llmeval.core.run import StandIn
from pytest_llmeval.core.settings.main import Settings
from pytest_llmeval.errors import StoredFileError
from pytest_llmeval.gate.baseline import Baseline, BaselineEntry
from pytest_llmeval.gate.decision import ANY_MODEL, Policy
from pytest_llmeval.gate.matching import Content, has_left, old_keys, under_new_keys
from pytest_llmeval.gate.metrics import Measure, built_in_metrics
from pytest_llmeval.gate.store import BaselineStore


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
        self.measure: Measure = built_in_metrics
        """Where the project's own code is at hand, this is set to what knows its metrics too."""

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

    def policy(
        self, models: Collection[str], cases: Sequence[Content], files_read: Collection[str]
    ) -> Policy:
        """`cases` are all that those files hold, selected or not."""
        saved = self.baseline.entries_for(models) if self.baseline else {}
        entries = {(*key[:2], ANY_MODEL) if e.given else key: e for key, e in saved.items()}
        root = self.project.root
        tests = {key: entry for key, entry in entries.items() if entry.file.endswith(".py")}
        of_files = {key: entry for key, entry in entries.items() if key not in tests}
        renamed = old_keys(of_files, cases, lambda entry: has_left(entry, files_read, root))

        @cache
        def saved_over() -> dict[Key, BaselineEntry]:
            return {e.key: e for e in self.overwritten.cases} if self.overwritten else {}

        return Policy(
            self.baseline_name,
            under_new_keys(entries, renamed),
            self.save_name,
            self.settings,
            {(key[2], *entry.fingerprint.content): entry for key, entry in tests.items()},
            saved_over,
        )

    def refuse_stand_ins(self, stand_ins: Sequence[StandIn]) -> None:
        if self.baseline and self.baseline_name:
            self.baseline.refuse_stand_ins(stand_ins, self.baseline_name, "gated against")
        if self.overwritten and self.save_name:
            self.overwritten.refuse_stand_ins(stand_ins, self.save_name, "saved over")
