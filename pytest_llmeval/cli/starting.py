"""The command that starts a project: init."""

import argparse
import os
from importlib import resources
from importlib.util import find_spec
from pathlib import Path

from pytest_llmeval.capture.guards import start_without_keys
from pytest_llmeval.cli.arguments import argument, command
from pytest_llmeval.core.project import Project
from pytest_llmeval.engine.builtins import builtin_registry
from pytest_llmeval.errors import MissingPackageError, SettingsError
from pytest_llmeval.loading.editor_schema import case_file_schema
from pytest_llmeval.models.app.code import as_model, import_object
from pytest_llmeval.models.local import store as hub
from pytest_llmeval.models.local.gguf.bindings import REQUIREMENT
from pytest_llmeval.models.local.store import DEFAULT_LOCAL, PRESETS, SMALLEST
from pytest_llmeval.system.serial import to_json, to_pretty_json
from pytest_llmeval.system.text import command_line

_SCHEMA_FILE = "_schema.json"
_LOCAL_PACKAGES = f"{REQUIREMENT} huggingface_hub gguf sentence-transformers"
_APP = """\
model = "app"

[models.app]
spec = {spec}
# To ask several cases side by side:
# max_concurrency = 8
# To have a local model answer its calls in place of the provider, with no key:
# upstream = "smollm3-3b"
"""
_ROUTER = f"""\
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


@command(
    argument("folder", None, "Where. By default, here.", nargs="?", default=""),
    argument(
        "--app",
        "MODULE:FUNCTION",
        "Test this function of yours, which takes a prompt. The calls that it makes are seen.",
    ),
)
def init(arguments: argparse.Namespace) -> int:
    """Start a project: settings, a few cases that run as they are, and a schema for editors."""
    root = Path(arguments.folder).absolute()
    app = None if arguments.app is None else _app_spec(arguments.app, root)
    project, option = Project.find([root], root), ""
    if project.file is not None and project.root == root:
        print(f"kept  {project.file.name}")
        option = f" --llmeval-model {command_line(app)}" if app else ""
    else:
        project = Project(root)
        text = _APP.format(spec=to_json(app).decode()) if app else _stand_in_setting() + _ROUTER
        _write(project, root / "llmeval.toml", text)
    starter = resources.files("pytest_llmeval.cli") / f"starter{'_app' if app else ''}.yaml"
    folder = next(iter(project.case_folders), root / "cases")
    link = f"# yaml-language-server: $schema={_SCHEMA_FILE}\n"
    _write(project, folder / "starter.yaml", link + starter.read_text("utf-8"))
    schema = to_pretty_json(case_file_schema(builtin_registry())).decode()
    _write(project, folder / _SCHEMA_FILE, schema)
    move = "" if root == Path.cwd() else f"cd {command_line(arguments.folder)} && "
    run = f"{move}pytest {command_line(project.display(folder))}/{option}"
    if app:
        print(f"Next: {run}")
        print(f"To record its model calls: {run} --llmeval-calls record --save-baseline main")
        print(f"To gate with no key:       {run} --llmeval-calls replay --baseline main")
    elif find_spec("llama_cpp") and find_spec("sentence_transformers"):
        print(f"Next: {run} -n 4")
    else:
        print(f"These cases need a local model: pip install {_LOCAL_PACKAGES}")
        print(f"After that: {run} -n 4")
        print("To test your own function instead, which needs nothing more, remove llmeval.toml")
        print("and starter.yaml, and run: llmeval init --app MODULE:FUNCTION")
    return 0


def _app_spec(app: str, root: Path) -> str:
    """Make the model's spec, once the function has proved to be there."""
    module, _, function = app.removeprefix("python:").rpartition(":")
    if not module or not function:
        raise SettingsError(f'bad --app "{app}". Write MODULE:FUNCTION, as in app:answer.')
    start_without_keys(os.environ)  # Its SDK may want one to be imported.
    code = import_object(module, function, root)
    if not isinstance(code, type):  # To make its object might load a model.
        as_model(code, app)
    return f"python:{module}:{function}"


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
