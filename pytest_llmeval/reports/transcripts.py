"""`conversations.md` and `knowledge_qa.md`: what was said in the suites that have metrics."""

from __future__ import annotations

import re
from collections.abc import Iterator, Sequence

from pytest_llmeval.core.result import KNOWLEDGE_TAG, CaseResult
from pytest_llmeval.core.run import Run
from pytest_llmeval.reports.card import complaints
from pytest_llmeval.reports.markup import code
from pytest_llmeval.reports.text import visible_lines

_FLAGS = {"ooc_rate": "out of character", "safety_violation_rate": "unsafe"}
_MARKS = {"passed": "✓", "failed": "✗", "error": "error", "skipped": "skipped"}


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
            yield f"### {number}. {code(result.id)} {_MARKS[result.status]}"
            yield _fenced("\n".join(_said(result)))
            notes = [f"**{flag}**" for n, flag in _FLAGS.items() if any(result.measures.get(n, ()))]
            notes += [code(line, 300) for line in complaints(result)]
            notes += [f"Recalled {code(p.source)}: {code(p.text, 300)}" for p in result.retrieved]
            if notes:
                yield "\n".join(f"- {note}" for note in notes)


def _said(result: CaseResult) -> Iterator[str]:
    lines = [(m.role, m.content) for m in result.messages if m.role != "system"]
    if result.answered_model is not None:
        lines += (("assistant", s.output) for s in result.samples or (result,))
    for role, text in lines:
        yield f"{role + ':':<11}" + visible_lines(text.strip()).replace("\n", "\n" + " " * 11)


def _fenced(text: str) -> str:
    fence = "`" * max([3, *(len(run) + 1 for run in re.findall("`+", text))])
    return f"{fence}text\n{text}\n{fence}"
