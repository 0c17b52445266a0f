"""The router through pytest, with scripted tiers that log what they are asked."""

import json
import sys

import pytest

from pytest_llmeval.tools.frontier import FrontierPoint, describe, frontier

TIERS = """
import json, os, pathlib
from pytest_llmeval import Reply, Usage
from pytest_llmeval.errors import ContextOverflowError

def log(tier, request):
    row = {"tier": tier, "id": request.case_id, "system": request.system,
           "max_tokens": request.params.max_tokens}
    with open("calls.jsonl", "a") as file:
        file.write(json.dumps(row) + "\\n")

def local(request):
    log("local", request)
    prompt, system = request.prompt.lower(), request.system or ""
    if "unsure" in prompt and "__ESCALATE__" in system or "stubborn" in prompt:
        return "__ESCALATE__"
    if "crash" in prompt or request.case_id == "outage":
        raise RuntimeError("boom")
    if "overflow" in prompt:
        raise ContextOverflowError("too long")
    stop = "length" if "ramble" in prompt else "stop"
    confidence = 0.3 if "guess" in prompt else 0.9
    return Reply(f"local says {request.case_id}", stop, Usage(10, 5), confidence=confidence)

def middle(request):
    log("middle", request)
    text = "__ESCALATE__" if "stubborn" in request.prompt else "middle says so"
    return Reply(text, usage=Usage(10, 5), cost=0.001)

def remote(request):
    log("remote", request)
    if "everywhere" in request.prompt:
        raise RuntimeError("down")
    return Reply("remote says so", usage=Usage(20, 10), cost=0.01)

def classify(prompt):
    return prompt.partition(":")[0] if ":" in prompt else "general"
"""


def route(project, prompts, *args, settings='remote = "python:tiers:remote"', **defaults):
    project.write("tiers.py", TIERS)
    project.settings(
        f'[router]\nlocal = "python:tiers:local"\nclassifier = "python:tiers:classify"\n{settings}'
    )
    rows = [{"prompt": case} if isinstance(case, str) else case for case in prompts.values()]
    defaults = defaults or {"must": "says"}
    project.write_jsonl(
        "cases/a.jsonl",
        [{"id": name, **defaults, **row} for name, row in zip(prompts, rows, strict=True)],
    )
    return project.run(*args, model=None)


def calls(project, tier):
    rows = map(json.loads, (project.path / "calls.jsonl").read_text().splitlines())
    return [row for row in rows if row["tier"] == tier]


def layers(ran):
    return {name: row.get("answered_by") for name, row in ran.by_id.items()}


ESCALATING = {
    "sentinel": ("Are you unsure?", "asked to escalate"),
    "length": ("Please ramble", "cut off"),
    "json": ("Reply in JSON with the capital of Peru", "not valid JSON"),
    "entities": ("entities: Ada met Bo in Rome", "not valid JSON"),
    "overflow": ("An overflow", "overflows the context"),
    "failure": ("Now crash", "boom"),
    "confidence": ("Just guess", "confidence 0.30 is below 0.5"),
    "long": ("word " * 1200, "1,200 words"),
    "code": ("code: reverse a list", "route code"),
}


def test_each_reason_escalates_and_is_named(any_project):
    prompts = {name: prompt for name, (prompt, _) in ESCALATING.items()}
    prompts |= {"plain": "What is JSON?", "nearly-long": "word " * 1199}
    settings = 'remote = "python:tiers:remote"\nmin_confidence = 0.5'
    ran = route(any_project, prompts, settings=settings)
    assert ran.code == 0
    assert layers(ran) == dict.fromkeys(ESCALATING, "remote") | {
        "plain": "local",
        "nearly-long": "local",
    }
    for name, (_, reason) in ESCALATING.items():
        assert reason in ran.by_id[name]["why"]
        assert ran.by_id[name]["answered_model"] == "python:tiers:remote"
    assert {"long", "code"}.isdisjoint(call["id"] for call in calls(any_project, "local"))
    for call in calls(any_project, "remote"):
        assert "__ESCALATE__" not in (call["system"] or "")
        assert call["max_tokens"] is None
    assert "answered by: local 2, remote 9; 7 escalated" in ran.text
    assert "$0.0900" in ran.text


def test_with_no_remote_the_local_model_gives_its_best(any_project):
    prompts = {"unsure": "Are you unsure?", "cut": "Please ramble", "code": "code: x", "fine": "Hi"}
    prompts["stubborn"] = {"prompt": "Be stubborn", "must": {"contains": "escalate"}}
    ran = route(any_project, prompts | {"crash": "Now crash"}, settings="")
    assert ran.statuses == dict.fromkeys(prompts, "passed") | {
        "stubborn": "failed",
        "crash": "error",
    }
    assert ran.by_id["unsure"]["output"] == "local says unsure"
    assert ran.by_id["stubborn"]["output"] == ""
    assert "escalation_wanted" not in ran.by_id["fine"]
    assert "4 escalations wanted" in ran.text


def test_a_chain_has_any_number_of_tiers_and_an_outage_at_its_end_is_an_error(project):
    prompts = {"one": "Hi", "two": "unsure", "three": "stubborn", "down": "stubborn everywhere"}
    ran = route(
        project, prompts, settings='remote = ["python:tiers:middle", "python:tiers:remote"]'
    )
    assert {name: len(row["steps"]) for name, row in ran.by_id.items()} == {
        "one": 1,
        "two": 2,
        "three": 3,
        "down": 3,
    }
    assert ran.by_id["three"]["cost"] == pytest.approx(0.011)
    assert ran.by_id["three"]["usage"] == {"input_tokens": 30, "output_tokens": 15}
    assert ran.by_id["down"]["status"] == "error"
    assert ran.by_id["down"]["spent"] == pytest.approx(0.001)


def test_the_earliest_of_equivalent_cases_is_answered_once(any_project):
    fillers = {f"f{n}": f"Filler {n}" for n in range(20)}
    prompts = {
        "first": "code: Where is Lima?",
        **fillers,
        "twin": "code:  where is\nLIMA",
        "other-system": {"prompt": "code: Where is Lima?", "system": "Be brief."},
        "other-params": {"prompt": "code: Where is Lima?", "params": {"max_tokens": 9}},
    }
    ran = route(any_project, prompts)
    assert [name for name, layer in layers(ran).items() if layer == "cache"] == ["twin"]
    asked = sorted(call["id"] for call in calls(any_project, "remote"))
    assert asked == ["first", "other-params", "other-system"]
    twin = ran.by_id["twin"]
    assert (twin["cost"], twin["spent"]) == (0.01, 0)
    assert '"first"' in twin["why"]
    assert "latency with cache hits: mean" in ran.text
    assert "latency without cache hits: mean" in ran.text


def test_an_error_is_not_stored(any_project):
    ran = route(any_project, {"outage": "Hello", "second": "hello!", "third": "HELLO"}, settings="")
    assert layers(ran) == {"outage": None, "second": "local", "third": "cache"}
    assert ran.by_id["third"]["output"] == "local says second"


def test_handlers_give_way_to_the_case(project):
    prompts = {
        "fact": "Where is Lima?",
        "summary": "TLDR please. Cats sleep a lot.",
        "sentiment": "sentiment: I love it",
        "own-params": {"prompt": "Where is Rome?", "params": {"max_tokens": 7}},
        "own-system": {"prompt": "entities: Ada", "system": "Be a pirate."},
        "legal": "legal: May I?",
    }
    settings = '[router.routes.legal]\nsystem = "Cite the law."\nmax_tokens = 33'
    assert route(project, prompts, settings=settings).code == 0
    asked = {call["id"]: call for call in calls(project, "local")}
    assert "one or two sentences" in asked["fact"]["system"]
    assert asked["summary"]["system"].startswith("Summarize")
    assert "positive" in asked["sentiment"]["system"]
    assert asked["own-params"]["max_tokens"] == 7
    assert (asked["own-system"]["system"], asked["own-system"]["max_tokens"]) == (
        "Be a pirate.",
        None,
    )
    assert asked["legal"]["system"].startswith("Cite the law.")
    assert asked["legal"]["max_tokens"] == 33


def test_cases_assert_routing_latency_and_cost(any_project):
    prompts = {
        "sum": {"prompt": "What is 12 * (3 + 4)?", "must": "84", "answered_by": "math"},
        "right": {"prompt": "code: a", "route": "code", "answered_by": ["remote", "cache"]},
        "wrong": {"prompt": "code: b", "route": "general"},
        "cheap": {"prompt": "Hi", "max_cost": 0},
        "dear": {"prompt": "code: c", "max_cost": 0.001},
        "slow": {"prompt": "Hello", "max_latency_ms": 0},
    }
    ran = route(any_project, prompts, max_latency_ms=600_000)
    failed = {name for name, status in ran.statuses.items() if status != "passed"}
    assert failed == {"wrong", "dear", "slow"}
    assert "code, not general" in ran.text
    assert "$0.010000 > $0.001000" in ran.text


def test_routing_and_cost_checks_never_pass_for_want_of_facts(project):
    project.write("app.py", "def reply(prompt): return prompt")
    project.write(
        "cases/a.yaml", "- {id: a, prompt: x, route: code}\n- {id: b, prompt: x, max_cost: 9}"
    )
    assert project.run(model="python:app:reply").statuses == {"a": "failed", "b": "error"}


def test_layers_can_be_replaced_from_the_fixture(any_project):
    any_project.write(
        "conftest.py",
        """
        import pytest

        @pytest.fixture(scope="session")
        def llmeval_model(llmeval_model):
            return llmeval_model.replace(
                arithmetic=lambda prompt: "says 42" if "meaning" in prompt else None,
                cache=False,
                escalation=lambda request, reply: "shouting" if request.prompt.isupper() else None,
            )
        """,
    )
    ran = route(any_project, {"a": "The meaning?", "b": "hello", "c": "HELLO", "d": "2 + 2"})
    assert layers(ran) == {"a": "math", "b": "local", "c": "remote", "d": "local"}
    assert "shouting" in ran.by_id["c"]["why"]


@pytest.mark.parametrize(
    ("spec", "message"),
    [
        ("router:min_confidense=0.5", 'Did you mean "min_confidence"?'),
        ("router:nonsense", "Write settings as in TOML"),
        ("router:local=[]", "the router has no model"),
        ('router:local="router"', "defined by itself"),
        ("router:cache=false,local=nowhere:a=b/c d.gguf", 'unknown model "nowhere:a=b/c d.gguf"'),
        ('router:cache="lru"', "Give true, false or python:MODULE:FUNCTION"),
    ],
)
def test_a_wrong_router_is_refused_before_any_case(project, spec, message):
    project.settings(
        '[router]\nlocal = "router"' if '"router"' in spec else '[router]\nlocal = "echo"'
    )
    project.write("cases/a.yaml", "- {id: a, prompt: x, must: x}")
    ran = project.run(model=spec)
    assert ran.code == pytest.ExitCode.USAGE_ERROR
    assert message in ran.text


def test_route_works_outside_pytest(project):
    project.write("tiers.py", TIERS)
    project.settings('[router]\nlocal = "python:tiers:local"\nclassifier = false')
    script = project.write(
        "app.py",
        """
        from pytest_llmeval import make_router, route

        for task, prompt in enumerate(["compute: 2+3^2", "Where is Lima?", "where is lima"]):
            reply = route(f"t{task}", prompt)
            print(reply.answered_by, reply.text)
        print(make_router(remote=str.upper).route("t", "Are you unsure?").text)
        """,
    )
    assert project.pytester.runpython(script).outlines == [
        "math 11",
        "local local says t1",
        "cache local says t1",
        "ARE YOU UNSURE?",
    ]


def test_frontier_names_the_cheapest_setting_that_is_good_enough(project):
    hard = {"must": "remote"}
    prompts = {
        "easy1": "One",
        "easy2": {"prompt": "Two", "answered_by": "local"},
        "guess": {"prompt": "Just guess", **hard},
        "code": {"prompt": "code: x", **hard},
        "sly": {"prompt": "Confidently wrong", **hard},
    }
    route(project, prompts, "--collect-only")
    result = project.pytester.run(
        sys.executable,
        "-m",
        "pytest_llmeval",
        "frontier",
        "--pass-rate=80%",
        "--thresholds=0.5,0.95",
    )
    assert result.ret == 0
    (file,) = project.path.glob(".llmeval/runs/*/frontier.json")
    points = {
        p["name"]: (p["passed"], round(p["cost"], 4))
        for p in json.loads(file.read_text())["points"]
    }
    assert points == {
        "local only": (2, 0),
        "remote only": (5, 0.05),
        "current router": (3, 0.01),
        "min_confidence 0.5": (4, 0.02),
        "min_confidence 0.95": (5, 0.05),
        "best possible routing": (5, 0.03),
    }
    assert "local-only" in json.loads(file.with_name("run.json").read_text())["models"]
    result.stdout.fnmatch_lines(["Cheapest that passes 80%: min_confidence 0.5 (80%, $0.0200)*"])


def test_frontier_weighs_free_tiers_by_their_latency():
    slow, quick = (FrontierPoint(n, n, 9, 10, 0, 0, 0.0, ms) for n, ms in [("a", 900), ("b", 90)])
    found = frontier([slow, quick], 0.9)
    assert found.cheapest == quick
    assert [line[0] for line in describe(found)][1:3] == [" ", "*"]
