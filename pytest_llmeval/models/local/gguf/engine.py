"""Runs a GGUF model on llama.cpp. Only the host process makes a `GgufEngine`."""

from __future__ import annotations

import contextlib
import time
import weakref
from collections.abc import Generator, Iterator, Mapping, Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Any

from jinja2 import TemplateError
from msgspec import structs

from pytest_llmeval.core.backend import Steps
from pytest_llmeval.core.reply import Computation, Reply
from pytest_llmeval.core.request import Request
from pytest_llmeval.core.settings.models import LocalSettings
from pytest_llmeval.errors import FatalError, ModelError
from pytest_llmeval.models.local.chat_template import ChatTemplate
from pytest_llmeval.models.local.gguf.bindings import check_bindings
from pytest_llmeval.models.local.revision import ENGINE_REVISION
from pytest_llmeval.system.hardware import usable_cores

if TYPE_CHECKING:
    from pytest_llmeval.models.local.completion import Completion
    from pytest_llmeval.models.local.gguf.batching import Finished
    from pytest_llmeval.models.local.gguf.native import LoadedModel


class GgufEngine:
    """Holds the weights, and nothing that lets one call change the next. Use it from one thread."""

    device: str
    """What really runs the model: `cpu`, or say `cuda (NVIDIA H100), 37/37 layers`."""
    share_done: float = 0.0
    """Of the tokens of the call that last yielded."""

    def __init__(
        self,
        path: Path,
        settings: LocalSettings,
        lora: Path | None = None,
        template_args: Mapping[str, Any] | None = None,
    ) -> None:
        check_bindings()
        from pytest_llmeval.models.local.gguf.native import LoadedModel
        from pytest_llmeval.models.local.gguf.prefixes import PrefixCache
        from pytest_llmeval.models.local.gguf.reproducibility import Finding, tested

        if settings.flash_attention:  # It picks its kernels by the shape of the batch.
            settings = structs.replace(settings, reproducible=False)
        self._settings = settings
        self._threads = settings.n_threads or usable_cores()
        self._calls: weakref.WeakSet[Steps] = weakref.WeakSet()
        self._closed = False
        self._model = LoadedModel(path, settings.n_gpu_layers, lora)
        self.device = self._model.device
        try:
            self._template = _chat_template(self._model, path, template_args)
            self.finding = (
                tested(self._model, settings.batch_size, self._threads)
                if settings.reproducible
                else Finding()
            )
        except FatalError:
            self.close()
            raise
        self.is_reproducible = bool(self.finding.rounding)
        self._prefixes = PrefixCache() if self.is_reproducible else None

    def generate(self, requests: Sequence[Request]) -> Steps:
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

    def _generate(self, requests: Sequence[Request]) -> Steps:
        from pytest_llmeval.models.local.completion import completion_of
        from pytest_llmeval.models.local.gguf.grammar import Grammar
        from pytest_llmeval.models.local.gguf.progress import BatchProgress

        def grammar_of(schema: str) -> Grammar:
            return stack.enter_context(contextlib.closing(Grammar(self._model.vocabulary, schema)))

        self.share_done = 0.0
        with contextlib.ExitStack() as stack:
            indexes: dict[Completion, int] = {}
            limits = (self._settings, self._model.trained_context)
            for index, request in enumerate(requests):
                try:
                    indexes[completion_of(request, self._template, *limits, grammar_of)] = index
                except ModelError as error:
                    yield [(index, error)]
            progress = BatchProgress(list(indexes))
            for finished in stack.enter_context(contextlib.closing(self._run(list(indexes)))):
                progress.ended.update(completion for completion, _ in finished)
                self.share_done = progress.share_done
                yield [(indexes[completion], self._stamped(end)) for completion, end in finished]

    def _run(self, completions: Sequence[Completion]) -> Generator[Finished, None, None]:
        from pytest_llmeval.models.local.gguf.batching import Batcher, plan
        from pytest_llmeval.models.local.gguf.decoding import Decoder
        from pytest_llmeval.models.local.gguf.native import LlamaContext

        settings, padding = self._settings, self.finding.padding
        clock = _WorkClock()
        for group in plan(completions, settings.batch_size, settings.n_ctx, padding):
            size, flash = (group.slots, group.slot_size), settings.flash_attention
            context = LlamaContext(self._model, *size, self._threads, flash_attention=flash)
            decoder = Decoder(context, padding, narrow=group.narrow)
            with contextlib.closing(context):
                batcher = Batcher(
                    decoder, group.width, clock.now, self._prefixes, drafts=self.finding.drafts
                )
                for finished in batcher.run(group.completions):
                    with clock.paused():
                        yield finished

    def _stamped(self, outcome: Reply | ModelError) -> Reply | ModelError:
        from pytest_llmeval.models.local.gguf.decoding import NO_PADDING

        if isinstance(outcome, ModelError):
            return outcome
        changed_in = outcome.computation.changed_in if outcome.computation else 1
        if self.finding.padding != NO_PADDING:
            changed_in = max(changed_in, 3 if self.finding.padding.plain else 2)
        rounding = self.finding.rounding if self._settings.reproducible else None
        computation = Computation(ENGINE_REVISION, changed_in, rounding)
        return structs.replace(outcome, device=self.device, computation=computation)


def _chat_template(
    model: LoadedModel, path: Path, arguments: Mapping[str, Any] | None
) -> ChatTemplate:
    if not (source := model.metadata("tokenizer.chat_template")):
        raise FatalError(f"{path} has no chat template. Use the model's instruct or chat version.")
    # Qwen's tokenizer composes accents, and llama.cpp's version of it does not.
    compose = model.metadata("tokenizer.ggml.pre") == "qwen2"
    try:
        bos = model.vocabulary.required_bos
        return ChatTemplate(source, model.vocabulary, compose=compose, bos=bos, arguments=arguments)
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
