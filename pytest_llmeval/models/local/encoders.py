"""What the embedding and NLI models have in common. They read texts, and write none."""

import re
from collections import Counter
from collections.abc import Callable, Iterator, Sequence
from functools import cache, cached_property
from pathlib import Path
from typing import Any, ClassVar

from pytest_llmeval.core.backend import (
    Backend,
    Call,
    Engine,
    LocalService,
    Steps,
    Weights,
    results_of,
)
from pytest_llmeval.core.language import LATIN, Language, letters_by_script
from pytest_llmeval.core.text import sentences
from pytest_llmeval.errors import CheckError, FatalError, describe
from pytest_llmeval.models.local import FIRST_REVISION
from pytest_llmeval.system.hardware import usable_cores
from pytest_llmeval.system.packages import import_optional, installed_version
from pytest_llmeval.system.serial import digest

_CHUNKING_VERSION = 2
"""Part of the cache key alone. Stored baselines hold a model's version, which keeps its hash."""
_STEP = 32
"""The most payloads that are encoded before the host may do something else."""

_LEAST_LETTERS = 4000
"""Of one script, in a vocabulary. An English one has fewer of each, which it met in names."""
_LEAST_ACCENTED_SHARE = 0.005
"""Of the Latin letters in the vocabulary of a model for French, German and the like."""


class Encoder(Engine):
    def __init__(self, encode: Callable[[Sequence[Any]], list[Any]]) -> None:
        self.encode = encode

    def generate(self, payloads: Sequence[Any]) -> Steps:
        for start in range(0, len(payloads), _STEP):
            yield list(enumerate(self.encode(payloads[start : start + _STEP]), start))


class EncoderService(LocalService, frozen=True):
    is_encoder: ClassVar[bool] = True
    package: ClassVar[str]
    purpose: ClassVar[str]
    """What needs that package."""

    weights: Weights

    def load(self) -> Encoder:
        import_optional("torch", self.package, self.purpose).set_num_threads(usable_cores())
        try:
            return Encoder(self._encoding())
        except Exception as error:
            raise FatalError(f"cannot load {self.weights.name}: {describe(error)}") from None

    def _encoding(self) -> Callable[[Sequence[Any]], list[Any]]:
        """Load the model, and give what turns payloads into results."""
        raise NotImplementedError


class HostedEncoder:
    """An encoder as tests see it."""

    service: type[EncoderService]
    kind: str
    """Part of its version, which stored baselines hold."""
    setting: str
    """The setting that names it."""
    multilingual: str
    """A model to name there for other languages than English."""

    def __init__(self, name: str, backend: Backend) -> None:
        self._name = name
        self._backend = backend

    def prepare(self) -> str:
        return self._version

    def require_language(self, language: Language) -> None:
        """Raise unless the model can read a language, as far as its vocabulary tells."""
        self.prepare()
        letters, accented_share = _letters(self._weights.path)
        if language.script == LATIN:
            can_read = accented_share >= _LEAST_ACCENTED_SHARE
        else:
            can_read = letters[language.script] >= _LEAST_LETTERS
        if not can_read:
            raise CheckError(
                f'{self._weights.name} cannot read the language "{language.code}". Set'
                f' "{self.setting}" to a model that can, such as {self.multilingual}, or ask the'
                " judge."
            )

    def _refuse_unfit(self) -> None:
        """Raise for a model that cannot do the job, before any answer is paid for."""

    def _results(self, payloads: Sequence[Any]) -> list[Any]:
        scope = (self.prepare(), _CHUNKING_VERSION)
        service = self.service(self._weights)
        calls = [Call(service, payload, digest(scope, payload)) for payload in payloads]
        return results_of(self._backend, calls)

    @cached_property
    def _version(self) -> str:
        engine = installed_version(self.service.package, self.service.purpose)
        self._refuse_unfit()
        return digest(self.kind, self._weights.sha256, engine, FIRST_REVISION)

    @cached_property
    def _weights(self) -> Weights:
        return self._backend.weights(f"checkpoint:{self._name}")


@cache
def _letters(folder: str) -> tuple[Counter[str], float]:
    """The letters of the tokenizer's files by script, and the share of Latin ones beyond ASCII."""
    kinds = ("tokenizer.json", "vocab.*", "*.model")
    files = [file for kind in kinds for file in Path(folder).glob(kind)]
    text = files[0].read_text("utf-8", "ignore") if files else ""
    letters = letters_by_script(text)
    # A vocabulary of bytes writes a space as Ġ, and other bytes as accented letters.
    if "Ġthe" in text or not letters[LATIN]:
        return letters, 0.0
    plain = letters_by_script(text.encode("ascii", "ignore").decode())[LATIN]
    return letters, 1 - plain / letters[LATIN]


def chunks(text: str, count: Callable[[str], int], limit: int) -> list[str]:
    """All of `text`, in parts of at most `limit` tokens, cut between sentences where possible."""
    if len(text) < 2 or count(text) <= limit:
        return [text]
    middle = len(text) // 2
    low, high = middle // 2, middle * 3 // 2
    near = [end for end in _sentence_ends(text) if low < end <= high]
    near = near or [space.end() for space in re.compile(r"\s").finditer(text, low, high)]
    cut = min(near, key=lambda end: abs(end - middle), default=middle)
    return chunks(text[:cut], count, limit) + chunks(text[cut:], count, limit)


def _sentence_ends(text: str) -> Iterator[int]:
    end = 0
    for sentence in sentences(text):
        end = text.index(sentence, end) + len(sentence)
        yield end + text[end : end + 1].isspace()


def prepacked(weight: Any, bias: Any) -> Callable[[Any], Any]:
    """Give the function of a float32 linear layer that rounds a row alike in any batch.

    PyTorch rearranges a layer's weights in every call, and picks a kernel by the number of rows.
    On x86 they are rearranged once here, for one kernel, by operators that `torch.compile` uses.
    """
    import torch

    is_x86 = torch.backends.cpu.get_cpu_capability().startswith("AVX")
    if not (is_x86 and torch.backends.mkldnn.is_available()):
        return lambda rows: torch.nn.functional.linear(rows, weight, bias)
    packed = torch.ops.mkldnn._reorder_linear_weight(weight.detach())
    return lambda rows: torch.ops.mkldnn._linear_pointwise(rows, packed, bias, "none", [], "")
