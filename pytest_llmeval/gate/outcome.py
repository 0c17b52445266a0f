"""What a result means for its test: with no baseline, against one, or while one is saved."""

from __future__ import annotations

from typing import Literal

from msgspec import Struct

from pytest_llmeval.gate.baseline import Entry
from pytest_llmeval.gate.changes import Change, causes, classify
from pytest_llmeval.result import CaseResult, Key
from pytest_llmeval.settings import GateMode


class Outcome(Struct, frozen=True):
    kind: Literal["pass", "xpass", "xfail", "fail", "skip"]
    note: str = ""
    before: Entry | None = None
    """The baseline's entry, if the case passed there and fails now."""


PASS = Outcome("pass")


class Policy(Struct, frozen=True):
    baseline: str | None = None
    entries: dict[Key, Entry] = {}
    saving: str | None = None
    mode: GateMode = "strict"

    def outcome(self, result: CaseResult) -> Outcome:
        if result.status == "skipped":
            return Outcome("skip", result.skip or "")
        if result.status == "error":
            return Outcome("fail")
        if result.status == "passed":
            if result.xfail is None:
                return PASS
            if result.xfail_strict:
                return Outcome(
                    "fail", f"passes, but has a strict xfail ({result.xfail}): remove it"
                )
            return Outcome("xpass", result.xfail)
        if result.xfail is not None:
            return Outcome("xfail", result.xfail)
        if self.baseline is not None:
            return self._against_baseline(result)
        if self.saving is not None and not result.hard_failed:
            return Outcome("xfail", f"accepted in baseline {self.saving}")
        return Outcome("fail")

    def _against_baseline(self, result: CaseResult) -> Outcome:
        before = self.entries.get(result.key)
        change, name = classify(result, before), self.baseline
        if before is None:
            return Outcome("fail", f"new: not in baseline {name}")
        if change is Change.STILL_FAILING:
            return Outcome("xfail", f"failed in baseline {name} too")
        if change is Change.DRIFT:
            return Outcome("xfail", f"drift: passed in baseline {name}, and nothing has changed")
        if before.status == "failed":
            return Outcome("fail", f"failed in baseline {name} too, which excuses no hard fail")
        since = ", ".join(causes(result, before)) or "nothing"
        note = f"passed in baseline {name}; changed since: {since}"
        if change is Change.REGRESSED and self.mode == "paired":
            return Outcome("xfail", f"{note}; left to the paired test", before)
        return Outcome("fail", note, before)
