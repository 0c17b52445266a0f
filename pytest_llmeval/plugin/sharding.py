"""`--llmeval-shard`: this machine's share of the selected tests."""

from __future__ import annotations

import hashlib
from collections.abc import Mapping

import pytest

from pytest_llmeval.plugin.collect import CaseItem
from pytest_llmeval.project import Project
from pytest_llmeval.result import Shard
from pytest_llmeval.runs import Share
from pytest_llmeval.serial import digest

Unit = tuple[str, str, str]


def keep_share(
    session: pytest.Session, project: Project, specs: Mapping[str, str], index: int, count: int
) -> tuple[Shard, Share]:
    """Deselect the other shards' tests. Sorted cases, then other tests, are dealt out in turn."""
    items = list(session.items)
    units = [_unit(item, project) for item in items]
    own = set(sorted(set(units))[index - 1 :: count])
    kept = {place: item for place, item in enumerate(items) if units[place] in own}
    session.items[:] = kept.values()
    if others := [item for place, item in enumerate(items) if place not in kept]:
        session.config.hook.pytest_deselected(items=others)
    cases = [item for item in items if isinstance(item, CaseItem)]
    whole = digest(
        sorted(units),
        sorted(digest(c.case.suite, c.case.id, c.model, c.case.messages) for c in cases),
        sorted(hashlib.sha256(path.read_bytes()).hexdigest() for path in {c.path for c in cases}),
    )
    places = {item.nodeid: place for place, item in kept.items() if isinstance(item, CaseItem)}
    return Shard(index, count, whole), Share(len(items), dict(specs), places)


def _unit(item: pytest.Item, project: Project) -> Unit:
    """Not the node id, whose path depends on the rootdir."""
    if isinstance(item, CaseItem):
        return ("case", item.case.suite, item.case.id)
    return ("test", project.display(item.path), item.nodeid.partition("::")[2])
