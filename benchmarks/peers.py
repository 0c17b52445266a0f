"""Other programs, each installed on first need into an environment of its own."""

import os
import shutil
import subprocess
import sys
from pathlib import Path

ROOT = Path(__file__).parents[1]
FOLDER = Path(os.environ.get("LLMEVAL_PEERS") or ROOT / ".peers")


def python_with(package: str, name: str = "") -> Path:
    prefix = FOLDER / (name or package)
    if not (prefix / "ready").exists():
        _install(package, sys.executable, "-m", "venv", prefix)
        _install(package, prefix / "bin/python", "-m", "pip", "install", "--quiet", package)
        (prefix / "ready").touch()
    return prefix / "bin/python"


def python_with_this_plugin() -> Path:
    """The base install, from this checkout as it is now."""
    python = python_with("pytest-xdist", "with-the-plugin")
    for options in ([], ["--force-reinstall", "--no-deps"]):
        _install("the plugin", python, "-m", "pip", "install", "--quiet", *options, ROOT)
    return python


def llama_server() -> Path:
    return _from_conda("llama.cpp", "llama.cpp=*=cpu*") / "llama-server"


def promptfoo() -> list[str]:
    node, prefix = _from_conda("node", "nodejs=22") / "node", FOLDER / "promptfoo"
    program = prefix / "node_modules/.bin/promptfoo"
    if not program.exists():
        path = f"PATH={node.parent}{os.pathsep}{os.environ['PATH']}"
        _install("promptfoo", "env", path, "npm", "install", "--prefix", prefix, "promptfoo")
    return [str(node), str(program)]


def _from_conda(name: str, package: str) -> Path:
    if not (prefix := FOLDER / name).exists():
        if not (manager := shutil.which("micromamba") or shutil.which("conda")):
            sys.exit(f"Installing {name} needs micromamba or conda.")
        _install(name, manager, "create", "-qy", "-p", prefix, "-c", "conda-forge", package)
    return prefix / "bin"


def _install(name: str, *command: object) -> None:
    print(f"Installing {name} into {FOLDER}", file=sys.stderr)
    subprocess.run(list(map(str, command)), check=True, stdout=sys.stderr)
