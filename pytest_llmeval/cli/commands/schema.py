"""Print a JSON Schema of case files, for editors.

It has the checks and metrics that the project's conftest.py and plugins register.
"""

import argparse
from pathlib import Path

from pytest_llmeval.cli.arguments import case_paths, project_of
from pytest_llmeval.errors import SettingsError
from pytest_llmeval.loading.editor_schema import case_file_schema
from pytest_llmeval.system.files import write_output
from pytest_llmeval.system.serial import to_pretty_json


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("--out", type=Path, metavar="FILE", help="Write it here instead.")


def run(arguments: argparse.Namespace) -> int:
    from pytest_llmeval.plugin.embedded import in_pytest

    if arguments.out and arguments.out.is_dir():
        raise SettingsError(f"--out is a folder. Name a file: {arguments.out / '_schema.json'}")
    paths = case_paths(project_of([]), [])
    schema = to_pretty_json(in_pytest(paths, lambda c: case_file_schema(c.registry), collect=False))
    if arguments.out:
        write_output(arguments.out, schema)
    else:
        print(schema.decode(), end="")
    return 0
