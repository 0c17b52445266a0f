"""Moved to `engine/results.py`. This goes once nothing imports it."""

from pytest_llmeval.engine.results import combine as combine
from pytest_llmeval.engine.results import facts as facts
from pytest_llmeval.engine.results import fingerprint_as_written as fingerprint_as_written
