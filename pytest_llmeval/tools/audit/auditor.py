"""Cases in, an audit out. No model under test is built, let alone called."""

import contextlib
from collections.abc import Collection, Sequence
from functools import partial
from typing import Any, ClassVar

from msgspec import structs

from pytest_llmeval.checks.judge.panel import JudgePanel
from pytest_llmeval.checks.meaning.grounded import Grounded
from pytest_llmeval.checks.metrics.check import MetricCheck
from pytest_llmeval.checks.text import fold
from pytest_llmeval.core.case import Case, Exchange
from pytest_llmeval.core.check import Answer, Check, HelperModels, unwrapped
from pytest_llmeval.core.reply import Reply
from pytest_llmeval.core.result import CaseResult
from pytest_llmeval.engine.evaluate import Context, evaluate_answers
from pytest_llmeval.errors import (
    CaseFileError,
    CheckError,
    FatalError,
    NotRunError,
    describe,
    suggestion,
)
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
from pytest_llmeval.tools.audit.mutants import Mutant, Turn, fix_for, mutants_of, turns_of

NEIGHBOURS = 25
"""How many cases to each side may lend their targets, so that the work grows linearly."""

_UNASKED = {
    "embedder": "similarity (--rules-only)",
    "entailment": "correct and grounded (--rules-only)",
    "nli": "agrees (--rules-only)",
    "judge": "checks that need the judge (give --judge to ask it)",
}
"""From the cheapest scorer to the dearest."""
_MADE_UP = frozenset({"text", "answer", "stop_reason", "cut_off", "refused"})
"""All that a made-up reply can tell."""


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
    audits = [CaseAudit(case.suite, case.id, case.file, case.line) for case in cases]
    for case, found, place, known in zip(cases, audits, places, accepted, strict=True):
        if any(not mark.models for mark in case.skip):
            found.not_audited.append("the whole case: it is skipped")
            continue
        others = suites[case.suite][max(0, place - NEIGHBOURS) : place + NEIGHBOURS + 1]
        for turn in turns_of(case):
            if turn.needs_an_audit:
                _TurnAudit(turn, context, options, found).run(others)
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
        raise NotRunError(role)
    return context.helper(role)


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


class _TurnAudit:
    """Grades made-up answers to one turn as a run would grade a model's, and notes the holes."""

    def __init__(
        self, turn: Turn, context: Context, options: AuditOptions, found: CaseAudit
    ) -> None:
        self._turn, self._context, self._options, self._found = turn, context, options, found
        self._turns = turns_of(turn.case)
        own = [check for check in turn.case.checks if turn.is_checked_by(check)]
        self._checks = [check for check in own if not self._looks_beyond_text(check)]
        self._has_other_checks = len(self._checks) < len(own)
        self._needed = {role for check in self._checks for role in check.needs}

    def run(self, others: Sequence[Turn]) -> None:
        turn, gaps = self._turn, self._found.not_audited
        if self._has_other_checks:
            gaps.append("checks of more than text, such as routes, costs and tool calls")
        if all(check.hard for check in self._checks):
            if self._has_other_checks:
                return
            if turn.case.probes or not self._checks:
                gaps.append("the whole case: its suite's metrics measure it")
                return
        if not turn.targets:
            gaps.append('answers made from targets: there are no "targets"')
        elif turn.language is None:
            gaps.append("negation: the language is not English, Chinese or Vietnamese")
        gaps += (_UNASKED.get(role, role) for role in sorted(self._needed - self._options.scorers))
        number = turn.number if turn.case.follow_ups else None
        done = set(self._options.ignored)
        for mutant in (*(Mutant("target", t) for t in turn.targets), *mutants_of(turn, others)):
            try:
                fix = None if mutant.kind in done else self._try(mutant)
            except FatalError:
                raise
            except Exception as error:
                self._found.holes.append(Hole(ERROR, mutant.text, describe(error), number))
                return
            if fix:
                self._found.holes.append(Hole(mutant.kind, mutant.text, fix, number))
                done.add(mutant.kind)

    def _try(self, mutant: Mutant) -> str | None:
        """The fix, if the answer shows a hole. A model is asked only if cheaper checks pass it."""
        asked: set[str] = set()
        graded = self._grade(mutant.text, asked)
        for role in _UNASKED:
            if graded.status != "failed" and role in self._needed & self._options.scorers:
                asked.add(role)
                graded = self._grade(mutant.text, asked)
        passed = graded.status != "failed"
        if passed and asked != self._needed:
            return None
        if passed and graded.not_run:
            gap = "checks that need a model for this answer (--rules-only, --judge)"
            self._found.not_audited.append(gap)
            return None
        self._found.tried += 1
        is_right = mutant.kind == "target"
        return None if passed == is_right else fix_for(mutant, self._turn, graded)

    def _grade(self, text: str, scorers: set[str]) -> CaseResult:
        """The best that `text` could get, whatever the checks that need other scorers say."""
        case, run = self._turn.case, {id(c) for c in self._checks if set(c.needs) <= scorers}
        checks = [
            c if id(c) in run else _Granted(c, weight=unwrapped(c).weight) for c in case.checks
        ]
        answers = [text if t.number == self._turn.number else t.filler for t in self._turns]
        case = structs.replace(case, checks=tuple(checks))
        result = evaluate_answers(case, answers, self._context)
        if result.error is not None:
            raise (FatalError if result.fatal else CheckError)(result.error)
        return result

    def _looks_beyond_text(self, check: Check) -> bool:
        """Watch what a check reads of a reply. That works for a project's own checks too."""
        if isinstance(unwrapped(check), Grounded):
            return not any(passage.text for passage in self._turn.case.context)
        if check.needs or isinstance(unwrapped(check), MetricCheck):
            return False
        said = [Exchange(turn.prompt, _WatchedReply(turn.filler)) for turn in self._turns]
        scorers = HelperModels(self._context.helper)
        answer = Answer.of(self._turn.case, said[-1].reply, said, scorers)
        _WatchedReply.read.clear()
        with contextlib.suppress(Exception):  # If it reads only text, it will raise again.
            check(answer)
        return any(not name.startswith("_") for name in _WatchedReply.read - _MADE_UP)


class _WatchedReply(Reply, frozen=True):
    read: ClassVar[set[str]] = set()

    def __getattribute__(self, name: str) -> Any:
        _WatchedReply.read.add(name)
        return object.__getattribute__(self, name)


class _Granted(Check):
    """Takes the place of a check that is not run. It passes, and so counts towards `min_score`."""

    key = "granted"

    check: Check

    @property
    def needs(self) -> tuple[str, ...]:
        return self.check.needs

    @property
    def hard(self) -> bool:
        return self.check.hard

    def asks_judge(self, answer: Answer) -> bool:
        return False

    def evaluate(self, answer: Answer) -> bool:
        return True
