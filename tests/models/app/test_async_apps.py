"""Async code as the model: time limits, and who runs the event loop."""

import asyncio
import time
from concurrent.futures import ThreadPoolExecutor

import pytest

from pytest_llmeval.models.app.code import as_model
from pytest_llmeval.system.alarms import TimeIsUp, time_limit


async def loop_of(prompt):
    if prompt == "block":
        time.sleep(60)
    await asyncio.sleep(60 if prompt == "wait" else 0.001)
    return str(id(asyncio.get_running_loop()))


@pytest.mark.parametrize("prompt", ["block", "wait"])
def test_a_case_that_hangs_costs_no_later_one(prompt):
    model = as_model(loop_of, "app")
    first = model("quick")
    with pytest.raises(TimeIsUp), time_limit(0.05):
        model(prompt)
    with time_limit(20):
        assert model("quick") == first


def test_threads_and_async_callers_share_the_one_loop():
    model = as_model(loop_of, "app")

    async def calling(prompt):
        return model(prompt)

    with ThreadPoolExecutor(4) as threads:
        loops = set(threads.map(model, ["quick"] * 20))
    assert loops == {model("quick")} == {asyncio.run(calling("quick"))}
    assert as_model(calling, "outer")("quick").isdigit()
