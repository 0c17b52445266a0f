"""`--llmeval-suite` and `--llmeval-case`: one suite, or one of its cases, and no other test."""

from __future__ import annotations

from collections.abc import Collection

import pytest

from pytest_llmeval.errors import SettingsError
from pytest_llmeval.loading.finding import unknown
from pytest_llmeval.plugin.collect import CaseItem


def keep_suite(session: pytest.Session, known: Collection[tuple[str, str]]) -> None:
    """`known` is the suite and id of every case that was read, selected or not."""
    suite, case = session.config.option.llmeval_suite, session.config.option.llmeval_case
    if suite is None and case is None:
        return
    kept: list[pytest.Item] = []
    others: list[pytest.Item] = []
    for item in session.items:
        wanted = (
            isinstance(item, CaseItem)
            and suite in (None, item.case.suite)
            and case in (None, item.case.id)
        )
        (kept if wanted else others).append(item)
    session.items[:] = kept
    if others:
        session.config.hook.pytest_deselected(items=others)
    if session.testsfailed:
        return  # It may be in the file that could not be collected, whose error says more.
    ids = [case_id for name, case_id in known if suite in (None, name)]
    if suite is not None and not ids:
        raise SettingsError(unknown("suite", suite, sorted({name for name, _ in known})))
    if case is not None and case not in ids:
        raise SettingsError(unknown("case", case, ids))
