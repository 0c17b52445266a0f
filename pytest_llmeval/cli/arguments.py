"""How a command is declared, and the arguments that several have."""

import argparse
from collections.abc import Callable, Iterable, Sequence
from pathlib import Path
from typing import Any, NamedTuple

from pytest_llmeval.core.project import Project
from pytest_llmeval.reports.text import Line

Argument = Callable[[argparse.ArgumentParser], object]
Run = Callable[[argparse.Namespace], int]


class Command(NamedTuple):
    run: Run
    """It gives the exit code. Its name is the command's, and its docstring is the help."""
    arguments: Sequence[Argument]


def command(*arguments: Argument) -> Callable[[Run], Command]:
    return lambda run: Command(run, arguments)


def argument(names: str, metavar: str | None, help: str, **options: Any) -> Argument:
    """An option that takes a value, or a positional argument. `options` are argparse's."""
    if options.get("default"):
        help += f" By default, {options['default']}."
    return lambda parser: parser.add_argument(*names.split(), metavar=metavar, help=help, **options)


def repeatable(name: str, metavar: str, help: str, **options: Any) -> Argument:
    return argument(name, metavar, f"{help} Repeatable.", action="append", default=[], **options)


def flag(name: str, help: str) -> Argument:
    return lambda parser: parser.add_argument(name, action="store_true", help=help)


def passes_on(parser: argparse.ArgumentParser) -> None:
    """What follows `--` goes to pytest."""
    parser.set_defaults(pytest_arguments=[])


def share(text: str) -> float:
    """Read a share that is written as 0.9 or 90%."""
    try:
        value = float(text[:-1]) / 100 if text.endswith("%") else float(text)
    except ValueError:
        value = -1.0
    if not 0 <= value <= 1:
        raise argparse.ArgumentTypeError(f"{text!r} is no share: give 0 to 1, or a percentage")
    return value


def count(least: int, most: int = 10**15) -> Callable[[str], int]:
    def read(text: str) -> int:
        if not text.isdecimal() or not least <= int(text) <= most:
            bounds = f"from {least}" if most == 10**15 else f"from {least} to {most}"
            raise argparse.ArgumentTypeError(f"{text!r} is no count: give a whole number {bounds}")
        return int(text)

    return read


PATHS = argument("paths", "PATH", "Cases. By default, all.", nargs="*")
MAX_COST = argument("--max-cost", "DOLLARS", "Spend no more than this.", type=float)
PER_EXAMPLE = flag(
    "--include-per-example", "Put each case's prompt, answer and score into leaderboard.json."
)


def project_of(paths: Sequence[str | Path] = ()) -> Project:
    """The project that pytest will find for these arguments."""
    named = [Path(str(path).partition("::")[0]).absolute() for path in paths[:1]]
    return Project.find([*named, Path.cwd()], Path.cwd())


def case_paths(given: Sequence[str] = ()) -> list[str]:
    return list(given) or [str(folder) for folder in project_of().case_folders if folder.is_dir()]


def for_pytest(arguments: argparse.Namespace) -> list[str]:
    """pytest's arguments, from a command's `PATHS`, its `MAX_COST` and what follows `--`."""
    most = getattr(arguments, "max_cost", None)
    limit = [] if most is None else [f"--llmeval-max-cost={most}"]
    return [*case_paths(arguments.paths), *limit, *arguments.pytest_arguments]


def show(lines: Iterable[Line | str]) -> None:
    for line in lines:
        print(line if isinstance(line, str) else line.text)
