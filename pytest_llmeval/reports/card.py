"""The card of one failure, short enough that ten fit on two screens."""

import itertools
import json
from collections.abc import Iterator, Sequence

from msgspec import structs

from pytest_llmeval.core.masking import mask_private
from pytest_llmeval.core.reply import ModelCall
from pytest_llmeval.core.request import ToolCall
from pytest_llmeval.core.result import ROUTING_CHECKS, CaseResult, CheckResult, NotRun, Trace
from pytest_llmeval.gate.decision import CaseChange
from pytest_llmeval.reports.blame import calls_in_short, deciding_first, offending_calls
from pytest_llmeval.reports.diff import marked_diff
from pytest_llmeval.reports.text import duration, excerpt, visible

_SHORT, _FULL = 300, 1_000_000
_MOST_QUOTED_LINES = 8


def card(result: CaseResult, change: CaseChange | None = None, *, verbose: bool = False) -> str:
    worse = change if change and change.got_worse and result.checked else None
    limit = _FULL if verbose else _SHORT
    lines = [f"{visible(result.file)}:{result.line}: {visible(result.id)}   ({_origin(result)})"]
    if result.description:
        lines.append(_field("about", excerpt(result.description, limit)))
    if result.trace:
        lines += _trace(result.trace, result, limit)
    else:
        if verbose:
            lines += [_field(m.role, excerpt(m.content, limit)) for m in result.messages[:-1]]
        lines.append(_field("prompt", excerpt(result.prompt, limit)))
    if result.varied_prompt is not None:
        lines.append(_field("sent as", excerpt(result.varied_prompt, limit)))
    if result.answered_model is not None:
        lines.append(_field("answer", excerpt(result.output, 2 * limit)))
    if result.goal is not None:
        ending = {True: " (met, says the user)", False: " (not met)", None: ""}[result.goal_met]
        lines.append(_field("goal", excerpt(result.goal, limit) + ending))
    if result.files:
        names = ", ".join(file.path for file in result.files)
        lines.append(_field("files", excerpt(f"{names}, …" if result.more_files else names, limit)))
    if unseen := result.unseen_by_judge:
        names = excerpt(", ".join(unseen), limit)
        lines.append(_field("unseen", f"the judge was told only the name of {names}"))
    if worse and worse.output_before is not None:
        # A baseline is stored masked, and a mask is no change.
        lines += blame(mask_private(worse.output_before), mask_private(result.output), 2 * limit)
    lines += _model_calls(result, worse, limit)
    if result.samples:
        tally = f"{result.passes} of {len(result.samples)} passed; {result.min_passes} must"
        lines.append(_field("samples", tally))
    if result.why and (
        verbose or len(result.steps) != 1 or result.escalation_wanted or _misrouted(result)
    ):
        lines.append(_field("routing", excerpt(result.why, limit)))
    if result.stop_reason == "length":
        lines.append(_field("cut off", "the reply reached its length limit (params.max_tokens)"))
    else:
        lines += (_field("stopped", visible(note)) for note in result.stop_notes)
    if result.error is not None:
        first, *rest = map(visible, result.error.split("\n"))
        lines += [_field("error", first), *(_field("", f"| {line}") for line in rest)]
    # A hard fail that missed says nothing about this answer.
    shown = [check for check in result.checks if verbose or not (check.hard and check.passed)]
    shown.sort(key=lambda check: check.passed or not check.hard)
    width = max([10, *(len(check.name) for check in shown)])
    for check in shown:
        summary, quoted = _split_quotes(check, limit)
        lines += [f"  {_mark(check)} {check.name:<{width}}  {_detail(summary, limit)}", *quoted]
        lines += _parts(check, limit, verbose=verbose)
    lines += [f"  - {'not run':<{width}}  {line}" for line in _not_run(result.not_run, limit)]
    score, least = result.score or 0.0, result.min_score or 0.0
    if result.status == "failed" and not result.hard_failed and score < least:
        lines.append(f"  ✗ {'min_score':<{width}}  {_shortfall(score, least)}")
    if worse and worse.flipped:
        lines.append(_field("flipped", excerpt(", ".join(worse.flipped), limit)))
    if change and change.note:
        lines.append(f"  {visible(change.note)}")
    return "\n".join(line.rstrip() for line in lines)


def blame(old: str, new: str, limit: int = _SHORT) -> list[str]:
    diff = _field("diff", excerpt(marked_diff(old.strip(), new.strip()), limit))
    return [diff] if old == new else [_field("before", excerpt(old, limit)), diff]


def headline(result: CaseResult, note: str = "") -> str:
    """The card in one line, for pytest's short summary and JUnit's `message`."""
    if result.error is not None:
        return excerpt(f"error: {result.error.partition(chr(10))[0]}", _SHORT)
    failed = [f"{c.name}: {_detail(c, _SHORT)}" for c in deciding_first(result) if not c.passed]
    return excerpt("; ".join(failed if result.status == "failed" else [note]), _SHORT)


def _misrouted(result: CaseResult) -> bool:
    return any(not check.passed and check.name in ROUTING_CHECKS for check in result.checks)


def _origin(result: CaseResult) -> str:
    parts = [result.answered_model or result.model]
    parts += filter(None, [result.answered_by])
    if result.latency_ms is not None:
        parts.append("cached" if result.cached else duration(result.latency_ms))
    return visible(", ".join(parts))


def _shortfall(score: float, least: float) -> str:
    digits = next((n for n in (2, 3, 4) if f"{score:.{n}f}" != f"{least:.{n}f}"), 6)
    return f"{score:.{digits}f} < {least:.{digits}f}"


def _mark(check: CheckResult) -> str:
    return "✓" if check.passed else "✗"


def _trace(trace: Trace, result: CaseResult, limit: int) -> list[str]:
    """All that led to the last answer. A long one keeps its start, its end and its faults."""
    lines: list[str] = []
    call_lines: list[int] = []
    offending = offending_calls(result)
    for number, turn in enumerate(trace.turns, 1):
        name = f"turn {number}" if trace.turns[1:] else "prompt"
        lines.append(_field(name, excerpt(turn.prompt, limit)))
        for call in turn.tool_calls:
            name = "✗ call" if len(call_lines) in offending else "call"
            call_lines.append(len(lines))
            lines.append(_field(name, call_line(call, limit // 4)))
        if turn.answer and (number < len(trace.turns) or result.answered_model is None):
            lines.append(_field("answer", excerpt(turn.answer, limit // 2)))
    if limit == _FULL:
        opening = result.messages[: max(0, len(result.messages) - 2 * len(trace.turns) + 1)]
        return [*(_field(m.role, excerpt(m.content, limit)) for m in opening), *lines]
    return _abridged(lines, 3, [call_lines[place] for place in offending[:2]])


def _model_calls(result: CaseResult, change: CaseChange | None, limit: int) -> list[str]:
    """The application's calls in order. A lone one that says nothing new is left to -v."""
    earlier = change.calls_before if change else ()
    parted = change.parted_at if change else None
    calls = result.model_calls
    if len(calls) == 1 and parted is None and not calls[0].error and limit != _FULL:
        return []
    lines = []
    for place, call in enumerate(calls):
        line = model_call_line(call, limit // 4)
        if place == parted:
            line += "  ← parts from the baseline"
        lines.append(_field(f"model {place + 1}", line))
    if limit != _FULL:
        lines = _abridged(lines, 1, [] if parted is None else [parted])
    if parted is not None:
        lines.append(_field("were", excerpt(calls_in_short(earlier), limit)))
    return lines


def model_call_line(call: ModelCall, limit: int) -> str:
    """Which model was asked, what it did, and what that took."""
    reply, facts = call.reply, []
    if failure := call.error or call.unread:
        outcome = f"error: {excerpt(failure, limit)}"
    elif reply is None:
        outcome = call.kind
    elif reply.tool_calls:
        outcome = excerpt(f"calls {', '.join(each.name for each in reply.tool_calls)}", limit)
    else:
        outcome = f'"{excerpt(reply.text, limit)}"'
    if call.usage:
        facts.append(f"{call.usage.input_tokens:,} + {call.usage.output_tokens:,} tokens")
    facts.append("replayed" if call.replayed else duration(call.latency_ms))
    return f"{excerpt(call.model, limit)}: {outcome} ({', '.join(facts)})"


def _abridged(lines: Sequence[str], ends: int, faults: Sequence[int]) -> list[str]:
    """Keep so many lines at each end, and those whose places are in `faults`."""
    last = len(lines) - ends
    shown = []
    runs = itertools.groupby(range(len(lines)), lambda n: n < ends or n >= last or n in faults)
    for is_kept, places in runs:
        run = [lines[place] for place in places]
        shown += (
            run if is_kept or len(run) <= 2 else [_field("", f"… {len(run)} more lines with -v")]
        )
    return shown


def call_line(call: ToolCall, limit: int) -> str:
    def shown(value: object) -> str:
        return excerpt(json.dumps(value, ensure_ascii=False, default=str), limit)

    outcome = excerpt(call.result, limit) if isinstance(call.result, str) else shown(call.result)
    if call.error is not None:
        outcome = f"error: {excerpt(call.error, limit)}"
    return f"{excerpt(call.name, limit)} {shown(call.arguments)} → {outcome}"


def _split_quotes(check: CheckResult, limit: int) -> tuple[CheckResult, list[str]]:
    """A check that quotes the answer has a summary, and then lines that are shown apart."""
    if not check.quotes:
        return check, []
    summary, *rest = check.detail.split("\n")
    lines = [" " * (6 + len(line) - len(line.lstrip())) + excerpt(line, limit) for line in rest]
    if limit != _FULL and (extra := len(lines) - _MOST_QUOTED_LINES) > 0:
        lines[-extra:] = [f"      … {extra} more lines with -v"]
    return structs.replace(check, detail=summary), lines


def _parts(check: CheckResult, limit: int, *, verbose: bool, depth: int = 6) -> Iterator[str]:
    """Every track, and the criteria and dimensions that fell short."""
    for part in check.parts:
        if verbose or part.parts or not part.passed:
            mark, score = (
                (_mark(part), f"{part.score:.2f}") if part.weight else ("-", "does not apply")
            )
            detail = f": {_detail(part, limit)}" if part.detail or part.tag else ""
            yield f"{' ' * depth}{mark} {visible(part.name)} {score}{detail}"
            yield from _parts(part, limit, verbose=verbose, depth=depth + 2)


def _not_run(checks: Sequence[NotRun], limit: int) -> Iterator[str]:
    for why in dict.fromkeys(check.why for check in checks):
        yield f"{excerpt(', '.join(c.check for c in checks if c.why == why), limit)}: {why}"


def _field(name: str, value: str) -> str:
    return f"  {name:<8} {value}"


def _detail(check: CheckResult, limit: int) -> str:
    turn, tag = f"turn {check.turn}: " if check.turn else "", check.tag
    detail = " ".join(check.detail.split()) if check.quotes else check.detail
    return turn + excerpt(detail, limit) + (f" [{visible(tag)}]" if tag else "")
