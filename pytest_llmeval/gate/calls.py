"""Blame from an application's real requests: where its model calls part from the baseline's."""

from collections.abc import Iterator, Sequence
from typing import NamedTuple

from pytest_llmeval.core.result import CallHashes, CaseResult


class Difference(NamedTuple):
    place: int
    """Of the call among the result's `model_calls`, from 0."""
    words: str
    is_sure: bool = True
    """If not, it may only follow from another reply to an earlier call."""


def differences(result: CaseResult, before: Sequence[CallHashes]) -> Iterator[Difference]:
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
                yield Difference(place, f"a further call ({place + 1})")
            return
        alike = [other for other in before if other.model == call.model]
        if not alike:
            yield Difference(place, f"model {before[number].model} → {call.model}")
        elif all(other.served_by != call.served_by for other in alike):
            was, now = alike[0].served_by or call.model, call.served_by or call.model
            yield Difference(place, f"model {was} → {now}")
        known = [*before, *calls[:number]]  # What each call of a loop repeats is named once.
        if all(other.system != call.system for other in known):
            yield Difference(place, f"system prompt of call {place + 1}", not has_parted)
        if all(other.params != call.params for other in known):
            yield Difference(place, f"parameters of call {place + 1}", not has_parted)
        if not has_parted and all(other.messages != call.messages for other in before):
            yield Difference(place, _messages(place, calls[number - 1].called if number else ()))
            has_parted = True
        has_parted |= all(other.reply != call.reply for other in before)
    if not has_parted and len(calls) < len(before):
        yield Difference(places[-1], f"no call after call {places[-1] + 1}")


def _messages(place: int, called: Sequence[str]) -> str:
    if called:
        return f"result of tool {' or '.join(dict.fromkeys(called))}"
    return f"messages of call {place + 1}"


def _of_tools(
    calls: Sequence[CallHashes], before: Sequence[CallHashes], places: Sequence[int]
) -> Iterator[Difference]:
    old = [tool for call in before for tool in call.tools]
    for place, call in zip(places, calls, strict=True):
        for name, description, parameters in call.tools:
            namesakes = [tool for tool in old if tool[0] == name]
            if not namesakes:
                # A later call may be to another agent, which only this run's replies led to.
                yield Difference(place, f"new tool {name}", call is calls[0])
                continue
            if all(tool[1] != description for tool in namesakes):
                yield Difference(place, f"description of tool {name}")
            if all(tool[2] != parameters for tool in namesakes):
                yield Difference(place, f"parameters of tool {name}")
    offered = {tool[0] for call in calls for tool in call.tools}
    for place, call in zip(places, before, strict=False):
        for name, _, _ in call.tools:
            if name not in offered:
                yield Difference(place, f"tool {name} removed", call is before[0])


def parted_at(result: CaseResult, before: Sequence[CallHashes]) -> int | None:
    """Find the first of the result's `model_calls` whose request or reply is not the baseline's."""
    if not result.fingerprint.calls or not before:
        return None
    replies = {call.reply for call in before}
    calls = zip(_places(result), result.fingerprint.calls, strict=True)
    places = [place for place, call in calls if call.reply not in replies]
    places += (difference.place for difference in differences(result, before))
    return min(places, default=None)


def _places(result: CaseResult) -> Sequence[int]:
    """Where each hashed call is among the result's own, which also has those that failed."""
    places = [place for place, call in enumerate(result.model_calls) if not call.error]
    count = len(result.fingerprint.calls)
    return places if len(places) == count else range(count)
