"""Show or stop the host that keep_warm has left running for this project."""

from __future__ import annotations

import argparse
from pathlib import Path

from pytest_llmeval.core.project import Project
from pytest_llmeval.host.client import ask_host
from pytest_llmeval.host.warm import warm_hosts
from pytest_llmeval.system.text import plural


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("--stop", action="store_true", help="End it now, and free its memory.")


def run(arguments: argparse.Namespace) -> int:
    root = Project.find([Path.cwd()], Path.cwd()).root
    asked = (ask_host(host, "stop" if arguments.stop else "status") for host in warm_hosts(root))
    if not (hosts := list(filter(None, asked))):
        print("No host is running. With keep_warm, a run that loads a model leaves one.")
    for host in hosts:
        state = (
            f"serves {plural(host.runs, 'run')}"
            if host.runs
            else f"ends in {host.seconds_left:.0f} s"
        )
        print(
            f"Process {host.pid} holds {plural(host.models, 'model')}, and",
            "has been stopped." if arguments.stop else f"{state}.",
        )
    return 0
