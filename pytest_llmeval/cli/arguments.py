"""What commands share: reading their arguments, and starting pytest on them."""

import argparse
import subprocess
import sys
from collections.abc import Sequence
from pathlib import Path

from pytest_llmeval.core.project import Project
from pytest_llmeval.core.run import Run
from pytest_llmeval.errors import FatalError
from pytest_llmeval.runs.folder import read_run


def share(text: str) -> float:
    """Read a share that is written as 0.9 or 90%."""
    try:
        value = float(text[:-1]) / 100 if text.endswith("%") else float(text)
    except ValueError:
        value = -1.0
    if not 0 <= value <= 1:
        raise argparse.ArgumentTypeError(f"{text!r} is no share: give 0 to 1, or a percentage")
    return value


def count(text: str) -> int:
    if not text.isdecimal() or not int(text):
        raise argparse.ArgumentTypeError(f"{text!r} is no count: give a whole number from 1")
    return int(text)


def project_of(paths: Sequence[str]) -> Project:
    """The project that pytest will find for these arguments."""
    named = [Path(path.partition("::")[0]).absolute() for path in paths[:1]]
    return Project.find([*named, Path.cwd()], Path.cwd())


def case_paths(project: Project, given: Sequence[str]) -> list[str]:
    return list(given) or [str(folder) for folder in project.case_folders if folder.is_dir()]


def complete_run(arguments: Sequence[str], out: Path) -> Run:
    """Run pytest quietly, for a command that reports the results in its own way."""
    quiet = ["-q", "--no-header", "--no-summary", "-p", "no:cacheprovider"]
    command = [sys.executable, "-m", "pytest", *quiet, f"--llmeval-out={out}", *arguments]
    code = subprocess.run(command, stdout=sys.stderr).returncode
    if not (out / "run.json").exists():
        raise FatalError(f"pytest ran no case (exit code {code}). Run it alone to see why.")
    run = read_run(out)
    if not run.info.completed:
        raise FatalError(f"the run is incomplete: {run.info.stopped_by or 'it was stopped'}")
    if run.info.overridden:
        raise FatalError("the llmeval_model fixture is overridden, so no other model can be tried")
    return run
