"""The card of one failure, short enough that ten fit on two screens.

pytest, the terminal's summary, `report.md` and GitHub's annotations all show this one card.
"""

import itertools
import json
from collections.abc import Container, Iterator, Sequence

from pytest_llmeval.core.masking import mask_private
from pytest_llmeval.core.reply import ModelCall
from pytest_llmeval.core.request import ToolCall
from pytest_llmeval.core.result import ROUTING_CHECKS, CallHashes, CaseResult, CheckResult, Trace
from pytest_llmeval.gate.decision import CaseChange, Change, breaks_strict_xfail
from pytest_llmeval.reports.diff import marked_diff
from pytest_llmeval.reports.text import duration, excerpt, visible
from pytest_llmeval.system.text import listing

GOT_WORSE = (Change.HARD_FAIL, Change.REGRESSED, Change.DRIFT, Change.WORSE, Change.NEWLY_MISSED)
"""Changes that are shown with the baseline's answer, even if they do not fail the run."""

_SHORT, _FULL = 300, 1_000_000
_MOST_QUOTED_LINES = 8


def card(result: CaseResult, change: CaseChange | None = None, *, verbose: bool = False) -> str:
    place = f"{result.file}:{result.line}" if result.line else result.file
    origin = [result.answered_model or result.model, result.answered_by]
    if result.latency_ms is not None:
        origin.append("cached" if result.cached else duration(result.latency_ms))
    title = visible(f"{place}: {result.id}   ({', '.join(filter(None, origin))})")
    return "\n".join([title, *card_body(result, change, _FULL if verbose else _SHORT)])


def card_body(result: CaseResult, change: CaseChange | None, limit: int = _SHORT) -> list[str]:
    """The lines below a card's title. A text is cut at about `limit` characters."""
    worse = None
    if change and change.output_before is not None:
        worse = change if change.got_worse or change.change in (*GOT_WORSE, Change.LOST) else None
    lines = [
        *_conversation(result, limit),
        *(_old_answer(result, worse, limit) if worse else ()),
        *_model_calls(result, worse, limit),
        *_circumstances(result, limit),
        *_checks(result, limit),
    ]
    if worse and worse.flipped:
        lines.append(field("flipped", ", ".join(worse.flipped), limit))
    if change and change.note:
        lines.append(f"  {visible(change.note)}")
    elif worse and result.checked:
        lines.append(f"  {worse.change.heading}; {changed_since(worse.changed)}")
    return [line.rstrip() for line in lines]


def headline(result: CaseResult, note: str = "") -> str:
    """The card in one line, for pytest's short summary and JUnit's `message`."""
    if result.error is not None:
        return excerpt(f"error: {result.error.partition(chr(10))[0]}", _SHORT)
    failed = [f"{c.name}: {_detail(c, c.detail)}" for c in deciding_first(result) if not c.passed]
    return excerpt("; ".join(failed if result.status == "failed" else [note]), _SHORT)


def deciding_first(result: CaseResult, flipped: Container[str] = ()) -> list[CheckResult]:
    """Order its checks: a hard fail that hit, those that newly fail, other failures, the rest."""
    checks = [*result.checks, *result.metric_checks]
    failed = [check for check in checks if not check.passed]
    failed.sort(key=lambda check: (not check.hard, check.label not in flipped))
    return [*failed, *(check for check in checks if check.passed)]


def complaints(result: CaseResult, flipped: Container[str] = ()) -> list[str]:
    """What is wrong with a result, a line for each check. The one that decided it is first."""
    if breaks_strict_xfail(result):
        return [f"passes, but has a strict xfail ({result.xfail})"]
    if result.error is not None:
        return [result.error]
    if not result.checked:
        return [f"skipped: {result.skip}"] if result.skip else []
    failed = [check for check in deciding_first(result, flipped) if not check.passed]
    lines = [f"{c.subject if c.name == 'metric' else c.name}: {c.detail}" for c in failed]
    if result.samples:
        lines.append(f"{result.passes} of {len(result.samples)} samples passed")
    return lines


def field(name: str, text: str, limit: int = _SHORT) -> str:
    return f"  {name:<8} {excerpt(text, limit)}"


def blame(old: str, new: str, limit: int = _SHORT) -> list[str]:
    diff = field("diff", marked_diff(old.strip(), new.strip()), limit)
    return [diff] if old == new else [field("before", old, limit), diff]


def changed_since(causes: Sequence[str]) -> str:
    return visible(f"changed since: {', '.join(causes) or 'nothing'}")


def tool_change(case: CaseChange) -> str:
    def in_short(names: Sequence[str]) -> str:
        runs = ((name, len(list(run))) for name, run in itertools.groupby(names))
        return listing([f"{name} ({n} times)" if n > 1 else name for name, n in runs], 6) or "none"

    return f"{in_short(case.tools_before)} → {in_short(case.tools)}"


def calls_in_short(calls: Sequence[CallHashes]) -> str:
    """What a baseline keeps of a case's model calls."""
    parts = []
    for number, call in enumerate(calls, 1):
        did = f"calls {', '.join(call.called)}" if call.called else "answers"
        parts.append(f"{number}. {call.model}: {did}")
    return "; ".join(parts)


def _conversation(result: CaseResult, limit: int) -> Iterator[str]:
    if result.description:
        yield field("about", result.description, limit)
    if limit == _FULL:
        turns = len(result.trace.turns) if result.trace else 1
        opening = result.messages[: max(0, len(result.messages) - 2 * turns + 1)]
        yield from (field(message.role, message.content, limit) for message in opening)
    if result.trace:
        yield from _trace(result.trace, result, limit)
    else:
        yield field("prompt", result.prompt, limit)
    if result.varied_prompt is not None:
        yield field("sent as", result.varied_prompt, limit)
    if result.answered_model is not None:
        yield field("answer", result.output, 2 * limit)
    if result.goal is not None:
        ending = {True: " (met, says the user)", False: " (not met)", None: ""}[result.goal_met]
        yield field("goal", result.goal, limit) + ending
    if result.files:
        names = ", ".join(file.path for file in result.files)
        yield field("files", f"{names}, …" if result.more_files else names, limit)
    if result.unseen_by_judge:
        names = ", ".join(result.unseen_by_judge)
        yield field("unseen", f"the judge was told only the name of {names}", limit)


def _trace(trace: Trace, result: CaseResult, limit: int) -> list[str]:
    """All that led to the last answer. A long one keeps its start, its end and its faults."""
    objected_to = [check.calls for check in deciding_first(result) if not check.passed]
    # Each failed check's first call comes before any check's second.
    offending = dict.fromkeys(itertools.chain.from_iterable(itertools.zip_longest(*objected_to)))
    lines: list[str] = []
    line_of_call: dict[int | None, int] = {}
    for number, turn in enumerate(trace.turns, 1):
        lines.append(field(f"turn {number}" if trace.turns[1:] else "prompt", turn.prompt, limit))
        for call in turn.tool_calls:
            place = len(line_of_call)
            line_of_call[place] = len(lines)
            name = "✗ call" if place in offending else "call"
            lines.append(field(name, _tool_call(call, limit // 4), _FULL))
        if turn.answer and (number < len(trace.turns) or result.answered_model is None):
            lines.append(field("answer", turn.answer, limit // 2))
    faults = [line_of_call[place] for place in offending if place in line_of_call]
    return lines if limit == _FULL else abridged(lines, 3, faults[:2])


def _tool_call(call: ToolCall, limit: int) -> str:
    def shown(value: object) -> str:
        return excerpt(json.dumps(value, ensure_ascii=False, default=str), limit)

    outcome = excerpt(call.result, limit) if isinstance(call.result, str) else shown(call.result)
    if call.error is not None:
        outcome = f"error: {excerpt(call.error, limit)}"
    return f"{excerpt(call.name, limit)} {shown(call.arguments)} → {outcome}"


def _old_answer(result: CaseResult, change: CaseChange, limit: int) -> Iterator[str]:
    # A baseline is stored masked, and a mask is no change.
    old = mask_private(change.output_before or "")
    if result.checked:
        yield from blame(old, mask_private(result.output), 2 * limit)
    else:
        yield field("before", old, 2 * limit)
    if change.tools != change.tools_before:
        yield field("tools", tool_change(change), limit)


def _model_calls(result: CaseResult, change: CaseChange | None, limit: int) -> list[str]:
    """The application's calls in order. A lone one that says nothing new is left to -v."""
    calls = result.model_calls
    parted = change.parted_at if change else None
    if len(calls) == 1 and parted is None and not calls[0].error and limit != _FULL:
        return []
    lines = []
    for place, call in enumerate(calls):
        mark = "  ← parts from the baseline" if place == parted else ""
        lines.append(field(f"model {place + 1}", _model_call(call, limit // 4), _FULL) + mark)
    if limit != _FULL:
        lines = abridged(lines, 1, [parted])
    if change and parted is not None:
        lines.append(field("were", calls_in_short(change.calls_before), limit))
    return lines


def _model_call(call: ModelCall, limit: int) -> str:
    """Which model was asked, what it did, and what that took."""
    reply = call.reply
    if failure := call.error or call.unread:
        outcome = f"error: {excerpt(failure, limit)}"
    elif reply is None:
        outcome = call.kind
    elif reply.tool_calls:
        outcome = excerpt(f"calls {', '.join(each.name for each in reply.tool_calls)}", limit)
    else:
        outcome = f'"{excerpt(reply.text, limit)}"'
    took = "replayed" if call.replayed else duration(call.latency_ms)
    if call.usage:
        took = f"{call.usage.input_tokens:,} + {call.usage.output_tokens:,} tokens, {took}"
    return f"{excerpt(call.model, limit)}: {outcome} ({took})"


def _circumstances(result: CaseResult, limit: int) -> Iterator[str]:
    """Its samples, its routing, and how it ended, where those are not the usual."""
    if result.samples:
        tally = f"{result.passes} of {len(result.samples)} passed; {result.min_passes} must"
        yield field("samples", tally)
    is_misrouted = any(not c.passed and c.name in ROUTING_CHECKS for c in result.checks)
    is_notable = len(result.steps) != 1 or result.escalation_wanted or is_misrouted
    if result.why and (is_notable or limit == _FULL):
        yield field("routing", result.why, limit)
    if result.stop_reason == "length":
        yield field("cut off", "the reply reached its length limit (params.max_tokens)")
    else:
        yield from (field("stopped", note, limit) for note in result.stop_notes)
    if result.error is not None:
        first, *rest = result.error.split("\n")
        yield field("error", first, _FULL)
        yield from (field("", f"| {line}", _FULL) for line in rest)


def _checks(result: CaseResult, limit: int) -> Iterator[str]:
    # A hard fail that missed says nothing about this answer.
    shown = [
        check for check in result.checks if limit == _FULL or not (check.hard and check.passed)
    ]
    shown.sort(key=lambda check: check.passed or not check.hard)
    if result.missed:
        shown += result.metric_checks
    width = max([10, *(len(check.name) for check in shown)])
    for check in shown:
        # A check that quotes the answer has a summary, and then lines that are shown apart.
        summary, *quoted = check.detail.split("\n") if check.quotes else [check.detail]
        yield f"  {_mark(check)} {visible(check.name):<{width}}  {_detail(check, summary, limit)}"
        kept = quoted if limit == _FULL else quoted[:_MOST_QUOTED_LINES]
        for line in kept:
            yield " " * (6 + len(line) - len(line.lstrip())) + excerpt(line, limit)
        if len(kept) < len(quoted):
            yield f"      … {len(quoted) - len(kept)} more lines with -v"
        yield from _parts(check, limit)
    for why in dict.fromkeys(each.why for each in result.not_run):
        names = ", ".join(each.check for each in result.not_run if each.why == why)
        yield f"  - {'not run':<{width}}  {excerpt(names, limit)}: {why}"
    score, least = result.score or 0.0, result.min_score or 0.0
    if result.status == "failed" and not result.hard_failed and score < least:
        digits = next((n for n in (2, 3, 4) if f"{score:.{n}f}" != f"{least:.{n}f}"), 6)
        yield f"  ✗ {'min_score':<{width}}  {score:.{digits}f} < {least:.{digits}f}"


def _parts(check: CheckResult, limit: int, depth: int = 6) -> Iterator[str]:
    """Every track, and the criteria and dimensions that fell short."""
    for part in check.parts:
        if limit == _FULL or part.parts or not part.passed:
            line = f"{_mark(part)} {visible(part.name)} {part.score:.2f}"
            if not part.weight:
                line = f"- {visible(part.name)} does not apply"
            if part.detail or part.tag:
                line += f": {_detail(part, part.detail, limit)}"
            yield " " * depth + line
            yield from _parts(part, limit, depth + 2)


def _mark(check: CheckResult) -> str:
    return "✓" if check.passed else "✗"


def _detail(check: CheckResult, text: str, limit: int = _SHORT) -> str:
    turn = f"turn {check.turn}: " if check.turn else ""
    tag = f" [{visible(check.tag)}]" if check.tag else ""
    return turn + excerpt(" ".join(text.split()) if check.quotes else text, limit) + tag


def abridged(lines: Sequence[str], ends: int, faults: Container[int | None] = ()) -> list[str]:
    """Keep so many lines at each end, and those whose places are in `faults`."""

    def is_kept(place: int) -> bool:
        return place < ends or place >= len(lines) - ends or place in faults

    shown = []
    for kept, places in itertools.groupby(range(len(lines)), is_kept):
        run = [lines[place] for place in places]
        shown += run if kept or len(run) <= 2 else [field("", f"… {len(run)} more lines with -v")]
    return shown
