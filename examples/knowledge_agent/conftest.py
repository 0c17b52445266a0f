"""Starts the agent, and points the cases at it."""

import os
from collections.abc import Iterator

import pytest
from kb_agent.policy import Fault
from kb_agent.server import serving

FAULTS = pytest.StashKey[set[Fault]]()


def pytest_configure(config: pytest.Config) -> None:
    names = os.environ.get("KB_AGENT_FAULTS", "").replace(",", " ").split()
    try:
        config.stash[FAULTS] = set(map(Fault, names))
    except ValueError as error:
        raise pytest.UsageError(f"KB_AGENT_FAULTS: {error}. Known: {', '.join(Fault)}.") from None


@pytest.fixture(scope="session")
def llmeval_model(pytestconfig: pytest.Config) -> Iterator[str]:
    with serving(pytestconfig.stash[FAULTS]) as url:
        yield f"agent:{url}"
