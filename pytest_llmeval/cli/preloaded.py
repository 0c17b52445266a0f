"""Loads the language identifier, which takes a second. Only `watch`'s fork server imports this."""

from pytest_llmeval.core.language import identifier

identifier()
