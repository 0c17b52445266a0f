"""What a run tells GitHub Actions: a job summary, and annotations on the failing lines."""

import os
from collections.abc import Iterator, Mapping
from pathlib import Path

from pytest_llmeval.reports.card import complaints
from pytest_llmeval.reports.markdown import render_markdown
from pytest_llmeval.reports.overview import Overview
from pytest_llmeval.reports.terminal import CHANGE_TITLES
from pytest_llmeval.reports.text import excerpt, visible
from pytest_llmeval.system.text import plural

# GitHub shows ten errors of a step, and the verdict takes one.
MOST_ANNOTATED = 9

_IN_MESSAGE = str.maketrans({"%": "%25", "\r": "%0D", "\n": "%0A"})
_IN_PROPERTY = _IN_MESSAGE | str.maketrans({":": "%3A", ",": "%2C"})


def publish(overview: Overview, root: Path, environment: Mapping[str, str]) -> list[str]:
    """Add to the job's summary, and give the lines to print."""
    lines = []
    if summary := environment.get("GITHUB_STEP_SUMMARY"):
        try:
            with Path(summary).open("ab") as page:
                page.write(f"\n{render_markdown(overview)}".encode())
        except OSError as error:
            lines.append(_command("warning", [f"cannot write {summary}: {error.strerror}"]))
    if not environment.get("GITHUB_ACTIONS"):
        return lines
    verdict = overview.verdict
    lines += [_command("warning", [warning], title="llmeval") for warning in verdict.warnings]
    if verdict.passed:
        return lines
    workspace = Path(environment.get("GITHUB_WORKSPACE") or root)
    faults = list(_faults(overview))
    for file, line, title, message in faults[:MOST_ANNOTATED]:
        path = Path(os.path.relpath(root.resolve() / file, workspace.resolve())).as_posix()
        place = {"file": path, "line": str(line)} if line else {"file": path}
        lines.append(_command("error", message, **place, title=excerpt(title, 200)))
    reasons = verdict.reasons[:10]
    if len(faults) > MOST_ANNOTATED:
        reasons.append(f"Not annotated: {plural(len(faults) - MOST_ANNOTATED, 'more case')}.")
    return [*lines, _command("error", reasons, title=f"llmeval: {verdict.title}")]


def _faults(overview: Overview) -> Iterator[tuple[str, int, str, list[str]]]:
    """The file, line, title and message of each case that fails the run."""
    comparison = overview.comparison
    changes = {case.key: case for case in comparison.cases} if comparison else {}
    for result in overview.verdict.failing:
        message = complaints(result)[:5] + [f"answer: {result.output}"] * result.checked
        change = changes.pop(result.key, None)
        if change and change.output_before is not None and result.checked:
            message.append(f"before: {change.output_before}")
            message.append(f"changed since: {', '.join(change.changed) or 'nothing'}")
        if change and change.kinds:
            message.insert(0, ", ".join(change.kinds))
        yield result.file, result.line, f"{result.id} ({result.model})", message
    for case in changes.values():
        if case.blocking:
            yield case.file, case.line, f"{case.id} ({case.model})", [CHANGE_TITLES[case.change]]


def _command(level: str, message: list[str], **properties: str) -> str:
    named = ",".join(f"{k}={visible(v).translate(_IN_PROPERTY)}" for k, v in properties.items())
    body = "\n".join(excerpt(line, 300) for line in message).translate(_IN_MESSAGE)
    return f"::{level} {named}".rstrip() + f"::{body}"
