"""A run in words, the same in the terminal and on the page."""

from pytest_llmeval.system.text import plural
from pytest_llmeval.tools.distill.summary import BEST, PAGE, Gain, Round, Summary

STOPS = {
    "target_score": "it reached the target score",
    "converged": "the score has stopped changing",
    "max_rounds": "it reached the limit on rounds",
    "max_cost": "it reached the cost limit",
}
_FEWEST_FOR_PROOF = 6
_MOST_COPIES_SHOWN = 5


def opening(summary: Summary) -> str:
    cases = f"{plural(len(summary.training), 'training case')}, {len(summary.held_out)} held out"
    roles = ", ".join(f"{role} {name}" for role, name in summary.models.items())
    return "\n".join([f"{summary.skill}: {cases}; {roles}", *(f"note: {n}" for n in summary.notes)])


def closing(summary: Summary, out: str) -> str:
    lines = [f"stopped, since {STOPS[summary.stop_reason]}"] if summary.stop_reason else []
    if history := summary.score_history:
        scores = f"{history[0]:.3f} to {max(history):.3f} on the training cases"
        lines.append(f"best: round {summary.best_round}, {scores}, in {out}/{BEST}")
    lines.append(f"{verdict(summary)}: {evidence(summary)}")
    lines += [f"warning, {flag}" for flag in flags(summary)]
    lines.append(f"{plural(summary.calls, 'call')}, cost {cost(summary)}; see {out}/{PAGE}")
    return "\n".join(lines)


def round_line(ended: Round) -> str:
    return f"round {ended.round}: {ended.score:.3f}, {ended.outcome}" + (
        f" ({ended.why})" if ended.why else ""
    )


def verdict(summary: Summary) -> str:
    if summary.state != "finished":
        return summary.state
    return summary.gain.verdict if summary.gain else "no proven gain"


def tone(summary: Summary) -> str:
    tones = {"proven gain": "good", "proven loss": "bad", "failed": "bad", "running": "neutral"}
    return tones.get(verdict(summary), "warning")


def interval(gain: Gain) -> str:
    return f"95%: {gain.change.low:+.3f} to {gain.change.high:+.3f}"


def evidence(summary: Summary) -> str:
    if summary.state == "running":
        return "the gain is measured when the last round has ended"
    if summary.state != "finished":
        return f"{summary.error or 'it was stopped'}\nRun the same command to go on from here."
    if (gain := summary.gain) is None:
        return (
            "the cost limit left no room to measure it"
            if summary.held_out
            else "no case was held out"
        )
    if summary.best_round == 1:
        return f"the original is the best text, at {gain.original:.3f} on held-out cases"
    return (
        f"{gain.original:.3f} to {gain.best:.3f} on {plural(gain.cases, 'held-out case')},"
        f" {gain.change.value:+.3f} ({interval(gain)}); {gain.better} better, {gain.worse} worse"
    )


def flags(summary: Summary) -> list[str]:
    found = []
    if summary.overfitted and summary.gain:
        rise = max(summary.score_history) - summary.score_history[0]
        found.append(
            f"over-fitting: {rise:+.3f} on the training cases,"
            f" but {summary.gain.change.value:+.3f} on the held-out ones"
        )
    if summary.copied:
        shown = [f"{case}: {what}" for case, what in summary.copied.items()][:_MOST_COPIES_SHOWN]
        found.append(
            f"copied answers: the best text quotes {plural(len(summary.copied), 'training case')}"
            f" ({'; '.join(shown)})"
        )
    if 0 < len(summary.held_out) < _FEWEST_FOR_PROOF:
        found.append(f"too few cases: a proof takes at least {_FEWEST_FOR_PROOF} held-out ones")
    return found


def cost(summary: Summary) -> str:
    if summary.unpriced_calls and not summary.cost:
        return "unknown"
    amount = f"${summary.cost:.{0 if not summary.cost else 2 if summary.cost >= 1 else 4}f}"
    return f"over {amount}" if summary.unpriced_calls else amount
