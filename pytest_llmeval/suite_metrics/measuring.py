"""Suite metrics: each reply is measured in its test, and the results are summed up at the end.

The sum depends on the results alone, so order and workers cannot matter.
"""

import math
from collections.abc import Callable, Iterator, Sequence
from typing import Any

from msgspec import structs

from pytest_llmeval.checks.text import fold
from pytest_llmeval.core.case import Case
from pytest_llmeval.core.check import Answer, HelperModels, ReplyMeasure
from pytest_llmeval.core.masking import mask_private
from pytest_llmeval.core.model import Model
from pytest_llmeval.core.registry import Registry, SuiteResults, users_names
from pytest_llmeval.core.reply import Reply
from pytest_llmeval.core.result import CaseResult, CheckResult, Prediction, reaches, weighted_mean
from pytest_llmeval.core.run import MetricSpec, MetricValue, Run
from pytest_llmeval.errors import CheckError, describe


def logprob_probes(case: Case) -> dict[str, ReplyMeasure]:
    return {name: p for name, p in case.probes.items() if getattr(p, "needs_logprobs", False)}


def record_measures(result: CaseResult, answer: Answer, author: Model) -> None:
    """Measure each turn's reply, or the conversation, for each of the suite's metrics."""
    replies = list(_replies(answer, author))
    for name, measure in answer.case.probes.items():
        result.measures[name] = tuple(_numbers(name, [measure(reply) for reply in replies]))
    predictions: list[Prediction] = []
    for title, measure_case in answer.case.case_probes.items():
        found = list(measure_case(answer))
        predictions += (_masked(each, answer) for each in found if isinstance(each, Prediction))
        values = [each for each in found if not isinstance(each, Prediction)]
        if values:
            result.measures[title] = tuple(_numbers(title, values))
    result.predictions = tuple(dict.fromkeys(predictions))  # Several metrics may read one field.


def _masked(prediction: Prediction, answer: Answer) -> Prediction:
    """Hide a wrong label that holds a key or personal data. No mask knows it in lower case."""
    if prediction.given == prediction.expected:
        return prediction
    masked = mask_private(answer.text)
    if masked == answer.text or prediction.given in fold(masked):
        return prediction
    return structs.replace(prediction, given="[masked]")


def with_metric_checks(result: CaseResult, case: Case) -> CaseResult:
    """Give a result its own marks from the suite's metrics, and its score if no check has."""
    if not result.checked or not (result.predictions or case.judged_by):
        return result
    checks = [_by_measure(spec, result.measures.get(spec.title, ())) for spec in case.judged_by]
    checks.append(_by_label(result.predictions))
    result = structs.replace(result, metric_checks=tuple(filter(None, checks)))
    if result.scored_by_metrics:
        result.score = round(weighted_mean(result.metric_checks) or 0.0, 6)
    return result


def _by_label(predictions: Sequence[Prediction]) -> CheckResult | None:
    """Mark the label that is the whole answer. One in a field has its `json` check already."""
    own = [each for each in predictions if each.field is None]
    if not own:
        return None
    wrong = [each for each in own if each.given != each.expected]
    detail = f'"{own[0].expected}", as expected'
    if wrong:
        detail = f'expected "{wrong[0].expected}", got "{wrong[0].given}"'
    return CheckResult("label", not wrong, 1 - len(wrong) / len(own), detail)


def _by_measure(spec: MetricSpec, values: Sequence[float]) -> CheckResult | None:
    """A case misses if it is on the wrong side of the metric's limit, or with none, scores 0."""
    if not values:
        return None
    value = math.fsum(values) / len(values)
    score = round(value if spec.better == "higher" else 1 - value, 6)
    passed, detail = score > 0, f"{value:.2f}"
    if spec.better == "higher" and spec.min is not None:
        passed = reaches(value, spec.min)
        detail += f" {'≥' if passed else '<'} {spec.min:g}"
    elif spec.better == "lower" and spec.max is not None:
        passed = reaches(spec.max, value)
        detail += f" {'≤' if passed else '>'} {spec.max:g}"
    return CheckResult(spec.title, passed, score, detail)


def _replies(answer: Answer, author: Model) -> Iterator[Answer]:
    """Give each turn's answer, with the log-probabilities of `perplexity_model` or the author."""
    for turn in range(1, len(answer.exchanges) + 1):
        own = answer.at_turn(turn, answer.case.targets)
        if logprob_probes(answer.case):
            asked = structs.replace(own.case.request, messages=own.reply.sent or own.case.messages)
            reader = answer.scorers.peek("perplexity")
            # The reader is given the bare text, so that it cannot pass on the author's figures.
            model, reply = (reader, Reply(own.reply.text)) if reader else (author, own.reply)
            found = model.logprobs(asked, reply) if model.supports_logprobs else None
            logprobs = None if found is None else tuple(found)
            own = structs.replace(own, reply=structs.replace(own.reply, logprobs=logprobs))
        yield own


def _numbers(name: str, values: Sequence[object]) -> Iterator[float]:
    """Round a metric's values, and leave out `None`. Anything else is an error."""
    for value in values:
        if value is None:
            continue
        if not hasattr(value, "__float__") or not math.isfinite(float(value)):
            raise CheckError(f'the metric "{name}" gave {value!r:.80}, not a number or None')
        yield round(float(value), 6)


def metric_values(run: Run, registry: Registry, helper: Callable[[str], Any]) -> list[MetricValue]:
    """Give each metric's value for each model. One that raises is noted in `run.info.problems`."""
    values = []
    for spec, results, partial in _to_measure(run):
        suite = SuiteResults(spec, results, HelperModels(helper))
        if not suite.answered:
            continue
        try:
            value, count = _summarize(suite, registry)
        except Exception as error:  # It may be the user's own function.
            place = f"{spec.file}:{spec.line}"
            run.info.problems.append(f'{place}: "{spec.name}" failed: {describe(error)}')
        else:
            values.append(MetricValue(spec, results[0].model, value, count, partial))
    return values


def _to_measure(run: Run) -> Iterator[tuple[MetricSpec, list[CaseResult], bool]]:
    """Give each metric with each model's results, and whether those are only part of its suite."""
    info = run.info
    suites: dict[tuple[str, str], list[CaseResult]] = {(g.suite, g.file): [] for g in info.goals}
    for result in run.results:
        suites.get((result.suite, result.collected_file), []).append(result)
    unselected = {suite for suite, _ in info.unselected}
    for (suite, file), every in suites.items():
        cases = len({result.id for result in every})
        for model in sorted({result.model for result in every}):
            own = [result for result in every if result.model == model]
            is_whole = len(own) == cases and all(result.status != "error" for result in own)
            partial = not info.completed or suite in unselected or not is_whole
            for spec in info.goals:
                if (spec.suite, spec.file) == (suite, file):
                    yield spec, own, partial


def _summarize(suite: SuiteResults, registry: Registry) -> tuple[float | None, int]:
    spec, kind = suite.spec, registry.suite_metrics.get(suite.spec.name)
    summarize = kind.summarize if kind and spec.summary != "mean" else None
    if spec.summary == "own" and spec.name not in users_names(registry, "suite metric"):
        raise CheckError("no conftest.py or plugin registers it here")
    value, count = (summarize or _mean_of_measures)(suite)
    return next(_numbers(spec.name, [value]), None), count


def _mean_of_measures(suite: SuiteResults) -> tuple[float | None, int]:
    values = [value for r in suite.answered for value in r.measures.get(suite.spec.title, ())]
    return math.fsum(values) / len(values) if values else None, len(values)
