"""Calls that no plan foresees, such as the verdicts on an application's answers."""

from typing import ClassVar

import pytest

from pytest_llmeval.core.backend import Call, Engine, LocalService
from pytest_llmeval.host.calls import ModelPool
from pytest_llmeval.host.scheduler import HostSession
from pytest_llmeval.host.wire import RunSetup


class Joining(Engine):
    def __init__(self, is_reproducible):
        self.is_reproducible = is_reproducible

    def generate(self, payloads):
        yield [(place, "".join(payloads)) for place in range(len(payloads))]


class Service(LocalService, frozen=True):
    """Its answer is the whole batch."""

    result_type: ClassVar[type] = str
    is_reproducible: bool

    def load(self):
        return Joining(self.is_reproducible)


@pytest.mark.parametrize(
    ("is_reproducible", "batches"), [(True, ["a", "bc", "bc"]), (False, ["a", "b", "c"])]
)
def test_waiting_calls_share_a_batch_only_if_that_changes_no_answer(is_reproducible, batches):
    session = HostSession(RunSetup("run", None, None, {}), ModelPool(), lambda task: task())
    results = [session.submit([Call(Service(is_reproducible), p, p)])[0] for p in "abc"]
    while work := session.awaited_work():
        list(work)
    assert [result.result() for result in results] == batches
    session.end()
