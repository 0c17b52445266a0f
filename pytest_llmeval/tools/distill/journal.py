"""Every call of a run, written as it ends, so that a resumed run repeats none."""

import os
import threading
import time
from pathlib import Path
from typing import Any, Literal

import msgspec
from msgspec import Struct, structs

from pytest_llmeval.core.masking import mask_secrets
from pytest_llmeval.core.model import Model, ModelWrapper, timed_answer
from pytest_llmeval.core.reply import Reply
from pytest_llmeval.core.request import Request
from pytest_llmeval.errors import CostLimitError, StoredFileError, describe
from pytest_llmeval.system.serial import digest, to_json

Role = Literal["student", "judge", "teacher"]
Stage = Literal["rubrics", "rewrite", "gate1", "training", "held_out"]


class Lines:
    """A JSONL file that only grows."""

    def __init__(self, path: Path) -> None:
        self._path = path
        self._lock = threading.Lock()

    def read(self, kind: Any) -> list[Any]:
        """Read the rows, and remove a last line that a kill cut short."""
        data = self._path.read_bytes() if self._path.exists() else b""
        *lines, torn = data.split(b"\n")
        if torn:
            os.truncate(self._path, len(data) - len(torn))
        rows = []
        for number, line in enumerate(lines, 1):
            try:
                rows.append(msgspec.json.decode(line, type=kind))
            except (msgspec.DecodeError, UnicodeDecodeError) as error:
                fix = "Delete that line, and its work is done again."
                raise StoredFileError(f"{self._path}:{number}: corrupt ({error}). {fix}") from None
        return rows

    def add(self, row: object) -> None:
        with self._lock, self._path.open("ab") as file:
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
    def __init__(self, path: Path) -> None:
        self.round = 0
        self.stage: Stage = "rubrics"
        self.limit: float | None = None
        self._lines = Lines(path)
        self.entries: list[JournalEntry] = self._lines.read(JournalEntry)
        self._replies = {entry.key: entry.reply for entry in self.entries if entry.reply}

    def spent(self, round: int | None = None, stage: Stage | None = None) -> float:
        own = (e for e in self.entries if round in (None, e.round) and stage in (None, e.stage))
        return sum((entry.spent or 0.0 for entry in own), 0.0)

    def answer(self, role: Role, name: str, model: Model, request: Request) -> Reply:
        key = digest(role, name, request)
        if reply := self._replies.get(key):
            return structs.replace(reply, cached=True)
        prompt = "" if request.case_id else request.prompt
        entry = JournalEntry(
            now(), self.round, self.stage, role, name, key, 0.0, request.case_id, prompt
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
        self._lines.add(masked if masked.reply == entry.reply else structs.replace(masked, key=""))
        self.entries.append(entry)


class JournaledModel(ModelWrapper):
    """A model in one role, for one thread."""

    def __init__(self, journal: Journal, role: Role, spec: str, model: Model) -> None:
        super().__init__(model)
        self.busy_since: float | None = None
        self._journal = journal
        self._role: Role = role
        self._spec = spec

    def answer(self, request: Request) -> Reply:
        self.busy_since = time.monotonic()
        try:
            return self._journal.answer(self._role, self._spec, self.wrapped, request)
        finally:
            self.busy_since = None


def now() -> str:
    return time.strftime("%Y-%m-%dT%H:%M:%SZ", time.gmtime())
