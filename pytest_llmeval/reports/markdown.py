"""The Markdown files: `report.md`, which fits a pull-request comment, and the transcripts.

A user's text is set as code, since backslashes would not stop GitHub from making links of it.
"""

import itertools
import re
from collections.abc import Iterator, Sequence
from typing import NamedTuple

from pytest_llmeval.core.reply import Passage
from pytest_llmeval.core.result import KNOWLEDGE_TAG, CaseResult
from pytest_llmeval.core.run import Run
from pytest_llmeval.gate.changes import CaseChange, Change
from pytest_llmeval.gate.compare import Comparison
from pytest_llmeval.reports import text
from pytest_llmeval.reports.card import complaints
from pytest_llmeval.reports.confusion import confusions
from pytest_llmeval.reports.diff import marked_diff
from pytest_llmeval.reports.html import template
from pytest_llmeval.reports.overview import ModelOverview, Overview, metric_rows
from pytest_llmeval.reports.tally import Tally
from pytest_llmeval.reports.terminal import CHANGE_TITLES, SHIFTS_NOTE, has_several_models
from pytest_llmeval.reports.text import excerpt, visible, visible_lines
from pytest_llmeval.system.text import listing, plural

_PLAIN_WORD = re.compile(r"=|\(?[+-]?[^\W_]+(?:(?:['_-]|(?<=\d)[.,](?=\d))[^\W_]+)*%?\)?[,.:;]?")
_LIST_MARKER = re.compile(r"\A(\d+)([.)])(?= |\Z)")

MOST_BYTES = 65_000

_ROW_LIMITS = (20, 10, 5, 2, 1)
_LONGEST_COMMAND = 3000
_QUOTED = 400
_MARKS = {"good": "✅", "warning": "⚠️", "bad": "❌"}
_FIGURES = ("Passed", "Pass rate (95%)", "Score (95%)", "Latency")

_FLAGS = {"ooc_rate": "out of character", "safety_violation_rate": "unsafe"}


def code(text: str, limit: int = 80) -> str:
    return _span(excerpt(text, limit))


def prose(text: str, limit: int = 400) -> str:
    """A sentence of ours that quotes names: any word that could be markup is set as code."""
    runs = itertools.groupby(excerpt(text, limit).split(), lambda w: bool(_PLAIN_WORD.fullmatch(w)))
    line = " ".join(" ".join(words) if plain else _quoted(" ".join(words)) for plain, words in runs)
    return _LIST_MARKER.sub(r"\1\\\2", line)


def table(header: Sequence[str], rows: Sequence[Sequence[str]], most: int, left: int = 1) -> str:
    """Lay out cells that are Markdown already. The first `left` columns are text."""
    rule = [":--" if column < left else "--:" for column in range(len(header))]
    lines = [
        "| " + " | ".join(cell.replace("|", "\\|") for cell in row) + " |"
        for row in (header, rule, *rows[:most])
    ]
    return "\n".join(lines) + (f"\n\n{left_out(len(rows) - most)}" if len(rows) > most else "")


def left_out(count: int) -> str:
    return f"*{count:,} more left out: see `report.html`.*"


def _span(text: str) -> str:
    if "`" not in text:
        return f"`{text or ' '}`"
    fence = "`" * (max(map(len, re.findall("`+", text))) + 1)
    return f"{fence} {text} {fence}"


def _quoted(words: str) -> str:
    """Set words as code, and leave the sentence's own full stop or comma outside."""
    return _span(words[:-1]) + words[-1] if re.search(r"[^\s.][.,;]\Z", words) else _span(words)


class Section(NamedTuple):
    title: str
    blocks: list[str]


def render_markdown(overview: Overview) -> str:
    comparison, verdict = overview.comparison, overview.verdict
    blamed = _blamed(overview, comparison)
    layout = template("report.md.j2", prose=prose, code=code)
    # Every text is cut to a length and every list to `most`, so the last try always fits.
    for most in _ROW_LIMITS:
        sections = [
            Section("What failed", _some([_blame(*b) for b in blamed[:most]], len(blamed))),
            Section("Against the baseline", list(_changes(comparison, most))),
            Section("Metrics", list(_metrics(overview, comparison, 3 * most))),
            Section("Leaderboard", list(_leaderboard(overview, most))),
        ]
        page = layout.render(
            mark=_MARKS[verdict.tone],
            verdict=verdict,
            reasons=_bullets(verdict.reasons, most),
            warnings=_some([prose(w) for w in verdict.warnings[:most]], len(verdict.warnings)),
            sections=[section for section in sections if section.blocks],
            details=[
                Section(code(model.name), list(_details(model, most)))
                for model in overview.models[:most]
            ],
            info=overview.run.info,
        )
        if len(page.encode()) < MOST_BYTES:
            break
    return page


def _some(shown: list[str], total: int) -> list[str]:
    return [*shown, left_out(total - len(shown))] if total > len(shown) else shown


def _bullets(sentences: Sequence[str], most: int) -> str:
    shown = _some([prose(sentence) for sentence in sentences[:most]], len(sentences))
    return "\n".join(f"- {line}" for line in shown)


def _name(case: CaseResult | CaseChange) -> str:
    return code(f"{case.suite}::{case.id}")


def _blamed(
    overview: Overview, comparison: Comparison | None
) -> list[tuple[CaseResult, CaseChange | None]]:
    """What fails the run, and then what got worse without failing it."""
    changes = {case.key: case for case in comparison.cases} if comparison else {}
    excused = {
        key
        for key, case in changes.items()
        if case.change in (Change.REGRESSED, Change.DRIFT, Change.WORSE) and not case.blocking
    }
    results = list(overview.verdict.failing)
    results += [result for result in overview.run.results if result.key in excused]
    return [(result, changes.get(result.key)) for result in results]


def _blame(result: CaseResult, change: CaseChange | None) -> str:
    what = CHANGE_TITLES[change.change] if change and result.checked else result.status
    place = code(f"{result.file}:{result.line}", 200)
    facts = [f"About: {code(result.description, 200)}"] if result.description else []
    facts += [f"Prompt: {code(result.prompt, 200)}"] * bool(result.prompt)
    wrong = complaints(result)
    facts += _some([f"✗ {code(line, 200)}" for line in wrong[:3]], len(wrong))
    # Each line of the fence opens with text of ours, so no answer can close it.
    answers = [f"answer: {excerpt(result.output, _QUOTED)}"] * result.checked
    if change and change.output_before is not None and result.checked:
        old, new = change.output_before, result.output
        answers = [f"- {excerpt(old, _QUOTED)}", f"+ {excerpt(new, _QUOTED)}"]
        answers.append(f"words: {excerpt(marked_diff(old, new), _QUOTED)}")
        facts += [f"Flipped: {code(', '.join(change.flipped), 200)}"] * bool(change.flipped)
        facts.append(f"Changed since the baseline: **{', '.join(change.changed) or 'nothing'}**")
    lines = [f"**{_name(result)}** · {what} · {code(result.model)} · {place}", ""]
    lines += [f"- {fact}" for fact in facts]
    return "\n".join([*lines, "", "```diff", *answers, "```"] if answers else lines)


def _changes(comparison: Comparison | None, most: int) -> Iterator[str]:
    if comparison is None:
        return
    for purpose, command in (
        ("rerun what got worse", comparison.rerun),
        ("accept the change", comparison.accept),
    ):
        if command and len(shown := visible(command)) <= _LONGEST_COMMAND:
            yield f"To {purpose}:\n\n```sh\n{shown}\n```"
        elif command:
            yield f"*The command to {purpose} is left out: see `regression.json`.*"
    if comparison.cannot_accept:
        yield prose(f"This run cannot be accepted. {comparison.cannot_accept}")
    if comparison.model_changed:
        before, now = map(code, comparison.model_changed)
        yield f"The model changed: the baseline is of {before}, this run of {now}."
    kinds, several = [], has_several_models(comparison)
    for change, title in CHANGE_TITLES.items():
        if cases := [case for case in comparison.cases if change in (case.change, *case.kinds)]:
            first = [_name(c) + f" ({code(c.model)})" * several for c in cases[: min(most, 8)]]
            names = _some(first, len(cases))
            kinds.append(f"- {title.capitalize()} ({len(cases):,}): {', '.join(names)}")
    yield "\n".join(kinds) or "No case changed its verdict."
    rows = [
        [
            code(shift.model),
            "all" if shift.suite is None else code(shift.suite),
            shift.measure + " ❌" * shift.failed,
            f"{shift.before:.3f}",
            f"{shift.now:.3f}",
            f"{shift.change.value:+.3f} ({shift.change.low:+.3f} to {shift.change.high:+.3f})",
            f"{shift.p_value:.2g}",
        ]
        for shift in sorted(comparison.shifts, key=lambda shift: not shift.failed)
        if shift.failed or shift.suite is None
    ]
    if rows:
        header = ["Model", "Suite", "Measure", "Before", "Now", "Change (95%)", "p"]
        yield table(header, rows, most, left=3)
        yield SHIFTS_NOTE
    if spots := comparison.blind_spots_to_tell:
        yield _bullets([f"Blind spot of {spot.model}: {spot}" for spot in spots], most)


def _metrics(overview: Overview, comparison: Comparison | None, most: int) -> Iterator[str]:
    if found := metric_rows(overview.run, comparison):
        header, *rows = found
        cells = [[*map(code, row[:3]), *row[3:]] for row in rows]
        yield table([title.capitalize() for title in header], cells, most, left=3)
    for confusion in itertools.islice(confusions(overview.run.results), most // 3):
        (header, *rows), left = confusion.table(most_labels=8)
        yield prose(f"{confusion.title}:")
        cells = [[*map(code, row[:left]), *row[left:]] for row in rows]
        yield table(list(map(code, header)), cells, most, left)


def _figures(tally: Tally) -> list[str]:
    errors = f", {plural(tally.errors, 'error')}" * bool(tally.errors)
    estimates = (text.rate_cells(tally.pass_interval), text.score_cells(tally.score_interval))
    return [
        f"{tally.passed:,}/{tally.attempted:,}{errors}",
        *(f"{value} ({interval})" if interval else value for value, interval in estimates),
        text.duration(tally.latency_ms),
    ]


def _leaderboard(overview: Overview, most: int) -> Iterator[str]:
    def rows(models: Sequence[ModelOverview]) -> list[list[str]]:
        return [[code(m.name), *_figures(m.tally), text.dollars(m.cost)] for m in models]

    for ranking in overview.rankings[:most]:
        yield f"**{prose(ranking.finding)}**"
        ranked = [[str(rank), *row] for rank, row in enumerate(rows(ranking.models), 1)]
        yield table(["Rank", "Model", *_FIGURES, "Cost"], ranked, most, left=2)
        pairings = sorted(ranking.pairings, key=lambda pairing: pairing.decided)
        yield _bullets(list(map(str, pairings)), most)
    if notes := overview.ranking_notes:
        yield _bullets(notes, most)
    shown = {(m.name, len(m.results)) for ranking in overview.rankings for m in ranking.models}
    if rest := [m for m in overview.models if (m.name, len(m.results)) not in shown]:
        title = "Model, on all its cases" if overview.rankings else "Model"
        yield table([title, *_FIGURES, "Cost"], rows(rest), most)


def _details(model: ModelOverview, most: int) -> Iterator[str]:
    for dimension in ("suite", "category", "difficulty", "field"):
        if rows := [[code(name), *_figures(t)] for name, t in model.groups[dimension].items()]:
            yield table([dimension.capitalize(), *_FIGURES], rows, most)
    if rows := [[code(kind), f"{score:.2f}"] for kind, score in model.dimensions.items()]:
        yield table(["Dimension", "Mean score"], rows, most)
    if rows := [[code(tag), f"{count:,}"] for tag, count in model.failure_tags.items()]:
        yield table(["Failure tag", "Cases"], rows, most)
    if rows := [
        [
            _name(r),
            code("; ".join(complaints(r)), 160),
            "-" if r.score is None else f"{r.score:.2f}",
        ]
        for r in model.top_failures
    ]:
        yield table(["Top failures", "Why", "Score"], rows, most, left=2)
    if repeats := model.repeats:
        at_k = [f"`pass@{k}` {text.percent(rate)}" for k, rate in repeats.pass_at.items()]
        yield f"{plural(repeats.cases, 'repeated case')}: {listing(at_k)}"
        if rows := [[_name(r), f"{r.passes}/{len(r.samples)}"] for r in repeats.flaky]:
            yield table(["Flaky case", "Samples passed"], rows, most)
    if rows := [
        [
            f"{code(tier.model)} {tier.tier}",
            *(f"{n:,}" for n in (tier.calls, tier.usage.input_tokens, tier.usage.output_tokens)),
            str(tier.spent),
            f"{tier.reused:,}",
            str(tier.saved),
        ]
        for tier in model.account.tiers
    ]:
        yield table(["Cost", "Calls", "Tokens in", "Out", "Spent", "Reused", "Saved"], rows, most)


_STATUS_MARKS = {"passed": "✓", "failed": "✗", "error": "error", "skipped": "skipped"}


def transcript_files(run: Run) -> dict[str, str]:
    suites = {goal.suite for goal in run.info.goals}
    results = [result for result in run.results if result.suite in suites] if suites else []
    pages = {
        "conversations.md": ("Conversations", [r for r in results if KNOWLEDGE_TAG not in r.tags]),
        "knowledge_qa.md": ("Knowledge questions", [r for r in results if KNOWLEDGE_TAG in r.tags]),
    }
    return {name: "\n\n".join(_page(*page)) + "\n" for name, page in pages.items() if page[1]}


def _page(title: str, results: Sequence[CaseResult]) -> Iterator[str]:
    yield f"# {title}"
    groups: dict[tuple[str, str], list[CaseResult]] = {}
    for result in results:
        groups.setdefault((result.suite, result.model), []).append(result)
    for (suite, model), own in groups.items():
        passed = sum(result.status == "passed" for result in own)
        yield f"## {code(suite)} on {code(model)}: {passed} of {len(own)} passed"
        for number, result in enumerate(own, 1):
            yield f"### {number}. {code(result.id)} {_STATUS_MARKS[result.status]}"
            yield _fenced("\n".join(_said(result)))
            notes = [f"**{flag}**" for n, flag in _FLAGS.items() if any(result.measures.get(n, ()))]
            notes += [code(line, 300) for line in complaints(result)]
            notes += map(_recalled, result.retrieved)
            if notes:
                yield "\n".join(f"- {note}" for note in notes)


def _recalled(passage: Passage) -> str:
    parts = (code(part, 300) for part in (passage.source, passage.text) if part)
    return f"Recalled {': '.join(parts)}"


def _said(result: CaseResult) -> Iterator[str]:
    lines = [(m.role, m.content) for m in result.messages if m.role != "system"]
    if result.answered_model is not None:
        lines += (("assistant", s.output) for s in result.samples or (result,))
    for role, said in lines:
        yield f"{role + ':':<11}" + visible_lines(said.strip()).replace("\n", "\n" + " " * 11)


def _fenced(text: str) -> str:
    fence = "`" * max([3, *(len(run) + 1 for run in re.findall("`+", text))])
    return f"{fence}text\n{text}\n{fence}"
