"""Gives each model call to the case that made it, and to the answer that it led to.

A scope is open while a case is evaluated, and another within it while the application answers.
A call finds its scope by a context variable, or else because only one is open.
"""

from __future__ import annotations

import contextlib
import threading
from collections.abc import Callable, Iterator, Sequence
from contextvars import ContextVar
from pathlib import Path
from typing import Any, Protocol, TypeVar

from pytest_llmeval.capture.recordings import Recording, Recordings
from pytest_llmeval.core.reply import ModelCall, Reply
from pytest_llmeval.core.result import Key
from pytest_llmeval.core.settings.main import Settings
from pytest_llmeval.core.settings.models import Price
from pytest_llmeval.errors import LLMEvalError, ModelError
from pytest_llmeval.formats.dialect import Asked
from pytest_llmeval.system.serial import to_json

T = TypeVar("T")

Settle = Callable[[float], None]
"""Pays what a call cost, in place of what was set aside. Past the limit, it raises."""
Hold = Callable[[str, float | None], Settle]
"""Sets aside the most that a call to a model can cost, or raises if the run has not that much."""


class Upstream(Protocol):
    """What answers an application's chat calls in place of the provider."""

    name: str
    """Recordings are matched by it too."""

    def answer(self, asked: Asked, sample: int) -> Reply: ...


class Seen(Protocol):
    """A call, which may still be under way."""

    @property
    def may_call_tools(self) -> bool:
        """Whether the application's tool calls would show in it."""

    def model_call(self) -> ModelCall: ...

    def end(self) -> None:
        """Wait for no more of it."""


class Capture:
    """How one process of a run treats model calls."""

    def __init__(self, root: Path, settings: Settings, options: Sequence[str] = ()) -> None:
        self.settings = settings
        self.recordings = None if settings.calls == "live" else Recordings(root, settings, options)
        self.hold: Hold | None = None
        """Set if the run has a cost limit."""
        self.starts_workers = False
        """Whether this is xdist's controller, whose child processes replay calls themselves."""
        self.outside = Scope(self, self.recordings.shared if self.recordings else None)
        """Has the calls of no case: those of imports and fixtures."""

    def recording(self, key: Key, file: str) -> Recording | None:
        """The recording of a case. A Python test shares its own with the case that it runs."""
        if self.recordings is None:
            return None
        own, test = self.recordings.of_case(key, file), current_scope()
        if test and test.recording and test.recording.path == own.path:
            return test.recording
        return own


class Scope:
    """The calls that are made while it is open."""

    def __init__(
        self, capture: Capture, recording: Recording | None, sample: int = 0, prompt: str = ""
    ) -> None:
        self.capture = capture
        self.recording = recording
        self.sample = sample
        self.prompt = prompt
        self.case = self
        """The scope of the whole case, which alone has a `problem` and counts the `replayed`."""
        self.parent: Scope | None = None
        self.price: Price | None = None
        self.upstream: Upstream | None = None
        self.calls: list[Seen] = []
        self.unseen: str | None = None
        """Why `calls` may not be all that were made."""
        self.problem: LLMEvalError | None = None
        self.replayed = 0

    def inner(self, price: Price | None = None, upstream: Upstream | None = None) -> Scope:
        """A scope for some of this one's calls."""
        scope = Scope(self.capture, self.recording, self.sample, self.prompt)
        scope.case, scope.price, scope.upstream = self.case, price, upstream or self.upstream
        return scope

    def __enter__(self) -> Scope:
        self.parent = _ORIGIN.get()
        self._token = _ORIGIN.set(self)
        with _lock:
            _open.add(self)
        return self

    def __exit__(self, *_: object) -> None:
        with _lock:
            _open.discard(self)
        _ORIGIN.reset(self._token)
        if self.case is self:
            for call in self.calls:
                call.end()

    def note(self, call: Seen) -> None:
        for scope in self._with_parents():
            if scope is not self.capture.outside:
                scope.calls.append(call)

    def fail(self, error: LLMEvalError) -> None:
        """Make the case an error, whatever the application does about the failed call."""
        self.case.problem = self.case.problem or error

    def first_problem(self) -> LLMEvalError | None:
        """What has gone wrong with this case's calls, or with those that all cases rest on."""
        return self.capture.outside.problem or self.case.problem

    def raise_problem(self) -> None:
        if problem := self.first_problem():
            raise problem.with_traceback(None) from None

    def cannot_see(self, why: str) -> ModelError | None:
        """Note a call that we cannot follow. If it must not go out, give the case's error."""
        for scope in self._with_parents():
            scope.unseen = scope.unseen or why
        if self.recording:
            need = "be replayed" if self.capture.settings.calls == "replay" else "be recorded"
        elif self.upstream:
            need = f"be answered by {self.upstream.name}"
        elif self.capture.hold:
            need = "be kept within the cost limit"
        else:
            return None
        error = ModelError(f"a model call cannot {need}, and was stopped: {why}")
        self.fail(error)
        return error

    def _with_parents(self) -> Iterator[Scope]:
        scope: Scope | None = self
        while scope is not None and scope.case is self.case:
            yield scope
            scope = scope.parent


_ORIGIN: ContextVar[Scope | None] = ContextVar("llmeval_scope", default=None)
"""The scope in which this task or thread was started. It may have closed since."""
_LEFT_ALONE: ContextVar[Sequence[bool]] = ContextVar("llmeval_left_alone", default=())
"""It is emptied when its block ends, for the tasks that were started there and live on."""
_lock = threading.Lock()
_open: set[Scope] = set()
_outside: list[Scope] = []
"""Its last takes the calls that are made while no scope is open."""


def current_scope() -> Scope | None:
    origin = _ORIGIN.get()
    return origin if origin in _open else None


def possible_scopes() -> list[Scope]:
    """The scopes to which a call from here may belong. With none, it is no concern of ours."""
    if _LEFT_ALONE.get():
        return []
    origin = _ORIGIN.get()
    if origin in _open:
        scopes = [origin]
    else:
        with _lock:
            innermost = list(_open - {scope.parent for scope in _open})
        of_its_case = [scope for scope in innermost if origin and scope.case is origin.case]
        scopes = of_its_case or innermost or _outside[-1:]
    return [s for s in scopes if s.capture.settings.capture or s.recording or s.upstream]


def owner(request: object) -> Scope | None:
    """The one scope that made a request, if that is sure."""
    scopes, origin = possible_scopes(), _ORIGIN.get()
    if len(scopes) != 1:
        return None
    [scope] = scopes
    if origin is None or origin.case in (scope.case, scope.capture.outside):
        return scope
    # It comes from an earlier case's task, which may be that case's leftover, or serve them all.
    return scope if to_json(scope.prompt)[1:-1] in to_json(request) else None


def cannot_see(why: str) -> ModelError | None:
    """Tell each scope that may have made it of a call that we cannot follow."""
    errors = [scope.cannot_see(why) for scope in possible_scopes()]
    return next(filter(None, errors), None)


def is_recorded() -> bool:
    """Whether calls are recorded or replayed. Each case must then make all of its own."""
    return any(scope.recording for scope in possible_scopes())


def carried(work: Callable[..., T]) -> Callable[..., T]:
    """Wrap work for another thread, so that its calls count as made here."""
    origin, is_left_alone = _ORIGIN.get(), _LEFT_ALONE.get()

    def run(*args: Any, **kwargs: Any) -> T:
        scope, left_alone = _ORIGIN.set(origin), _LEFT_ALONE.set(is_left_alone)
        try:
            return work(*args, **kwargs)
        finally:
            _ORIGIN.reset(scope)
            _LEFT_ALONE.reset(left_alone)

    return run


@contextlib.contextmanager
def left_alone() -> Iterator[None]:
    """What is sent in the block is neither observed nor recorded."""
    flag = [True]
    token = _LEFT_ALONE.set(flag)
    try:
        yield
    finally:
        flag.clear()
        _LEFT_ALONE.reset(token)


@contextlib.contextmanager
def whole_process(capture: Capture) -> Iterator[None]:
    """In the block, calls that no case makes are recorded or replayed too."""
    _outside.append(capture.outside)
    try:
        yield
    finally:
        _outside.remove(capture.outside)


def outside_cases() -> contextlib.AbstractContextManager[object]:
    """Calls in the block, such as an import's, are not those of the case that happens to be on."""
    origin = _ORIGIN.get()
    return origin.capture.outside.inner() if origin else contextlib.nullcontext()
