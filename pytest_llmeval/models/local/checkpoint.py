"""Generates with transformers, in left-padded batches."""

from __future__ import annotations

import contextlib
import inspect
import time
from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any

import numpy as np
import torch
import transformers
from msgspec import structs
from numpy.typing import NDArray

from pytest_llmeval.core.backend import Steps, Weights
from pytest_llmeval.core.reply import Reply
from pytest_llmeval.core.request import Request
from pytest_llmeval.core.settings.models import LocalSettings
from pytest_llmeval.errors import FatalError, ModelError, describe
from pytest_llmeval.models.local.chat_template import ChatTemplate
from pytest_llmeval.models.local.completion import (
    Completion,
    FirstWords,
    completion_of,
    shared_length,
)
from pytest_llmeval.system.hardware import usable_cores

_PLAIN_TEXT = "{{ bos_token }}{% for message in messages %}{{ message.content }}\n\n{% endfor %}"


class _Vocabulary:
    def __init__(self, tokenizer: Any, endings: int | list[int] | None) -> None:
        self._tokenizer = tokenizer
        self.bos_text: str = tokenizer.bos_token or ""
        self.eos_text: str = tokenizer.eos_token or ""
        listed = [*(endings if isinstance(endings, list) else [endings]), tokenizer.eos_token_id]
        self.endings = {token for token in listed if token is not None}

    def special_texts(self) -> list[str]:
        return [t.content for t in self._tokenizer.added_tokens_decoder.values() if t.special]

    def tokenize(self, text: bytes, *, parse_special: bool) -> list[int]:
        options = {"add_special_tokens": False, "split_special_tokens": not parse_special}
        return list(self._tokenizer(text.decode(), verbose=False, **options)["input_ids"])

    def text(self, tokens: Sequence[int], *, final: bool) -> str:
        text: str = self._tokenizer.decode(tokens, clean_up_tokenization_spaces=False)
        return text if final else text.rstrip("\N{REPLACEMENT CHARACTER}")

    def ends_reply(self, token: int) -> bool:
        return token in self.endings


class TransformersEngine:
    def __init__(
        self,
        base: Weights,
        adapter: Weights | None,
        settings: LocalSettings,
        template_args: Mapping[str, Any] | None = None,
    ) -> None:
        torch.set_num_threads(settings.n_threads or usable_cores())
        self._settings = settings
        self._device = _best_device() if settings.n_gpu_layers else "cpu"
        try:
            tokenizer, self._model = _load(base, adapter, self._device)
            vocabulary = _Vocabulary(tokenizer, self._model.generation_config.eos_token_id)
            source = tokenizer.chat_template and tokenizer.get_chat_template()
            self._template = ChatTemplate(
                source or _PLAIN_TEXT, vocabulary, arguments=template_args
            )
        except Exception as error:
            raise FatalError(f"cannot load {(adapter or base).name}: {describe(error)}") from None
        self._padding = min(vocabulary.endings, default=0)
        # The checkpoint's own penalties and sampling would make it differ from its GGUF.
        self._model.generation_config = transformers.GenerationConfig(pad_token_id=self._padding)
        config = self._model.config.get_text_config()
        self._trained = getattr(config, "max_position_embeddings", None) or settings.n_ctx

    def generate(self, requests: Sequence[Request]) -> Steps:
        rows: dict[int, Completion] = {}
        for index, request in enumerate(requests):
            try:
                rows[index] = completion_of(request, self._template, self._settings, self._trained)
            except ModelError as error:
                yield [(index, error)]
        readings = {n: rows.pop(n) for n in list(rows) if isinstance(rows[n], FirstWords)}
        yield from self._read_in_turn(readings)
        # Like lengths together, so that little is padding.
        order = sorted(rows, key=lambda index: len(rows[index].prompt))
        for start in range(0, len(order), size := self._settings.batch_size):
            batch, started = order[start : start + size], time.perf_counter()
            outcomes = self._run([rows[index] for index in batch])
            yield [(index, self._stamped(outcomes.get(rows[index]), started)) for index in batch]

    def _read_in_turn(self, rows: Mapping[int, Completion]) -> Steps:
        """Read one prompt after another, keeping what each shares with the one before."""
        renamed = "cache" in inspect.signature(self._model.forward).parameters
        name = "cache" if renamed else "past_key_values"
        cache: Any = None
        held: list[int] = []
        for index, row in sorted(rows.items(), key=lambda item: item[1].prompt):
            started, shared = time.perf_counter(), shared_length(held, row.prompt[:-1])
            if cache is not None and shared:
                cache.crop(shared - len(held))
            tokens = torch.tensor([row.prompt[shared:]], device=self._device)
            with _guarded(), torch.inference_mode():
                kept = {name: cache if shared else None}
                output = self._model(tokens, use_cache=True, logits_to_keep=1, **kept)
            cache = output.get(name)
            held = row.prompt if _steps_back(cache) else []
            outcome = _advance(row, output.logits[0, -1].float().cpu().numpy())
            yield [(index, self._stamped(outcome, started))]

    def _run(self, rows: Sequence[Completion]) -> dict[Completion, Reply | ModelError]:
        """Each row keeps its own tokens, so neither padding nor a neighbour reaches its reply."""
        width, steps = max(len(r.prompt) for r in rows), max(r.most_tokens for r in rows)
        if len(rows) > 1 and width + steps > self._trained:
            # A finished row is carried along, and would run past the model's last position.
            return {row: outcome for alone in rows for row, outcome in self._run([alone]).items()}
        padded = [[self._padding] * (width - len(row.prompt)) + row.prompt for row in rows]
        mask = [[0] * (width - len(row.prompt)) + [1] * len(row.prompt) for row in rows]
        outcomes: dict[Completion, Reply | ModelError] = {}

        def choose(_: Any, scores: Any) -> Any:
            only = torch.full_like(scores, -torch.inf)
            for place, (row, logits) in enumerate(zip(rows, scores.float().cpu(), strict=True)):
                if row not in outcomes and (outcome := _advance(row, logits.numpy())):
                    outcomes[row] = outcome
                only[place, self._padding if row in outcomes else row.last_token] = 0
            return only

        def finished(tokens: Any, _: Any, **__: Any) -> Any:
            return torch.tensor([row in outcomes for row in rows], device=tokens.device)

        with _guarded():
            self._model.generate(
                input_ids=torch.tensor(padded, device=self._device),
                attention_mask=torch.tensor(mask, device=self._device),
                max_new_tokens=steps,
                do_sample=False,
                logits_processor=transformers.LogitsProcessorList([choose]),
                stopping_criteria=transformers.StoppingCriteriaList([finished]),
            )
        return outcomes

    def _stamped(self, outcome: Reply | ModelError | None, started: float) -> Reply | ModelError:
        if not isinstance(outcome, Reply):
            return outcome or ModelError("transformers stopped before the reply had ended")
        latency_ms = round((time.perf_counter() - started) * 1000, 1)
        return structs.replace(outcome, latency_ms=latency_ms, device=f"torch {self._device}")


def _advance(row: Completion, logits: NDArray[np.float32]) -> Reply | ModelError | None:
    try:
        return row.advance(logits)
    except ModelError as error:
        return error


def _steps_back(cache: object) -> bool:
    """Whether a cache holds every token. A sliding window or a recurrent layer does not."""
    return isinstance(cache, transformers.DynamicCache) and all(
        type(layer) is transformers.DynamicLayer for layer in cache.layers
    )


@contextlib.contextmanager
def _guarded() -> Iterator[None]:
    try:
        yield
    except (RuntimeError, ValueError, IndexError) as error:
        fix = "If memory ran out, lower batch_size."
        raise FatalError(f"transformers failed: {describe(error)}. {fix}") from None


def _best_device() -> str:
    if torch.cuda.is_available():
        return "cuda"
    return "mps" if torch.backends.mps.is_available() else "cpu"


def _load(base: Weights, adapter: Weights | None, device: str) -> tuple[Any, Any]:
    """Load the model and its tokenizer.

    An adapter's own tokenizer wins: training may have added tokens or a template.
    """
    has_tokenizer = adapter is not None and Path(adapter.path, "tokenizer_config.json").exists()
    folder = adapter.path if adapter and has_tokenizer else base.path
    safely = {"local_files_only": True, "trust_remote_code": False}
    tokenizer = transformers.AutoTokenizer.from_pretrained(folder, **safely)
    dtype = torch.float32 if device == "cpu" else "auto"
    model = transformers.AutoModelForCausalLM.from_pretrained(base.path, dtype=dtype, **safely)
    if adapter:
        import peft

        if len(tokenizer) > model.get_input_embeddings().num_embeddings:
            model.resize_token_embeddings(len(tokenizer))
        model = peft.PeftModel.from_pretrained(model, adapter.path).merge_and_unload()
    return tokenizer, model.to(device).eval()
