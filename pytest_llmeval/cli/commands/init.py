"""Start a project: settings, a few cases that run as they are, and a schema for editors."""

import argparse
import shlex
from importlib import resources
from pathlib import Path

from pytest_llmeval.core.project import Project
from pytest_llmeval.engine.builtins import builtin_registry
from pytest_llmeval.errors import MissingPackageError, installed_version
from pytest_llmeval.loading.editor_schema import case_file_schema
from pytest_llmeval.models import store as hub
from pytest_llmeval.models.gguf.bindings import REQUIREMENT
from pytest_llmeval.models.gguf.presets import DEFAULT_LOCAL, PRESETS, SMALLEST
from pytest_llmeval.system.serial import to_pretty_json

_SCHEMA_FILE = "_schema.json"
_SETTINGS = f"""\
# Also fail the gate when a case that already failed now fails a further check.
fail_on = ["worse"]

# {DEFAULT_LOCAL} is under the Qwen Research License. qwen2.5-1.5b is Apache-2.0.
[router]
local = "{DEFAULT_LOCAL}"
# To escalate what the local model cannot answer:
# remote = "anthropic:claude-haiku-4-5"
"""
_STAND_IN = f"""\
# {DEFAULT_LOCAL} could not be fetched when this file was written. Remove this line
# once it can, so that an outage is an error and not a run of a much smaller model.
if_unavailable = "{SMALLEST}"

"""


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("folder", nargs="?", default=".", help="Where. By default, here.")


def run(arguments: argparse.Namespace) -> int:
    root = Path(arguments.folder).absolute()
    project = Project.find([root], root)
    if project.file is not None and project.root == root:
        print(f"kept  {project.file.name}")
    else:
        project = Project(root)
        _write(project, root / "llmeval.toml", _stand_in_setting() + _SETTINGS)
    starter = resources.files("pytest_llmeval.cli").joinpath("starter.yaml").read_text("utf-8")
    folder = next(iter(project.case_folders), root / "cases")
    link = f"# yaml-language-server: $schema={_SCHEMA_FILE}\n"
    _write(project, folder / "starter.yaml", link + starter)
    schema = to_pretty_json(case_file_schema(builtin_registry())).decode()
    _write(project, folder / _SCHEMA_FILE, schema)
    try:
        installed_version("llama-cpp-python", "The local model")
    except MissingPackageError:
        print(f"The local model needs: pip install {REQUIREMENT} huggingface_hub gguf")
    move = "" if root == Path.cwd() else f"cd {shlex.quote(arguments.folder)} && "
    print(f"Next: {move}pytest {shlex.quote(project.display(folder))}/ -n 4")
    return 0


def _stand_in_setting() -> str:
    preset = PRESETS[DEFAULT_LOCAL]
    print(f"asking the Hugging Face hub for {DEFAULT_LOCAL}")
    try:
        hub.check_reachable(preset.repository, str(preset.file))
    except hub.HubError as error:
        if error.busy:
            print(f"{error}, so the first run will ask again")
            return ""
        print(f"{error}, so {SMALLEST} will stand in for it")
        return _STAND_IN
    except MissingPackageError:
        print("could not ask, since huggingface_hub is not installed")
    else:
        print(f"the first run will download it ({preset.size})")
    return ""


def _write(project: Project, path: Path, text: str) -> None:
    if path.exists():
        print(f"kept  {project.display(path)}")
        return
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_text(text, "utf-8")
    print(f"wrote {project.display(path)}")
