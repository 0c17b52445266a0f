"""`--llmeval-max-samples`: a seeded sample of the selected cases."""

from __future__ import annotations

import pytest

from pytest_llmeval.plugin.collect import CaseItem
from pytest_llmeval.serial import digest


def keep_sample(session: pytest.Session, size: int, seed: int) -> None:
    """Drawn by hash: the same for every model and order, and a larger one holds a smaller."""
    keys = {i: (i.case.suite, i.case.id) for i in session.items if isinstance(i, CaseItem)}
    drawn = set(sorted(set(keys.values()), key=lambda key: digest(seed, key))[:size])
    left_out: dict[pytest.Item, None] = {i: None for i, key in keys.items() if key not in drawn}
    if left_out:
        session.items[:] = [item for item in session.items if item not in left_out]
        session.config.hook.pytest_deselected(items=list(left_out))
