"""Print a JSON Schema of case files, for editors.

It has the checks and metrics that the project's conftest.py and plugins register.
"""

from __future__ import annotations

import argparse
import tempfile
from pathlib import Path

from pytest_llmeval.cli.pytest_run import case_paths, collect_with, project_of
from pytest_llmeval.errors import SettingsError
from pytest_llmeval.system.files import write_atomically


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("--out", type=Path, metavar="FILE", help="Write it here instead.")


def run(arguments: argparse.Namespace) -> int:
    if arguments.out and arguments.out.is_dir():
        raise SettingsError(f"--out is a folder. Name a file: {arguments.out / '_schema.json'}")
    paths = case_paths(project_of([]), [])
    with tempfile.TemporaryDirectory() as folder:
        out = Path(folder, "schema.json")
        options = [*paths, f"--llmeval-schema-out={out}"]
        schema = collect_with("pytest_llmeval.plugin.describing", options, out)
    if arguments.out:
        write_atomically(arguments.out, schema)
    else:
        print(schema.decode(), end="")
    return 0
