"""What passes between `llmeval calibrate` and the pytest process that collects the cases."""

from __future__ import annotations

from collections.abc import Sequence

from msgspec import Struct

from pytest_llmeval.core.case import Case, Scorers
from pytest_llmeval.tools.calibration.labels import Labelled, with_cases
from pytest_llmeval.tools.calibration.trials import Trial, run_trials


class Job(Struct, frozen=True):
    labels: list[Labelled]
    kinds: list[str]

    def run(self, cases: Sequence[Case], scorers: Scorers) -> dict[str, list[Trial]]:
        return run_trials(with_cases(self.labels, cases), self.kinds, scorers)


Outcome = dict[str, list[Trial]] | str
"""The trials of each kind of check, or an error's message."""

JOB_FILE, OUTCOME_FILE = "job.json", "outcome.json"
