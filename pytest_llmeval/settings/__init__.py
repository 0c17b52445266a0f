"""The settings in `[tool.llmeval]` or `llmeval.toml`."""

from pytest_llmeval.settings.main import GateMode, Settings
from pytest_llmeval.settings.models import LocalSettings, ModelSettings, Price
from pytest_llmeval.settings.reading import load_settings, overridden, url_problem
from pytest_llmeval.settings.router import RouterSettings, RouteSettings
from pytest_llmeval.settings.values import listed

__all__ = [
    "GateMode",
    "LocalSettings",
    "ModelSettings",
    "Price",
    "RouteSettings",
    "RouterSettings",
    "Settings",
    "listed",
    "load_settings",
    "overridden",
    "url_problem",
]
