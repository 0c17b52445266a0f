"""Working ahead of the tests, in batches that depend on the list of cases alone.

Each case of a block gets a dry run, up to the first call that a batched model has yet to answer.
Those calls are run together, and the cases get another dry run, until none is left waiting. So a
model made of models is batched stage by stage without knowing of it.

A case that reaches an API leaves its block. Calls to APIs cost money, so they are made only a
little ahead of where each worker has got to.
"""

from __future__ import annotations

import bisect
import contextlib
import math
import time
from collections.abc import Callable, Generator, Iterator, Mapping, Sequence
from concurrent.futures import Future
from pathlib import Path
from typing import Any, NoReturn

from pytest_llmeval.capture import api_models
from pytest_llmeval.capture.scope import Capture
from pytest_llmeval.core.backend import USUAL_REPLY_TOKENS, Call, RemoteService, Weights
from pytest_llmeval.core.model import Model
from pytest_llmeval.core.registry import ModelSource, Registry
from pytest_llmeval.core.reply import Reply
from pytest_llmeval.core.request import Request
from pytest_llmeval.engine.builtins import builtin_registry
from pytest_llmeval.engine.evaluate import Context, evaluate
from pytest_llmeval.errors import LLMEvalError
from pytest_llmeval.host.calls import CallStore, is_for_encoder
from pytest_llmeval.host.wire import Plan, PlannedCase, Progress
from pytest_llmeval.models import WORKER_KINDS
from pytest_llmeval.models.catalog import Catalog

BLOCK_SIZE = 64
_MOST_GATHERED = 32
"""A case with so many calls to an encoder, as for an index, has a batch of its own."""
_CHARACTERS_PER_TOKEN = 4

Awaited = dict[int, Sequence[Call]]
"""For each job, the calls that it needs next."""


class LookAhead:
    """Works through one plan. A job is the place of a case in it."""

    def __init__(
        self,
        plan: Plan,
        store: CallStore,
        environment: Mapping[str, str],
        later: Callable[[Callable[[], None]], None],
    ) -> None:
        """`later` queues work for the computing thread."""
        self._jobs = plan.cases
        self._workers = plan.workers
        self._store = store
        self._later = later
        self._dry_run = DryRun(plan, store, environment)
        self._block_of: dict[int, int] = {}
        self._unworked: dict[int, list[int]] = {}
        self._at_apis: list[int] = []
        """The jobs that have left their blocks, in order."""
        self._reach = 0
        """How many of those may be called ahead, over all workers."""
        self._positions: dict[int, int] = {}
        """The job that each worker has got to."""
        self._reached: set[int] = set()
        self._called_ahead: set[int] = set()
        self._jobs_of_case: dict[tuple[str, str], list[int]] = {}
        self._job_of_call: dict[tuple[tuple[str, str], str], int] = {}
        self._done = 0
        self._time_left = TimeLeft([job.case.request for job in plan.cases])
        self.progress: Progress | None = None
        self._cut_into_blocks()
        self._goes_after = self._sharing_scorers()

    def job_of(self, call: Call) -> int | None:
        """Find the job that makes this call. One that no dry run foresees has none."""
        for job in self._jobs_of_case.get(call.case, ()):
            if (call.case, call.key) in self._job_of_call:
                break
            if self._block_of[job] in self._unworked:
                self._awaited(job, stop_at_apis=True)
        return self._job_of_call.get((call.case, call.key))

    def work_for(self, job: int | None) -> Iterator[object] | None:
        """The work on the block of `job`, unless that has been started before."""
        block = None if job is None else self._block_of.get(job)
        if block not in self._unworked:
            return None
        while earlier := self._goes_after.get(block, set()) & self._unworked.keys():
            block = min(earlier)
        return self._work(self._unworked.pop(block))

    def next_work(self) -> Iterator[object] | None:
        return self.work_for(min(self._unworked, default=None))

    def follow(self, worker: int, job: int) -> None:
        """Note that a worker has got to `job`."""
        self._positions[worker] = job
        self._reached.add(job)
        self._call_apis_ahead()

    def _cut_into_blocks(self) -> None:
        """Cut the plan into blocks. Each has one model, and is known by its first job."""
        for spec in dict.fromkeys(job.spec for job in self._jobs):
            own = {n: job.case.request for n, job in enumerate(self._jobs) if job.spec == spec}
            canonical = self._dry_run.canonical(spec, list(own.values()))
            block_of: dict[Request, int] = {}
            block = 0
            for (place, request), shared in zip(own.items(), canonical, strict=True):
                self._jobs_of_case.setdefault(request.case, []).append(place)
                if shared not in block_of:
                    block = place if len(block_of) % BLOCK_SIZE == 0 else block
                    block_of[shared] = block
                self._block_of[place] = block_of[shared]
                self._unworked.setdefault(block_of[shared], []).append(place)

    def _sharing_scorers(self) -> dict[int, set[int]]:
        """For each block, the earlier ones with a case of its own, on another model.

        Two models may give one answer, which is judged once: in the batch of whichever is first.
        """
        blocks: dict[tuple[str, str], set[int]] = {}
        for place, job in enumerate(self._jobs):
            if "judge" in job.case.helper_roles or job.case.probes:
                blocks.setdefault((job.case.suite, job.case.id), set()).add(self._block_of[place])
        earlier: dict[int, set[int]] = {}
        for own in blocks.values():
            for block in own:
                earlier.setdefault(block, set()).update(other for other in own if other < block)
        return earlier

    def _awaited(self, job: int, *, stop_at_apis: bool, gather: bool = False) -> Sequence[Call]:
        """Give a job a dry run, and note whose calls those are."""
        calls = self._dry_run.awaited(self._jobs[job], stop_at_apis=stop_at_apis, gather=gather)
        for call in calls:
            self._job_of_call.setdefault((call.case, call.key), job)
        return calls

    def _past_encoders(self, jobs: Sequence[int]) -> Generator[object, None, Awaited]:
        """Run the encoders for all jobs together, until each job ends or awaits another model.

        Those models' batches are thus the same whether or not the encoders' results were cached.
        """
        awaited: Awaited = {}
        while jobs:
            for job in jobs:
                awaited[job] = self._awaited(job, stop_at_apis=True, gather=True)
            jobs = [job for job in jobs if any(map(is_for_encoder, awaited[job]))]
            calls = [call for job in jobs for call in awaited[job] if is_for_encoder(call)]
            yield from self._store.run_batches(calls)
        return awaited

    def _work(self, jobs: Sequence[int]) -> Iterator[object]:
        while jobs:
            started = self._clock()
            waiting: Awaited = {}
            awaited = yield from self._past_encoders(jobs)
            for job, calls in awaited.items():
                if calls and isinstance(calls[0].service, RemoteService):
                    bisect.insort(self._at_apis, job)
                    self._reach = max(self._reach, calls[0].service.limits.max_concurrency)
                elif calls:
                    waiting[job] = calls
            self._call_apis_ahead()
            self._done += len(jobs) - len(waiting)
            self._time_left.begin(jobs, list(waiting))
            jobs = list(waiting)
            results = [self._store.result(calls[-1]) for calls in waiting.values()]
            self._note_progress(0, self._time_left.after(0, self._clock() - started))
            for share in self._store.run_batches([c for calls in waiting.values() for c in calls]):
                left = self._time_left.after(share, self._clock() - started)
                self._note_progress(sum(result.done() for result in results), left)
                yield share

    def _clock(self) -> float:
        return time.monotonic() - self._store.pool.loading_seconds

    def _note_progress(self, done: int, seconds_left: float | None) -> None:
        """Note the cases of the batch under way. A later stage takes no case back."""
        done = max(self._done + done, self.progress.done if self.progress else 0)
        self.progress = Progress(done, len(self._jobs), seconds_left)

    def _call_apis_ahead(self) -> None:
        share = math.ceil(self._reach / self._workers)
        for position in self._positions.values():
            start = bisect.bisect_right(self._at_apis, position)
            for job in self._at_apis[start : start + share]:
                if job not in self._called_ahead:
                    self._called_ahead.add(job)
                    self._advance(job)

    def _advance(self, job: int) -> None:
        """Make a job's API calls, one stage after another, until its test takes over."""
        if job in self._reached:
            return
        calls = self._awaited(job, stop_at_apis=False)
        started = [self._store.start(c) for c in calls if isinstance(c.service, RemoteService)]
        if started:
            started[-1].add_done_callback(lambda _: self._later(lambda: self._advance(job)))


class TimeLeft:
    """Estimates how long the rest of a plan will take, from the tokens that it holds."""

    def __init__(self, requests: Sequence[Request]) -> None:
        self._tokens = []
        read: set[str] = set()  # A system prompt that many share is read once.
        for request in requests:
            texts = {message.content for message in request.messages} - read
            read |= texts
            reply = min(request.params.max_tokens or USUAL_REPLY_TOKENS, USUAL_REPLY_TOKENS)
            self._tokens.append(sum(map(len, texts)) / _CHARACTERS_PER_TOKEN + reply)
        self._unseen = set(range(len(requests)))
        self._total = sum(self._tokens)
        self._seen = self._worked = self._batch = 0.0
        self._seconds = self._batch_seconds = 0.0

    def begin(self, jobs: Sequence[int], waiting: Sequence[int]) -> None:
        """Note the next batch: those of `jobs` that are `waiting` for a model."""
        self._worked += self._batch
        self._seconds += self._batch_seconds
        self._batch = sum(self._tokens[job] for job in waiting)
        self._seen += sum(self._tokens[job] for job in self._unseen.intersection(jobs))
        self._unseen.difference_update(jobs)

    def after(self, share: float, seconds: float) -> float | None:
        """The seconds that are left, if that `share` of the batch took so many."""
        self._batch_seconds = seconds
        worked = self._worked + share * self._batch
        if not worked:
            return None
        # Cached cases need no batch, and judged ones need several. The rest will be as these.
        unseen = (self._total - self._seen) * (self._worked + self._batch) / self._seen
        return (self._seconds + seconds) * ((1 - share) * self._batch + unseen) / worked


class _Waiting(BaseException):
    """Ends a dry run. It is no `Exception`, so code that handles a model's errors lets it by."""

    def __init__(self, calls: Sequence[Call] = ()) -> None:
        self.calls = calls
        """Empty when the case has reached something that only its test may do."""


class _WorkerModel(Model):
    """Stands for a model that only a test may run."""

    can_hang = False

    def answer(self, request: Request) -> Reply:
        raise _Waiting


class DryRun:
    """Runs `evaluate` on planned cases. It is also the `Backend` of the models that it makes."""

    def __init__(self, plan: Plan, store: CallStore, environment: Mapping[str, str]) -> None:
        self._weights = plan.weights
        self._store = store
        self._stop_at_apis = False
        self._gather = False
        self._catalog = Catalog(Path(plan.root), plan.settings, _registry(plan), self, environment)
        self._refresh = plan.settings.calls == "refresh"
        capture = Capture(Path(plan.root), plan.settings)
        if capture.recordings:  # What they answer is not called ahead. Only the tests add to them.
            capture.recordings.is_read_only = True
        self._context = Context(
            plan.settings, self._catalog.helper, fingerprints=False, capture=capture
        )

    def canonical(self, spec: str, requests: Sequence[Request]) -> Sequence[Request]:
        """For each request, the one whose reply serves it. Errors are left for tests to show."""
        with contextlib.suppress(_Waiting, Exception):
            model = self._catalog.build(spec)
            with contextlib.suppress(_Waiting, LLMEvalError):
                model.expect(requests)
            return list(map(model.canonical, requests))
        return requests

    def awaited(
        self, planned: PlannedCase, *, stop_at_apis: bool, gather: bool = False
    ) -> Sequence[Call]:
        """Give the calls that a case needs next. Its test will meet any error again.

        With `stop_at_apis`, an API's reply counts only if an earlier run cached it: whether one
        has arrived yet is a matter of timing, which must not decide what is batched together.
        With `gather`, a few calls to an encoder are given too, and not run on the spot.
        """
        self._stop_at_apis, self._gather = stop_at_apis, gather
        try:
            with contextlib.suppress(Exception):
                model = self._catalog.build(planned.spec)
                evaluate(planned.case, model, self._context, planned.name)
        except _Waiting as waiting:
            return waiting.calls
        return ()

    def weights(self, spec: str) -> Weights:
        known = self._weights.get(spec, _Waiting())
        if isinstance(known, BaseException):
            raise known
        return known

    def remember(self, key: str, ask: Callable[[], Reply]) -> Reply:
        raise _Waiting

    def remembers(self, key: str) -> bool:
        return False

    def memo(self, key: str, work: Callable[[], bytes]) -> bytes:
        return work()

    def once_all(self, key: str, ask: Callable[[], list[Reply]]) -> list[Reply]:
        return ask()

    def warn(self, message: str) -> None:
        """The case's own test will say it."""

    def attempt(self, calls: Sequence[Call]) -> list[Any]:
        return api_models.attempt(calls, self._attempt, refresh=self._refresh)

    def _attempt(self, calls: Sequence[Call]) -> list[Any]:
        if not self._gather or len(calls) >= _MOST_GATHERED:
            self._store.encode(calls)
        results = [self._store.result(call) for call in calls]
        waiting = [c for c, r in zip(calls, results, strict=True) if not self._usable(c, r)]
        if waiting:
            raise _Waiting(waiting)
        return [result.result() for result in results]

    def _usable(self, call: Call, result: Future[Any]) -> bool:
        if result.done() and self._stop_at_apis and isinstance(call.service, RemoteService):
            reply = result.result()
            return isinstance(reply, Reply) and reply.cached
        return result.done()


def _registry(plan: Plan) -> Registry:
    def wait(source: ModelSource) -> NoReturn:
        raise _Waiting

    registry = builtin_registry()
    for kind in WORKER_KINDS | plan.users_model_kinds:
        registry.add_model_kind(kind, lambda _: _WorkerModel())
    for role in plan.users_helpers:
        registry.add_helper(role, wait)
    return registry
