"""A project's own checks, metrics and model kinds, outside pytest."""

from __future__ import annotations

import importlib
import importlib.util
import sys
from collections.abc import Sequence
from pathlib import Path
from types import ModuleType

from pytest_llmeval.core.project import Project
from pytest_llmeval.core.registry import Registry
from pytest_llmeval.core.settings.models import listed
from pytest_llmeval.errors import SettingsError, describe
from pytest_llmeval.host.evaluator import builtin_registry
from pytest_llmeval.system.serial import short_digest

_HOOK = "pytest_llmeval_register"


def conftests(project: Project, case_files: Sequence[Path]) -> list[Path]:
    """Those between the project's folder and the cases that may register something."""
    folders = [project.root]
    for file in case_files:
        inside = [folder for folder in file.parents if folder.is_relative_to(project.root)]
        folders += reversed(inside or [file.parent])
    files = (folder / "conftest.py" for folder in dict.fromkeys(folders))
    words = (_HOOK.encode(), b"pytest_plugins")
    return [f for f in files if f.is_file() and any(word in f.read_bytes() for word in words)]


def registry_of(files: Sequence[Path]) -> Registry:
    registry = builtin_registry()
    for file in files:
        try:
            module = _imported(file)
            plugins = map(importlib.import_module, listed(getattr(module, "pytest_plugins", ())))
            for plugin in (*plugins, module):
                if hook := getattr(plugin, _HOOK, None):
                    hook(registry)
        except Exception as error:
            raise SettingsError(
                f"{file}: cannot register its checks outside pytest: {describe(error)}"
            ) from error
    return registry


def _imported(file: Path) -> ModuleType:
    if str(file.parent) not in sys.path:
        sys.path.insert(0, str(file.parent))
    spec = importlib.util.spec_from_file_location(f"conftest_{short_digest(str(file))}", file)
    assert spec is not None
    assert spec.loader is not None
    module = sys.modules[spec.name] = importlib.util.module_from_spec(spec)
    spec.loader.exec_module(module)
    return module
