"""mypy follows a circle of imports without complaint, and Python does not."""

import importlib
import pkgutil

import pytest_llmeval


def test_every_module_can_be_imported():
    found = pkgutil.walk_packages(pytest_llmeval.__path__, "pytest_llmeval.")
    names = [module.name for module in found if not module.name.endswith("__main__")]
    assert [importlib.import_module(name).__name__ for name in names] == names != []
