"""Runs a GGUF model on llama.cpp. Only the host process makes an `GgufEngine`."""

from __future__ import annotations

import contextlib
import time
import weakref
from collections.abc import Generator, Iterator, Sequence
from pathlib import Path
from typing import TYPE_CHECKING

from jinja2 import TemplateError
from msgspec import structs

from pytest_llmeval.core.reply import Reply
from pytest_llmeval.core.request import Request
from pytest_llmeval.core.settings.models import LocalSettings
from pytest_llmeval.errors import FatalError, ModelError, import_optional
from pytest_llmeval.models.chat_template import ChatTemplate
from pytest_llmeval.models.local import require_room
from pytest_llmeval.system.cores import usable_cores

if TYPE_CHECKING:
    from pytest_llmeval.models.gguf.batching import Finished
    from pytest_llmeval.models.gguf.completion import Completion
    from pytest_llmeval.models.gguf.native import LoadedModel


class GgufEngine:
    """Holds the weights, and nothing else from one call to the next. Use it from one thread."""

    device: str
    """What really runs the model: `cpu`, or say `cuda (NVIDIA H100), 37/37 layers`."""

    def __init__(self, path: Path, settings: LocalSettings, lora: Path | None = None) -> None:
        import_optional("llama_cpp", "llama-cpp-python", "Running a GGUF model")
        from pytest_llmeval.models.gguf.native import LoadedModel

        self._settings = settings
        self._calls: weakref.WeakSet[Generator[Finished, None, None]] = weakref.WeakSet()
        self._closed = False
        self._model = LoadedModel(path, settings.n_gpu_layers, lora)
        self.device = self._model.device
        self._limit = min(settings.n_ctx, self._model.trained_context)
        try:
            self._template = _chat_template(self._model, path)
        except FatalError:
            self.close()
            raise

    def generate(self, requests: Sequence[Request]) -> Generator[Finished, None, None]:
        """After each step, yield the (index, outcome) of the requests that it finished, if any.

        Closing the generator gives up the rest, and frees their memory.
        """
        if self._closed:
            raise FatalError("The model has been unloaded.")
        call = self._generate(requests)
        self._calls.add(call)
        return call

    def close(self) -> None:
        # A call that went on after this would read freed weights.
        for call in list(self._calls):
            call.close()
        if not self._closed:
            self._closed = True
            self._model.close()

    def _generate(self, requests: Sequence[Request]) -> Generator[Finished, None, None]:
        with contextlib.ExitStack() as grammars:
            completions = []
            refused: Finished = []
            for index, request in enumerate(requests):
                try:
                    completions.append(self._completion(index, request, grammars))
                except ModelError as error:
                    refused.append((index, error))
            if refused:
                yield refused
            yield from self._run(completions)

    def _completion(self, index: int, request: Request, stack: contextlib.ExitStack) -> Completion:
        from pytest_llmeval.models.gguf.completion import Completion, GivenCompletion
        from pytest_llmeval.models.gguf.grammar import Grammar

        given = self._template.reply_tokens(request.given_reply or "")
        prompt, vocabulary, grammar = (
            self._template.tokens(request.messages),
            self._model.vocabulary,
            None,
        )
        require_room(len(prompt) + len(given), self._limit, self._model.trained_context)
        if given:
            return GivenCompletion(index, request, prompt, given, vocabulary)
        if request.json_schema:
            grammar = Grammar(vocabulary, request.json_schema)
            stack.callback(grammar.close)
        wanted = request.params.max_tokens or self._settings.max_tokens
        room = min(wanted, self._limit - len(prompt))
        return Completion(index, request, prompt, room, vocabulary, grammar)

    def _run(self, completions: Sequence[Completion]) -> Generator[Finished, None, None]:
        from pytest_llmeval.models.gguf.batching import Batcher, plan
        from pytest_llmeval.models.gguf.native import LlamaContext

        settings = self._settings
        threads = settings.n_threads or usable_cores()
        clock = _WorkClock()
        for group in plan(completions, settings.batch_size, settings.n_ctx):
            context = LlamaContext(self._model, group.slots, group.slot_size, threads)
            with contextlib.closing(context):
                for finished in Batcher(context, clock.now).run(group.completions):
                    with clock.paused():
                        yield [(index, self._with_device(outcome)) for index, outcome in finished]

    def _with_device(self, outcome: Reply | ModelError) -> Reply | ModelError:
        if isinstance(outcome, ModelError):
            return outcome
        return structs.replace(outcome, device=self.device)


def _chat_template(model: LoadedModel, path: Path) -> ChatTemplate:
    if not (source := model.metadata("tokenizer.chat_template")):
        raise FatalError(f"{path} has no chat template. Use the model's instruct or chat version.")
    # Qwen's tokenizer composes accents, and llama.cpp's version of it does not.
    compose = model.metadata("tokenizer.ggml.pre") == "qwen2"
    try:
        return ChatTemplate(source, model.vocabulary, compose=compose)
    except TemplateError as error:
        raise FatalError(f"The chat template in {path} is not valid: {error}") from None


class _WorkClock:
    """Seconds, not counting those that the caller spends between steps."""

    def __init__(self) -> None:
        self._idle = 0.0

    def now(self) -> float:
        return time.perf_counter() - self._idle

    @contextlib.contextmanager
    def paused(self) -> Iterator[None]:
        start = time.perf_counter()
        yield
        self._idle += time.perf_counter() - start
