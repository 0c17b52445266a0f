"""Models that generate nothing: `echo` and `replay:FILE`."""

from __future__ import annotations

import json
from collections.abc import Sequence
from functools import cached_property

import msgspec
from msgspec import Struct

from pytest_llmeval.errors import FatalError, ModelError, SettingsError
from pytest_llmeval.exchange import Reply, Request
from pytest_llmeval.protocols import Model
from pytest_llmeval.registry import ModelSource


class EchoModel(Model):
    name = "echo"

    def __init__(self, source: ModelSource) -> None:
        if source.argument:
            raise SettingsError(f'bad model "echo:{source.argument}". Write just echo.')

    def answer(self, request: Request) -> Reply:
        return Reply(request.prompt, model=self.name, cost=0.0)


class _Recording(Struct):
    """Other keys are let through, so that a run's `results.jsonl` can be replayed."""

    id: str | int
    output: str
    suite: str | None = None
    stop_reason: str = "stop"
    status: str | None = None


class ReplayModel(Model):
    def __init__(self, source: ModelSource) -> None:
        self.name = f"replay:{source.argument}"
        self._file = source.argument
        self._path = source.root / source.argument

    def expect(self, requests: Sequence[Request]) -> None:
        _ = self._recordings

    def answer(self, request: Request) -> Reply:
        case_id = request.case_id
        found = self._recordings.get((request.suite, case_id)) or self._recordings.get(
            (None, case_id)
        )
        if found is None:
            row = json.dumps({"id": case_id, "output": "..."}, ensure_ascii=False)
            raise ModelError(f"{self._file} has no answer for this case. Add a line: {row}")
        return Reply(found.output, found.stop_reason, model=self.name, cost=0.0)

    @cached_property
    def _recordings(self) -> dict[tuple[str | None, str], _Recording]:
        try:
            text = self._path.read_text("utf-8-sig")
        except (OSError, UnicodeDecodeError) as error:
            raise FatalError(f"cannot read the recorded answers in {self._file}: {error}") from None
        recordings: dict[tuple[str | None, str], _Recording] = {}
        for number, line in enumerate(text.split("\n"), 1):
            if not line.strip() or line.lstrip().startswith("#"):
                continue
            try:
                row = msgspec.convert(json.loads(line), _Recording)
            except (ValueError, RecursionError, msgspec.ValidationError) as error:
                fix = 'Each line is {"id": ..., "output": ...}.'
                raise FatalError(f"{self._file}:{number}: {error}. {fix}") from None
            if row.status in ("error", "skipped"):
                continue
            if recordings.setdefault((row.suite, str(row.id)), row) is not row:
                fix = 'Keep one, or tell them apart with "suite".'
                raise FatalError(f'{self._file}:{number}: repeated id "{row.id}". {fix}')
        return recordings
