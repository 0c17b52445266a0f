"""Commands run cases through pytest, so that a project's `conftest.py` and plugins apply."""

from __future__ import annotations

import subprocess
import sys
from collections.abc import Sequence
from pathlib import Path

from pytest_llmeval.core.project import Project
from pytest_llmeval.core.run import Run
from pytest_llmeval.errors import FatalError
from pytest_llmeval.runs.folder import read_run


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
