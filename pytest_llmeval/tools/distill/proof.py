"""Whether the gain is real: the held-out cases, over-fitting, and copied answers."""

import re
from collections import Counter
from collections.abc import Iterator, Sequence
from statistics import fmean

from pytest_llmeval.checks.rules import Rule
from pytest_llmeval.checks.text import fold
from pytest_llmeval.core.case import Case
from pytest_llmeval.core.check import Answer, HelperModels
from pytest_llmeval.core.reply import Reply
from pytest_llmeval.core.result import CaseResult
from pytest_llmeval.core.statistics import difference_interval, sign_flip
from pytest_llmeval.tools.distill.summary import Gain, Proof

_ONE_TAIL = 0.025
_OVERFIT_GAP = 0.10
_RUN_OF_WORDS = 8
_MOST_OWNERS = 2
"""What more cases than this have in common is a rule of the task, and no case's answer."""
_WORD = re.compile(r"[\u3040-\u30ff\u3400-\u9fff]|[^\W\u3040-\u30ff\u3400-\u9fff]+")


def gain(original: Sequence[CaseResult], best: Sequence[CaseResult]) -> Gain | None:
    """Compare the best text with the original, case by case.

    The exact test has to agree with the interval, which is too narrow for a few cases.
    """
    after = {result.key: result.score or 0.0 for result in best}
    pairs = [(r.score or 0.0, after[r.key]) for r in original if r.key in after]
    changes = [round(new - old, 6) for old, new in pairs]
    change = difference_interval(changes)
    if change is None:
        return None
    verdict: Proof = "no proven gain"
    if change.low > 0 and sign_flip([-value for value in changes]) <= _ONE_TAIL:
        verdict = "proven gain"
    elif change.high < 0 and sign_flip(changes) <= _ONE_TAIL:
        verdict = "proven loss"
    return Gain(
        cases=len(pairs),
        original=fmean(old for old, _ in pairs),
        best=fmean(new for _, new in pairs),
        change=change,
        better=sum(value > 0 for value in changes),
        worse=sum(value < 0 for value in changes),
        verdict=verdict,
    )


def overfitted(training_gain: float, held_out: Gain | None) -> bool:
    """Whether less than half of the gain carries over, and what is lost is no trifle."""
    lost = training_gain - held_out.change.value if held_out else 0.0
    return lost > max(_OVERFIT_GAP, training_gain / 2)


def copied(
    original: str, best: str, cases: Sequence[Case], scorers: HelperModels
) -> dict[str, str]:
    """What `best` holds of a case's own prompt or answer, and `original` did not."""
    old, new = (f" {' '.join(_words(text))} " for text in (original, best))
    phrases = [dict(_phrases(case)) for case in cases]
    owners = Counter(phrase for own in phrases for phrase in own)
    owners.update(key for case in cases for key in {str(rule.matcher) for rule in _musts(case)})

    def finds(rule: Rule, case: Case, text: str) -> bool:
        return rule.matcher.fits(text, Answer(text, Reply(text), case, scorers))

    found = {}
    for case, own in zip(cases, phrases, strict=True):
        taken = [
            f'{what} "{phrase}"'
            for phrase, what in own.items()
            if owners[phrase] <= _MOST_OWNERS and f" {phrase} " in new and f" {phrase} " not in old
        ]
        taken += [
            f"answer {rule.matcher}"
            for rule in _musts(case)
            if owners[str(rule.matcher)] <= _MOST_OWNERS
            and finds(rule, case, best)
            and not finds(rule, case, original)
        ]
        if taken:
            found[case.id] = taken[0]
    return found


def _musts(case: Case) -> list[Rule]:
    return [check for check in case.checks if isinstance(check, Rule) and check.wanted]


def _words(text: str) -> list[str]:
    return _WORD.findall(fold(text))


def _phrases(case: Case) -> Iterator[tuple[str, str]]:
    texts = [(target, "answer", 1) for target in case.targets]
    texts += [(m.content, "prompt", 3) for m in case.messages if m.role == "user"]
    for text, what, fewest in texts:
        words = _words(text)
        if len(words) >= fewest and len("".join(words)) > 1:
            for start in range(max(1, len(words) - _RUN_OF_WORDS + 1)):
                yield " ".join(words[start : start + _RUN_OF_WORDS]), what
