"""Refuses files that look like cases, but that no run reads."""

import difflib
import os
import re
from collections.abc import Iterator, Sequence
from fnmatch import fnmatch
from pathlib import Path

import pytest

from pytest_llmeval.core.project import CASE_SUFFIXES, DATA_SUFFIXES, Project, is_data
from pytest_llmeval.plugin.options import is_ignored, named_paths

_OTHER_SHEETS = (".xls", ".xlsm", ".xlsb", ".ods", ".numbers")
_NEVER_CASES = (".py", ".pyc", ".md", ".rst", ".html", ".js", ".bak", ".orig", ".rej", ".swp")
_LIKE_A_CASE = re.compile(
    rb"""(?ims)(?:^\s*-? *|[{,]\s*)"?(?:prompt|messages|turns)"? ?[:=].*\b(?:must|targets|metric)"""
    rb"|\A[^\n]*\bprompt[,;\t]"
)
_BYTES_LOOKED_AT = 4096


def refuse_unread_files(session: pytest.Session, project: Project) -> None:
    """Look through the folders of cases that this run was asked to collect."""
    config = session.config
    named = named_paths(config)
    passed_over = config.getini("norecursedirs")
    for folder in project.case_folders:
        tops = [path for path in named if path.is_relative_to(folder) or path in folder.parents]
        if not any(top.is_dir() for top in tops):
            continue
        files = list(_files(folder))
        unread = {}
        for path in files:
            above = [top for top in tops if top in path.parents]
            if not above or path in named or is_data(path.relative_to(folder)):
                continue
            fix = _fix(path, max([folder, *above]), project, passed_over)
            if fix and not is_ignored(config, path):
                unread[path] = fix
        for path in _never_named(list(unread), files):
            _refuse(session, project.display(path), unread[path])


def _files(folder: Path) -> Iterator[Path]:
    for parent, inner, names in os.walk(folder):
        inner[:] = sorted(name for name in inner if not name.startswith((".", "__")))
        yield from filter(Path.is_file, (Path(parent, name) for name in sorted(names)))


def _fix(path: Path, top: Path, project: Project, passed_over: Sequence[str]) -> str | None:
    """What would make a run from `top` read this file, if it looks like cases and is not read."""
    suffix = path.suffix.lower()
    for name in path.relative_to(top).parts[:-1]:
        if any(fnmatch(name, pattern) for pattern in passed_over):
            fix = f'pytest passes over a folder named "{name}" (norecursedirs): rename the folder'
            return fix if project.holds_cases(path) else None
    if project.holds_cases(path) or suffix in _NEVER_CASES or suffix.endswith("~"):
        return None
    if suffix in DATA_SUFFIXES:
        return f'Rename it "{path.stem}.eval{suffix}", or name it in "cases_from"'
    if suffix in _OTHER_SHEETS:
        return f'Save it as "{path.stem}.eval.xlsx"'
    if Path(path.stem).suffix.lower() in CASE_SUFFIXES:
        return f'Rename it "{path.stem}"' if suffix == ".txt" or _opens_as_cases(path) else None
    nearest = difflib.get_close_matches(suffix, sorted(CASE_SUFFIXES), n=1, cutoff=0.8)
    if nearest and suffix not in (".cs", ".ts"):
        return f'Rename it "{path.stem}{nearest[0]}"'
    return "End its name with .yaml, .jsonl or .csv" if _opens_as_cases(path) else None


def _opens_as_cases(path: Path) -> bool:
    try:
        with path.open("rb") as file:
            return bool(_LIKE_A_CASE.search(file.read(_BYTES_LOOKED_AT)))
    except OSError:
        return False


def _never_named(unread: list[Path], files: Sequence[Path]) -> list[Path]:
    """Leave out a file that a suite or a test names, as `cases_from` or `fixture_files` does."""
    for file in files:
        if unread and file.suffix.lower() in (".py", *CASE_SUFFIXES) and os.access(file, os.R_OK):
            content = file.read_bytes()
            unread = [path for path in unread if path == file or not _names(content, path)]
    return unread


def _names(content: bytes, path: Path) -> bool:
    name = re.escape(os.fsencode(path.name))
    return bool(re.search(rb"(?<![\w.-])" + name + rb"(?![\w-]|\.\w)", content))


def _refuse(session: pytest.Session, file: str, fix: str) -> None:
    from pytest_llmeval.reports.text import visible

    message = (
        f'{file} looks like cases, but is not run. {fix}. If it is data, start its name with "_".'
    )
    report = pytest.CollectReport(visible(file), "failed", visible(message), [])
    session.ihook.pytest_collectreport(report=report)
