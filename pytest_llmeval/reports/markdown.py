"""The Markdown files: `report.md`, which fits a pull-request comment, and the transcripts.

A user's text is set as code, since backslashes would not stop GitHub from making links of it.
`report.md` is posted, so personal data is masked before anything shortens or diffs the text.
"""

import itertools
import re
from collections.abc import Iterable, Iterator, Sequence

from pytest_llmeval.core.masking import mask_private
from pytest_llmeval.core.result import KNOWLEDGE_TAG, CaseResult
from pytest_llmeval.core.run import Run
from pytest_llmeval.gate.baseline import case_name
from pytest_llmeval.reports import sections
from pytest_llmeval.reports.blocks import Block, CaseList, Cell, Command, Table
from pytest_llmeval.reports.card import abridged, card_body, complaints
from pytest_llmeval.reports.overview import Blamed, Overview
from pytest_llmeval.reports.text import Line, excerpt, visible, visible_lines

_PLAIN_WORD = re.compile(r"=|\(?[+-]?[^\W_]+(?:(?:['_-]|(?<=\d)[.,](?=\d))[^\W_]+)*%?\)?[,.:;]?")
_LIST_MARKER = re.compile(r"\A(\d+)([.)])(?= |\Z)")

MOST_BYTES = 65_000

_ROW_LIMITS = (20, 10, 5, 2, 1)
_LONGEST_COMMAND = 3000
_LONGEST_CARD_LINE = 500
_MARKS = {"good": "✅", "warning": "⚠️", "bad": "❌"}

_FLAGS = {"ooc_rate": "out of character", "safety_violation_rate": "unsafe"}


def code(text: str, limit: int = 80) -> str:
    return _span(excerpt(mask_private(text), limit))


def prose(text: str, limit: int = 400) -> str:
    """A sentence of ours that quotes names: any word that could be markup is set as code."""
    shown = excerpt(mask_private(text), limit)
    runs = itertools.groupby(shown.split(), lambda word: bool(_PLAIN_WORD.fullmatch(word)))
    line = " ".join(" ".join(words) if plain else _quoted(" ".join(words)) for plain, words in runs)
    return _LIST_MARKER.sub(r"\1\\\2", line)


def table(block: Table, most: int | None = None) -> str:
    """Draw a table, with at most so many rows."""
    rule = [":--" if n < block.text_columns else "--:" for n in range(len(block.header))]
    header = [_cell(cell) for cell in block.header_with_intervals()]
    header = [text[:1].upper() + text[1:] if text != "p" else text for text in header]
    rows = [list(map(_cell, row)) for row in block.rows[:most]]
    lines = [
        "| " + " | ".join(cell.replace("|", "\\|") for cell in row) + " |"
        for row in (header, rule, *rows)
    ]
    title = [prose(f"{block.title}:")] if block.title else []
    rest = [_left_out(len(block.rows) - len(rows))] if len(block.rows) > len(rows) else []
    return "\n\n".join([*title, "\n".join(lines), *rest])


def _cell(cell: Cell) -> str:
    if cell.is_name:
        return code(cell.text, 200) if cell.text else ""
    text = f"**{cell.text}**" if cell.tone == "bad" and cell.text else cell.text
    return f"{text} ({cell.interval})" if cell.interval else text


def _left_out(count: int) -> str:
    return f"*{count:,} more left out: see `report.html`.*"


def _span(text: str) -> str:
    if "`" not in text:
        return f"`{text or ' '}`"
    fence = "`" * (max(map(len, re.findall("`+", text))) + 1)
    return f"{fence} {text} {fence}"


def _quoted(words: str) -> str:
    """Set words as code, and leave the sentence's own full stop or comma outside."""
    return _span(words[:-1]) + words[-1] if re.search(r"[^\s.][.,;]\Z", words) else _span(words)


def render_markdown(overview: Overview) -> str:
    verdict, comparison, models = overview.verdict, overview.comparison, overview.models
    warnings, changes = sections.warnings_and_changes(overview)
    confusions = [table for model in models for table in sections.confusions(model.results, 8)]
    blamed = [_blame(case) for case in mask_private(overview.blamed[: _ROW_LIMITS[0]])]
    parts: dict[str, list[Block]] = {
        "Against the baseline": changes,
        "Metrics": [*sections.metrics(overview), *confusions],
        "Leaderboard": list(sections.leaderboard(overview)),
    }
    details = [
        *sections.breakdowns(models),
        *sections.by_check(models),
        *sections.repeats(models),
        *sections.costs(models),
    ]
    # Every text is cut to a length and every list to `most`, so the last try always fits.
    for most in _ROW_LIMITS:
        page = [f"## {_MARKS[verdict.tone]} llmeval: {verdict.title}", prose(verdict.summary)]
        page.append(_bullets([prose(r) for r in verdict.reasons[:most]], len(verdict.reasons)))
        page += _drawn(sections.next_steps(comparison), most)
        page += _some([f"> ⚠️ {prose(warning)}" for warning in warnings[:most]], len(warnings))
        if blamed:
            title = "### What got worse" if verdict.passed else "### What failed"
            page += [title, *_some(blamed[:most], len(overview.blamed))]
        for title, blocks in parts.items():
            if blocks:
                page += [f"### {title}", *_drawn(blocks, most)]
        if details:
            page += ["<details><summary>Details</summary>", *_drawn(details, most), "</details>"]
        page.append(f"Run {code(overview.run.info.run_id)}. Every case is in its `report.html`.\n")
        text = "\n\n".join(filter(None, page))
        if len(text.encode()) < MOST_BYTES:
            break
    return text


def _some(shown: list[str], total: int) -> list[str]:
    return [*shown, _left_out(total - len(shown))] if total > len(shown) else shown


def _bullets(shown: list[str], total: int) -> str:
    return "\n".join(f"- {line}" for line in _some(shown, total))


def _drawn(blocks: Iterable[Block], most: int) -> list[str]:
    every = list(blocks)
    return _some([_block(block, most) for block in every[: 3 * most]], len(every))


def _block(block: Block, most: int) -> str:
    match block:
        case Table():
            return table(block, most)
        case CaseList(title, names):
            shown = _some([code(name, 120) for name in names[: min(most, 8)]], len(names))
            return f"{title.capitalize()} ({len(names):,}): {', '.join(shown)}"
        case Command(purpose, text):
            command = visible(mask_private(text))
            if len(command) > _LONGEST_COMMAND:
                return f"{purpose}, see `regression.json`."
            return f"{purpose}:\n\n{_fenced(command, 'sh')}"
        case Line(text, tone):
            return f"**{prose(text)}**" if tone == "title" else prose(text)


def _blame(case: Blamed) -> str:
    """A case's card. In a `diff` block, a leading minus turns what is at fault red."""
    result = case.result
    place = f"{result.file}:{result.line}" if result.line else result.file
    heading = [
        f"**{code(case_name(result.key))}**",
        case.title,
        code(result.model),
        code(place, 200),
    ]
    lines = []
    for line in abridged(card_body(result, case.change, limit=200), 12):
        margin = "-" if line.lstrip().startswith("✗") else " "
        if len(line) > _LONGEST_CARD_LINE:
            line = f"  {excerpt(line, _LONGEST_CARD_LINE)}"
        lines.append(margin + line[1:])
    cause = f": {code(case.cause, 200)}" if case.cause else ""
    return " · ".join(heading) + cause + "\n\n" + _fenced("\n".join(lines), "diff")


_STATUS_MARKS = {"passed": "✓", "failed": "✗", "error": "error", "skipped": "skipped"}


def transcript_files(run: Run) -> dict[str, str]:
    suites = {goal.suite for goal in run.info.goals}
    results = [result for result in run.results if result.suite in suites]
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
            for passage in result.retrieved:
                parts = (code(part, 300) for part in (passage.source, passage.text) if part)
                notes.append(f"Recalled {': '.join(parts)}")
            if notes:
                yield "\n".join(f"- {note}" for note in notes)


def _said(result: CaseResult) -> Iterator[str]:
    lines = [(m.role, m.content) for m in result.messages if m.role != "system"]
    if result.answered_model is not None:
        lines += (("assistant", s.output) for s in result.samples or (result,))
    for role, said in lines:
        yield f"{role + ':':<11}" + visible_lines(said.strip()).replace("\n", "\n" + " " * 11)


def _fenced(text: str, language: str = "text") -> str:
    fence = "`" * max([3, *(len(run) + 1 for run in re.findall("`+", text))])
    return f"{fence}{language}\n{text}\n{fence}"
