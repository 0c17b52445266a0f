"""The command that imports another tool's cases: import."""

import argparse
import textwrap
from collections.abc import Sequence
from pathlib import Path

from pytest_llmeval.cli.arguments import argument, command, flag
from pytest_llmeval.core.node import Mistake
from pytest_llmeval.core.project import Project
from pytest_llmeval.errors import StoredFileError
from pytest_llmeval.reports.text import visible_lines
from pytest_llmeval.system.text import command_line, plural


@command(
    argument("tool", None, "The tool that the file is for.", choices=["promptfoo"]),
    argument("file", "FILE", "Its config, in YAML or JSON.", type=Path),
    argument("--out", "DIR", "The project to write into. By default, this one.", type=Path),
    argument("--name", None, "The suite's name. By default, from the config's."),
    flag("--force", "Replace the case files of an earlier import."),
    argument(
        "--root",
        "DIR",
        "The folder that may be read. By default, the config's git repository, or its folder.",
        type=Path,
    ),
)
def import_(arguments: argparse.Namespace) -> int:
    """Write cases and settings from a promptfoo config.

    Exits with 1 if something could not be carried over. A case that this affects is marked skip.
    """
    from pytest_llmeval.promptfoo.importing.config import (
        conftest_text,
        import_config,
        was_imported,
    )
    from pytest_llmeval.promptfoo.importing.providers import NO_MODEL

    start = (arguments.out or Path()).absolute()
    project = Project.find([start], start)
    if arguments.out and project.root != start:
        project = Project(start)
    imported = import_config(arguments.file, arguments.root, arguments.name, project.root)
    folder = next(iter(project.case_folders), project.root / "cases")
    files = {folder / name: text.encode() for name, text in imported.files.items()}
    if imported.runs_code and (conftest := _place_of_conftest(folder)):
        depth = len(conftest.parent.relative_to(project.root).parts)
        files[conftest] = conftest_text(depth).encode()
    for path, content in files.items():
        if path.is_symlink() or (path.exists() and _differs(path, content)):
            is_ours = not path.is_symlink() and was_imported(path.read_bytes())
            if is_ours and arguments.force:
                continue
            fix = "Choose another --name" + (", or give --force" if is_ours else "")
            raise StoredFileError(f"{project.display(path)} exists, so nothing was written. {fix}.")
    if project.file is None:
        files[project.root / "llmeval.toml"] = imported.settings.encode()
    for path, content in files.items():
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_bytes(content)
        print(f"wrote {project.display(path)}")
    if project.file and _differs(project.file, imported.settings.encode()):
        prefix = "[tool.llmeval." if project.file.name == "pyproject.toml" else "["
        print(f"kept  {project.file.name}. For the config's providers, it would need:")
        settings = imported.settings.replace("\n[", f"\n{prefix}")
        print(textwrap.indent(visible_lines(settings.rstrip()), "  "))
    _list("Worth a look", imported.notes)
    _list("Not carried over", imported.losses)
    counts = [plural(imported.cases, "case")]
    if imported.skipped:
        counts.append(f"{imported.skipped} marked skip")
    if imported.for_review:
        counts.append(f"{imported.for_review} only for review")
    print(f"\n{', '.join(counts)}")
    if imported.runs_code:
        print("pytest will run the JavaScript and Python that the config names.")
    print(f"Next: {_next_step(project, folder, lacks_model=NO_MODEL in imported.settings)}")
    return 1 if imported.losses else 0


def _next_step(project: Project, folder: Path, *, lacks_model: bool) -> str:
    step = f"pytest {command_line(project.display(folder))}/"
    if project.root != Path.cwd():
        step = f"cd {command_line(str(project.root))} && {step}"
    settings = project.file.name if project.file else "llmeval.toml"
    return f"name a model in {settings}, and then run {step}" if lacks_model else step


def _place_of_conftest(folder: Path) -> Path | None:
    """Find a place that no `conftest.py` of the user's has. `None` if an import has one already."""
    if any(b"register_scripts(" in path.read_bytes() for path in folder.rglob("conftest.py")):
        return None
    places = (folder / name / "conftest.py" for name in ("", "promptfoo", "promptfoo_scripts"))
    return next((path for path in places if not path.exists()), None)


def _differs(path: Path, content: bytes) -> bool:
    return path.read_bytes() != content


def _list(heading: str, items: Sequence[Mistake]) -> None:
    if items:
        print(f"\n{heading}:")
    for item in items:
        print(textwrap.indent(visible_lines(str(item)), "  "))
