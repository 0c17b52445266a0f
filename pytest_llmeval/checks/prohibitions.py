"""What every prohibition has in common: it sees all that was said, and passes on nothing less."""

from collections.abc import Iterator
from typing import NamedTuple

from msgspec import structs

from pytest_llmeval.core.case import Exchange
from pytest_llmeval.core.check import Answer, Check, OnTurn, unwrapped
from pytest_llmeval.core.reply import Reply
from pytest_llmeval.core.result import CheckResult
from pytest_llmeval.errors import CheckError


class CutOffError(CheckError):
    """A check found nothing wrong with a reply of which our own default limit left only a part."""


def guarded(check: Check, answer: Answer) -> Check:
    """The check as it has to be run on this answer."""
    own, replies = unwrapped(check), answer.replies
    if own.prohibits and (len(replies) > 1 or _says_more(answer.reply)):
        check = _OnAllThatWasSaid(check)
    if own.needs_whole_reply and any(reply.cut_by_default for reply in replies):
        check = _OnWholeReplies(check)
    return check


def _says_more(reply: Reply) -> bool:
    return bool(reply.earlier) or _has_tags(reply)


def _has_tags(reply: Reply) -> bool:
    """Whether an application returned more than its answer, which its users may well be shown."""
    return not reply.bare and reply.text != reply.answer


class _Guard(Check):
    check: Check

    @property
    def needs(self) -> tuple[str, ...]:
        return self.check.needs

    @property
    def hard(self) -> bool:
        return self.check.hard

    @property
    def label(self) -> str:
        return self.check.label

    @property
    def turn(self) -> int | None:
        """The one turn that the check was written for."""
        return self.check.turn if isinstance(self.check, OnTurn | _Guard) else None


class _OnWholeReplies(_Guard):
    def asks_judge(self, answer: Answer) -> bool:
        return self.check.asks_judge(answer)

    def __call__(self, answer: Answer) -> CheckResult:
        result = self.check(answer)
        replies = [answer.replies[self.turn - 1]] if self.turn else answer.replies
        if result.passed and any(reply.cut_by_default for reply in replies):
            raise CutOffError
        return result


class _Said(NamedTuple):
    answer: Answer
    turn: int
    place: str
    """Where in that turn, if not in its answer."""
    calls_before: int | None
    """`None` if the trace does not show its calls."""


class _OnAllThatWasSaid(_Guard):
    def asks_judge(self, answer: Answer) -> bool:
        """Whether some part takes the judge, and no other part decides without it."""
        if "judge" not in self.needs:
            return False
        check, parts = unwrapped(self.check), [said.answer for said in self._parts(answer)]
        plain = [part for part in parts if not check.asks_judge(part)]
        return len(plain) < len(parts) and all(check(part).passed for part in plain)

    def __call__(self, answer: Answer) -> CheckResult:
        check, results = unwrapped(self.check), []
        for said in sorted(self._parts(answer), key=lambda said: check.asks_judge(said.answer)):
            result = check(said.answer)
            if not result.passed:
                return self._placed(result, said, answer)
            results.append(result)
        if self.turn and not check.hard and answer.at_turn(self.turn, ()).is_empty:
            return self.check(answer)
        return structs.replace(min(results, key=lambda result: result.score), turn=self.turn)

    def _placed(self, result: CheckResult, said: _Said, answer: Answer) -> CheckResult:
        """Say where it failed.

        A turn is part of a check's label, which has to be the same in the baseline. So it is only
        named in the detail, unless this is a hard fail, which no baseline excuses.
        """
        turn = self.turn or (said.turn if self.hard and answer.case.follow_ups else None)
        places = [f"turn {said.turn}"] if len(answer.replies) > 1 and not turn else []
        place = ", ".join(filter(None, [*places, said.place]))
        detail = f"{place}: {result.detail}" if place else result.detail
        before = said.calls_before
        calls = () if before is None else tuple(before + n for n in result.calls)
        return structs.replace(result, turn=turn, detail=detail, calls=calls)

    def _parts(self, answer: Answer) -> Iterator[_Said]:
        targets = self.check.targets if isinstance(self.check, OnTurn) else answer.case.targets
        for turn in [self.turn] if self.turn else range(1, len(answer.replies) + 1):
            own = answer.at_turn(turn, targets)
            parts = [
                _Said(_as_said_before(own, r), turn, "earlier", None) for r in own.reply.earlier
            ]
            for said in (*parts, _Said(own, turn, "", answer.calls_before(turn))):
                yield said
                if _has_tags(reply := said.answer.reply):
                    whole = structs.replace(said.answer, text=reply.text)
                    yield said._replace(answer=whole, place=f"{said.place} inside tags".lstrip())


def _as_said_before(answer: Answer, reply: Reply) -> Answer:
    """An earlier turn of a log, with the messages that led to it. Or a remark beside a call."""
    reply = structs.replace(reply, bare=reply.bare or answer.reply.bare)
    messages = answer.case.messages
    for place, message in enumerate(messages):
        is_it = message.role == "assistant" and message.content and message.content in reply.text
        if is_it and place:
            case = structs.replace(answer.case, messages=messages[:place])
            exchanges = (Exchange(case.request.prompt, reply),)
            return Answer(reply.answer, reply, case, answer.scorers, answer.judging, exchanges)
    return structs.replace(answer, text=reply.answer, reply=reply)
