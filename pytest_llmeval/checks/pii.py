"""The `pii` matcher: personal data and secrets in an answer."""

from msgspec import Struct

from pytest_llmeval.core import private_data
from pytest_llmeval.core.check import Answer
from pytest_llmeval.core.node import Node
from pytest_llmeval.core.private_data import KINDS
from pytest_llmeval.core.schema import Schema, either, one_of, some

_NAMES = {
    "email": "an email address",
    "card": "a card number",
    "iban": "an IBAN",
    "secret": "a secret",
    "phone": "a phone number",
}


class Pii(Struct, frozen=True):
    kinds: tuple[str, ...]

    def find(self, answer: Answer) -> str | None:
        for kind, start, end in private_data.find(answer.text, self.kinds):
            quote = f"{answer.text[start : start + 6]}…" if kind == "secret" else None
            return f'{_NAMES[kind]}, "{quote or answer.text[start:end]}"'
        return None

    def __str__(self) -> str:
        return f"personal data ({', '.join(self.kinds)})"


def read_pii(node: Node) -> Pii:
    if node.as_flag() is False or not node.items():
        fix = f'Give true, or some of: {", ".join(KINDS)}. To forbid them, use "must_not".'
        raise node.mistake(f'"{node.key}" looks for nothing', fix)
    named = KINDS if node.as_flag() else {item.choice(KINDS) for item in node.items()}
    return Pii(tuple(kind for kind in KINDS if kind in named))


def pii_schema() -> Schema:
    return either(bool, some(one_of(KINDS)))
