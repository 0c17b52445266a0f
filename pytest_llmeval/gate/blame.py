"""How a result differs from its baseline entry: its answer, its failures, and what led to them."""

import re
from collections import Counter
from collections.abc import Iterator, Sequence
from typing import NamedTuple

from pytest_llmeval.core.masking import mask_private
from pytest_llmeval.core.result import CallHashes, CaseResult, CheckResult
from pytest_llmeval.gate.baseline import BaselineEntry, tools_of
from pytest_llmeval.system.serial import well_formed
from pytest_llmeval.system.text import plural

ENGINE = "pytest-llmeval's engine"
PASSAGES = "retrieved passages"

_MOST_NAMED = 8
_MASK = re.compile(r"\[(?:key|email|card|iban|phone)\]")
_PARTS = {
    "prompt": "prompt",
    "system": "system prompt",
    "params": "parameters",
    "inputs": "vars, metadata or args",
    "model": "model",
    "routing": "routing",
    "checks": "checks",
    "scoring": "scoring model",
}


def masked_alike(now: str, then: str) -> tuple[str, str]:
    """Mask both answers if either is masked, so that only what has changed differs."""
    if _MASK.search(now) or _MASK.search(then):
        return mask_private((now, then))
    return now, then


def same_answer(result: CaseResult, before: BaselineEntry) -> bool:
    if result.output == before.output:
        return True
    now, then = masked_alike(well_formed(result.output), well_formed(before.output))
    return now == then


def new_failures(result: CaseResult, before: BaselineEntry) -> list[CheckResult]:
    """Find the checks that fail now, and did not before."""
    failed = {at: check for at, check in enumerate(result.checks) if not check.passed}
    labels = [check.label for check in failed.values()]
    old = list(before.failed_checks)
    if failed and any(map(_MASK.search, [*labels, *old])):
        # Two labels may be masked alike, and a secret is masked only where it is known.
        if before.failed_at and len(failed) < len(result.checks) and same_checks(result, before):
            return [check for at, check in failed.items() if at not in before.failed_at]
        labels, old = mask_private((labels, old))
    known = Counter(old)
    found = []
    for label, check in zip(labels, failed.values(), strict=True):
        known[label] -= 1
        if known[label] < 0:
            found.append(check)
    return found


def same_checks(result: CaseResult, before: BaselineEntry) -> bool:
    return result.fingerprint.checks == before.fingerprint.checks


def same_passages(result: CaseResult, before: BaselineEntry) -> bool:
    """An entry without their hash may be from before passages were read."""
    return before.fingerprint.retrieved in ("", result.fingerprint.retrieved)


def other_tools(result: CaseResult, before: BaselineEntry) -> bool:
    """Whether it called other tools. Their order does not count, since parallel calls have none."""
    return before.tools is not None and sorted(tools_of(result)) != sorted(before.tools)


def causes(result: CaseResult, before: BaselineEntry) -> list[str]:
    """What has changed since the baseline: the request's parts in words, and then the files."""
    in_calls = list(dict.fromkeys(found.words for found in _in_calls(result, before)))
    parts = changed_parts(result, before)
    if any(words.startswith("model ") for words in in_calls):
        parts = [part for part in parts if part != "model"]
    files = _at_most(_changed_files(result, before), "more file")
    return [*parts, *_at_most(in_calls, "more change"), *files]


def changed_parts(result: CaseResult, before: BaselineEntry) -> list[str]:
    now, then = result.fingerprint, before.fingerprint
    parts = [words for part, words in _PARTS.items() if getattr(now, part) != getattr(then, part)]
    if not same_passages(result, before):
        parts.append(PASSAGES)
    if before.predates_engine_of(result):
        parts.append(ENGINE)
    return parts


def _changed_files(result: CaseResult, before: BaselineEntry) -> list[str]:
    now = result.fingerprint.files
    if not now or not before.files:  # One side names none, so none is known to differ.
        return []
    paths = {path for path, _ in now}
    deleted = {path for path, hashed in before.files if not hashed and path not in paths}
    return sorted(deleted.union(path for path, _ in set(now).difference(before.files)))


def _at_most(names: list[str], rest: str) -> list[str]:
    if len(names) <= _MOST_NAMED:
        return names
    return [*names[:_MOST_NAMED], plural(len(names) - _MOST_NAMED, rest)]


def drifted(result: CaseResult, before: BaselineEntry) -> bool:
    """Another answer of a greedy model, though nothing that the project controls has changed.

    The same answer with another verdict is no drift: then the code of a check has changed.
    Nor is there any between machines that round alike, unless our engine has changed.
    """
    if not (result.greedy and before.greedy) or same_answer(result, before):
        return False
    changed = causes(result, before)
    return changed == [ENGINE] if changed else not before.rounds_like(result)


def is_fixed_text(result: CaseResult) -> bool:
    """Whether asking again could only give the same answer."""
    return result.greedy or str(result.answered_model).partition(":")[0] in ("echo", "replay")


def is_sampled(result: CaseResult) -> bool:
    """Whether another run may give another answer by chance, for all that this one has seen."""
    if is_fixed_text(result):
        return False
    if result.replayed_calls and all(call.replayed for call in result.model_calls):
        return False
    if result.confirmations:
        first = (result.output, result.status == "passed")
        return any((sample.output, sample.passed) != first for sample in result.confirmations)
    return bool(result.model_calls) or not result.given


# An application's own model calls, as they were captured.


def calls_changed(result: CaseResult, before: BaselineEntry) -> bool:
    """Whether the application surely asks its model something else."""
    return any(found.is_sure for found in _in_calls(result, before))


class _Difference(NamedTuple):
    place: int
    """Of the call among the result's `model_calls`, from 0."""
    words: str
    is_sure: bool = True
    """If not, it may only follow from another reply to an earlier call."""


def _in_calls(result: CaseResult, before: BaselineEntry) -> list[_Difference]:
    """Leave out the differences that only follow from an edit to the case itself."""
    now, then = result.fingerprint, before.fingerprint
    explained = []
    if (now.prompt, now.inputs) != (then.prompt, then.inputs):
        explained.append("messages of call 1")
    if now.system != then.system:
        explained.append("system prompt of call 1")
    return [found for found in _differences(result, before.calls) if found.words not in explained]


def _differences(result: CaseResult, before: Sequence[CallHashes]) -> Iterator[_Difference]:
    """Name what the application sent that it did not send before.

    A call is looked for among all the baseline's, since parallel ones come in any order.
    """
    calls = result.fingerprint.calls
    if not calls or not before:
        return
    places = _places(result)
    yield from _of_tools(calls, before, places)
    has_parted = False
    for number, (place, call) in enumerate(zip(places, calls, strict=True)):
        if number >= len(before):
            if not has_parted:  # Otherwise, another reply may have led to it.
                yield _Difference(place, f"a further call ({place + 1})")
            return
        alike = [other for other in before if other.model == call.model]
        if not alike:
            yield _Difference(place, f"model {before[number].model} → {call.model}")
        elif all(other.served_by != call.served_by for other in alike):
            was, now = alike[0].served_by or call.model, call.served_by or call.model
            yield _Difference(place, f"model {was} → {now}")
        known = [*before, *calls[:number]]  # What each call of a loop repeats is named once.
        if all(other.system != call.system for other in known):
            yield _Difference(place, f"system prompt of call {place + 1}", not has_parted)
        if all(other.params != call.params for other in known):
            yield _Difference(place, f"parameters of call {place + 1}", not has_parted)
        if not has_parted and all(other.messages != call.messages for other in before):
            yield _Difference(place, _messages(place, calls[number - 1].called if number else ()))
            has_parted = True
        has_parted |= all(other.reply != call.reply for other in before)
    if not has_parted and len(calls) < len(before):
        yield _Difference(places[-1], f"no call after call {places[-1] + 1}")


def _messages(place: int, called: Sequence[str]) -> str:
    if called:
        return f"result of tool {' or '.join(dict.fromkeys(called))}"
    return f"messages of call {place + 1}"


def _of_tools(
    calls: Sequence[CallHashes], before: Sequence[CallHashes], places: Sequence[int]
) -> Iterator[_Difference]:
    old = [tool for call in before for tool in call.tools]
    for place, call in zip(places, calls, strict=True):
        for name, description, parameters in call.tools:
            namesakes = [tool for tool in old if tool[0] == name]
            if not namesakes:
                # A later call may be to another agent, which only this run's replies led to.
                yield _Difference(place, f"new tool {name}", call is calls[0])
                continue
            if all(tool[1] != description for tool in namesakes):
                yield _Difference(place, f"description of tool {name}")
            if all(tool[2] != parameters for tool in namesakes):
                yield _Difference(place, f"parameters of tool {name}")
    offered = {tool[0] for call in calls for tool in call.tools}
    for place, call in zip(places, before, strict=False):
        for name, _, _ in call.tools:
            if name not in offered:
                yield _Difference(place, f"tool {name} removed", call is before[0])


def parted_at(result: CaseResult, before: Sequence[CallHashes]) -> int | None:
    """Find the first of the result's `model_calls` whose request or reply is not the baseline's."""
    if not result.fingerprint.calls or not before:
        return None
    replies = {call.reply for call in before}
    calls = zip(_places(result), result.fingerprint.calls, strict=True)
    places = [place for place, call in calls if call.reply not in replies]
    places += (difference.place for difference in _differences(result, before))
    return min(places, default=None)


def _places(result: CaseResult) -> Sequence[int]:
    """Where each hashed call is among the result's own, which also has those that failed."""
    places = [place for place, call in enumerate(result.model_calls) if not call.error]
    count = len(result.fingerprint.calls)
    return places if len(places) == count else range(count)
