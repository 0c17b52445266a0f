"""Which files hold which of a project's suites.

Only the `suite` keys are read. The cases are left to pytest, since they may use checks that a
`conftest.py` registers.
"""

import os
from collections.abc import Iterator
from pathlib import Path

from pytest_llmeval.core.node import Mistake
from pytest_llmeval.core.project import Project
from pytest_llmeval.errors import SettingsError, suggestion
from pytest_llmeval.loading.documents import read_documents

_MAY_NAME_A_SUITE = (".yaml", ".yml", ".json")
# pytest does not look in these either.
_NOT_SEARCHED = ("build", "dist", "node_modules", "venv")
_MARKS_OF_AN_ENVIRONMENT = ("pyvenv.cfg", "conda-meta")


class Suites:
    def __init__(self, project: Project) -> None:
        project.require_case_folders()
        self.files: dict[str, list[Path]] = {}
        self.unreadable: list[Path] = []
        for path in suite_files(project):
            try:
                for name in _names_in(path, project):
                    self.files.setdefault(name, []).append(path)
            except Mistake:
                self.unreadable.append(path)

    def files_of(self, name: str) -> list[Path]:
        """List a suite's files, and every file that cannot be read: a part of it may be there."""
        if name not in self.files and not self.unreadable:
            raise SettingsError(unknown("suite", name, sorted(self.files)))
        return [*self.files.get(name, ()), *self.unreadable]

    def arguments(self, name: str, case: str | None, here: Path) -> list[str]:
        """What makes a pytest that starts in `here` run that suite and nothing else."""
        # Joined by "=", a name that starts with "-" or "@" is no option and no file of options.
        chosen = [f"--llmeval-suite={name}"]
        if case is not None:
            chosen.append(f"--llmeval-case={case}")
        return [*(as_argument(path, here) for path in self.files_of(name)), *chosen]


def unknown(what: str, name: str, known: list[str], most: int = 50) -> str:
    nearest = suggestion(name, known)
    hint = f" {nearest}" if nearest.startswith("Did") else ""
    more = f", and {len(known) - most} more" if len(known) > most else ""
    names = f"Known: {', '.join(known[:most])}{more}." if known else "There is none."
    return f'unknown {what} "{name}".{hint} {names}'


def as_argument(path: Path, here: Path) -> str:
    relative = os.path.relpath(path, here)
    return f"./{relative}" if relative.startswith(("-", "@")) else relative


def suite_files(project: Project) -> list[Path]:
    """List the case files: those in the folders of `paths`, and those named `*.eval.*`."""
    return sorted(filter(project.holds_cases, _candidates(project)))


def conftest_files(project: Project) -> list[Path]:
    """The `conftest.py` files among and above the project's cases, outer ones first."""
    folders = {path.parent for path in _candidates(project)}
    folders |= {
        above for folder in folders for above in folder.parents if project.root in above.parents
    }
    files = [folder / "conftest.py" for folder in sorted(folders)]
    return list(filter(Path.is_file, files))


def _candidates(project: Project) -> set[Path]:
    return {path for top in (project.root, *project.case_folders) for path in _walk(top, project)}


def _walk(top: Path, project: Project) -> Iterator[Path]:
    among_cases = top in project.case_folders
    for folder, inner, names in os.walk(top, followlinks=among_cases):
        inner[:] = [
            name
            for name in inner
            if not name.startswith((".", "_"))
            and (among_cases or not _is_foreign(Path(folder, name), project))
        ]
        yield from (Path(folder, name) for name in names if among_cases or ".eval." in name)


def _is_foreign(folder: Path, project: Project) -> bool:
    """Whether a folder is build output, an environment, or a project with its own settings."""
    if folder.name in _NOT_SEARCHED or not os.access(folder, os.R_OK | os.X_OK):
        return True
    if any((folder / mark).exists() for mark in _MARKS_OF_AN_ENVIRONMENT):
        return True
    has_settings = any((folder / name).exists() for name in ("llmeval.toml", "pyproject.toml"))
    return has_settings and Project.find([folder], project.root).root != project.root


def _names_in(path: Path, project: Project) -> set[str]:
    default = project.suite_name(path)
    if path.suffix.lower() not in _MAY_NAME_A_SUITE:
        return {default}
    keys = [part.fields.get("suite") for part in read_documents(path, project.display(path), [])]
    return {key.text() if key else default for key in keys} or {default}
