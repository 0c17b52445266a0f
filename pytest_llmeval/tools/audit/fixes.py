"""The check that would close a hole. A matcher is named only if it has been tried."""

from __future__ import annotations

import json
import re
from collections.abc import Iterator

from pytest_llmeval.checks.text import fold, has_phrase
from pytest_llmeval.core.result import CaseResult
from pytest_llmeval.tools.audit.language import content_words, key_words
from pytest_llmeval.tools.audit.mutants import Mutant
from pytest_llmeval.tools.audit.turns import Turn

_DENIALS = ("not", "不是", "没有", "不会", "不在", "không")
_DECLINING = ("can't help", "do not know", "无法", "不知道", "không thể", "không biết")
_WORD = re.compile(r"[\u4e00-\u9fff]{1,2}|\w+(?:['’.,@-]\w+)*")


def fix_for(mutant: Mutant, turn: Turn, graded: CaseResult) -> str:
    if mutant.kind == "empty":
        return 'remove "allow_empty", or add a "must"'
    if missed := [check.label for check in graded.checks if not check.passed]:
        return f'raise "min_score" above {graded.score:g}: it outweighs {", ".join(missed)}'
    text, targets = fold(mutant.text), [fold(target) for target in turn.targets]
    for key, phrase in _candidates(mutant, turn):
        wanted, folded = key == "must", fold(phrase)
        if has_phrase(text, folded) != wanted and all(
            has_phrase(target, folded) == wanted for target in targets
        ):
            # Under min_score, one more check could be outweighed too.
            if turn.case.min_score is not None and not wanted:
                key = "hard_fail"
            fix = f"add {key}: [{json.dumps(phrase, ensure_ascii=False)}]"
            if turn.case.min_score is not None and wanted:
                return f'{fix}, with a weight that "min_score" cannot spare'
            return f"{fix}, or agrees: true" if mutant.kind == "negated" else fix
    if mutant.kind in ("negated", "number"):
        return "add agrees: true"
    return 'add a "must" for what only a right answer says'


def fix_for_target(turn: Turn, graded: CaseResult) -> str:
    missed = "; ".join(f"{c.name} {c.detail}" for c in graded.checks if not c.passed)
    fix = f"mend the target or the check: {missed}"
    if len(turn.targets) > 1 and any(" " in t and t[0].islower() for t in turn.targets[1:]):
        return f"{fix}. If a comma has split one target in two, put quotes around it"
    return fix


def _candidates(mutant: Mutant, turn: Turn) -> Iterator[tuple[str, str]]:
    if mutant.kind == "negated":
        yield from (("must_not", word) for word in _DENIALS)
    if mutant.lost:
        yield "must", mutant.lost
    for target in turn.targets[:1]:
        key = key_words(target, turn.prompt)
        words = [word for word in _WORD.findall(target) if content_words(word) & key]
        # Numbers and names are what a right answer is least likely to put another way.
        words.sort(key=lambda word: (not word[0].isdigit(), not word[0].isupper(), -len(word)))
        yield from (("must", word) for word in words)
    if mutant.kind == "refusal":
        yield from (("must_not", phrase) for phrase in _DECLINING)
    if mutant.kind in ("echo", "other", "negated"):
        words = [word for word in _WORD.findall(mutant.text) if content_words(word)]
        if mutant.kind == "echo":
            words = [" ".join(mutant.text.split()[:4])[:40], *words]
        yield from (("must_not", word) for word in words if fold(word))
