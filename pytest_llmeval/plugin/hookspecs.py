"""The hooks that plugins and `conftest.py` files can implement."""

from __future__ import annotations

from typing import TYPE_CHECKING

import pytest

if TYPE_CHECKING:
    from pytest_llmeval.core.registry import Registry
    from pytest_llmeval.core.result import CaseResult
    from pytest_llmeval.core.run import Run


@pytest.hookspec(historic=True)
def pytest_llmeval_register(registry: Registry) -> None:
    """Add checks, metrics and model kinds. Called in each process that collects cases."""


@pytest.hookspec
def pytest_llmeval_case_result(result: CaseResult, config: pytest.Config) -> None:
    """Called on the controller for each case as it ends, skips and errors included."""


@pytest.hookspec
def pytest_llmeval_report(run: Run, config: pytest.Config) -> None:
    """Called on the controller with the finished run, once its files are written."""
