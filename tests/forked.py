"""Running pytest in a fork of a process that has imported it, which saves a second a run."""

import atexit
import multiprocessing
import os
import sys
import time
from pathlib import Path

import pytest

_PROCESSES = multiprocessing.get_context("forkserver")
_PROCESSES.set_forkserver_preload(
    [
        *("pytest", "pdb", "unittest", "jinja2", "yaml", "sqlite3", "statistics"),
        *(f"pytest_llmeval.plugin.{name}" for name in ("worker", "reporter")),
    ]
)


def _startup_variables():
    names = ("LANG", "LC_", "TZ", "PYTHONHASHSEED", "PYTHONIO", "PYTHONUTF8", "PYTHONWARNINGS")
    return {name: value for name, value in os.environ.items() if name.startswith(names)}


_AT_START = _startup_variables()


def can_fork():
    """Not if a test has set up something that an interpreter reads only as it starts."""
    customized = "PYTHONPATH" in os.environ or Path("sitecustomize.py").exists()
    return not customized and _startup_variables() == _AT_START


def run_forked(pytester, args, timeout):
    """What `pytester.runpytest_subprocess` gives."""
    outputs = [pytester.path / name for name in ("stdout", "stderr")]
    args = [f"--basetemp={pytester.path / 'runpytest-forked'}", *args]
    environment = os.environ | {"PYTHONPATH": str(Path.cwd())}
    process = _PROCESSES.Process(target=_main, args=(args, environment, outputs))
    started = time.monotonic()
    process.start()
    process.join(timeout)
    if (code := process.exitcode) is None:
        process.kill()
        process.join()
    out, err = (path.read_text("utf-8") for path in outputs)
    print("running: pytest", *args, f"\n{out}\n{err}")
    if code is None:
        raise pytester.TimeoutExpired(f"pytest took more than {timeout} s")
    return pytest.RunResult(code, out.splitlines(), err.splitlines(), time.monotonic() - started)


def _main(args, environment, outputs):
    os.environ.clear()
    os.environ.update(environment)
    for stream, path in zip((sys.stdout, sys.stderr), outputs, strict=True):
        with path.open("wb") as file:
            os.dup2(file.fileno(), stream.fileno())
    # As under `python -m pytest`: the project can be imported, and these tests cannot.
    tests = Path(__file__).parent
    sys.path[:] = [str(Path.cwd()), *(p for p in sys.path if not Path(p).is_relative_to(tests))]
    sys.argv[:] = [str(Path(pytest.__file__).with_name("__main__.py")), *args]
    sys.dont_write_bytecode = False
    try:
        sys.exit(int(pytest.console_main()))
    finally:
        atexit._run_exitfuncs()
