"""Runs a GGUF model on llama.cpp."""

import contextlib
import weakref
from collections.abc import Generator, Mapping, Sequence
from pathlib import Path
from typing import Any

from jinja2 import TemplateError

from pytest_llmeval.core.backend import Steps
from pytest_llmeval.core.request import Request
from pytest_llmeval.core.settings.models import LocalSettings
from pytest_llmeval.errors import FatalError
from pytest_llmeval.models.local.chat_template import ChatTemplate
from pytest_llmeval.models.local.completion import Completion
from pytest_llmeval.models.local.engine import ChatEngine
from pytest_llmeval.models.local.gguf.batching import Batcher, PrefixCache, plan
from pytest_llmeval.models.local.gguf.decoding import NO_PADDING, BatchTraits, Decoder, traits_of
from pytest_llmeval.models.local.gguf.grammar import Grammar
from pytest_llmeval.models.local.gguf.native import LlamaContext, LoadedModel
from pytest_llmeval.system.hardware import usable_cores


class GgufEngine(ChatEngine):
    """Holds the weights, and nothing that lets one call change the next."""

    def __init__(
        self,
        path: Path,
        settings: LocalSettings,
        lora: Path | None = None,
        template_args: Mapping[str, Any] | None = None,
    ) -> None:
        self._threads = settings.n_threads or usable_cores()
        self._calls: weakref.WeakSet[Steps] = weakref.WeakSet()
        self._closed = False
        self._model = LoadedModel(path, settings.n_gpu_layers, lora)
        self.device = self._model.device
        try:
            template = _chat_template(self._model, path, template_args)
        except FatalError:
            self.close()
            raise
        super().__init__(template, settings, self._model.trained_context)

        self.traits = BatchTraits()
        # Flash attention picks its kernels by the shape of the batch.
        if settings.reproducible and not settings.flash_attention:
            self.traits = traits_of(self._model, settings.batch_size, self._threads)
            self._rounding = self.traits.rounding
        if self.traits.padding != NO_PADDING:
            self._changed_in = 3 if self.traits.padding.plain else 2
        self.is_reproducible = bool(self.traits.rounding)
        # Without that, what happened to be kept would change the answers.
        self._prefixes = PrefixCache() if self.is_reproducible else None

    def generate(self, payloads: Sequence[Request]) -> Steps:
        if self._closed:
            raise FatalError("The model has been unloaded.")
        call = super().generate(payloads)
        self._calls.add(call)
        return call

    def close(self) -> None:
        # A call that went on after this would read freed weights.
        for call in list(self._calls):
            call.close()
        if not self._closed:
            self._closed = True
            self._model.close()

    def _constraint(self, schema: str) -> Grammar:
        return Grammar(self._model.vocabulary, schema)

    def _run(self, completions: Sequence[Completion]) -> Generator[None, None, None]:
        settings, padding = self._settings, self.traits.padding
        for group in plan(completions, settings.batch_size, settings.n_ctx, padding):
            context = LlamaContext(
                self._model, group.slots, group.slot_size, self._threads, settings.flash_attention
            )
            with contextlib.closing(context):
                decoder = Decoder(context, padding, narrow=group.narrow)
                batcher = Batcher(decoder, group.width, self._prefixes, drafts=self.traits.drafts)
                yield from batcher.run(group.completions)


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
