"""What is installed, whose code it is, and imports that wait until they are needed."""

from __future__ import annotations

import importlib
import sys
from collections.abc import Callable
from functools import cache
from pathlib import Path
from types import ModuleType
from typing import Any

from pytest_llmeval.errors import MissingPackageError


@cache
def is_library(module: str) -> bool:
    """Whether an imported module was installed from an index. tox installs a project from disk."""
    file = getattr(sys.modules.get(module), "__file__", None) or ""
    is_installed = not {"site-packages", "dist-packages"}.isdisjoint(Path(file).parts)
    package = module.partition(".")[0]
    return is_installed and package != "pytest_llmeval" and package not in _installed_from_disk()


@cache
def _installed_from_disk() -> set[str]:
    from importlib import metadata

    names: set[str] = set()
    for package in metadata.distributions():
        # conda's packages name the folder in which they were built.
        from_conda = "conda" in (package.read_text("INSTALLER") or "")
        if '"file:' in (package.read_text("direct_url.json") or "") and not from_conda:
            names.update(file.parts[0].removesuffix(".py") for file in package.files or ())
    return names


def import_optional(module: str, package: str, purpose: str) -> ModuleType:
    """Import a module of an extra, or say how to install it."""
    try:
        return importlib.import_module(module)
    except ModuleNotFoundError as error:
        if error.name != module.partition(".")[0]:
            raise
        raise MissingPackageError.of(package, purpose) from None


@cache
def version_of(package: str) -> str | None:
    """Find a package's version, without the seconds that importing it may take."""
    from importlib import metadata

    try:
        return metadata.version(package)
    except metadata.PackageNotFoundError:
        return None


def installed_version(package: str, purpose: str) -> str:
    version = version_of(package)
    if version is None:
        raise MissingPackageError.of(package, purpose)
    return version


def imported(module: str, name: str) -> Callable[..., Any]:
    """A function or class of this package, imported when it is first called."""

    def call(*arguments: Any) -> Any:
        return getattr(importlib.import_module(f"pytest_llmeval.{module}"), name)(*arguments)

    return call
