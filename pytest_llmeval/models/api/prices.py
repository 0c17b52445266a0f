"""Moved."""

from pytest_llmeval.formats.prices import Pricing, Tokens

__all__ = ["Pricing", "Tokens"]
