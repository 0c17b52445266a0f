"""A conversation with a simulated user: its turns, and the checks that watch all of them."""

from collections.abc import Iterator, Sequence

from msgspec import structs

from pytest_llmeval.checks.rules import Must
from pytest_llmeval.core.case import Case, Exchange
from pytest_llmeval.core.check import Answer, Check, OnTurn
from pytest_llmeval.core.model import ConversationState
from pytest_llmeval.core.reply import OUT_OF_TURNS, Reply, Step
from pytest_llmeval.core.request import Message
from pytest_llmeval.core.result import CaseResult, CheckResult
from pytest_llmeval.errors import ModelError
from pytest_llmeval.models.simulated_user import UserSimulator, turn_of
from pytest_llmeval.system.serial import digest


class Simulation:
    """The user's side of one conversation."""

    def __init__(self, case: Case, simulator: UserSimulator, default_max_turns: int) -> None:
        # Here `max_turns` counts what the user says, and reaching it is no failure.
        self.case = structs.replace(case, max_turns=None, checks=tuple(map(_watch, case.checks)))
        self._simulator = simulator
        self._max_turns = case.max_turns or default_max_turns
        self._state = ConversationState(timeout_ms=case.timeout_ms)
        self._replies: list[Reply] = []
        self._goal_met = False

    def opened(self) -> Case:
        """The case with the user's first message, if it gives none itself."""
        if not self.case.request.prompt:
            first = self._next(())
            if not first:
                raise ModelError("the simulated user failed: it was done before it had spoken")
            messages = (*self.case.messages, Message("user", first))
            self.case = structs.replace(self.case, messages=messages)
        return self.case

    def follow_ups(self, exchanges: Sequence[Exchange]) -> Iterator[str]:
        """What the user says after each answer. `exchanges` grows as the conversation goes on."""
        said = list(self.case.messages)
        while not self._goal_met and exchanges[-1].reply.stop_reason != OUT_OF_TURNS:
            said.append(Message("assistant", exchanges[-1].reply.answer))
            prompt = self._next(said)
            if not prompt or len(exchanges) >= self._max_turns:
                return
            said.append(Message("user", prompt))
            yield prompt

    def shaped(self, reply: Reply) -> Reply:
        """Add the simulator to a reply's version, so that a change in it is no drift."""
        return structs.replace(
            reply,
            greedy=reply.greedy and all(own.greedy for own in self._replies),
            version=digest(reply.version, sorted({own.version for own in self._replies})),
        )

    def record(self, result: CaseResult) -> None:
        """Note the goal, and what the simulator's calls cost."""
        assert self.case.user is not None
        result.goal = self.case.user.goal
        result.goal_met = None if result.answered_model is None else self._goal_met
        steps = (
            Step("user", r.model, r.usage, r.cost, r.latency_ms or 0.0, r.cached)
            for r in self._replies
        )
        result.judging = (*steps, *result.judging)

    def _next(self, said: Sequence[Message]) -> str | None:
        """Get the user's next message. One that comes with a met goal is its last."""
        reply = self._simulator.ask(self.case, said, self._state)
        self._replies.append(reply)
        turn = turn_of(reply)
        self._goal_met = turn.goal_met
        return turn.message


def _watch(check: Check) -> Check:
    """Let any turn meet a `must`. Prohibitions watch every turn by themselves."""
    return _OnAnyTurn(check, 0, ()) if isinstance(check, Must) and not check.prohibits else check


class _OnAnyTurn(OnTurn):
    """Applies a check to each answer, until it holds for one."""

    @property
    def label(self) -> str:
        return self.check.label

    def asks_judge(self, answer: Answer) -> bool:
        return any(check.asks_judge(answer) for check in self._on_each(answer))

    def __call__(self, answer: Answer) -> CheckResult:
        results = []
        for check in self._on_each(answer):
            results.append(result := check(answer))
            if result.passed:
                # Its label leaves out the turn, which may be another in the baseline.
                detail = f"turn {check.turn}: {result.detail}"
                return structs.replace(result, turn=None, detail=detail)
        return structs.replace(results[-1], turn=None)

    def _on_each(self, answer: Answer) -> list[OnTurn]:
        turns = range(1, len(answer.exchanges) + 1)
        return [OnTurn(self.check, turn, answer.case.targets) for turn in turns]
