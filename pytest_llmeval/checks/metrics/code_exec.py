"""`code_exec`: run the answer's function against `extras.io_pairs` or `extras.test`.

The processes of `sandboxed/` do that, inside bubblewrap unless the settings waive it.
"""

import contextlib
import json
import shutil
import socket
import subprocess
import sys
import tempfile
from collections.abc import Sequence
from functools import cache
from pathlib import Path
from typing import Any

from pytest_llmeval.checks.metrics import program
from pytest_llmeval.checks.metrics.extras import (
    Explained,
    Extras,
    read_number,
    refuse_misspelt,
)
from pytest_llmeval.errors import CheckError
from pytest_llmeval.system.processes import kill_group, start_group

DEFAULT_SECONDS = 3
DEFAULT_MEMORY_MB = 512
MOST_STARTS = 3
"""A pair that ends the process costs only itself, but an endless loop must not cost hours."""

_OPTIONS = ("entry_point", "unpack", "timeout", "memory_mb", "require_bubblewrap")
_PROGRAM = Path(__file__).resolve().with_name("sandboxed")
_START = "import sys; sys.path.append(sys.argv[1]); from sandboxed.checker import main; main()"
_SYSTEM = ("/usr", "/lib", "/lib64", "/etc/ld.so.cache", "/nix/store")
_SPARE_SECONDS = 20


def code_exec(prediction: str, targets: Sequence[str], extras: Extras) -> float:
    job = _job(extras)
    job["sources"] = program.find_program(prediction, job["entry_point"], extras.get("prompt", ""))
    must_isolate = _flag(extras, "require_bubblewrap") or not extras.get("allow_unisolated_code")
    if "test" in job:
        (fault,) = _run_job(job, must_isolate)
        return Explained.of(0, fault) if fault else 1.0
    pairs, faults = job["pairs"], list[str]()
    for _ in range(MOST_STARTS):
        if len(faults) < len(pairs):
            faults += _run_job(job | {"pairs": pairs[len(faults) :]}, must_isolate)
    score = faults.count("") / len(pairs)
    return Explained.of(score, next(filter(None, faults), ""))


def validate(targets: Sequence[str], extras: Extras) -> None:
    refuse_misspelt(extras, _OPTIONS, "extras")
    _job(extras)
    _flag(extras, "require_bubblewrap")


def _job(extras: Extras) -> dict[str, Any]:
    if ("io_pairs" in extras) == ("test" in extras):
        raise CheckError('needs either "extras.io_pairs" or "extras.test". Give one of them.')
    entry_point = extras.get("entry_point", "f")
    if not isinstance(entry_point, str) or not entry_point.isidentifier():
        raise CheckError(f'has {entry_point!r} as "extras.entry_point". Give a function\'s name.')
    prompt = extras.get("prompt", "")
    preamble = program.closed(prompt) if isinstance(prompt, str) else None
    if preamble is None:
        raise CheckError('has an "extras.prompt" that is not Python. Give the code to continue.')
    job = {
        "entry_point": entry_point,
        "preamble": preamble,
        "seconds": read_number(extras, "timeout", DEFAULT_SECONDS, 0.01, 600),
        "memory_mb": int(read_number(extras, "memory_mb", DEFAULT_MEMORY_MB, 64, 65536)),
    }
    return job | ({"test": _test(extras)} if "test" in extras else {"pairs": _pairs(extras)})


def _test(extras: Extras) -> str:
    test = extras["test"]
    if isinstance(test, str) and (error := program.syntax_error(test)):
        raise CheckError(f'has an "extras.test" that is not Python. Mend it: {error}.')
    if not isinstance(test, str) or not program.defines(test, "check"):
        raise CheckError('has an "extras.test" with no check. Define check(candidate) in it.')
    return test


def _pairs(extras: Extras) -> list[tuple[list[Any], Any]]:
    """The arguments and the expected value of each call."""
    pairs, unpack = extras["io_pairs"], _flag(extras, "unpack")
    if not isinstance(pairs, list) or not pairs:
        raise CheckError('has no pairs in "extras.io_pairs". Write [[input, output], ...].')
    for pair in pairs:
        if not isinstance(pair, list | tuple) or len(pair) != 2:
            raise CheckError(f'has {pair!r:.60} in "extras.io_pairs". Write [input, output].')
        if unpack and not isinstance(pair[0], list):
            raise CheckError(f"cannot unpack the input {pair[0]!r:.60}. Give a list of arguments.")
    return [(given if unpack else [given], expected) for given, expected in pairs]


def _flag(extras: Extras, key: str) -> bool:
    value = extras.get(key, False)
    if not isinstance(value, bool):
        raise CheckError(f'has {value!r} as "extras.{key}". Give true or false.')
    return value


def _run_job(job: dict[str, Any], must_isolate: bool) -> list[str]:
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
