"""Runs a Hugging Face checkpoint, or a PEFT adapter on one, with transformers."""

import inspect
from collections.abc import Generator, Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any

import torch
import transformers

from pytest_llmeval.core.backend import Weights
from pytest_llmeval.core.settings.models import LocalSettings
from pytest_llmeval.errors import FatalError, ModelError, describe
from pytest_llmeval.models.local.chat_template import ChatTemplate
from pytest_llmeval.models.local.completion import Completion, FirstWords, shared_length
from pytest_llmeval.models.local.engine import ChatEngine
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


class TransformersEngine(ChatEngine):
    def __init__(
        self,
        base: Weights,
        adapter: Weights | None,
        settings: LocalSettings,
        template_args: Mapping[str, Any] | None = None,
    ) -> None:
        torch.set_num_threads(settings.n_threads or usable_cores())
        device = _best_device() if settings.n_gpu_layers else "cpu"
        self.device = f"torch {device}"
        try:
            tokenizer, self._model = _load(base, adapter, device)
            vocabulary = _Vocabulary(tokenizer, self._model.generation_config.eos_token_id)
            source = tokenizer.get_chat_template() if tokenizer.chat_template else _PLAIN_TEXT
            template = ChatTemplate(source, vocabulary, arguments=template_args)
        except Exception as error:
            raise FatalError(f"cannot load {(adapter or base).name}: {describe(error)}") from None
        self._padding = min(vocabulary.endings, default=0)
        # The checkpoint's own penalties and sampling would make it differ from its GGUF.
        self._model.generation_config = transformers.GenerationConfig(pad_token_id=self._padding)
        trained = getattr(self._model.config.get_text_config(), "max_position_embeddings", None)
        super().__init__(template, settings, trained or settings.n_ctx)

    def _run(self, completions: Sequence[Completion]) -> Generator[None, None, None]:
        readings = [each for each in completions if isinstance(each, FirstWords)]
        writings = [each for each in completions if not isinstance(each, FirstWords)]
        writings.sort(key=lambda each: len(each.prompt))  # So that little is padding.
        size = self._settings.batch_size
        try:
            yield from self._read_in_turn(readings)
            for start in range(0, len(writings), size):
                self._write(writings[start : start + size])
                yield
        except (RuntimeError, ValueError, IndexError) as error:
            fix = "If memory ran out, lower batch_size."
            raise FatalError(f"transformers failed: {describe(error)}. {fix}") from None

    def _read_in_turn(self, rows: Sequence[Completion]) -> Iterator[None]:
        """Read one prompt after another, keeping what each shares with the one before."""
        renamed = "cache" in inspect.signature(self._model.forward).parameters
        name = "cache" if renamed else "past_key_values"
        cache: Any = None
        held: list[int] = []
        for row in sorted(rows, key=lambda row: row.prompt):
            row.is_started = True
            shared = shared_length(held, row.prompt[:-1])
            if shared:
                cache.crop(shared - len(held))
            else:
                cache = None
            tokens = torch.tensor([row.prompt[shared:]], device=self._model.device)
            with torch.inference_mode():
                output = self._model(tokens, use_cache=True, logits_to_keep=1, **{name: cache})
            cache = output.get(name)
            held = row.prompt if _steps_back(cache) else []
            row.feed(output.logits[0, -1].float().cpu().numpy())
            yield

    def _write(self, rows: Sequence[Completion]) -> None:
        """Generate a left-padded batch. Each row keeps its own tokens, so no padding is in them."""
        width = max(len(row.prompt) for row in rows)
        steps = max(row.most_tokens for row in rows)
        if len(rows) > 1 and width + steps > self._trained:
            # A finished row is carried along, and would run past the model's last position.
            for row in rows:
                self._write([row])
            return
        padded = [[self._padding] * (width - len(row.prompt)) + row.prompt for row in rows]
        mask = [[0] * (width - len(row.prompt)) + [1] * len(row.prompt) for row in rows]

        def choose(_: Any, scores: Any) -> Any:
            only = torch.full_like(scores, -torch.inf)
            for place, (row, logits) in enumerate(zip(rows, scores.float().cpu(), strict=True)):
                row.is_started = True
                if not row.outcome:
                    row.feed(logits.numpy())
                only[place, self._padding if row.outcome else row.last_token] = 0
            return only

        def finished(tokens: Any, _: Any, **__: Any) -> Any:
            return torch.tensor([bool(row.outcome) for row in rows], device=tokens.device)

        self._model.generate(
            input_ids=torch.tensor(padded, device=self._model.device),
            attention_mask=torch.tensor(mask, device=self._model.device),
            max_new_tokens=steps,
            do_sample=False,
            logits_processor=transformers.LogitsProcessorList([choose]),
            stopping_criteria=transformers.StoppingCriteriaList([finished]),
        )
        for row in rows:
            row.outcome = row.outcome or ModelError("transformers stopped before the reply's end")


def _steps_back(cache: object) -> bool:
    """Whether a cache holds every token. A sliding window or a recurrent layer does not."""
    return isinstance(cache, transformers.DynamicCache) and all(
        type(layer) is transformers.DynamicLayer for layer in cache.layers
    )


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
