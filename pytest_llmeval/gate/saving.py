"""What a save makes of a baseline. It rewrites only the entries that have changed."""

from collections.abc import Iterator, Mapping

from msgspec import Struct, structs

from pytest_llmeval.core.masking import mask_private
from pytest_llmeval.core.reply import FileHashes
from pytest_llmeval.core.result import CaseResult, Key, Prediction
from pytest_llmeval.core.run import Run
from pytest_llmeval.errors import StoredFileError
from pytest_llmeval.gate.baseline import (
    PROMPT_EXCERPT,
    Baseline,
    BaselineEntry,
    SavedMetric,
    case_name,
    excerpt,
    with_files,
)
from pytest_llmeval.gate.blame import (
    PASSAGES,
    calls_changed,
    changed_parts,
    is_sampled,
    new_failures,
    other_tools,
    same_answer,
)
from pytest_llmeval.gate.compare import compare
from pytest_llmeval.gate.config import GateConfig
from pytest_llmeval.gate.matching import RemovedCases
from pytest_llmeval.system.text import listing

_NO_BASELINE = Baseline([], [])
_MASKED_TOGETHER = 100
_PAST_THE_EXCERPT = 200
"""So much more of a prompt is masked, or the cut could leave half of a card's number."""


class Update(Struct, frozen=True):
    old: Baseline
    new: Baseline
    written: list[BaselineEntry]
    """The entries of `new` that are not those of `old`."""
    kept_other_answers: bool
    """Whether a sampled case has kept an answer that it did not give in this run."""

    def notes(self) -> Iterator[str]:
        """Say, by name, what the baseline has lost, and what it holds as flaky."""
        old, new = self.old, self.new
        gone, added = sorted(old.models - new.models), sorted(new.models - old.models)
        if gone and added:
            yield f"Replaced the entries of {listing(gone)} with those of {listing(added)}"
        elif gone:
            yield f"Dropped the entries of {listing(gone)}"
        if dropped := self._dropped(gone):
            yield f"Dropped ({len(dropped):,}): {self._names(dropped)}"
        if flaky := [entry for entry in self.written if entry.status == "flaky"]:
            yield f"Saved as flaky ({len(flaky):,}), and held to passing: {self._names(flaky)}"

    def _dropped(self, gone_models: list[str]) -> list[BaselineEntry]:
        """Leave out those that were renamed, and those that only went with their model."""
        keys = {entry.key for entry in self.new.cases}
        missing = [entry for entry in self.old.cases if entry.key not in keys]
        if not missing:
            return []
        names = {entry.key[:2] for entry in self.new.cases}
        old_names = {entry.key[:2] for entry in self.old.cases}
        renamed = {e.fingerprint.content for e in self.written if e.key[:2] not in old_names}

        def is_accounted_for(entry: BaselineEntry) -> bool:
            if entry.key[:2] in names:
                return entry.model in gone_models
            return entry.fingerprint.content in renamed

        return [entry for entry in missing if not is_accounted_for(entry)]

    def _names(self, entries: list[BaselineEntry]) -> str:
        several = len(self.old.models) > 1 or len(self.new.models) > 1
        return listing([case_name(entry.key, several) for entry in entries], 20)


def save(name: str, run: Run, config: GateConfig) -> Update:
    if not run.info.completed:
        raise StoredFileError("the run is incomplete")
    if errors := sum(result.status == "error" for result in run.results):
        raise StoredFileError(f"{errors} of the cases ended in an error")
    if not any(result.checked for result in run.results):
        raise StoredFileError("no case was checked")
    with config.baselines.locked(name):
        old = config.baselines.existing(name) or _NO_BASELINE
        if old.cases:
            old.refuse_stand_ins(run.info.stand_ins, name, "saved over")
        # Under replay a new recording is the only answer, so its entry must follow it.
        update = _update(old, run, config, keep_sampled=config.settings.calls == "live")
        if update.kept_other_answers and _would_not_accept(update.new, run, config):
            update = _update(old, run, config, keep_sampled=False)
        config.baselines.write(name, update.new, update.written)
    return update


def _would_not_accept(baseline: Baseline, run: Run, config: GateConfig) -> bool:
    """Whether the run differs from the answers that were kept by more than chance."""
    found = compare(run, baseline, "", config.project, config.settings, config.measure)
    return (
        any(shift.failed for shift in found.shifts)
        or any(trend.failed for trend in found.metrics)
        or any(cost.failed or cost.rose_by_over(1.0) for cost in found.costs)
    )


def _update(old: Baseline, run: Run, config: GateConfig, *, keep_sampled: bool) -> Update:
    fresh = Baseline.of(run)
    results = {result.key: result for result in run.results}
    entries = {entry.key: entry for entry in old.cases}
    unselected = _unselected(old, run, config)
    kept, kept_other, written = [], [], []
    for entry in fresh.cases:
        result, before = results[entry.key], entries.get(entry.key)
        if before and structs.replace(entry, files=before.files) == before:
            kept.append(before)
        elif not before or not _same_request(result, entry, before):
            written.append(entry)
        elif _same_outcome(result, entry, before):
            kept.append(before)
        elif keep_sampled and _differs_by_chance(result, entry, before):
            kept_other.append(before)
        elif keep_sampled and _turned_out_flaky(result, entry, before):
            # Two branches that both find this out then make the same edit, which git merges.
            written.append(structs.replace(before, status="flaky"))
        else:
            written.append(entry)
    written = _masked(written, results)
    unselected = [mask_private(entry) if entry.is_migrated else entry for entry in unselected]
    cases = sorted([*kept, *kept_other, *written, *unselected], key=lambda entry: entry.key)
    local_models = {*fresh.local_models, *(old.local_models if unselected else ())}
    new = Baseline(
        sorted(local_models),
        with_files(cases, _files(fresh, unselected)),
        _metrics(old, fresh, cases, [*unselected, *kept_other], written),
    )
    return Update(old, new, written, bool(kept_other))


def _same_request(result: CaseResult, entry: BaselineEntry, before: BaselineEntry) -> bool:
    """Whether the case is asked and checked as it was, and its entry lacks nothing."""
    if _shape(entry) != _shape(before) or (entry.rounding and not before.rounding):
        return False
    parts = set(changed_parts(result, before)) - {PASSAGES}
    if result.goal is not None and entry.fingerprint.content == before.fingerprint.content:
        parts.discard("prompt")  # A simulated user's words are part of what came of the case.
    return not parts and not calls_changed(result, before)


def _shape(entry: BaselineEntry) -> tuple[object, ...]:
    is_known = (entry.tools is not None, entry.usage is not None, entry.cost is not None)
    has = (bool(entry.calls), bool(entry.predictions), bool(entry.replies), entry.measures.keys())
    return (entry.file, entry.xfail is None, entry.given, entry.greedy, is_known, has)


def _same_outcome(result: CaseResult, entry: BaselineEntry, before: BaselineEntry) -> bool:
    def figures(own: BaselineEntry) -> tuple[object, ...]:
        marks = (own.missed, own.metric_score, own.measures, own.fingerprint.retrieved)
        return (own.status, own.score, own.usage, own.cost, own.xfail, marks)

    if figures(entry) != figures(before) or not _same_failures(result, entry, before):
        return False
    said, said_before = (entry.replies, entry.predictions), (before.replies, before.predictions)
    if said != said_before and mask_private(said) != said_before:
        return False
    return same_answer(result, before) and not other_tools(result, before)


def _differs_by_chance(result: CaseResult, entry: BaselineEntry, before: BaselineEntry) -> bool:
    """Whether a sampled case has only drawn another answer with the same verdict."""
    is_missed = entry.missed and not result.flaky
    if (entry.can_pass, is_missed, entry.xfail) != (before.can_pass, before.missed, before.xfail):
        return False
    if not entry.can_pass and not _same_failures(result, entry, before):
        return False
    if same_answer(result, before) and other_tools(result, before):
        return False
    return is_sampled(result)


def _turned_out_flaky(result: CaseResult, entry: BaselineEntry, before: BaselineEntry) -> bool:
    if (before.status, entry.status) != ("failed", "flaky") or entry.xfail != before.xfail:
        return False
    return _same_failures(result, entry, before)


def _same_failures(result: CaseResult, entry: BaselineEntry, before: BaselineEntry) -> bool:
    same_number = len(entry.failed_checks) == len(before.failed_checks)
    return same_number and not new_failures(result, before)


def _masked(entries: list[BaselineEntry], results: Mapping[Key, CaseResult]) -> list[BaselineEntry]:
    """A baseline is committed, so it holds no secret and no personal data."""
    masked: list[BaselineEntry] = []
    for start in range(0, len(entries), _MASKED_TOGETHER):
        batch = entries[start : start + _MASKED_TOGETHER]
        prompts = [results[e.key].prompt[: PROMPT_EXCERPT + _PAST_THE_EXCERPT] for e in batch]
        # Most hold nothing to mask, and one search of them all is much faster than one of each.
        together = "\n".join([*prompts, *(text for entry in batch for text in _texts(entry))])
        is_clean = mask_private(together) == together
        masked += batch if is_clean else map(_masked_entry, batch, prompts)
    return masked


def _texts(entry: BaselineEntry) -> tuple[str, ...]:
    labels = (label for each in entry.predictions for label in (each.expected, each.given))
    return (entry.output, entry.xfail or "", *entry.failed_checks, *entry.replies, *labels)


def _masked_entry(entry: BaselineEntry, prompt: str) -> BaselineEntry:
    hidden = mask_private(structs.replace(entry, prompt=prompt, files=()))
    predictions = tuple(map(_still_wrong, entry.predictions, hidden.predictions))
    return structs.replace(hidden, prompt=excerpt(hidden.prompt), predictions=predictions)


def _still_wrong(plain: Prediction, masked: Prediction) -> Prediction:
    if plain.given != plain.expected and masked.given == masked.expected:
        return structs.replace(masked, given=f"another {masked.given}")
    return masked


def _unselected(old: Baseline, run: Run, config: GateConfig) -> list[BaselineEntry]:
    removed = RemovedCases(run, config.project, old.cases)
    ran = {result.key for result in run.results}
    left = {
        key: entry
        for key, entry in old.entries_for(run.models, run.results).items()
        if key not in ran and not removed.is_removed(key, entry.file)
    }
    for (_, _, model), entry in left.items():
        if model != entry.model:
            raise StoredFileError(
                f"it is of {entry.model}, and {model} ran only some of its cases."
                " Run them all, or save under another name"
            )
    return list(left.values())


def _files(fresh: Baseline, unselected: list[BaselineEntry]) -> FileHashes:
    """The hashes that this run saw, and the old ones of files that only other cases may use."""
    seen = {pair for files in {entry.files for entry in fresh.cases} for pair in files}
    old = unselected[0].files if unselected else ()
    outdated = {path for path, _ in seen} | {path for path, hashed in old if not hashed}
    return tuple(sorted(seen.union(pair for pair in old if pair[0] not in outdated)))


def _metrics(
    old: Baseline,
    fresh: Baseline,
    cases: list[BaselineEntry],
    of_other_runs: list[BaselineEntry],
    written: list[BaselineEntry],
) -> list[SavedMetric]:
    """A suite that holds answers of other runs keeps its values while it keeps all its entries."""
    if not old.metrics and not fresh.metrics:
        return []
    keys = {entry.key for entry in cases}
    dropped = [entry for entry in old.cases if entry.key not in keys]
    mixed = {entry.scope for entry in of_other_runs}
    untouched = mixed - {entry.scope for entry in [*written, *dropped]}
    values = {m.key: m.value for m in old.metrics if m.scope in untouched and not m.stale}
    not_run = mixed - {entry.scope for entry in fresh.cases}
    metrics = [metric for metric in fresh.metrics if metric.scope not in not_run]
    metrics += [metric for metric in old.metrics if metric.scope in not_run]
    for place, metric in enumerate(metrics):
        if metric.key in values:
            metrics[place] = structs.replace(metric, value=values[metric.key], stale=False)
        elif metric.scope in not_run:
            metrics[place] = structs.replace(metric, value=None, stale=True)
    return sorted(metrics, key=lambda metric: metric.key)
