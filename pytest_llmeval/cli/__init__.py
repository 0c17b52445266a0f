"""The `llmeval` command."""

import argparse
import importlib
import io
import pkgutil
import sys
from collections.abc import Sequence
from typing import NoReturn

from pytest_llmeval.cli import commands
from pytest_llmeval.core.masking import mask_secrets
from pytest_llmeval.errors import LLMEvalError, installed_version
from pytest_llmeval.reports.text import visible_lines

_USAGE_ERROR = 4
_INTERRUPTED = 2


class _ArgumentParser(argparse.ArgumentParser):
    def exit(self, status: int = 0, message: str | None = None) -> NoReturn:
        """Exit with pytest's code for a usage error. argparse's own means "interrupted" there."""
        super().exit(status and _USAGE_ERROR, message)


def build_parser() -> argparse.ArgumentParser:
    parser = _ArgumentParser(prog="llmeval", description="Tools around pytest-llmeval.")
    parser.add_argument(
        "--version", action="version", version=installed_version("pytest-llmeval", "llmeval")
    )
    subparsers = parser.add_subparsers(required=True, metavar="COMMAND")
    for found in pkgutil.iter_modules(commands.__path__):
        module = importlib.import_module(f"{commands.__name__}.{found.name}")
        name, summary = found.name.rstrip("_"), str(module.__doc__).splitlines()[0]
        command = subparsers.add_parser(name, help=summary, description=module.__doc__)
        module.add_arguments(command)
        command.set_defaults(run=module.run)
    return parser


def main(argv: Sequence[str] | None = None) -> int:
    """Run a command, and give one of pytest's exit codes."""
    if isinstance(sys.stdout, io.TextIOWrapper):  # Under LANG=C it takes only ASCII.
        sys.stdout.reconfigure(errors="backslashreplace")
    words = list(sys.argv[1:] if argv is None else argv)
    split = words.index("--") if "--" in words else len(words)
    parser = build_parser()
    arguments = parser.parse_args(words[:split])
    if words[split:] and "pytest_arguments" not in arguments:
        parser.error("this command passes nothing on to pytest")
    arguments.pytest_arguments = words[split + 1 :]
    try:
        return int(arguments.run(arguments))
    except (LLMEvalError, OSError) as error:
        print(f"llmeval: {visible_lines(mask_secrets(str(error)))}", file=sys.stderr)
        return _USAGE_ERROR
    except KeyboardInterrupt:
        return _INTERRUPTED
