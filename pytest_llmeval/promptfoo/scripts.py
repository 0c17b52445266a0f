"""Calls a user's code as promptfoo does: Python in this process, and JavaScript in one of Node."""

import atexit
import copy
import importlib.util
import inspect
import json
import os
import re
import secrets
import shutil
import subprocess
import sys
import textwrap
import threading
from collections.abc import Callable
from operator import attrgetter
from pathlib import Path
from types import ModuleType
from typing import Any

from msgspec import Struct

from pytest_llmeval.errors import FatalError, LLMEvalError, describe
from pytest_llmeval.system.background import wait_for
from pytest_llmeval.system.serial import short_digest

SCHEME = "file://"
SECONDS = 60.0
"""How long an assertion, a transform or a prompt may take in a process of its own."""

_FILE = re.compile(r"(?P<path>.+\.(?:py|[cm]?[jt]s))(?::(?P<name>[\w.]+))?")


class ScriptRaised(LLMEvalError):
    """The user's function was called, and raised."""


class ScriptBroken(LLMEvalError):
    """The user's function could not be called, names what does not exist, or never returned."""


class ScriptFile(Struct, frozen=True):
    """`PATH`, or `PATH:FUNCTION`."""

    path: str
    name: str = ""

    @classmethod
    def named_in(cls, text: str) -> "ScriptFile | None":
        found = _FILE.fullmatch(text.removeprefix(SCHEME))
        return cls(found["path"], found["name"] or "") if found else None

    @property
    def is_python(self) -> bool:
        return self.path.endswith(".py")

    def __str__(self) -> str:
        return f"{self.path}:{self.name}" if self.name else self.path


class Scripts:
    """The scripts of one project. Their paths start from `root`."""

    def __init__(self, root: Path) -> None:
        self.root = root
        self._node = _NodeProcess(root)
        self._modules: dict[Path, ModuleType] = {}

    def path(self, file: ScriptFile) -> Path:
        return Path(os.path.normpath(self.root / file.path))

    def find(self, text: str) -> ScriptFile | None:
        """The file that `text` names, if it is there."""
        file = ScriptFile.named_in(text)
        return file if file and self.path(file).is_file() else None

    def call_file(self, file: ScriptFile, usual_name: str, *args: object) -> Any:
        """Call a file's function. Unless `file` names one, a Python file's is `usual_name`."""
        if not file.is_python:
            return self._node.run({"file": str(self.path(file)), "name": file.name, "args": args})
        try:
            function = attrgetter(file.name or usual_name)(self._module(self.path(file)))
        except (Exception, SystemExit) as error:
            raise ScriptBroken(f"cannot load {file}: {describe(error)}") from None
        return _called(function, args)

    def call_provider(
        self, file: ScriptFile, prompt: str, options: object, context: object, seconds: float
    ) -> Any:
        if file.is_python:
            return self.call_file(file, "call_api", prompt, options, context)
        job = {"file": str(self.path(file)), "name": file.name, "options": options}
        return self._node.run(job | {"args": [prompt, context, {}]}, seconds)

    def call_inline(self, code: str, *args: object, is_python: bool) -> Any:
        """Call an expression, or several lines that have a `return`."""
        if not is_python:
            return self._node.run({"code": code, "args": args})
        body = code if "\n" in code.strip() else f"return {code.strip().removeprefix('return ')}"
        source = f"import json, math\ndef main(output, context):\n{textwrap.indent(body, '    ')}"
        names: dict[str, Any] = {}
        try:
            exec(compile(source, "<python assertion>", "exec"), names)
        except (SyntaxError, ValueError) as error:
            raise ScriptBroken(describe(error)) from None
        return _called(names["main"], args)

    def printed_by(self, file: ScriptFile, argument: object) -> str:
        """Run a Python file as a program."""
        command = [sys.executable, "-X", "utf8", str(self.path(file)), json.dumps(argument)]
        try:
            done = subprocess.run(
                command, cwd=self.root, capture_output=True, timeout=SECONDS, encoding="utf-8"
            )
        except (OSError, subprocess.TimeoutExpired) as error:
            raise ScriptBroken(f"{type(error).__name__} while it ran.") from None
        if done.returncode:
            raise ScriptRaised(done.stderr.strip().rpartition("\n")[2])
        return done.stdout.removesuffix("\n")

    def _module(self, path: Path) -> ModuleType:
        if path not in self._modules:
            if str(path.parent) not in sys.path:  # It may import what lies beside it.
                sys.path.insert(0, str(path.parent))
            name = f"_promptfoo_{short_digest(str(path))}"
            spec = importlib.util.spec_from_file_location(name, path)
            assert spec is not None
            assert spec.loader is not None
            module = sys.modules[name] = importlib.util.module_from_spec(spec)
            spec.loader.exec_module(module)
            self._modules[path] = module
        return self._modules[path]


def _called(function: Callable[..., object], args: tuple[object, ...]) -> Any:
    try:
        value = function(*copy.deepcopy(args))
        value = wait_for(value) if inspect.isawaitable(value) else value
    except (ImportError, NameError) as error:  # No other answer would do better.
        raise ScriptBroken(describe(error)) from None
    except (Exception, SystemExit) as error:
        raise ScriptRaised(describe(error)) from None
    return json.loads(json.dumps(value, default=_plain))


def _plain(value: Any) -> object:
    """Turn numpy's numbers, dataclasses and the like into what JSON can hold."""
    return value.tolist() if hasattr(value, "tolist") else getattr(value, "__dict__", str(value))


class _NodeProcess:
    """Starts on first use, and serves every later call: a start takes far longer than a call."""

    def __init__(self, folder: Path) -> None:
        self._folder = folder
        self._mark = secrets.token_hex(8)
        self._lock = threading.Lock()
        self._process: subprocess.Popen[bytes] | None = None

    def run(self, job: dict[str, object], seconds: float | None = None) -> Any:
        with self._lock:
            process = self._process = self._process or self._start()
            limit = SECONDS if seconds is None else seconds
            timer = threading.Timer(limit, process.kill)
            timer.start()
            try:
                outcome = self._exchange(process, job, limit)
            except BaseException:  # Or its late reply would be taken for the next job's.
                self._stop()
                raise
            finally:
                timer.cancel()
        if "broken" in outcome:
            raise ScriptBroken(outcome["broken"])
        if "raised" in outcome:
            raise ScriptRaised(outcome["raised"])
        return outcome["value"]

    def _exchange(
        self, process: subprocess.Popen[bytes], job: dict[str, object], limit: float
    ) -> dict[str, Any]:
        assert process.stdin is not None
        assert process.stdout is not None
        printed = ""
        try:
            process.stdin.write(json.dumps(job).encode() + b"\n")
            process.stdin.flush()
        except BrokenPipeError:
            printed = "it had ended before the call"
        for data in process.stdout:
            line = data.decode(errors="replace")
            if line.startswith(self._mark):
                return dict(json.loads(line.removeprefix(self._mark)))
            printed = (printed + line)[-500:]
        raise ScriptBroken(f"Node ended, or gave no result within {limit:g} s. {printed}".strip())

    def _start(self) -> subprocess.Popen[bytes]:
        node = shutil.which("node")
        if not node:
            raise FatalError("the imported cases run JavaScript. Install Node, and put it on PATH.")
        atexit.register(self._stop)
        return subprocess.Popen(
            [node, str(Path(__file__).with_name("bridge.cjs")), self._mark],
            cwd=self._folder,
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            stderr=subprocess.STDOUT,
        )

    def _stop(self) -> None:
        if process := self._process:
            self._process = None
            process.kill()
            process.communicate()
