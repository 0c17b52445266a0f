"""Cases in, an audit out. No model under test is built, let alone called."""

from collections.abc import Collection, Sequence
from functools import partial
from typing import Any

from msgspec import structs

from pytest_llmeval.checks.judge.panel import JudgePanel
from pytest_llmeval.checks.text import fold
from pytest_llmeval.core.case import Case
from pytest_llmeval.engine.evaluate import Context
from pytest_llmeval.errors import CaseFileError, FatalError, JudgeOffError, describe, suggestion
from pytest_llmeval.tools.audit.findings import (
    ACCEPT_KEY,
    ERROR,
    KINDS,
    SCHEMA,
    Audit,
    AuditOptions,
    CaseAudit,
    Hole,
)
from pytest_llmeval.tools.audit.grader import MutantGrader, Turn, turns_of
from pytest_llmeval.tools.audit.mutants import (
    Mutant,
    fix_for,
    fix_for_target,
    language_of,
    mutants_of,
)

NEIGHBOURS = 25
"""How many cases to each side may lend their targets, so that the work grows linearly."""

_UNASKED = {
    "embedder": "similarity (--rules-only)",
    "entailment": "correct and grounded (--rules-only)",
    "nli": "agrees (--rules-only)",
    "judge": "checks that need the judge (give --judge to ask it)",
}
"""From the cheapest scorer to the dearest."""


def audit(cases: Sequence[Case], context: Context, options: AuditOptions) -> Audit:
    context = structs.replace(context, helper=partial(_allowed_helper, context, options.scorers))
    accepted = [_accepted(case) for case in cases]
    suites: dict[str, list[Turn]] = {}
    places = []
    for case in cases:
        suite = suites.setdefault(case.suite, [])
        places.append(len(suite))
        suite += turns_of(case)
    first_to_ask: dict[object, Case] = {}
    audits = []
    for case, place, known in zip(cases, places, accepted, strict=True):
        audits.append(found := CaseAudit(case.suite, case.id, case.file, case.line))
        if any(not mark.models for mark in case.skip):
            found.not_audited.append("the whole case: it is skipped")
            continue
        others = suites[case.suite][max(0, place - NEIGHBOURS) : place + NEIGHBOURS + 1]
        for turn in turns_of(case):
            if turn.needs_an_audit:
                _audit_turn(turn, others, context, options, found)
        first = first_to_ask.setdefault(_question(case), case)
        if first is not case and "duplicate" not in options.ignored:
            fix = f"merge it with {first.file}:{first.line}: {first.id}"
            found.holes.append(Hole("duplicate", case.request.prompt, fix))
        found.holes = [structs.replace(h, accepted=h.kind in known) for h in found.holes]
        found.not_audited = list(dict.fromkeys(found.not_audited))
        if not found.not_audited:
            # A duplicate's twin may merely not be selected.
            seen = {hole.kind for hole in found.holes} | options.ignored | {"duplicate"}
            found.stale = sorted(known - seen)
    return Audit(SCHEMA, audits)


def _allowed_helper(context: Context, allowed: Collection[str], role: str) -> Any:
    """A check may call a model that it did not declare, as `refuses` does outside English."""
    if role == "judge" and role not in allowed:
        return JudgePanel(structs.replace(context.settings, judge_mode="rule-only"), context.helper)
    if role == "multilingual" and "entailment" not in allowed:
        raise JudgeOffError(role)
    return context.helper(role)


def _audit_turn(
    turn: Turn, others: Sequence[Turn], context: Context, options: AuditOptions, found: CaseAudit
) -> None:
    grader = MutantGrader(turn, context)
    if grader.has_other_checks:
        found.not_audited.append("checks of more than text, such as routes, costs and tool calls")
    if all(check.hard for check in grader.checks) and (
        grader.has_other_checks or turn.case.probes or not grader.checks
    ):
        if not grader.has_other_checks:
            found.not_audited.append("the whole case: its suite's metrics measure it")
        return
    if not turn.targets:
        found.not_audited.append('answers made from targets: there are no "targets"')
    elif language_of(turn) is None:
        found.not_audited.append("negation: the language is not English, Chinese or Vietnamese")
    unasked = grader.scorers_needed - options.scorers
    found.not_audited += (_UNASKED.get(name, name) for name in sorted(unasked))
    number = turn.number if turn.case.follow_ups else None
    done = set(options.ignored)
    for mutant in (*(Mutant("target", t) for t in turn.targets), *mutants_of(turn, others)):
        if mutant.kind in done:
            continue
        try:
            fix = _try(mutant, turn, grader, options.scorers, found)
        except FatalError:
            raise
        except Exception as error:
            found.holes.append(Hole(ERROR, mutant.text, describe(error), number))
            return
        if fix:
            found.holes.append(Hole(mutant.kind, mutant.text, fix, number))
            done.add(mutant.kind)


def _try(
    mutant: Mutant, turn: Turn, grader: MutantGrader, allowed: Collection[str], found: CaseAudit
) -> str | None:
    """The fix, if the answer shows a hole. A model is asked only if cheaper checks let it by."""
    asked: list[str] = []
    graded = grader.grade(mutant.text)
    for name in _UNASKED:
        if graded.status != "failed" and name in grader.scorers_needed and name in allowed:
            asked.append(name)
            graded = grader.grade(mutant.text, asked)
    if graded.status != "failed" and len(asked) < len(grader.scorers_needed):
        return None
    if graded.status != "failed" and graded.not_run:
        found.not_audited.append("checks that need a model for this answer (--rules-only, --judge)")
        return None
    found.tried += 1
    if mutant.kind != "target":
        return fix_for(mutant, turn, graded) if graded.status != "failed" else None
    return fix_for_target(turn, graded) if graded.status == "failed" else None


def _question(case: Case) -> object:
    said = tuple((message.role, fold(message.content)) for message in case.messages)
    return said, tuple(map(fold, case.follow_ups)), case.params, repr(case.tools)


def _accepted(case: Case) -> set[str]:
    """A kind, a list of kinds, or a mapping from each kind to the reason."""
    given = case.metadata.get(ACCEPT_KEY, [])
    kinds = set(map(str, given if isinstance(given, list | dict) else [given]))
    for kind in sorted(kinds - KINDS.keys()):
        raise CaseFileError(
            f'{case.file}:{case.line}: unknown hole "{kind}" in "{ACCEPT_KEY}" of case'
            f' "{case.id}". {suggestion(kind, KINDS)}'
        )
    return kinds
