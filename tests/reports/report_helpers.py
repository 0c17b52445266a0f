"""Runs built in memory, so that a report can be tested without starting pytest."""

from pathlib import Path

import msgspec
import pytest

from pytest_llmeval.core.case import Case
from pytest_llmeval.core.project import Project
from pytest_llmeval.core.reply import ModelCall, Reply, Step, Usage
from pytest_llmeval.core.request import Message, Request, ToolCall
from pytest_llmeval.core.result import (
    CallHashes,
    CaseResult,
    CheckResult,
    Fingerprint,
    NotRun,
    Prediction,
    Sample,
    Trace,
    TracedTurn,
)
from pytest_llmeval.core.run import Run, RunInfo, StandIn
from pytest_llmeval.core.settings.main import Settings
from pytest_llmeval.gate.baseline import Baseline
from pytest_llmeval.gate.compare import compare
from pytest_llmeval.reports.overview import Overview
from pytest_llmeval.runs.gating import add_commands
from pytest_llmeval.suite_metrics.measuring import with_metric_checks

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


def paired():
    """One regression of 60 cases, which the paired gate takes for chance."""
    before = [result(f"q{n}") for n in range(60)]
    return reported([result("q0", False), *before[1:]], before, gate="paired")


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


def classifiers(**right):
    """Models that label 20 tickets, each right on so many. The last answer is no label at all."""
    case = Case(suite="", id="", file="", line=0, messages=())
    results = []
    for model, count in right.items():
        for n in range(20):
            expected, other = ("bug", "idea") if n % 2 else ("idea", "bug")
            given = expected if n < count else "no clue" if n == 19 else other
            fields = {"output": given, "checks": [], "predictions": (Prediction(expected, given),)}
            results.append(with_metric_checks(result(f"t{n}", model=model, **fields), case))
    return results


ROWS = ".matrix tbody .name"
at_both_widths = pytest.mark.parametrize("width", [1280, 360])


def rows(page):
    return page.locator(ROWS).all_text_contents()


def in_view(page, selector):
    box, screen = page.locator(selector).first.bounding_box(), page.viewport_size
    return 0 <= box["y"] <= screen["height"] - box["height"] and box["x"] < screen["width"]


def opened(page):
    return page.inner_text("#panel header div").split("\n") if page.is_visible("#panel") else None


def ungrounded(*quotes):
    lines = [f'unsupported: "{quote}"\n    nearest: "Returns are free."' for quote in quotes]
    check = CheckResult("grounded", False, 0.1, "\n".join(["0.10 < 0.50", *lines]), quotes=quotes)
    return result("voucher", False, output=f"Hello. {' '.join(quotes)} Bye.", checks=[check])


def traced(text, repeats=1):
    calls = (ToolCall(text, {"q": text}, text), ToolCall("save", error=text)) * repeats
    turns = [TracedTurn("First?", calls, text, 3.0), TracedTurn("Second?", (), "Last.", 4.0)]
    dimensions = (CheckResult(text, False, 0.25, text), CheckResult("idle", True, 0.0, weight=0.0))
    track = CheckResult("capability", False, 0.25, weight=0.6, parts=dimensions)
    said = (("system", "Be brief."), ("user", "First?"), ("assistant", text), ("user", "Second?"))
    return result(
        "agent",
        False,
        output="Last.",
        messages=tuple(Message(*pair) for pair in said),
        trace=Trace(turns, 4),
        checks=[CheckResult("rubric", False, 0.25, "0.25 < 0.80", parts=(track,))],
        not_run=(NotRun(text, "judge_mode is rule-only"),),
    )


def reckless():
    """An agent whose ninth call of twenty hits a hard fail. A lesser check fails too."""
    calls = tuple(ToolCall("delete" if n == 8 else "search", {"n": n}) for n in range(20))
    checks = [
        CheckResult("must", False, 0.0, "needs Canberra"),
        CheckResult("hard_fail", False, 0.0, "deleted unasked", weight=0.0, hard=True, calls=(8,)),
    ]
    trace = Trace([TracedTurn("Question agent?", calls, "Done.", 3.0)], 21)
    return result("agent", False, output="Done.", checks=checks, trace=trace)


def dearer():
    """An application whose second model call has a new system prompt, and which costs more."""

    def agent(passed, system, tool, times):
        used = (ToolCall(tool),)
        calls = (
            ModelCall("mini", Request.of("Go"), Reply("", tool_calls=used), replayed=True),
            ModelCall("maxi", Request.of("Sum up", system), Reply("Done."), Usage(20, 10)),
        )
        hashes = (CallHashes("mini", called=("find",)), CallHashes("maxi", system=system))
        return result(
            "agent",
            passed,
            model_calls=calls,
            fingerprint=Fingerprint(calls=hashes),
            trace=Trace([TracedTurn("Question agent?", used, "Done.", 3.0)], 2),
            usage=Usage(20 * times, 10 * times),
            cost=0.001 * times,
        )

    return reported([agent(False, "Be rude.", "search", 5)], [agent(True, "Be kind.", "find", 1)])
