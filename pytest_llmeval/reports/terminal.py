"""The summary at the end of a run, with the gate's findings and the verdict."""

from collections import Counter
from collections.abc import Iterable, Iterator

from pytest_llmeval.gate.compare import NAMED_IN_NOTES, Comparison
from pytest_llmeval.gate.decision import CaseChange
from pytest_llmeval.gate.verdict import answer_notes, metric_notes, preference_tally, replay_note
from pytest_llmeval.reports import sections
from pytest_llmeval.reports.account import is_replayed
from pytest_llmeval.reports.blame import GOT_WORSE
from pytest_llmeval.reports.blocks import Block, CaseList, Cell, Command, Table
from pytest_llmeval.reports.card import blame
from pytest_llmeval.reports.overview import Overview
from pytest_llmeval.reports.tally import ModelOverview
from pytest_llmeval.reports.text import Line, excerpt, table, visible, visible_lines
from pytest_llmeval.system.text import listing, plural

FEWEST_FOR_FIGURES = 10
"""With fewer cases, the cards say it all: there is no leaderboard, and no interval."""
_MOST_ROWS = 30
_MOST_BLAMED = 10
_LONGEST_NAME = 40


def summary(overview: Overview) -> Iterator[Line]:
    run, models = overview.run, overview.models
    brief = all(model.tally.attempted < FEWEST_FOR_FIGURES for model in models)
    yield from _drawn(_figures(overview, brief=brief), intervals=not brief)
    if run.info.overridden:
        yield Line("The llmeval_model fixture is overridden, and wins over the model settings.")
    for stand_in in run.info.stand_ins:
        yield Line(visible(f"{stand_in}. These are not {stand_in.wanted}'s results."), "warning")
    whys = Counter(each.why for r in run.results if not r.hard_failed for each in r.not_run)
    for why, count in whys.items():
        yield Line(f"{plural(count, 'check')} not run, since {why}", "warning")
    notes = [*answer_notes(run), *metric_notes(run, overview.comparison)]
    yield from (Line(visible(note), "warning") for note in notes)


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
        yield from sections.breakdowns(models, ("suite", "category", "difficulty", "field"))
        yield from (
            checks for checks in sections.by_check(models) if len(checks.rows) > len(models)
        )
    yield from sections.repeats(models)
    if not brief or any(model.account.is_notable for model in models):
        yield from sections.costs(models)
    yield from sections.metrics(overview)
    if len(models) == 1:
        yield from sections.matrices(models, most_labels=8)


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
    if comparison is not None:
        yield from gate_summary(comparison, cards_shown=cards_shown)
    reasons = [reason for reason in verdict.reasons if reason not in info.problems]
    if reasons and info.completed and (comparison is None or comparison.passed):
        yield Line(visible(f"{verdict.title.upper()}: {'; '.join(reasons)}"), "bad")


def gate_summary(comparison: Comparison, *, cards_shown: bool = False) -> Iterator[Line]:
    """Write the gate's findings. With `cards_shown`, pytest has explained each failing case."""
    worse = [c for c in comparison.cases if c.change in GOT_WORSE and c.output_before is not None]
    unexplained = [case for case in worse if not (cards_shown and case.blocking)]
    for case in unexplained[:_MOST_BLAMED]:
        yield from map(Line, _blame(case))
    in_notes = {change.heading for change in NAMED_IN_NOTES}
    blocks = [
        *(b for b in sections.changes(comparison) if getattr(b, "title", "") not in in_notes),
        *(Line(note, "warning") for note in comparison.notes),
        *sections.next_steps(comparison),
    ]
    yield from _drawn(blocks, intervals=comparison.compared >= FEWEST_FOR_FIGURES)
    yield Line(visible(_gate_line(comparison)), "good" if comparison.passed else "bad")


def _gate_line(comparison: Comparison) -> str:
    against = f"against baseline {comparison.baseline}"
    also = f", with {', '.join(comparison.to_review)}" if comparison.to_review else ""
    if not comparison.passed:
        return f"GATE FAILED {against}: {listing(comparison.reasons, 4, '; ')}{also}"
    return f"Gate passed {against}: {plural(comparison.compared, 'case')} compared{also}"


def _model_line(model: ModelOverview) -> str:
    answered = [result for result in model.results if result.answered_model is not None]
    sources = sorted(
        {
            f"{r.answered_model} on {r.device}" if r.device else str(r.answered_model)
            for r in answered
        }
    )
    who = f"{model.name} ({listing(sources)})" if sources else model.name
    if len(sources) == 1 and sources[0].partition(" on ")[0] == model.name:
        who = sources[0]
    cached = sum(result.lookup_ms is not None for result in answered)
    replayed = sum(is_replayed(result) and result.lookup_ms is None for result in answered)
    line = f"{who}: {len(answered) - cached - replayed:,} fresh, {cached:,} from the cache"
    return f"{line}, {replayed:,} replayed" if replayed else line


def _blame(case: CaseChange) -> Iterator[str]:
    place = f"{case.file}:{case.line}" if case.line else case.file
    yield visible(f"{place}: {case.id}   ({case.model}, {case.change.heading})")
    yield f"  answer   {excerpt(case.output or '', 300)}"
    yield from blame(case.output_before or "", case.output or "")
    if case.flipped:
        yield f"  flipped  {excerpt(', '.join(case.flipped), 300)}"
    yield visible(f"  changed since: {', '.join(case.changed) or 'nothing'}")


def _drawn(blocks: Iterable[Block], *, intervals: bool) -> Iterator[Line]:
    """Draw blocks, with a blank line before each table. Small print is left to the files."""
    for place, block in enumerate(blocks):
        match block:
            case Table():
                yield from [Line("")] if place else []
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
            return excerpt(cell.text, _LONGEST_NAME)
        return f"{cell.text} ({cell.interval})" if intervals and cell.interval else cell.text

    if block.title:
        yield visible(block.title)
    rows = [block.header_with_intervals() if intervals else block.header, *block.rows[:_MOST_ROWS]]
    yield from table([list(map(text, row)) for row in rows], block.text_columns)
    if len(block.rows) > _MOST_ROWS:
        yield f"... and {len(block.rows) - _MOST_ROWS:,} more, in report.html"
