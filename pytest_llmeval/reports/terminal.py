"""The summary at the end of a run, with the gate's findings and the verdict."""

import os
from collections import Counter
from collections.abc import Iterable, Iterator

from pytest_llmeval.core.run import Run
from pytest_llmeval.core.settings.models import LocalSettings
from pytest_llmeval.gate.compare import NAMED_IN_NOTES, Comparison
from pytest_llmeval.gate.verdict import answer_notes, metric_notes, preference_tally, replay_note
from pytest_llmeval.models.local.gguf.bindings import unused_gpu_advice
from pytest_llmeval.reports import sections
from pytest_llmeval.reports.blocks import Block, CaseList, Cell, Command, Table
from pytest_llmeval.reports.card import GOT_WORSE, card
from pytest_llmeval.reports.figures import Tally, is_replayed
from pytest_llmeval.reports.overview import Overview
from pytest_llmeval.reports.text import Line, excerpt, table, visible, visible_lines
from pytest_llmeval.system.text import listing, plural

_FEWEST_FOR_FIGURES = 10
"""With fewer cases, the cards say it all: there is no leaderboard, and no interval."""
_MOST_ROWS = 30
_MOST_CARDS = 10
_LONGEST_LABEL = 40


def summary(overview: Overview) -> Iterator[Line]:
    brief = all(model.attempted < _FEWEST_FOR_FIGURES for model in overview.models)
    yield from _drawn(_figures(overview, brief=brief), intervals=not brief)
    if overview.run.info.overridden:
        yield Line("The llmeval_model fixture is overridden, and wins over the model settings.")
    yield from warnings(overview)


def warnings(overview: Overview) -> list[Line]:
    run = overview.run
    notes = [f"{each}. These are not {each.wanted}'s results." for each in run.info.stand_ins]
    whys = Counter(each.why for r in run.results if not r.hard_failed for each in r.not_run)
    notes += [f"{plural(count, 'check')} not run, since {why}" for why, count in whys.items()]
    notes += [*answer_notes(run), *metric_notes(run, overview.comparison)]
    return [Line(visible(note), "warning") for note in notes]


def device_warnings(run: Run, settings: LocalSettings) -> Iterator[str]:
    """Warn of a GPU that local models left unused, and of answers that may not be reproducible."""
    layers = settings.n_gpu_layers
    if layers and any(result.device == "cpu" and not result.cached for result in run.results):
        asked = layers > 0 or bool(os.environ.get("LOCAL_N_GPU_LAYERS"))
        yield from filter(None, [unused_gpu_advice(asked=asked)])
    varying = (r for r in run.results if r.computation and r.computation.rounding == "")
    for model in sorted({f"{result.answered_model} on {result.device}" for result in varying}):
        yield (
            f"{model} rounds differently in batches of different sizes, so an answer may depend on"
            " the other cases that are selected."
        )


def _figures(overview: Overview, *, brief: bool) -> Iterator[Block]:
    models = overview.models
    if overview.rankings:
        yield from sections.leaderboard(overview)
    for model in models:
        yield Line(_model_line(model), "title")
        if tally := preference_tally(model.results):
            yield Line(f"no_worse_than: {tally}")
    if not (brief or overview.rankings):
        yield from sections.leaderboard(overview)
    if not brief:
        yield from sections.breakdowns(models)
        yield from (each for each in sections.by_check(models) if len(each.rows) > len(models))
    yield from sections.repeats(models)
    if not brief or any(model.account.is_notable for model in models):
        yield from sections.costs(models)
    yield from sections.metrics(overview)
    if len(models) == 1:
        yield from sections.confusions(overview.run.results, most_labels=8)


def _model_line(model: Tally) -> str:
    answered = [result for result in model.results if result.answered_model is not None]
    sources = sorted({" on ".join(filter(None, (r.answered_model, r.device))) for r in answered})
    who = f"{model.name} ({listing(sources)})" if sources else model.name
    if len(sources) == 1 and sources[0].partition(" on ")[0] == model.name:
        who = sources[0]
    cached = sum(result.lookup_ms is not None for result in answered)
    replayed = sum(is_replayed(result) and result.lookup_ms is None for result in answered)
    line = f"{who}: {len(answered) - cached - replayed:,} fresh, {cached:,} from the cache"
    return f"{line}, {replayed:,} replayed" if replayed else line


def conclusion(overview: Overview, *, cards_shown: bool = False) -> Iterator[Line]:
    """Render the verdict. With `cards_shown`, pytest has already explained each failure."""
    info, comparison, verdict = overview.run.info, overview.comparison, overview.verdict
    if replayed := replay_note(overview.run):
        yield Line(replayed)
    yield from (Line(visible(note), "warning") for note in verdict.notes)
    if not info.completed:
        cause = f" ({info.stopped_by.strip()})" if info.stopped_by else ""
        reported = f"{len(overview.run.results)} of {plural(info.selected, 'case')} reported"
        yield Line(visible_lines(f"INCOMPLETE: {reported}{cause}"), "bad")
    yield from (Line(visible_lines(problem), "bad") for problem in info.problems)
    worse = [case for case in overview.blamed if case.change and case.change.change in GOT_WORSE]
    unexplained = [case for case in worse if not (cards_shown and case.fails_the_run)]
    yield from (Line(card(case.result, case.change)) for case in unexplained[:_MOST_CARDS])
    if comparison is not None:
        yield from gate_summary(comparison)
    reasons = [reason for reason in verdict.reasons if reason not in info.problems]
    if reasons and info.completed and (comparison is None or comparison.passed):
        yield Line(visible(f"{verdict.title.upper()}: {'; '.join(reasons)}"), "bad")


def gate_summary(comparison: Comparison) -> Iterator[Line]:
    in_notes = {change.heading for change in NAMED_IN_NOTES}
    blocks = [
        *(b for b in sections.changes(comparison) if getattr(b, "title", "") not in in_notes),
        *(Line(note, "warning") for note in comparison.notes),
        *sections.next_steps(comparison),
    ]
    yield from _drawn(blocks, intervals=comparison.compared >= _FEWEST_FOR_FIGURES)
    against = f"against baseline {comparison.baseline}"
    also = f", with {', '.join(comparison.to_review)}" if comparison.to_review else ""
    if comparison.passed:
        compared = plural(comparison.compared, "case")
        yield Line(visible(f"Gate passed {against}: {compared} compared{also}"), "good")
    else:
        reasons = listing(comparison.reasons, 4, "; ")
        yield Line(visible(f"GATE FAILED {against}: {reasons}{also}"), "bad")


def _drawn(blocks: Iterable[Block], *, intervals: bool) -> Iterator[Line]:
    """Draw blocks, with a blank line before each table. Small print is left to the files."""
    for place, block in enumerate(blocks):
        match block:
            case Table():
                if place:
                    yield Line("")
                yield from map(Line, _table(block, intervals=intervals))
            case CaseList(title, names):
                yield Line(visible(f"{title} ({len(names):,}): {listing(names)}"))
            case Command(purpose, text):
                yield Line(f"{purpose + ':':<25} {visible(text)}")
            case Line(text, tone) if tone != "quiet":
                yield Line(visible(text), tone)


def _table(block: Table, *, intervals: bool) -> Iterator[str]:
    def text(cell: Cell) -> str:
        if cell.is_name and block.title:  # A label may be a whole answer.
            return excerpt(cell.text, _LONGEST_LABEL)
        return f"{cell.text} ({cell.interval})" if intervals and cell.interval else cell.text

    if block.title:
        yield visible(block.title)
    rows = [block.header_with_intervals() if intervals else block.header, *block.rows[:_MOST_ROWS]]
    yield from table([list(map(text, row)) for row in rows], block.text_columns)
    if len(block.rows) > _MOST_ROWS:
        yield f"... and {len(block.rows) - _MOST_ROWS:,} more, in report.html"
