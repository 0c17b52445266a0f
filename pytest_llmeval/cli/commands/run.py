"""Run one suite through pytest, and exit with pytest's code.

What follows -- is passed on to pytest.
"""

import argparse
import sys
from pathlib import Path

from pytest_llmeval.core.project import Project
from pytest_llmeval.loading.finding import Suites
from pytest_llmeval.system.processes import become


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        "--suite", required=True, metavar="NAME", help="Its suite key, or else its file's name."
    )
    parser.add_argument("--case", metavar="ID", help="Run only this case of the suite.")
    parser.set_defaults(pytest_arguments=[])


def run(arguments: argparse.Namespace) -> int:
    here = Path.cwd()
    chosen = Suites(Project.find([here], here)).arguments(arguments.suite, arguments.case, here)
    return become([sys.executable, "-m", "pytest", *chosen, *arguments.pytest_arguments])
