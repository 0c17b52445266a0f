"""Runs cases on the student, with a journal of every call, so that a resumed run repeats none."""

import os
import threading
from collections import deque
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import Future
from functools import partial
from pathlib import Path
from typing import Any, Literal

import msgspec
from msgspec import Struct, structs

from pytest_llmeval.checks.judge.panel import JudgePanel
from pytest_llmeval.core.case import Case
from pytest_llmeval.core.masking import mask_secrets
from pytest_llmeval.core.model import Model, ModelWrapper, timed_answer
from pytest_llmeval.core.reply import Reply
from pytest_llmeval.core.request import Request
from pytest_llmeval.core.result import CaseResult
from pytest_llmeval.core.settings.models import listed
from pytest_llmeval.engine.variants import VariantModel
from pytest_llmeval.errors import (
    ContextOverflowError,
    CostLimitError,
    LLMEvalError,
    StoredFileError,
    describe,
)
from pytest_llmeval.models.api.model import ApiModel
from pytest_llmeval.models.router.router import Router
from pytest_llmeval.reports.text import excerpt
from pytest_llmeval.runs.evaluator import ModelUnderTest
from pytest_llmeval.runs.folder import now
from pytest_llmeval.runs.standalone import StandaloneRun
from pytest_llmeval.system.background import Background
from pytest_llmeval.system.serial import digest, short_digest, to_json
from pytest_llmeval.tools.distill.cases import PromptedCase

Role = Literal["student", "judge", "teacher"]
Stage = Literal["rubrics", "rewrite", "gate1", "training", "held_out"]

_WRITING = threading.Lock()


def _read_rows(path: Path, kind: Any) -> Iterator[Any]:
    """Read a JSONL file that only grows, and remove a last line that a kill cut short."""
    data = path.read_bytes() if path.exists() else b""
    *lines, torn = data.split(b"\n")
    if torn:
        os.truncate(path, len(data) - len(torn))
    for number, line in enumerate(lines, 1):
        try:
            yield msgspec.json.decode(line, type=kind)
        except (msgspec.DecodeError, UnicodeDecodeError) as error:
            fix = "Delete that line, and its work is done again."
            raise StoredFileError(f"{path}:{number}: corrupt ({error}). {fix}") from None


def _add_row(path: Path, row: object) -> None:
    with _WRITING, path.open("ab") as file:
        file.write(to_json(row) + b"\n")


class JournalEntry(Struct, frozen=True, omit_defaults=True):
    """One line of `api_calls.jsonl`."""

    time: str
    round: int
    stage: Stage
    role: Role
    model: str
    key: str
    spent: float | None
    """Dollars, or `None` if the price is unknown."""
    case: str = ""
    prompt: str = ""
    """Kept for the calls that no case accounts for: a rewrite, or a rubric."""
    reply: Reply | None = None
    error: str | None = None


class Journal:
    """Every call, written as it ends. It is filed under the `round` and `stage` of the moment."""

    def __init__(self, path: Path, limit: float | None) -> None:
        self.round = 0
        self.stage: Stage = "rubrics"
        self.limit = limit
        self.entries: list[JournalEntry] = list(_read_rows(path, JournalEntry))
        self._path = path
        self._replies = {entry.key: entry.reply for entry in self.entries if entry.reply}

    def spent(self, round: int | None = None, stage: Stage | None = None) -> float:
        own = (e for e in self.entries if round in (None, e.round) and stage in (None, e.stage))
        return sum((entry.spent or 0.0 for entry in own), 0.0)

    def answer(self, role: Role, spec: str, model: Model, request: Request) -> Reply:
        key = digest(role, spec, request)
        if reply := self._replies.get(key):
            return structs.replace(reply, cached=True)
        prompt = "" if request.case_id else request.prompt
        entry = JournalEntry(
            now(), self.round, self.stage, role, spec, key, 0.0, request.case_id, prompt
        )
        # The host keeps the limit for APIs. This is for your own code, which tells a cost after.
        if self.limit is not None and self.spent() > self.limit:
            raise CostLimitError("stopped at the cost limit")
        try:
            reply = timed_answer(model, request)
        except CostLimitError:
            raise
        except Exception as error:
            self._add(structs.replace(entry, error=describe(error)))
            raise
        self._add(structs.replace(entry, spent=0.0 if reply.cached else reply.cost, reply=reply))
        self._replies[key] = reply
        return reply

    def _add(self, entry: JournalEntry) -> None:
        masked = mask_secrets(entry)
        # With no key, a resumed run asks again. It must not score a reply that was masked.
        _add_row(
            self._path, masked if masked.reply == entry.reply else structs.replace(masked, key="")
        )
        self.entries.append(entry)


class _Journaled(ModelWrapper):
    def __init__(self, journal: Journal, role: Role, spec: str, model: Model) -> None:
        super().__init__(model)
        self._answer = partial(journal.answer, role, spec, model)

    def answer(self, request: Request) -> Reply:
        return self._answer(request)


class UnscoredError(LLMEvalError):
    """A case ended in an error. A mean without it, or with a 0 for it, would mislead."""


class CaseRunner:
    """Runs cases several at a time, and each only once under one text."""

    def __init__(
        self,
        models: StandaloneRun,
        student: str,
        journal: Journal,
        detail: Path,
        progress: Callable[[str, int, int], None],
    ) -> None:
        self.journal = journal
        self._settings = models.settings
        self._evaluator = evaluator = models.evaluator
        self._student = ModelUnderTest(student, self.model("student", student), student)
        self._student.model.expect([])
        panel = JudgePanel(models.settings, partial(self.model, "judge"))
        evaluator.context = structs.replace(
            evaluator.context,
            helper=lambda role: panel if role == "judge" else evaluator.catalog.helper(role),
        )
        self._background = Background()
        self._detail = detail
        self._progress = progress
        self._known: dict[tuple[str, str, str], CaseResult] = {}
        self._written: set[tuple[object, ...]] = set()
        for row in _read_rows(detail, dict[str, Any]):
            self._remember(row)

    def close(self) -> None:
        self._background.stop()

    def model(self, role: Role, spec: str) -> Model:
        model = self._evaluator.catalog.build(spec)
        _ = model.case_inputs  # This imports your own code, before threads could race to.
        return _Journaled(self.journal, role, spec, model)

    def run(self, text: str, cases: Sequence[Case], round: int, stage: Stage) -> list[CaseResult]:
        """Run cases under a text, and give the scored results. No text is run twice, for luck."""
        self.journal.round, self.journal.stage = round, stage
        text_hash = short_digest(text)
        keys = [(text_hash, case.suite, case.id) for case in cases]
        place: dict[str, object] = {"round": round, "stage": stage, "text_hash": text_hash}
        waiting: list[Case] = []
        for key, case in zip(keys, cases, strict=True):
            if key not in self._known:
                waiting.append(PromptedCase.of(case, text))
            elif (round, stage, *key) not in self._written:
                self._write(place, self._known[key])
        label = f"round {round}, {stage.replace('_', '-')}"
        for done, result in enumerate(self._work(waiting), len(cases) - len(waiting) + 1):
            self._write(place, result)
            self._progress(label, done, len(cases))
        scored = [self._known[key] for key in keys if self._known[key].checked]
        if cases and not scored:
            raise UnscoredError(f"every case was skipped: {self._known[keys[0]].skip}")
        return scored

    def _write(self, place: dict[str, object], result: CaseResult) -> None:
        row = place | msgspec.to_builtins(mask_secrets(result))
        _add_row(self._detail, row)
        self._remember(row)

    def _remember(self, row: dict[str, Any]) -> None:
        if row["status"] != "error":
            key = (row["text_hash"], row["suite"], row["id"])
            self._known[key] = msgspec.convert(row, CaseResult)
            self._written.add((row["round"], row["stage"], *key))

    def _work(self, cases: Sequence[Case]) -> Iterator[CaseResult]:
        """Give each result as it ends. After an error no case is started, and the rest are kept."""
        self._plan(cases)
        waiting = deque(cases)
        running: list[Future[CaseResult]] = []
        failure = None
        while waiting or running:
            while waiting and len(running) < self._settings.distill.batch_size:
                run_case = partial(self._evaluator.run, waiting.popleft(), self._student)
                running.append(self._background.start(run_case))
            self._background.serve(1)
            for future in [future for future in running if future.done()]:
                running.remove(future)
                result = future.result()
                if result.error is not None:
                    failure = failure or _error_of(result)
                    waiting.clear()
                yield result
        if failure:
            raise failure

    def _plan(self, cases: Sequence[Case]) -> None:
        """Let the host work ahead, but only on local models: a paid call would miss the journal."""
        if not cases or not self._is_local(self._student.name):
            return
        judged = any("judge" in case.helper_roles for case in cases)
        if judged and not all(map(self._is_local, listed(self._settings.judge))):
            cases = [structs.replace(case, checks=()) for case in cases]
        work = [(case, self._student) for case in cases]
        self._evaluator.plan(work, self._settings.distill.batch_size)

    def _is_local(self, spec: str) -> bool:
        model = self._evaluator.catalog.build(spec)
        model = model.wrapped if isinstance(model, VariantModel) else model
        if isinstance(model, Router):
            router = self._settings.router
            is_plain = self._settings.spec_of(spec) == "router" and not router.remote
            return is_plain and all(map(self._is_local, listed(router.local)))
        return model.runs_in_host and not isinstance(model, ApiModel)


def _error_of(result: CaseResult) -> LLMEvalError:
    """Turn a result's error back into an exception. The rounds handle two kinds themselves."""
    for kind in (CostLimitError, ContextOverflowError):
        if result.error_type == kind.__name__:
            return kind(result.error)
    problem = excerpt(result.error or "", 600)
    return UnscoredError(f"{result.file}:{result.line}: {result.id}: {problem}")
