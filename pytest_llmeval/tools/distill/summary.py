"""All that a run has come to, as `summary.json`, from which it can go on, and in words."""

from collections.abc import Sequence
from statistics import fmean
from typing import Literal

from msgspec import Struct

from pytest_llmeval.core.result import CaseResult
from pytest_llmeval.core.statistics import Estimate
from pytest_llmeval.reports.text import dollars
from pytest_llmeval.system.text import plural

SCHEMA = "llmeval.distill.v1"

SUMMARY = "summary.json"
BEST = "SKILL_best.md"
CALLS = "api_calls.jsonl"
DETAIL = "eval_detail.jsonl"
LOG = "run.log"
PAGE = "report.html"

Outcome = Literal["original", "kept", "dropped", "restored"]
Proof = Literal["proven gain", "no proven gain", "proven loss"]
StopReason = Literal["target_score", "converged", "max_rounds", "max_cost"]

_STOPS = {
    "target_score": "it reached the target score",
    "converged": "the score has stopped changing",
    "max_rounds": "it reached the limit on rounds",
    "max_cost": "it reached the cost limit",
}
_FEWEST_FOR_PROOF = 6
_MOST_COPIES_SHOWN = 5


class Round(Struct, frozen=True, omit_defaults=True):
    round: int
    score: float
    """The mean over the training cases."""
    outcome: Outcome
    text: str
    """What was scored. After a dropped rewrite, that is the text from before it."""
    parent: int | None = None
    """The round whose text the teacher was given."""
    why: str = ""
    dropped_text: str = ""

    def __str__(self) -> str:
        why = f" ({self.why})" if self.why else ""
        return f"round {self.round}: {self.score:.3f}, {self.outcome}{why}"


class Gain(Struct, frozen=True):
    """The original text against the best, on the held-out cases."""

    cases: int
    original: float
    best: float
    change: Estimate
    better: int
    worse: int
    verdict: Proof

    @property
    def interval(self) -> str:
        return f"95%: {self.change.low:+.3f} to {self.change.high:+.3f}"


class Summary(Struct, kw_only=True):
    schema: str = SCHEMA
    skill: str
    state: Literal["running", "finished", "failed", "interrupted"] = "running"
    stop_reason: StopReason | None = None
    error: str | None = None
    score_history: list[float] = []
    best_round: int | None = None
    best_score: float | None = None
    gain: Gain | None = None
    overfitted: bool = False
    copied: dict[str, str] = {}
    """What the best text has taken from training cases, by their ids."""
    models: dict[str, str] = {}
    calls: int = 0
    cost: float = 0.0
    unpriced_calls: int = 0
    training: list[str] = []
    held_out: list[str] = []
    notes: list[str] = []
    started: str
    updated: str = ""
    inputs: dict[str, str] = {}
    """Hashes of what must stay the same for the run to go on."""
    rounds: list[Round] = []

    def add(self, ended: Round) -> None:
        self.rounds.append(ended)
        self.score_history.append(ended.score)
        self.best_round, self.best_score = self.best.round, self.best.score

    @property
    def best(self) -> Round:
        """Of equals, the first."""
        return max(self.rounds, key=lambda ended: ended.score)

    @property
    def opening(self) -> str:
        cases = f"{plural(len(self.training), 'training case')}, {len(self.held_out)} held out"
        roles = ", ".join(f"{role} {name}" for role, name in self.models.items())
        return "\n".join([f"{self.skill}: {cases}; {roles}", *(f"note: {n}" for n in self.notes)])

    def closing(self, out: str) -> str:
        lines = [f"stopped, since {self.why_stopped}"] if self.stop_reason else []
        if self.rounds:
            scores = f"{self.rounds[0].score:.3f} to {self.best.score:.3f} on the training cases"
            lines.append(f"best: round {self.best.round}, {scores}, in {out}/{BEST}")
        lines.append(f"{self.verdict}: {self.evidence}")
        lines += [f"warning, {flag}" for flag in self.flags]
        lines.append(f"{plural(self.calls, 'call')}, cost {self.price}; see {out}/{PAGE}")
        return "\n".join(lines)

    @property
    def why_stopped(self) -> str:
        return _STOPS[self.stop_reason] if self.stop_reason else ""

    @property
    def verdict(self) -> str:
        if self.state != "finished":
            return self.state
        return self.gain.verdict if self.gain else "no proven gain"

    @property
    def evidence(self) -> str:
        gain = self.gain
        if self.state == "running":
            return "the gain is measured when the last round has ended"
        if self.state != "finished":
            return f"{self.error or 'it was stopped'}\nRun the same command to go on from here."
        if not self.held_out:
            return "no case was held out"
        if gain is None:
            return "the cost limit left no room to measure it"
        if self.best_round == 1:
            return f"the original is the best text, at {gain.original:.3f} on held-out cases"
        return (
            f"{gain.original:.3f} to {gain.best:.3f} on {plural(gain.cases, 'held-out case')},"
            f" {gain.change.value:+.3f} ({gain.interval}); {gain.better} better, {gain.worse} worse"
        )

    @property
    def flags(self) -> list[str]:
        found = []
        if self.overfitted and self.gain:
            rise = self.best.score - self.rounds[0].score
            held_out = f"{self.gain.change.value:+.3f} on the held-out ones"
            found.append(f"over-fitting: {rise:+.3f} on the training cases, but {held_out}")
        if self.copied:
            cases = plural(len(self.copied), "training case")
            shown = [f"{case}: {what}" for case, what in self.copied.items()][:_MOST_COPIES_SHOWN]
            found.append(f"copied answers: the best text quotes {cases} ({'; '.join(shown)})")
        if 0 < len(self.held_out) < _FEWEST_FOR_PROOF:
            found.append(f"too few cases: a proof takes at least {_FEWEST_FOR_PROOF} held-out ones")
        return found

    @property
    def price(self) -> str:
        if not self.unpriced_calls:
            return dollars(self.cost)
        return f"over {dollars(self.cost)}" if self.cost else "unknown"


def mean_score(results: Sequence[CaseResult]) -> float:
    return round(fmean(result.score or 0.0 for result in results), 6)
