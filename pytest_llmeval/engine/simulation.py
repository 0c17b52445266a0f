"""A conversation with a simulated user: its turns, and the checks that watch all of them."""

from collections.abc import Iterable, Iterator, Sequence

from msgspec import structs

from pytest_llmeval.checks.rules import Must
from pytest_llmeval.core.case import Case
from pytest_llmeval.core.check import Answer, Check, OnTurn
from pytest_llmeval.core.model import ConversationState, Model
from pytest_llmeval.core.reply import OUT_OF_TURNS, Reply, Step
from pytest_llmeval.core.request import Message, Request
from pytest_llmeval.core.result import CaseResult, CheckResult
from pytest_llmeval.engine.conversation import Conversation
from pytest_llmeval.errors import ModelError
from pytest_llmeval.models.simulated_user import UserSimulator, turn_of
from pytest_llmeval.system.serial import digest


class SimulatedConversation(Conversation):
    def __init__(
        self, case: Case, model: Model, default_max_turns: int, simulator: UserSimulator
    ) -> None:
        # Here `max_turns` counts what the user says, and reaching it is no failure.
        self._most_messages = case.max_turns or default_max_turns
        case = structs.replace(case, max_turns=None, checks=tuple(map(_watch, case.checks)))
        super().__init__(case, model, default_max_turns)
        self._simulator = simulator
        self._state = ConversationState(timeout_ms=case.timeout_ms)
        self._replies: list[Reply] = []
        """The simulator's own."""
        self._goal_met = False

    def opened(self) -> Case:
        """The case with the user's first message, if it gives none itself."""
        if not self._case.request.prompt:
            first = self._next(())
            if not first:
                raise ModelError("the simulated user failed: it was done before it had spoken")
            messages = (*self._case.messages, Message("user", first))
            self._case = structs.replace(self._case, messages=messages)
        return self._case

    def follow_ups(self) -> Iterator[str]:
        said = list(self._case.messages)
        while not self._goal_met and self.exchanges[-1].reply.stop_reason != OUT_OF_TURNS:
            said.append(Message("assistant", self.exchanges[-1].reply.answer))
            prompt = self._next(said)
            if not prompt or len(self.exchanges) >= self._most_messages:
                return
            said.append(Message("user", prompt))
            yield prompt

    def run(self, request: Request, follow_ups: Iterable[str]) -> Reply:
        """Add the simulator to the reply's version, so that a change in it is no drift."""
        reply = super().run(request, follow_ups)
        return structs.replace(
            reply,
            greedy=reply.greedy and all(own.greedy for own in self._replies),
            version=digest(reply.version, sorted({own.version for own in self._replies})),
        )

    def record(self, result: CaseResult) -> None:
        """Also note the goal, and what the simulator's calls cost."""
        super().record(result)
        assert self._case.user is not None
        result.goal = self._case.user.goal
        result.goal_met = None if result.answered_model is None else self._goal_met
        steps = (
            Step("user", r.model, r.usage, r.cost, r.latency_ms or 0.0, r.cached)
            for r in self._replies
        )
        result.judging = (*steps, *result.judging)

    def _next(self, said: Sequence[Message]) -> str | None:
        """Get the user's next message. One that comes with a met goal is its last."""
        reply = self._simulator.ask(self._case, said, self._state)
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
            result = check(answer)
            results.append(result)
            if result.passed:
                # Its label leaves out the turn, which may be another in the baseline.
                detail = f"turn {check.turn}: {result.detail}"
                return structs.replace(result, turn=None, detail=detail)
        return structs.replace(results[-1], turn=None)

    def _on_each(self, answer: Answer) -> list[OnTurn]:
        turns = range(1, len(answer.exchanges) + 1)
        return [OnTurn(self.check, turn, answer.case.targets) for turn in turns]
