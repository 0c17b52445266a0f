"""The plugin that `llmeval audit` adds to a `--collect-only` run, to audit what it collects."""

from __future__ import annotations

import contextlib
from pathlib import Path

import msgspec
import pytest

from pytest_llmeval.core.registry import Registry
from pytest_llmeval.errors import SettingsError
from pytest_llmeval.host.standalone import StandaloneRun
from pytest_llmeval.plugin import _STATE
from pytest_llmeval.plugin.collect import CaseItem
from pytest_llmeval.plugin.config import RunConfig
from pytest_llmeval.plugin.state import usage_errors
from pytest_llmeval.system.serial import to_json
from pytest_llmeval.tools.audit.auditor import audit
from pytest_llmeval.tools.audit.findings import AuditOptions


def pytest_addoption(parser: pytest.Parser) -> None:
    parser.addoption("--llmeval-audit-options", help="What to audit, as JSON.")
    parser.addoption("--llmeval-audit-out", help="The file to write the audit to.")


def pytest_configure(config: pytest.Config) -> None:
    config.pluginmanager.register(Auditing(), "llmeval-auditing")


class Auditing:
    def __init__(self) -> None:
        self._registry: Registry | None = None

    def pytest_llmeval_register(self, registry: Registry) -> None:
        """Kept, since the judge may be of a kind that the project registers."""
        self._registry = registry

    @pytest.hookimpl(tryfirst=True)
    def pytest_runtestloop(self, session: pytest.Session) -> None:
        if session.testsfailed:  # A file could not be collected, which pytest goes on to report.
            return
        config = session.config
        options = msgspec.json.decode(config.option.llmeval_audit_options, type=AuditOptions)
        # With several models, each case is collected once for each.
        cases = {
            (i.case.suite, i.case.id): i.case for i in session.items if isinstance(i, CaseItem)
        }
        project = config.stash[_STATE].project
        with usage_errors():
            settings = RunConfig(config, project).settings
            if "judge" in options.scorers and settings.judge_mode == "rule-only":
                raise SettingsError('--judge cannot be used while judge_mode is "rule-only"')
            with contextlib.closing(StandaloneRun(project, settings, self._registry)) as standalone:
                found = audit(list(cases.values()), standalone.runner.scorers, options)
        Path(config.option.llmeval_audit_out).write_bytes(to_json(found))
