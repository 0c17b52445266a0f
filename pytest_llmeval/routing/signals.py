"""What a prompt's form and task words say about its route."""

from __future__ import annotations

from typing import NamedTuple


class Signal(NamedTuple):
    route: str
    name: str
    weight: float


def instruction_of(prompt: str) -> str:
    return prompt.strip()


def signals_in(prompt: str, instruction: str) -> list[Signal]:
    return [Signal("code", "code fence", 0.4)] if "```" in prompt else []
