"""A program that follows the manual of a release keeps working."""

import re

import pytest_llmeval

SHOWN_BY_202D689 = """
    Model ModelWrapper Request Message Params ToolDefinition ToolUse GivenFile Image
    Reply Usage ToolCall Passage WrittenFile Routing Step Computation
    Case Mark ScriptedTool ToolOutcome SimulatedUser Check Answer Exchange Verdict
    Node CaseSource Mistake HelperModels Judge Finding Embedder NliModel Inference
    CaseResult CheckResult NotRun Sample Trace TracedTurn FileShown Prediction Fingerprint
    Run RunInfo Shard StandIn SuiteResults SuiteMetricKind MetricSpec MetricValue
    Registry ModelSource Settings ModelSettings route make_router Router
    LLMEvalError ModelError CheckError LLMEval
"""
CONFTEST = """
from pytest_llmeval import Check, Model, ModelWrapper, Passage, Reply, ToolCall, Usage, Verdict

class Greeter(Model):
    supports_tools = supports_files = supports_images = supports_logprobs = False
    thinking_is_optional = greedy = False
    case_inputs = ("vars", "metadata")

    def answer(self, request):
        return Reply(
            f"{request.prompt} {request.vars.get('name', '')}".strip(),
            usage=Usage(input_tokens=3, output_tokens=2),
            cost=0.001,
            tool_calls=(ToolCall("search", {"q": "hours"}, "9 to 5"),),
            retrieved=(Passage("hours.md", "Open from 9 to 5."),),
        )

class Wrapped(ModelWrapper):
    pass

class Speller:
    def prepare(self):
        return "1"

class Mentions(Check):
    key = "mentions"
    needs = ("speller",)
    cumulative = True
    word: str

    def bind(self, node, source):
        if not source.targets:
            raise node.mistake("no targets", "Add some.")
        return [self]

    def evaluate(self, answer):
        return Verdict(self.word in answer.text, answer.scorers["speller"].prepare())

def pytest_llmeval_register(registry):
    registry.add(check=Mentions)
    registry.add_check(key="short", check=lambda answer, most: len(answer.text) <= most, needs=())
    registry.add_metric(name="same", measure=lambda text, targets, extras: 0.6, threshold=0.5)
    registry.add_suite_metric(name="size", measure=lambda answer: len(answer.text), better="lower")
    registry.add_suite_metric(name="answers", summarize=lambda suite: len(suite.answered))
    registry.add_model_kind(kind="greeter", build=lambda source: Wrapped(Greeter()))
    registry.add_helper(role="speller", build=lambda source: Speller())

def pytest_llmeval_case_result(result, config):
    print("\\nended:", result.id, result.status, result.score, result.output, len(result.checks))

def pytest_llmeval_report(run, config):
    print("\\nmetrics:", [metric.value for metric in run.info.metrics], len(run.results))
"""
CASES = """
metrics: [size, answers]
cases:
  - id: hello
    prompt: Hello
    vars: {name: Ada}
    targets: Hello Ada
    mentions: [Hello, {word: Ada, weight: 2, tag: name, dimension: manners}]
    short: 9
    metric: same
    expect_tools: [search]
"""
TESTS = """
def test_the_model(llmeval_model):
    assert llmeval_model("Hi", system="Be brief.", max_tokens=5) == "Hi"
    assert llmeval_model.ask("Hi").usage.output_tokens == 2
    assert llmeval_model.generate(["a", "b"]) == ["a", "b"]

def test_the_fixture(llmeval):
    assert llmeval.check("Hi", prompt="Hello", must=["Hi"], id="given").status == "passed"
    assert llmeval.run(prompt="Hello", must=["Hello"], id="asked").output == "Hello"
"""


def test_its_names_still_import():
    assert [name for name in SHOWN_BY_202D689.split() if not hasattr(pytest_llmeval, name)] == []


def test_only_what_the_manual_shows_is_exported(pytestconfig):
    pages = "".join(page.read_text("utf-8") for page in pytestconfig.rootpath.glob("docs/*.md"))
    assert set(pytest_llmeval.__all__) - set(re.findall(r"`(\w+)`", pages)) == set()


def test_its_hooks_classes_and_fixtures_still_work(project):
    project.write("conftest.py", CONFTEST)
    project.write("cases/a.yaml", CASES)
    project.write("cases/test_b.py", TESTS)
    ran = project.run(model="greeter:x")
    assert (ran.code, ran.outcomes) == (0, {"passed": 3})
    assert re.search(r"ended: hello passed 0\.9\d+ Hello Ada 5", ran.text)
    assert "metrics: [9.0, 1.0] 3" in ran.text
