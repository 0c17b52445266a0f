"""Find cases whose checks pass a wrong answer, or fail their own target.

The model under test is never called. Exits with 1 if a case is weak, and with 5 if no case could
be audited. Arguments after -- go to pytest.
"""

import argparse
from pathlib import Path

from pytest_llmeval.cli.arguments import case_paths, project_of
from pytest_llmeval.core.masking import mask_secrets
from pytest_llmeval.errors import SettingsError
from pytest_llmeval.system.files import write_output
from pytest_llmeval.system.serial import to_pretty_json
from pytest_llmeval.tools.audit.findings import KINDS, Audit, AuditOptions, describe

_NOTHING_AUDITED = 5


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("paths", nargs="*", metavar="PATH", help="Cases. By default, all.")
    models = parser.add_mutually_exclusive_group()
    models.add_argument(
        "--judge", action="store_true", help="Ask the judge too, which may cost money."
    )
    models.add_argument(
        "--rules-only",
        action="store_true",
        help="Load no model: leave out the checks that need one.",
    )
    parser.add_argument(
        "--ignore",
        action="append",
        default=[],
        choices=list(KINDS),
        metavar="KIND",
        help=f"Do not look for this kind of hole: {', '.join(KINDS)}. Repeatable.",
    )
    parser.add_argument("--json", type=Path, metavar="FILE", help="Also write the audit here.")
    parser.set_defaults(pytest_arguments=[])


def run(arguments: argparse.Namespace) -> int:
    from pytest_llmeval.plugin.embedded import Collected, in_pytest
    from pytest_llmeval.tools.audit.auditor import audit as audit_cases

    scorers = frozenset() if arguments.rules_only else AuditOptions().scorers
    options = AuditOptions(
        scorers | {"judge"} if arguments.judge else scorers, frozenset(arguments.ignore)
    )
    paths = case_paths(project_of(arguments.paths), arguments.paths)

    def work(collected: Collected) -> Audit:
        if arguments.judge and collected.settings.judge_mode == "rule-only":
            raise SettingsError('--judge cannot be used while judge_mode is "rule-only"')
        with collected.context() as context:
            return audit_cases(collected.cases, context, options)

    audit = mask_secrets(in_pytest([*paths, *arguments.pytest_arguments], work))
    print(*describe(audit), sep="\n")
    if arguments.json:
        write_output(arguments.json, to_pretty_json(audit))
    if audit.weak:
        return 1
    return 0 if any(case.tried for case in audit.cases) else _NOTHING_AUDITED
