"""Starting the processes of `sandboxed/`, inside bubblewrap unless the settings waive that."""

import contextlib
import json
import shutil
import socket
import subprocess
import sys
import tempfile
from functools import cache
from pathlib import Path
from typing import Any

from pytest_llmeval.errors import CheckError
from pytest_llmeval.system.processes import kill_group, start_group

_PROGRAM = Path(__file__).resolve().with_name("sandboxed")
_START = "import sys; sys.path.append(sys.argv[1]); from sandboxed.checker import main; main()"
_SYSTEM = ("/usr", "/lib", "/lib64", "/etc/ld.so.cache", "/nix/store")
_SPARE_SECONDS = 20


def run_job(job: dict[str, Any], must_isolate: bool) -> list[str]:
    """What went wrong with the test, or with each pair that was reached. Empty text is a pass."""
    command = [*_wrapper(must_isolate), *_python(), "-c", _START, str(_PROGRAM.parent)]
    # The limit is on processor time, so that a busy machine fails nobody. This one ends sleepers.
    patience = 5 * job["seconds"] + 2
    request = json.dumps(job | {"patience": patience}).encode() + b"\n"
    try:
        said = _converse(command, request, patience + _SPARE_SECONDS)
    except OSError as error:
        raise CheckError(f"code_exec: the sandbox could not run: {error}") from None
    last_line = said.decode(errors="replace").strip().rpartition("\n")[2]
    try:
        verdict = json.loads(last_line)
    except ValueError:
        why = last_line or "it was killed, or extras.test never ends"
        raise CheckError(f"code_exec: the sandbox gave no verdict: {why:.300}") from None
    if "error" in verdict:
        raise CheckError(f"code_exec: {verdict['error']:.300}")
    return list(verdict["faults"])


def _converse(command: list[str], request: bytes, seconds: float) -> bytes:
    # A socket, since another process could open a pipe again by way of /proc.
    ours, theirs = socket.socketpair()
    with ours, theirs, tempfile.TemporaryDirectory(prefix="llmeval-code-") as folder:
        process = start_group(
            command,
            stdin=theirs.fileno(),
            stdout=theirs.fileno(),
            stderr=theirs.fileno(),
            cwd=folder,
            env={"PYTHONHASHSEED": "0"},
        )
        said = b""
        try:
            theirs.close()
            ours.settimeout(seconds)
            with contextlib.suppress(ConnectionError):  # Its last words say more.
                ours.sendall(request)
            with contextlib.suppress(ConnectionError):
                while more := ours.recv(65536):
                    said += more
        finally:
            kill_group(process)
            process.wait()
        return said


def _python() -> list[str]:
    """The interpreter itself, with no virtual environment and no installed package."""
    executable = Path(getattr(sys, "_base_executable", sys.executable)).resolve()
    return [str(executable), "-S", "-P", "-B", "-Xutf8", "-Wignore"]


def _wrapper(must_isolate: bool) -> list[str]:
    bwrap = shutil.which("bwrap")
    problem = _bubblewrap_problem(bwrap) if bwrap else "is not installed"
    if bwrap and not problem:
        return _bubblewrap(bwrap)
    if must_isolate:
        why = str(problem).rstrip(".")
        raise CheckError(
            f"code_exec runs a model's code only inside bubblewrap, which {why}."
            " Install it (apt-get install bubblewrap). On a machine that you can throw away, and"
            ' for cases without "require_bubblewrap", set allow_unisolated_code = true instead.'
        )
    return []


@cache
def _bubblewrap_problem(bwrap: str) -> str | None:
    """Say why bubblewrap does not work, if so. Containers often forbid its namespaces."""
    command = [*_bubblewrap(bwrap), *_python(), "-c", "pass"]
    try:
        trial = subprocess.run(command, capture_output=True, env={}, timeout=_SPARE_SECONDS)
    except (OSError, subprocess.TimeoutExpired) as error:
        return f"does not work here: {error}"
    said = trial.stderr.decode(errors="replace").strip()
    return f"does not work here: {said:.200}" if trial.returncode else None


def _bubblewrap(bwrap: str) -> list[str]:
    """Build bubblewrap's command line.

    No network, no other process, and no file but the system's programs and Python's own.
    """
    home = Path(sys.base_prefix).resolve()
    visible = [*_SYSTEM, _python()[0], str(home / "lib"), str(home / "lib64"), str(_PROGRAM)]
    return [
        *(bwrap, "--unshare-all", "--as-pid-1", "--die-with-parent", "--cap-drop", "ALL"),
        *(word for path in visible for word in ("--ro-bind-try", path, path)),
        *("--dir", "/empty", "--chdir", "/empty", "--remount-ro", "/"),
    ]
