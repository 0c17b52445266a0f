"""One pytest, started by the server."""

from __future__ import annotations

import contextlib
import os
import subprocess
import sys
from collections.abc import Sequence
from pathlib import Path

from pytest_llmeval.system.groups import InterruptibleGroup
from pytest_llmeval.tools.server.access import TOKEN_VARIABLE

_TAIL_BYTES = 4000


def start_pytest(root: Path, arguments: Sequence[str], log: Path) -> InterruptibleGroup:
    command = [sys.executable, "-m", "pytest", "-p", "pytest_llmeval.plugin.served"]
    with log.open("wb") as output:
        return InterruptibleGroup(
            [*command, "--color=no", *arguments],
            cwd=root,
            env={name: value for name, value in os.environ.items() if name != TOKEN_VARIABLE},
            stdin=subprocess.DEVNULL,
            stdout=output,
            stderr=subprocess.STDOUT,
        )


def tail(log: Path) -> str:
    with contextlib.suppress(OSError), log.open("rb") as file:
        file.seek(max(0, log.stat().st_size - _TAIL_BYTES))
        return file.read().decode(errors="replace").strip()
    return ""
