"""Turns messages into tokens, by a model's own chat template."""

import json
import re
import unicodedata
from collections.abc import Sequence
from datetime import date
from typing import Any, NoReturn, Protocol

from jinja2 import Template, TemplateError
from jinja2.sandbox import ImmutableSandboxedEnvironment

from pytest_llmeval.core.request import Message
from pytest_llmeval.errors import ModelError, describe

# Today's date in a prompt would change the answers overnight.
_TODAY = date(2025, 1, 1)
_SURROGATE = re.compile("[\ud800-\udfff]")
# Hides special-token text from the search for special tokens. No message can hold this mark,
# because lone surrogates are replaced first, and encoding to UTF-8 drops it.
_MARK = "\ud800"
# transformers' own tag for the part of a chat that is trained on. It prints its body.
_GENERATION_TAG = re.compile(r"(\{%[-+]?\s*(?:end)?)generation(?=\s*[-+]?%\})")


class Tokenizer(Protocol):
    bos_text: str
    eos_text: str

    def special_texts(self) -> list[str]: ...

    def tokenize(self, text: bytes, *, parse_special: bool) -> list[int]: ...


class ChatTemplate:
    """Gives the tokens that transformers' `apply_chat_template` would.

    Unlike there, `<|im_end|>` inside a message is only text.
    """

    def __init__(self, source: str, vocabulary: Tokenizer, *, compose: bool = False) -> None:
        """`compose` puts messages into Unicode's NFC. A bad `source` raises `TemplateError`."""
        self._template = _compile(source)
        self._vocabulary = vocabulary
        self._compose = compose
        specials = sorted(filter(None, vocabulary.special_texts()), key=len, reverse=True)
        self._special = re.compile(f"({'|'.join(map(re.escape, specials)) or '(?!)'})")

    def tokens(self, messages: Sequence[Message]) -> list[int]:
        text = self._render(messages)
        parts = self._special.split(text) if _MARK in text else [text]
        tokens = []
        for part in parts:
            encoded = part.encode(errors="ignore")
            tokens += self._vocabulary.tokenize(encoded, parse_special=_MARK not in part)
        if not tokens:
            raise ModelError("The model's chat template made an empty prompt of these messages.")
        return tokens

    def reply_tokens(self, text: str) -> list[int]:
        encoded = self._as_text(text).encode(errors="ignore")
        return self._vocabulary.tokenize(encoded, parse_special=False) if encoded else []

    def _render(self, messages: Sequence[Message]) -> str:
        try:
            return self._template.render(
                messages=[{"role": m.role, "content": self._as_text(m.content)} for m in messages],
                add_generation_prompt=True,
                bos_token=self._vocabulary.bos_text,
                eos_token=self._vocabulary.eos_text,
                tools=None,
                documents=None,
            )
        except Exception as error:  # A template is a program, and may raise anything.
            reason = error.message if isinstance(error, TemplateError) else describe(error)
            raise ModelError(f"The model's chat template failed: {reason}") from None

    def _as_text(self, content: str) -> str:
        content = _SURROGATE.sub("\N{REPLACEMENT CHARACTER}", content)
        if self._compose:
            content = unicodedata.normalize("NFC", content)
        return self._special.sub(lambda match: _MARK.join(match[0]) + _MARK, content)


def _compile(source: str) -> Template:
    environment = ImmutableSandboxedEnvironment(
        trim_blocks=True, lstrip_blocks=True, extensions=["jinja2.ext.loopcontrols"]
    )
    environment.filters["tojson"] = _to_json
    environment.globals.update(raise_exception=_refuse, strftime_now=_TODAY.strftime)
    return environment.from_string(_GENERATION_TAG.sub(r"\1with", source))


def _to_json(value: object, ensure_ascii: bool = False, **options: Any) -> str:
    """Write JSON for a template. Jinja's own filter would escape it for HTML."""
    return json.dumps(value, ensure_ascii=ensure_ascii, **options)


def _refuse(message: str) -> NoReturn:
    raise TemplateError(message)
