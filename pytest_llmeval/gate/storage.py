"""The old name of these, until their importers have moved."""

from pytest_llmeval.gate.config import GateConfig as GateConfig
from pytest_llmeval.gate.store import BaselineStore as BaselineStore
