"""The `llmeval` command. A subcommand reads its arguments, and leaves the work to a tool."""

import argparse
import inspect
import io
import sys
from collections.abc import Sequence
from typing import NoReturn

from pytest_llmeval.cli.authoring import audit, calibrate, run, schema
from pytest_llmeval.cli.choosing import distill, fetch, frontier, host, setup
from pytest_llmeval.cli.gating import compare, history, merge
from pytest_llmeval.cli.importing import import_
from pytest_llmeval.cli.reviewing import cache, report, runs, serve
from pytest_llmeval.cli.starting import init
from pytest_llmeval.cli.watching import watch
from pytest_llmeval.core.masking import mask_secrets
from pytest_llmeval.errors import LLMEvalError
from pytest_llmeval.reports.text import visible_lines
from pytest_llmeval.system.packages import installed_version

_GROUPS = {
    "Test an application": [init],
    "Block regressions": [compare, history, merge],
    "Write cases and checks": [run, watch, schema, import_, audit, calibrate],
    "Choose a model or prompt": [setup, fetch, host, frontier, distill],
    "Review results": [report, runs, serve, cache],
}
_USAGE_ERROR = 4
_INTERRUPTED = 2


class _ArgumentParser(argparse.ArgumentParser):
    def exit(self, status: int = 0, message: str | None = None) -> NoReturn:
        """Exit with pytest's code for a usage error. argparse's own means "interrupted" there."""
        super().exit(status and _USAGE_ERROR, message)


def build_parser() -> argparse.ArgumentParser:
    parser = _ArgumentParser(
        prog="llmeval",
        description="Tools around pytest-llmeval.",
        formatter_class=argparse.RawDescriptionHelpFormatter,
    )
    version = installed_version("pytest-llmeval", "llmeval")
    parser.add_argument("--version", action="version", version=version)
    subparsers = parser.add_subparsers(required=True, metavar="COMMAND", help="One of those below.")
    listed = []
    for title, commands in _GROUPS.items():
        listed.append(f"\n{title}:")
        for command in commands:
            name = command.run.__name__.rstrip("_")
            description = inspect.getdoc(command.run) or ""
            listed.append(f"  {name:<10} {description.splitlines()[0]}")
            own = subparsers.add_parser(name, description=description)
            own.set_defaults(run=command.run)
            for add_argument in command.arguments:
                add_argument(own)
    parser.epilog = "\n".join(listed).lstrip()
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
