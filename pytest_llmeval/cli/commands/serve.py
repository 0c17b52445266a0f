"""Serve the project's runs over HTTP, and run its suites on request.

What follows -- is passed on to every pytest that the server starts.
"""

import argparse
import contextlib
import os
from collections.abc import Callable

from pytest_llmeval.cli.stored import RunStore
from pytest_llmeval.errors import SettingsError, import_optional
from pytest_llmeval.tools.server.access import TOKEN_VARIABLE, Access


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        "--port",
        type=_between(0, 65535),
        default=8000,
        metavar="N",
        help="By default, 8000. With 0, any that is free.",
    )
    parser.add_argument(
        "--host",
        default="127.0.0.1",
        metavar="ADDRESS",
        help=f"By default, 127.0.0.1. Any but loopback needs a token in {TOKEN_VARIABLE}.",
    )
    parser.add_argument(
        "--allow-host",
        action="append",
        default=[],
        metavar="NAME",
        help="A further host name that requests may use. It needs a token too. Repeatable.",
    )
    parser.add_argument(
        "--max-queue",
        type=_between(0, 1000),
        default=8,
        metavar="N",
        help="How many runs may wait while one is going. By default, 8.",
    )
    parser.add_argument(
        "--run-timeout",
        type=_between(1, 10**6),
        default=3600,
        metavar="SECONDS",
        help="When a run is interrupted. By default, 3600.",
    )
    parser.set_defaults(pytest_arguments=[])


def run(arguments: argparse.Namespace) -> int:
    if os.name != "posix":
        raise SettingsError("llmeval serve needs Linux or macOS.")
    access = Access(arguments.host, arguments.allow_host, os.environ.get(TOKEN_VARIABLE))
    for package in ("fastapi", "uvicorn"):
        import_optional(package, package, "llmeval serve")
    from pytest_llmeval.tools.server.serving import ServerOptions, serve

    store = RunStore()
    options = ServerOptions(
        host=arguments.host,
        port=arguments.port,
        most_waiting=arguments.max_queue,
        seconds=arguments.run_timeout,
        for_pytest=arguments.pytest_arguments,
    )
    with contextlib.suppress(KeyboardInterrupt):
        serve(store.project, access, store.compare_runs, options)
    return 0


def _between(least: int, most: int) -> Callable[[str], int]:
    def number(text: str) -> int:
        if not least <= (value := int(text)) <= most:
            raise argparse.ArgumentTypeError(f"give a whole number from {least} to {most}")
        return value

    return number
