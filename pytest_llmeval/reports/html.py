"""Pages that are one file and work offline, and `report.html`, whose script draws the cases."""

from __future__ import annotations

import base64
import contextlib
import hashlib
import io
from collections.abc import Iterable, Iterator, Sequence
from functools import cache
from pathlib import Path
from typing import TYPE_CHECKING, Any

import msgspec
from msgspec import structs

from pytest_llmeval.core.reply import ModelCall
from pytest_llmeval.core.request import Message, ToolCall
from pytest_llmeval.core.result import CaseResult
from pytest_llmeval.gate.decision import CaseChange, Change
from pytest_llmeval.reports import sections
from pytest_llmeval.reports.blocks import link_to
from pytest_llmeval.reports.card import calls_in_short, deciding_first, tool_change
from pytest_llmeval.reports.diff import word_diff
from pytest_llmeval.reports.overview import Overview
from pytest_llmeval.reports.text import excerpt, visible, visible_lines
from pytest_llmeval.system.serial import short_digest, to_json, well_formed

if TYPE_CHECKING:
    import jinja2

_FOLDER = Path(__file__).with_name("templates")
_DATA_HERE = b"<!-- data -->"
_LONGEST_JSON_LINE = 160
_SAME_VERDICT = (Change.RENAMED, Change.CHECKS_CHANGED, Change.TOOLS_CHANGED)
_NOT_SHOWN = {
    field.name: field.default
    for field in structs.fields(CaseResult)
    if field.name in ("fingerprint", "nodeid", "greedy")
}


def page(
    template: Path, scripts: Sequence[str] = (), data: Iterable[bytes] = (), **values: object
) -> bytes:
    """Fill in a template that extends `page.html.j2`, with the styles of its folder.

    `scripts` are files beside it, and `data` are the pieces of the JSON that they read.
    """
    folder = template.parent
    sheets = dict.fromkeys([*_FOLDER.glob("*.css"), *folder.glob("*.css")])
    style = "\n".join(file.read_text("utf-8") for file in sheets)
    files = [_FOLDER / "page.js", *(folder / name for name in scripts)]
    script = "\n".join(file.read_text("utf-8") for file in files)
    loaded = _environment(folder).get_template(template.name)
    text = loaded.render(style=style, script=script, **values)
    # The data is most of the page, and as text it would be copied many times.
    before, _, after = well_formed(text).encode().rpartition(_DATA_HERE)
    whole = io.BytesIO()
    whole.write(before)
    # Without a "<", no text can end the script element that holds it.
    whole.writelines(piece.replace(b"<", b"\\u003c") for piece in data)
    whole.write(after)
    return whole.getvalue()


@cache
def _environment(folder: Path) -> jinja2.Environment:
    import jinja2  # Late: workers load this module too, and write no report.

    environment = jinja2.Environment(
        loader=jinja2.FileSystemLoader([folder, _FOLDER]),
        autoescape=True,
        undefined=jinja2.StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
        keep_trailing_newline=True,
        optimized=False,
    )
    environment.filters.update(
        visible=visible, visible_lines=visible_lines, excerpt=excerpt, policy_hash=_policy_hash
    )
    # Compiling these takes 30 ms of every run. Jinja keeps its cache in a private temporary folder.
    with contextlib.suppress(OSError, RuntimeError, EOFError):
        environment.bytecode_cache = jinja2.FileSystemBytecodeCache(pattern="llmeval-%s.cache")
        for file in _FOLDER.glob("*.j2"):
            environment.get_template(file.name)
    environment.bytecode_cache = None
    return environment


def _policy_hash(text: str) -> str:
    """How a Content-Security-Policy names one inline script or style."""
    return f"sha256-{base64.b64encode(hashlib.sha256(text.encode()).digest()).decode()}"


def render_html(overview: Overview) -> bytes:
    models, data = overview.models, _PageData(overview)
    warnings, changes = sections.warnings_and_changes(overview)
    confusions = [table for model in models for table in sections.confusions(model.results, 30)]
    return page(
        _FOLDER / "report.html.j2",
        ["labels.js", "history.js", "panel.js", "cases.js"],
        data.pieces(),
        overview=overview,
        link_to=link_to,
        warnings=warnings,
        next_steps=list(sections.next_steps(overview.comparison)),
        changes=changes,
        accepted=len(data.accepted),
        leaderboard=list(sections.leaderboard(overview)),
        metrics=[*sections.metrics(overview), *confusions],
        breakdowns=[*sections.breakdowns(models, with_tags=True), *sections.by_check(models)],
        repeats=list(sections.repeats(models)),
        costs=list(sections.costs(models)),
    )


class _PageData:
    """What the report's script is given. A field added to `CaseResult` reaches it by itself."""

    def __init__(self, overview: Overview) -> None:
        self._overview = overview
        run, comparison = overview.run, overview.comparison
        cases = comparison.cases if comparison else []
        self._changes = {case.key: case for case in cases if case.change not in sections.NOT_RUN}
        self._messages: dict[tuple[str, str], int] = {}
        """The place of each role and text. A long system prompt is stored once for all cases."""
        failing = {result.key for result in overview.verdict.failing}
        self._failing = [place for place, r in enumerate(run.results) if r.key in failing]
        new = failing | {case.key for case in cases if case.change not in _SAME_VERDICT}
        self.accepted: list[int] = []
        """The places of the failures that the baseline has too, or is being saved with."""
        if comparison or run.info.saved_as:
            for place, result in enumerate(run.results):
                if result.status == "failed" and result.xfail is None and result.key not in new:
                    self.accepted.append(place)

    def pieces(self) -> Iterator[bytes]:
        run, comparison = self._overview.run, self._overview.comparison
        yield b'{"results":['
        for place, result in enumerate(run.results):
            yield (b"," if place else b"") + to_json(self._result(result))
        # Labels are stored under this. A baseline that is shown as a run has only its name.
        run_id = run.info.run_id
        if not run.info.started:
            run_id += f"-{short_digest([result.output for result in run.results])}"
        rest = {
            "run_id": run_id,
            "models": [model.name for model in self._overview.models],
            "messages": list(self._messages),
            "failing": self._failing,
            "accepted": self.accepted,
            "changes": list(map(_case_change, self._changes.values())),
            "history": comparison.history if comparison else [],
        }
        yield b"]," + to_json(rest)[1:]

    def _result(self, result: CaseResult) -> CaseResult:
        """A result with its messages as places, and the check that decided it first."""
        change = self._changes.get(result.key)
        shown: dict[str, Any] = dict(_NOT_SHOWN)
        shown["checks"] = deciding_first(result, change.flipped if change else ())
        shown["messages"] = self._places(result.messages)
        shown["model_calls"] = tuple(map(self._model_call, result.model_calls))
        if result.metadata:
            shown["metadata"] = _json_text(result.metadata)
        if result.trace:
            turns = [
                structs.replace(t, tool_calls=_calls(t.tool_calls)) for t in result.trace.turns
            ]
            shown["trace"] = structs.replace(result.trace, turns=turns)
        return structs.replace(result, **shown)

    def _places(self, messages: Sequence[Message]) -> list[int]:
        places = []
        for message in messages:
            if message.content or not message.tool_uses:
                places.append(self._place(message.role, message.content))
            for use in message.tool_uses:
                places.append(self._place(f"result of {use.name}", use.outcome))
        return places

    def _place(self, title: str, text: str) -> int:
        return self._messages.setdefault((title, text), len(self._messages))

    def _model_call(self, call: ModelCall) -> dict[str, Any]:
        reply = call.reply
        return {
            "model": call.model,
            "messages": self._places(call.request.messages),
            "tools": [self._place(tool.name, tool.description) for tool in call.request.tools],
            "text": reply.text if reply else "",
            "tool_calls": _calls(reply.tool_calls) if reply else (),
            "usage": call.usage,
            "cost": call.cost,
            "latency_ms": call.latency_ms,
            "replayed": call.replayed,
            "error": call.error or call.unread,
        }


def _calls(calls: Sequence[ToolCall] | None) -> tuple[ToolCall, ...]:
    return tuple(
        structs.replace(call, arguments=_json_text(call.arguments), result=_json_text(call.result))
        for call in calls or ()
    )


def _json_text(value: object) -> str:
    """A user's data goes as text, since JavaScript would round a long number."""
    line = to_json(value)
    return (line if len(line) <= _LONGEST_JSON_LINE else msgspec.json.format(line)).decode()


def _case_change(case: CaseChange) -> dict[str, Any]:
    shown: dict[str, Any] = msgspec.to_builtins(structs.replace(case, nodeid="", note=""))
    shown["calls_before"] = calls_in_short(case.calls_before)
    if case.tools != case.tools_before:
        shown["tool_change"] = tool_change(case)
    shown["titles"] = [change.heading for change in dict.fromkeys([case.change, *case.kinds])]
    shown["tone"] = sections.TONES.get(case.change, "plain")
    if case.output_before is not None and case.output not in (None, case.output_before):
        pieces = word_diff(case.output_before, case.output or "")
        shown["diff"] = [(kind, len(text)) for kind, text in pieces]
    return shown
