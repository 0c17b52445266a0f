"""What the engines that write replies have in common: all but how they get logits."""

import contextlib
import time
from collections.abc import Generator, Sequence

from msgspec import structs

from pytest_llmeval.core.backend import USUAL_REPLY_TOKENS, Engine, RepeatedRequest, Steps
from pytest_llmeval.core.reply import Computation, Reply
from pytest_llmeval.core.request import Request
from pytest_llmeval.core.settings.models import LocalSettings
from pytest_llmeval.errors import ContextOverflowError, ModelError
from pytest_llmeval.models.local import ENGINE_REVISION
from pytest_llmeval.models.local.chat_template import ChatTemplate
from pytest_llmeval.models.local.completion import (
    Completion,
    Constraint,
    FirstWords,
    Generation,
    GivenReply,
    shared_length,
)

_USUAL_REPLIES = 8
"""How many replies of the usual length are counted in, until the batch's own say more."""


class ChatEngine(Engine):
    """Makes a `Completion` of each request, has `_run` feed them, and times them."""

    device: str
    """What really runs the model: `cpu`, or say `cuda (NVIDIA H100), 37/37 layers`."""
    _changed_in = 1
    _rounding: str | None = None
    """These two are for each reply's `Computation`."""

    def __init__(self, template: ChatTemplate, settings: LocalSettings, trained: int) -> None:
        """`trained` is the length of context that the model was trained on."""
        self._template = template
        self._settings = settings
        self._trained = trained

    def _run(self, completions: Sequence[Completion]) -> Generator[None, None, None]:
        """Feed each completion until it has an outcome. Yields after each step."""
        raise NotImplementedError

    def _constraint(self, schema: str) -> Constraint | None:
        """What holds a reply to a JSON Schema, if this engine can."""
        return None

    def generate(self, payloads: Sequence[Request]) -> Steps:
        self.share_done = 0.0
        pending: dict[Completion, int] = {}
        for index, request in enumerate(payloads):
            try:
                pending[self._completion(request)] = index
            except ModelError as error:
                yield [(index, error)]
        to_read = _tokens_to_read(list(pending))
        with contextlib.closing(self._run(list(pending))) as steps:
            resumed = time.perf_counter()  # What the caller does between steps is no latency.
            for _ in steps:
                seconds = time.perf_counter() - resumed
                for completion in pending:
                    if completion.is_started:
                        completion.seconds += seconds
                self.share_done = _share_done(to_read)
                ended = [completion for completion in pending if completion.outcome]
                yield [(pending.pop(each), self._result(each)) for each in ended]
                resumed = time.perf_counter()

    def _completion(self, request: Request) -> Completion:
        """Raises `ModelError` for a request that the model cannot take."""
        template = self._template
        prompt = template.prompt(request)
        given = template.reply_tokens(request.given_reply or "")
        n_ctx = min(self._settings.n_ctx, self._trained)
        self._require_room(len(prompt.tokens) + len(given), n_ctx)
        if request.first_words:
            return FirstWords(prompt, template.first_tokens(request.first_words))
        if given:
            return GivenReply(prompt, given)
        constraint = self._constraint(request.json_schema) if request.json_schema else None
        max_tokens = request.params.max_tokens or self._settings.max_tokens
        generation = Generation(request, prompt, max_tokens, n_ctx, template.vocabulary, constraint)
        if isinstance(request, RepeatedRequest):
            generation.earlier = [template.reply_tokens(answer) for answer in request.earlier]
        return generation

    def _require_room(self, tokens: int, n_ctx: int) -> None:
        if tokens < n_ctx:
            return
        if tokens < self._trained:
            fix = f"Raise n_ctx under [tool.llmeval.local]; this model takes up to {self._trained}."
        else:
            fix = f"Shorten it, or use another model: this one was trained on {self._trained}."
        raise ContextOverflowError(
            f"The prompt has {tokens} tokens, and the context holds {n_ctx}"
            f" for prompt and reply together. {fix}"
        )

    def _result(self, completion: Completion) -> Reply | ModelError | None:
        if not isinstance(completion.outcome, Reply):
            return completion.outcome
        changed_in = max(completion.changed_in, self._changed_in)
        return structs.replace(
            completion.outcome,
            latency_ms=round(completion.seconds * 1000, 1),
            device=self.device,
            computation=Computation(ENGINE_REVISION, changed_in, self._rounding),
        )


def _tokens_to_read(completions: Sequence[Completion]) -> dict[Completion, int]:
    """Count each prompt's tokens, without the beginning that it shares with the one before."""
    counts = {}
    before: list[int] = []
    for completion in sorted(completions, key=lambda completion: completion.prompt):
        counts[completion] = len(completion.prompt) - shared_length(before, completion.prompt)
        before = completion.prompt
    return counts


def _share_done(to_read: dict[Completion, int]) -> float:
    """Go by tokens. A batch's replies end late and together, so their count says little."""
    under_way = [completion for completion in to_read if not completion.outcome]
    ended = len(to_read) - len(under_way)
    written = sum(len(completion.tokens) for completion in to_read)
    usual = (written + USUAL_REPLY_TOKENS * _USUAL_REPLIES) / (ended + _USUAL_REPLIES)
    unwritten = sum(completion.tokens_left(usual) for completion in under_way)
    unread = sum(to_read[completion] for completion in under_way if not completion.is_read)
    done = sum(to_read.values()) - unread + written
    return done / (done + unread + unwritten or 1)
