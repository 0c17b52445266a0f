"""The settings in `[tool.llmeval]` or `llmeval.toml`."""

from pytest_llmeval.settings.agent import AgentEvents, AgentFields, AgentSettings
from pytest_llmeval.settings.main import GateMode, Settings
from pytest_llmeval.settings.models import LocalSettings, ModelSettings, Price, RagSettings
from pytest_llmeval.settings.reading import load_settings, overridden
from pytest_llmeval.settings.router import RouterSettings, RouteSettings
from pytest_llmeval.settings.secrets import url_problem
from pytest_llmeval.settings.values import listed

__all__ = [
    "AgentEvents",
    "AgentFields",
    "AgentSettings",
    "GateMode",
    "LocalSettings",
    "ModelSettings",
    "Price",
    "RagSettings",
    "RouteSettings",
    "RouterSettings",
    "Settings",
    "listed",
    "load_settings",
    "overridden",
    "url_problem",
]
