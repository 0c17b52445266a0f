"""For `llmeval schema`: writes the schema with what the project's `conftest.py` files register."""

from __future__ import annotations

from pathlib import Path

import pytest

from pytest_llmeval.host.evaluator import builtin_registry
from pytest_llmeval.loading.schema import case_file_schema
from pytest_llmeval.system.serial import to_pretty_json


def pytest_addoption(parser: pytest.Parser) -> None:
    parser.addoption("--llmeval-schema-out", type=Path, help="Where to write the schema.")


def pytest_ignore_collect(collection_path: Path) -> bool | None:
    """Folders are enough to find each `conftest.py`, and a file's mistakes are no obstacle."""
    return True if collection_path.is_file() else None


def pytest_collection_finish(session: pytest.Session) -> None:
    if session.testsfailed:
        return
    registry = builtin_registry()
    session.config.hook.pytest_llmeval_register.call_historic(kwargs={"registry": registry})
    out: Path = session.config.getoption("llmeval_schema_out")
    out.write_bytes(to_pretty_json(case_file_schema(registry)))
