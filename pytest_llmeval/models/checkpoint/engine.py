"""Generates with transformers, in left-padded batches."""

from __future__ import annotations

import time
from collections.abc import Collection, Mapping, Sequence
from pathlib import Path
from typing import Any

import numpy as np
import torch
import transformers
from msgspec import structs
from numpy.typing import NDArray

from pytest_llmeval.core.backend import Steps, Weights
from pytest_llmeval.core.reply import Computation, Reply, Usage
from pytest_llmeval.core.request import Request
from pytest_llmeval.core.settings.models import LocalSettings
from pytest_llmeval.errors import FatalError, ModelError, describe
from pytest_llmeval.models.chat_template import ChatTemplate, Prompt
from pytest_llmeval.models.local import require_room
from pytest_llmeval.models.revision import ENGINE_REVISION
from pytest_llmeval.models.sampler import LogprobReader, Sampler
from pytest_llmeval.models.stopping import stop_position
from pytest_llmeval.models.tool_calls import with_calls
from pytest_llmeval.system.cores import usable_cores

_PLAIN_TEXT = "{{ bos_token }}{% for message in messages %}{{ message.content }}\n\n{% endfor %}"


class _Vocabulary:
    def __init__(self, tokenizer: Any) -> None:
        self._tokenizer = tokenizer
        self.bos_text: str = tokenizer.bos_token or ""
        self.eos_text: str = tokenizer.eos_token or ""

    def special_texts(self) -> list[str]:
        return [t.content for t in self._tokenizer.added_tokens_decoder.values() if t.special]

    def tokenize(self, text: bytes, *, parse_special: bool) -> list[int]:
        options = {"add_special_tokens": False, "split_special_tokens": not parse_special}
        return list(self._tokenizer(text.decode(), verbose=False, **options)["input_ids"])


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
            self._tokenizer, self._model = _load(base, adapter, self._device)
            source = self._tokenizer.chat_template and self._tokenizer.get_chat_template()
            self._template = ChatTemplate(
                source or _PLAIN_TEXT, _Vocabulary(self._tokenizer), arguments=template_args
            )
        except Exception as error:
            raise FatalError(f"cannot load {(adapter or base).name}: {describe(error)}") from None
        listed = self._model.generation_config.eos_token_id
        endings = [
            *(listed if isinstance(listed, list) else [listed]),
            self._tokenizer.eos_token_id,
        ]
        self._endings = {token for token in endings if token is not None}
        self._padding = min(self._endings, default=0)
        # The checkpoint's own penalties and sampling would make it differ from its GGUF.
        self._model.generation_config = transformers.GenerationConfig(pad_token_id=self._padding)
        config = self._model.config.get_text_config()
        self._trained = getattr(config, "max_position_embeddings", None) or settings.n_ctx

    def generate(self, requests: Sequence[Request]) -> Steps:
        rows: dict[int, Row] = {}
        for index, request in enumerate(requests):
            try:
                rows[index] = self._row(request)
            except ModelError as error:
                yield [(index, error)]
        # Like lengths together, so that little is padding.
        order = sorted(rows, key=lambda index: len(rows[index].prompt))
        for start in range(0, len(order), size := self._settings.batch_size):
            batch, started = order[start : start + size], time.perf_counter()
            self._run([rows[index] for index in batch])
            milliseconds = round((time.perf_counter() - started) * 1000, 1)
            yield [(index, self._stamped(rows[index].outcome, milliseconds)) for index in batch]

    def _row(self, request: Request) -> Row:
        prompt = self._template.prompt(request)
        given = self._template.reply_tokens(request.given_reply or "")
        limit = min(self._settings.n_ctx, self._trained)
        require_room(len(prompt.tokens) + len(given), limit, self._trained)
        wanted = request.params.max_tokens or self._settings.max_tokens
        room = min(wanted, limit - len(prompt.tokens))
        return Row(request, prompt, given, room, self._tokenizer, self._endings)

    def _run(self, rows: Sequence[Row]) -> None:
        width, steps = max(len(r.prompt) for r in rows), max(r.max_tokens for r in rows)
        if len(rows) > 1 and width + steps > self._trained:
            # A finished row is carried along, and would run past the model's last position.
            for row in rows:
                self._run([row])
            return
        padded = [[self._padding] * (width - len(row.prompt)) + row.prompt for row in rows]
        mask = [[0] * (width - len(row.prompt)) + [1] * len(row.prompt) for row in rows]

        def choose(_: Any, scores: Any) -> Any:
            only = torch.full_like(scores, -torch.inf)
            for place, (row, logits) in enumerate(zip(rows, scores.float().cpu(), strict=True)):
                token = row.next_token(logits.numpy())
                only[place, self._padding if token is None else token] = 0
            return only

        def finished(tokens: Any, _: Any, **__: Any) -> Any:
            return torch.tensor([row.outcome is not None for row in rows], device=tokens.device)

        try:
            self._model.generate(
                input_ids=torch.tensor(padded, device=self._device),
                attention_mask=torch.tensor(mask, device=self._device),
                max_new_tokens=steps,
                do_sample=False,
                logits_processor=transformers.LogitsProcessorList([choose]),
                stopping_criteria=transformers.StoppingCriteriaList([finished]),
            )
        except (RuntimeError, ValueError, IndexError) as error:
            fix = "If memory ran out, lower batch_size."
            raise FatalError(f"transformers failed: {describe(error)}. {fix}") from None

    def _stamped(self, outcome: Reply | ModelError | None, latency_ms: float) -> Reply | ModelError:
        if not isinstance(outcome, Reply):
            return outcome or ModelError("transformers stopped before the reply had ended")
        return structs.replace(outcome, latency_ms=latency_ms, device=f"torch {self._device}")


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


class Row:
    """One request of a batch.

    It keeps its own tokens, so neither padding nor a longer neighbour can reach its reply.
    """

    def __init__(
        self,
        request: Request,
        prompt: Prompt,
        given: list[int],
        max_tokens: int,
        tokenizer: Any,
        endings: Collection[int],
    ) -> None:
        self.prompt = prompt.tokens
        self._opened, self._amended = prompt.opened, prompt.amended
        self._tools = request.tools
        self._searched = len(prompt.opened)
        self.max_tokens = len(given) or max_tokens
        self.outcome: Reply | ModelError | None = None
        self._reading = LogprobReader(given) if given else None
        self._sampler = Sampler(request)
        self._stops = request.params.stop or ()
        self._tokenizer = tokenizer
        self._endings = endings
        self._tokens: list[int] = []
        self._probabilities: list[float] = []

    def next_token(self, logits: NDArray[np.float32]) -> int | None:
        """Choose the next token, or give `None` once the row has its outcome."""
        if self.outcome is not None:
            return None
        try:
            if self._reading is None:
                return self._generate(logits)
            token, self.outcome = self._reading.follow(logits), self._reading.reply
        except ModelError as error:
            self.outcome = error
            return None
        return token

    def _generate(self, logits: NDArray[np.float32]) -> int:
        token, probability = self._sampler.choose(logits)
        if token in self._endings:
            self._end(self._text(), "stop")
            return token
        self._tokens.append(token)
        self._probabilities.append(probability)
        text = self._text().rstrip("\ufffd") if self._stops else ""
        end, self._searched = stop_position(text, self._stops, self._searched), len(text)
        if end is not None:
            self._end(text[:end], "stop")
        elif len(self._tokens) == self.max_tokens:
            self._end(self._text().removesuffix("\ufffd"), "length")
        return token

    def _text(self) -> str:
        # Without the tag that the template wrote, the thoughts would pass for the answer.
        said = self._tokenizer.decode(self._tokens, clean_up_tokenization_spaces=False)
        return f"{self._opened}{said}"

    def _end(self, text: str, stop_reason: str) -> None:
        count = len(self._tokens)
        changed = self._amended or any(stop in text for stop in self._stops)
        reply = Reply(
            text,
            stop_reason,
            Usage(len(self.prompt), count),
            confidence=round(sum(self._probabilities) / count, 4) if count else None,
            computation=Computation(ENGINE_REVISION, 2 if changed else 1),
        )
        self.outcome = with_calls(reply, self._tools)
