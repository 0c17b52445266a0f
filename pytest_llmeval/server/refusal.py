"""A request that the server will not carry out."""

from __future__ import annotations

from pytest_llmeval.errors import LLMEvalError


class Refusal(LLMEvalError):
    def __init__(self, status: int, cause: str, headers: dict[str, str] | None = None) -> None:
        super().__init__(cause)
        self.status = status
        self.headers = headers or {}
