"""What a run tells GitHub Actions: a job summary, and annotations on the failing lines."""

import os
from collections.abc import Mapping
from pathlib import Path

from pytest_llmeval.core.masking import mask_private
from pytest_llmeval.reports.card import abridged, card_body
from pytest_llmeval.reports.markdown import render_markdown
from pytest_llmeval.reports.overview import Overview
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
    faults = [case for case in overview.blamed if case.fails_the_run]
    for case in faults[:MOST_ANNOTATED]:
        result = case.result
        path = Path(os.path.relpath(root.resolve() / result.file, workspace.resolve())).as_posix()
        place = {"file": path, "line": str(result.line)} if result.line else {"file": path}
        title = excerpt(mask_private(f"{result.id} ({result.model})"), 200)
        message = [case.title, *abridged(card_body(*mask_private((result, case.change))), 12)]
        lines.append(_command("error", message, **place, title=title))
    reasons = verdict.reasons[:10]
    if len(faults) > MOST_ANNOTATED:
        reasons.append(f"Not annotated: {plural(len(faults) - MOST_ANNOTATED, 'more case')}.")
    return [*lines, _command("error", reasons, title=f"llmeval: {verdict.title}")]


def _command(level: str, message: list[str], **properties: str) -> str:
    named = ",".join(f"{k}={visible(v).translate(_IN_PROPERTY)}" for k, v in properties.items())
    body = "\n".join(excerpt(line, 700) for line in mask_private(message)).translate(_IN_MESSAGE)
    return f"::{level} {named}".rstrip() + f"::{body}"
