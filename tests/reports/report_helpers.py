"""Runs built in memory, so that a report can be tested without starting pytest."""

from pathlib import Path

import msgspec

from pytest_llmeval.core.project import Project
from pytest_llmeval.core.reply import Step, Usage
from pytest_llmeval.core.request import Message, ToolCall
from pytest_llmeval.core.result import (
    CaseResult,
    CheckResult,
    Fingerprint,
    Sample,
    Trace,
    TracedTurn,
)
from pytest_llmeval.core.run import Run, RunInfo, StandIn
from pytest_llmeval.core.settings.main import Settings
from pytest_llmeval.gate.baseline import Baseline
from pytest_llmeval.gate.commands import add_commands
from pytest_llmeval.gate.compare import compare
from pytest_llmeval.reports.overview import Overview

HOSTILE = [
    "</script><script>window.EVIL=1</script><!-- <script>",
    "<img src=EVIL onerror=window.EVIL=1></details>",
    "| EVIL | b \\| c \\\\|\n|---|---|\n# EVIL",
    "[EVIL](x) ![EVIL](x) www.EVIL.example https://EVIL.example",
    "```\n`` EVIL ` \n```\n~~~\n**EVIL** \\",
    "@EVIL #1 :EVIL: _EVIL_ ~~EVIL~~ &EVIL; $EVIL$",
    "::error::EVIL\n ::stop-commands::EVIL\r##[error]EVIL %0A,line=1",
    "\x1b[2JEVIL\x00\u202e\u2028\ud800 {{ EVIL }}",
]


def result(case_id, passed=True, **fields):
    fields = {
        "suite": "geo",
        "model": "small",
        "status": "passed" if passed else "failed",
        "score": float(passed),
        "output": f"The capital is {'Canberra' if passed else 'Sydney'}.",
        "checks": [CheckResult("must", passed, float(passed), "needs Canberra", "Canberra")],
        "cached": False,
        "answered_model": "small",
        "file": "cases/geo.yaml",
        "line": 7,
        "messages": (Message("system", "Be brief."), Message("user", f"Question {case_id}?")),
        "latency_ms": 12.0,
    } | fields
    return CaseResult(id=case_id, **fields)


def error(case_id, message="the server is down", **fields):
    return CaseResult.unanswered(("geo", case_id, "small"), "error", error=message, **fields)


def run_of(results, **info):
    info = {
        "completed": True,
        "selected": len(results),
        "models": {r.model: r.model for r in results},
        "settings": msgspec.to_builtins(Settings()),
    } | info
    return Run(RunInfo(run_id="run-1", started="2026-01-01T00:00:00+00:00", **info), results)


def reported(results, before=None, gate="strict", **info):
    """The overview and comparison that every report takes."""
    run, comparison = run_of(results, **info), None
    if before is not None:
        baseline = Baseline.of(run_of(before))
        comparison = compare(run, baseline, "main", Project(Path.cwd()), Settings(gate=gate))
        add_commands(comparison, run.info, "main")
    return Overview.of(run, comparison)


def regression(**info):
    """One case broken by a new system prompt, one fixed, one flaky, and one as it was."""
    before = [result("broken"), result("mended", False), result("steady"), result("shaky")]
    samples = (Sample("Canberra", True, 1.0), Sample("Perth", False, 0.0))
    routing = {"answered_by": "remote", "why": "the local reply was empty"}
    steps = (Step("local", "tiny", rejected="empty"), Step("remote", "big", Usage(9, 4), 0.25))
    now = [
        result("steady", category="easy", steps=steps, cost=0.25, **routing),
        result("mended", category="hard"),
        result("broken", False, category="hard", fingerprint=Fingerprint(system="new")),
        result("shaky", samples=samples, min_passes=1),
    ]
    return reported(now, before, **info)


def hostile(texts):
    """Each text in every place that a user or a model can fill."""
    before, now = [], []
    for text in texts:
        names = dict.fromkeys(("suite", "model", "file", "answered_model", "category"), text)
        before.append(result(text, output=f"was {text}", **names))
        now.append(
            result(
                text,
                False,
                output=text,
                checks=[CheckResult(text, False, 0.0, text, text, tag=text)],
                messages=(Message("user", text),),
                samples=(Sample(text, True, 1.0), Sample(text, False, 0.0)),
                steps=(Step("local", text, rejected=text),),
                tags=(text,),
                metadata={"note": text},
                why=text,
                **names,
            )
        )
        now.append(error(f"error {text}", text, file=text))
    stand_ins = [StandIn(text, text, text) for text in texts]
    return reported(now, before, completed=False, stopped_by=texts[0], stand_ins=stand_ins)


BIG_NUMBER = 1234567890123456789
ARABIC = "عاصمة أستراليا هي Canberra وليست سيدني."


def review():
    """One model's run with what a reviewer meets: long, foreign, traced, accepted and broken."""
    words = [f"word{n}" for n in range(4000)]
    long = " ".join(words)
    edited = long.replace("word3 ", "early ").replace("word1800 ", "late ")
    call = ToolCall("find_order", {"order": BIG_NUMBER, "share": 1.0}, {"carrier": "pigeon"})
    turns = [TracedTurn("Where is my parcel?", (call,), "On its way.", 3.0)]
    turns.append(TracedTurn("Thanks", (), "Welcome.", 2.0))
    said = ("Where is my parcel?", "On its way.", "Thanks")
    messages = tuple(map(Message, ("user", "assistant", "user"), said))
    same = [
        result("known", False),
        result("agent", output="Welcome.", messages=messages, trace=Trace(turns, 3)),
        result("arabic", output=ARABIC),
    ]
    before = [result("long", output=long), result("short", output="It is Ottawa."), result("down")]
    new_system = {"fingerprint": Fingerprint(system="new")}
    now = [result("long", False, output=edited, **new_system), result("short", False, **new_system)]
    return reported([*same, *now, error("down")], [*same, *before])


def contest():
    """Three models. `terse` regresses twice, and `shaky` is right whenever it is not down."""
    before, now = [], []
    for n in range(20):
        wordy = result(f"q{n}", model="wordy", output=f"Well, the capital is Canberra ({n}).")
        terse = result(f"q{n}", n not in (3, 4) and n > 0, model="terse")
        shaky = result(f"q{n}", model="shaky")
        before += [wordy, result(f"q{n}", n > 0, model="terse"), shaky]
        down = CaseResult.unanswered(shaky.key, "error", error="the server is down")
        now += [wordy, terse, down if n >= 15 else shaky]
    return reported(now, before)
