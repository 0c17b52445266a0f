"""The commands for writing cases and checks: run, schema, audit and calibrate.

pytest is imported only by the command that needs it, so that the others start sooner.
"""

import sys
from argparse import Namespace
from pathlib import Path

from pytest_llmeval.cli.arguments import (
    MAX_COST,
    PATHS,
    argument,
    case_paths,
    command,
    count,
    flag,
    for_pytest,
    passes_on,
    project_of,
    repeatable,
    share,
    show,
)
from pytest_llmeval.core.masking import mask_secrets
from pytest_llmeval.errors import SettingsError
from pytest_llmeval.loading.editor_schema import case_file_schema
from pytest_llmeval.loading.finding import Suites
from pytest_llmeval.reports.text import visible
from pytest_llmeval.system.files import write_output
from pytest_llmeval.system.processes import become
from pytest_llmeval.system.serial import to_pretty_json
from pytest_llmeval.tools.audit.findings import KINDS, Audit, AuditOptions, describe
from pytest_llmeval.tools.calibration import agreement
from pytest_llmeval.tools.calibration.labels import read_labels

_NOTHING_AUDITED = 5


@command(
    argument("--suite", "NAME", "Its suite key, or else its file's name.", required=True),
    argument("--case", "ID", "Run only this case of the suite."),
    passes_on,
)
def run(arguments: Namespace) -> int:
    """Run one suite through pytest, and exit with pytest's code.

    What follows -- is passed on to pytest.
    """
    chosen = Suites(project_of()).arguments(arguments.suite, arguments.case, Path.cwd())
    return become([sys.executable, "-m", "pytest", *chosen, *arguments.pytest_arguments])


@command(argument("--out", "FILE", "Write it here instead.", type=Path))
def schema(arguments: Namespace) -> int:
    """Print a JSON Schema of case files, for editors.

    It has the checks and metrics that the project's conftest.py and plugins register.
    """
    from pytest_llmeval.plugin.embedded import in_pytest

    if arguments.out and arguments.out.is_dir():
        raise SettingsError(f"--out is a folder. Name a file: {arguments.out / '_schema.json'}")
    found = in_pytest(case_paths(), lambda each: case_file_schema(each.registry), collect=False)
    if arguments.out:
        write_output(arguments.out, to_pretty_json(found))
    else:
        print(to_pretty_json(found).decode(), end="")
    return 0


@command(
    PATHS,
    flag("--judge", "Ask the judge too, which may cost money."),
    flag("--rules-only", "Load no model: leave out the checks that need one."),
    repeatable(
        "--ignore",
        "KIND",
        f"Do not look for this kind of hole: {', '.join(KINDS)}.",
        choices=list(KINDS),
    ),
    argument("--json", "FILE", "Also write the audit here.", type=Path),
    passes_on,
)
def audit(arguments: Namespace) -> int:
    """Find cases whose checks pass a wrong answer, or fail their own target.

    The model under test is never called. Exits with 1 if a case is weak, and with 5 if no case
    could be audited. Arguments after -- go to pytest.
    """
    from pytest_llmeval.plugin.embedded import Collected, in_pytest
    from pytest_llmeval.tools.audit.auditor import audit as audit_cases

    if arguments.judge and arguments.rules_only:
        raise SettingsError("--judge is not allowed with --rules-only")
    scorers = frozenset() if arguments.rules_only else AuditOptions().scorers
    if arguments.judge:
        scorers |= {"judge"}
    options = AuditOptions(scorers, frozenset(arguments.ignore))

    def work(collected: Collected) -> Audit:
        if arguments.judge and collected.settings.judge_mode == "rule-only":
            raise SettingsError('--judge cannot be used while judge_mode is "rule-only"')
        with collected.context() as context:
            return audit_cases(collected.cases, context, options)

    found = mask_secrets(in_pytest(for_pytest(arguments), work))
    show(describe(found))
    if arguments.json:
        write_output(arguments.json, to_pretty_json(found))
    if found.weak:
        return 1
    return 0 if any(case.tried for case in found.cases) else _NOTHING_AUDITED


@command(
    argument("labels", "LABELS", "A JSONL or CSV file.", type=Path),
    PATHS,
    repeatable(
        "--check",
        "NAME",
        "correct, grounded, rubric, judge (for statements), a metric, or another check's key."
        " By default, each that has a threshold or calls the judge.",
    ),
    repeatable("--judge", "SPEC", "In place of the judge setting."),
    MAX_COST,
    argument("--min-kappa", "KAPPA", "Fail if a check, as set, is below this.", type=share),
    argument("--show", "N", "List N disagreements.", type=count(0), default=10),
    passes_on,
)
def calibrate(arguments: Namespace) -> int:
    """Compare a judge or a threshold with answers that you have labelled.

    LABELS is what the HTML report downloads, or the table of `llmeval report --csv` with its
    labels filled in, or lines of {"id": CASE, "output": ANSWER, "label": true or false}. The model
    under test is not called. Arguments after -- go to pytest.
    """
    from pytest_llmeval.plugin.embedded import Collected, in_pytest

    answers, conflicts = read_labels(arguments.labels)
    show(visible(f"Left out: {conflict}.") for conflict in conflicts)

    def work(collected: Collected) -> bool:
        with collected.context() as context:
            return agreement.calibrate(
                answers,
                collected.cases,
                context,
                checks=arguments.check,
                most_shown=arguments.show,
                min_kappa=arguments.min_kappa,
            )

    judges = [f"--llmeval-judge={spec}" for spec in arguments.judge]
    return int(not in_pytest([*judges, *for_pytest(arguments)], work))
