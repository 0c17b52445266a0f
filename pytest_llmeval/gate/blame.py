"""How a result differs from its baseline entry: its answer, its failures, and what led to them."""

import re
from collections import Counter

from pytest_llmeval.core.masking import mask_private
from pytest_llmeval.core.result import CaseResult, CheckResult
from pytest_llmeval.gate.baseline import BaselineEntry, tools_of
from pytest_llmeval.gate.calls import differences
from pytest_llmeval.system.serial import well_formed
from pytest_llmeval.system.text import plural

ENGINE = "pytest-llmeval's engine"
PASSAGES = "retrieved passages"

_MOST_NAMED = 8
_MASK = re.compile(r"\[(?:key|email|card|iban|phone)\]")
_PARTS = {
    "prompt": "prompt",
    "system": "system prompt",
    "params": "parameters",
    "inputs": "vars, metadata or args",
    "model": "model",
    "routing": "routing",
    "checks": "checks",
    "scoring": "scoring model",
}


def masked_alike(now: str, then: str) -> tuple[str, str]:
    """Mask both answers if either is masked, so that only what has changed differs."""
    if _MASK.search(now) or _MASK.search(then):
        return mask_private((now, then))
    return now, then


def same_answer(result: CaseResult, before: BaselineEntry) -> bool:
    if result.output == before.output:
        return True
    now, then = masked_alike(well_formed(result.output), well_formed(before.output))
    return now == then


def new_failures(result: CaseResult, before: BaselineEntry) -> list[CheckResult]:
    """Find the checks that fail now, and did not before."""
    failed = {at: check for at, check in enumerate(result.checks) if not check.passed}
    labels, old = [check.label for check in failed.values()], list(before.failed_checks)
    if failed and any(map(_MASK.search, [*labels, *old])):
        # Two labels may be masked alike, and a secret is masked only where it is known.
        if before.failed_at and len(failed) < len(result.checks) and same_checks(result, before):
            return [check for at, check in failed.items() if at not in before.failed_at]
        labels, old = mask_private((labels, old))
    known, found = Counter(old), []
    for label, check in zip(labels, failed.values(), strict=True):
        known[label] -= 1
        if known[label] < 0:
            found.append(check)
    return found


def same_checks(result: CaseResult, before: BaselineEntry) -> bool:
    return result.fingerprint.checks == before.fingerprint.checks


def other_tools(result: CaseResult, before: BaselineEntry) -> bool:
    """Whether it called other tools. Their order does not count, since parallel calls have none."""
    return before.tools is not None and sorted(tools_of(result)) != sorted(before.tools)


def causes(result: CaseResult, before: BaselineEntry) -> list[str]:
    """What has changed since the baseline: the request's parts in words, and then the files."""
    in_calls = _in_calls(result, before, sure_only=False)
    parts = changed_parts(result, before)
    if any(words.startswith("model ") for words in in_calls):
        parts = [part for part in parts if part != "model"]
    files = _at_most(changed_files(result, before), "more file")
    return [*parts, *_at_most(in_calls, "more change"), *files]


def changed_parts(result: CaseResult, before: BaselineEntry) -> list[str]:
    now, then = result.fingerprint, before.fingerprint
    parts = [words for part, words in _PARTS.items() if getattr(now, part) != getattr(then, part)]
    # A baseline without the hash may be from before passages were read.
    if then.retrieved not in ("", now.retrieved):
        parts.append(PASSAGES)
    if before.predates_engine_of(result):
        parts.append(ENGINE)
    return parts


def calls_changed(result: CaseResult, before: BaselineEntry) -> bool:
    """Whether the application surely asks its model something else."""
    return bool(_in_calls(result, before, sure_only=True))


def _in_calls(result: CaseResult, before: BaselineEntry, *, sure_only: bool) -> list[str]:
    found = (d for d in differences(result, before.calls) if d.is_sure or not sure_only)
    words = dict.fromkeys(difference.words for difference in found)
    now, then = result.fingerprint, before.fingerprint
    if (now.prompt, now.inputs) != (then.prompt, then.inputs):
        words.pop("messages of call 1", None)  # That only follows from the case's own.
    if now.system != then.system:
        words.pop("system prompt of call 1", None)
    return list(words)


def changed_files(result: CaseResult, before: BaselineEntry) -> list[str]:
    now = result.fingerprint.files
    if not now or not before.files:  # One side names none, so none is known to differ.
        return []
    paths = {path for path, _ in now}
    deleted = {path for path, hashed in before.files if not hashed and path not in paths}
    return sorted(deleted.union(path for path, _ in set(now).difference(before.files)))


def _at_most(names: list[str], rest: str) -> list[str]:
    if len(names) <= _MOST_NAMED:
        return names
    return [*names[:_MOST_NAMED], plural(len(names) - _MOST_NAMED, rest)]


def drifted(result: CaseResult, before: BaselineEntry) -> bool:
    """Another answer of a greedy model, though nothing that the project controls has changed.

    The same answer with another verdict is no drift: then the code of a check has changed.
    Nor is there any between machines that round alike, unless our engine has changed.
    """
    if not (result.greedy and before.greedy) or same_answer(result, before):
        return False
    changed = causes(result, before)
    return changed == [ENGINE] if changed else not before.rounds_like(result)


def is_fixed_text(result: CaseResult) -> bool:
    """Whether asking again could only give the same answer."""
    return result.greedy or str(result.answered_model).partition(":")[0] in ("echo", "replay")


def is_sampled(result: CaseResult) -> bool:
    """Whether another run may give another answer by chance, for all that this one has seen."""
    if is_fixed_text(result):
        return False
    if result.replayed_calls and all(call.replayed for call in result.model_calls):
        return False
    if result.confirmations:
        first = (result.output, result.status == "passed")
        return any((sample.output, sample.passed) != first for sample in result.confirmations)
    return bool(result.model_calls) or not result.given
