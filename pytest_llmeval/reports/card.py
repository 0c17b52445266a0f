"""The card of one failure, short enough that ten fit on two screens."""

import json
from collections.abc import Iterator, Sequence

from msgspec import structs

from pytest_llmeval.core.request import ToolCall
from pytest_llmeval.core.result import ROUTING_CHECKS, CaseResult, CheckResult, NotRun, Trace
from pytest_llmeval.gate.baseline import BaselineEntry
from pytest_llmeval.gate.changes import flipped_checks
from pytest_llmeval.gate.verdict import breaks_strict_xfail
from pytest_llmeval.reports.diff import marked_diff
from pytest_llmeval.reports.text import duration, excerpt, visible

_SHORT, _FULL = 300, 1_000_000
_MOST_TRACE_LINES = 8


def card(
    result: CaseResult,
    note: str = "",
    *,
    before: BaselineEntry | None = None,
    verbose: bool = False,
) -> str:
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
    if result.answered_model is not None:
        lines.append(_field("answer", excerpt(result.output, 2 * limit)))
    if result.goal is not None:
        ending = {True: " (met, says the user)", False: " (not met)", None: ""}[result.goal_met]
        lines.append(_field("goal", excerpt(result.goal, limit) + ending))
    if result.files:
        names = ", ".join(file.path for file in result.files) + (", …" * result.more_files)
        lines.append(_field("files", excerpt(names, limit)))
    if unseen := result.unseen_by_judge:
        names = excerpt(", ".join(unseen), limit)
        lines.append(_field("unseen", f"the judge was told only the name of {names}"))
    if before is not None:
        lines += blame(before.output, result.output, 2 * limit)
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
    width = max([10, *(len(check.name) for check in shown)])
    for check in shown:
        summary, quoted = _split_quotes(check, limit)
        lines += [f"  {_mark(check)} {check.name:<{width}}  {_detail(summary, limit)}", *quoted]
        lines += _parts(check, limit, verbose=verbose)
    lines += [f"  - {'not run':<{width}}  {line}" for line in _not_run(result.not_run, limit)]
    score, least = result.score or 0.0, result.min_score or 0.0
    if result.status == "failed" and not result.hard_failed and score < least:
        lines.append(f"  ✗ {'min_score':<{width}}  {_shortfall(score, least)}")
    if before is not None and (flipped := flipped_checks(result, before)):
        lines.append(_field("flipped", excerpt(", ".join(flipped), limit)))
    if note:
        lines.append(f"  {visible(note)}")
    return "\n".join(line.rstrip() for line in lines)


def blame(old: str, new: str, limit: int = _SHORT) -> list[str]:
    diff = _field("diff", excerpt(marked_diff(old.strip(), new.strip()), limit))
    return [diff] if old == new else [_field("before", excerpt(old, limit)), diff]


def headline(result: CaseResult, note: str = "") -> str:
    """The card in one line, for pytest's short summary and JUnit's `message`."""
    if result.error is not None:
        return excerpt(f"error: {result.error.partition(chr(10))[0]}", _SHORT)
    failed = [f"{c.name}: {_detail(c, _SHORT)}" for c in result.checks if not c.passed]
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
    """All that led to the last answer. A long one keeps its start and its end."""
    lines = []
    for number, turn in enumerate(trace.turns, 1):
        lines.append(
            _field(f"turn {number}" if trace.turns[1:] else "prompt", excerpt(turn.prompt, limit))
        )
        lines += (_field("call", _call(call, limit // 4)) for call in turn.tool_calls)
        if turn.answer and (number < len(trace.turns) or result.answered_model is None):
            lines.append(_field("answer", excerpt(turn.answer, limit // 2)))
    if limit == _FULL:
        opening = result.messages[: max(0, len(result.messages) - 2 * len(trace.turns) + 1)]
        return [*(_field(m.role, excerpt(m.content, limit)) for m in opening), *lines]
    if (extra := len(lines) - _MOST_TRACE_LINES) > 1:
        lines[3 : 3 + extra] = [_field("", f"… {extra} more lines with -v")]
    return lines


def _call(call: ToolCall, limit: int) -> str:
    def shown(value: object) -> str:
        return excerpt(json.dumps(value, ensure_ascii=False, default=str), limit)

    outcome = shown(call.result) if call.error is None else f"error: {excerpt(call.error, limit)}"
    return f"{excerpt(call.name, limit)} {shown(call.arguments)} → {outcome}"


def _split_quotes(check: CheckResult, limit: int) -> tuple[CheckResult, list[str]]:
    """A check that quotes the answer has a summary, and then lines that are shown apart."""
    if not check.quotes:
        return check, []
    summary, *rest = check.detail.split("\n")
    lines = [" " * (6 + len(line) - len(line.lstrip())) + excerpt(line, limit) for line in rest]
    if limit != _FULL and (extra := len(lines) - _MOST_TRACE_LINES) > 0:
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


def complaints(result: CaseResult) -> list[str]:
    """What is wrong with a result, a line for each check."""
    if breaks_strict_xfail(result):
        return [f"passes, but has a strict xfail ({result.xfail})"]
    if not result.checked:
        return [result.error or f"skipped: {result.skip}"]
    samples = [f"{result.passes} of {len(result.samples)} samples passed"] * bool(result.samples)
    return samples + [f"{c.kind}: {c.detail}" for c in result.checks if not c.passed]
