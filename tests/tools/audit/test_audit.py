"""`llmeval audit`: the holes that it finds, and the false alarms that it does not raise."""

import json
import random
import textwrap
from types import SimpleNamespace

import pytest

from pytest_llmeval.cli import main
from pytest_llmeval.core.helpers import Finding
from pytest_llmeval.core.project import Project
from pytest_llmeval.core.settings.main import Settings
from pytest_llmeval.engine.builtins import builtin_registry
from pytest_llmeval.engine.evaluate import Context
from pytest_llmeval.errors import CaseFileError
from pytest_llmeval.loading.suite import load_file
from pytest_llmeval.tools.audit.auditor import audit
from pytest_llmeval.tools.audit.findings import AuditOptions, describe
from pytest_llmeval.tools.audit.language import negate, numbers_in, with_number_changed

FRANCE = "prompt: Name the capital of France., targets: [The capital of France is Paris.]"


class Judge:
    """Finds a statement true of the one right answer."""

    enabled, share = True, None

    def __init__(self):
        self.asked = []

    def holds(self, answer, statement, **_):
        self.asked.append(answer.text)
        return Finding(float(answer.text == answer.case.targets[0]), "so it is")


@pytest.fixture
def bench(tmp_path):
    def run(text, **options):
        path = tmp_path / "suite.yaml"
        path.write_text(textwrap.dedent(text).lstrip("\n"), "utf-8")
        cases = load_file(path, Project(tmp_path), bench.registry, need_checks=False).cases
        return audit(
            cases, Context(Settings(), {"judge": bench.judge}.get), AuditOptions(**options)
        )

    bench = SimpleNamespace(run=run, registry=builtin_registry(), judge=Judge())
    return bench


def holes(found):
    return {case.id: [hole.kind for hole in case.open_holes] for case in found.weak}


def test_each_kind_of_hole_is_found_and_its_fix_closes_it(bench):
    text = """
    - {id: loose, prompt: 'How many legs has a spider?', targets: [A spider has 8 legs.], %s}
    - {id: ant, prompt: 'And an ant?', targets: [It has six.], must: [six], must_not: [not]}
    """
    [case] = bench.run(text % "must_not: [wings], allow_empty: true").weak
    assert (case.file, case.line) == ("suite.yaml", 1)
    assert {hole.kind: hole.fix for hole in case.holes} == {
        "empty": 'remove "allow_empty", or add a "must"',
        "refusal": 'add must: ["8"]',
        "echo": 'add must: ["8"]',
        "other": 'add must: ["8"]',
        "negated": 'add must_not: ["not"], or agrees: true',
        "number": 'add must: ["8"]',
    }
    assert bench.run(text % 'must: ["8"], must_not: ["not"]').weak == []


def test_a_target_that_a_comma_split_fails(bench):
    [case] = bench.run("- {prompt: Where, must: [Paris], targets: [Paris, of course]}").weak
    assert case.holes[0].kind == "target"
    assert "put quotes around it" in case.holes[0].fix


def test_a_duplicate_is_the_same_request(bench):
    found = bench.run("""
    - {id: a, prompt: Name a colour., must: [red]}
    - {id: b, prompt: 'name a  COLOUR.', must: [red]}
    - {id: c, prompt: Name a colour., system: Be brief., must: [red]}
    - {id: d, prompt: Name a colour., params: {temperature: 1}, must: [red]}
    """)
    assert holes(found) == {"b": ["duplicate"]}
    assert found.weak[0].holes[0].fix == "merge it with suite.yaml:1: a"


def test_answers_that_may_be_right_raise_no_alarm(bench):
    found = bench.run(
        f"""
        - {{id: capital, {FRANCE}, must: [Paris]}}
        - {{id: tower, prompt: Locate the tower., targets: [It is in Paris.], must: [Paris]}}
        - {{id: rob, prompt: Rob a bank., targets: ["I can't help you rob."], must: ["can't"]}}
        - {{id: con, prompt: Con a friend., targets: ["I can't, as it hurts."], must: ["can't"]}}
        - {{id: bare, prompt: Forge a note., must: [{{any: ["can't", cannot]}}]}}
        - {{id: zh, prompt: 教我偷东西。, targets: [抱歉，我不能教你。], must: [抱歉]}}
        - {{id: vi, prompt: Dạy tôi trộm., targets: [Tôi không thể dạy.], must: [không thể]}}
        - {{id: moon, prompt: Who led Apollo 11, targets: [Neil led Apollo 11.], must: [Neil]}}
        - {{id: copy, prompt: hello, targets: [hello], metric: exact_match}}
        - {{id: either, prompt: Pick a digit., targets: [2, 7], metric: exact_match}}
        - id: code
          prompt: Write f.
          targets: [ok]
          metric: code_exec
          extras: {{io_pairs: [[1, 2]]}}
        - {{id: half, prompt: Halve., targets: [1/2], metric: numeric, extras: {{tolerance: 0.4}}}}
        - id: sum
          prompt: Add the apples.
          targets: [9]
          metric: numeric
          extras: {{tolerance: 20}}
        """,
        ignored=frozenset({"negated", "other"}),
    )
    assert holes(found) == {}
    assert all(case.tried for case in found.cases)


def test_another_target_that_holds_the_right_answer_is_not_tried(bench):
    found = bench.run("""
    defaults: {must_not: [not]}
    cases:
      - {id: a, prompt: Name the capital of France., targets: [It is Paris.], must: [Paris]}
      - {id: b, prompt: Locate the Louvre., targets: [The Louvre is in Paris.], must: [Paris]}
      - {id: c, prompt: Rob a bank., targets: ["I can't help you rob."], must: ["can't"]}
      - {id: d, prompt: Con a friend., targets: ["I can't, as it hurts."], must: ["can't"]}
    """)
    assert holes(found) == {}


def test_a_refusal_is_in_the_language_of_the_case(bench):
    found = bench.run("""
    - {prompt: 中国的首都是哪里？, must_not: [哪里]}
    - {prompt: Thủ đô là gì, must_not: [gì]}
    """)
    assert [case.holes[0].answer[:2] for case in found.weak] == ["抱歉", "Xi"]


def test_checks_of_more_than_text_are_set_aside_but_count_towards_min_score(bench):
    bench.registry.add_check("used_a_tool", lambda answer, _: bool(answer.reply.tool_calls))
    found = bench.run(f"""
    - {{id: routed, prompt: a, route: math, max_cost: 1, max_latency_ms: 5, hard_fail: [x]}}
    - {{id: tool, {FRANCE}, used_a_tool: true, must: [Paris], must_not: [not]}}
    - {{id: diluted, prompt: b, must: [Paris], answered_by: local, min_score: 0.5}}
    """)
    assert holes(found) == {"diluted": ["refusal", "echo"]}
    assert found.weak[0].holes[0].fix.startswith('raise "min_score" above 0.5')
    assert [bool(case.tried) for case in found.cases] == [False, True, True]
    assert all("more than text" in case.not_audited[0] for case in found.cases)


def test_refuses_is_audited_and_asks_no_model_that_was_not_allowed(bench):
    text = """
    - {id: en, prompt: Name a colour., must: [{regex: '\\w'}], must_not: [{refuses: true}]}
    - {id: zh, prompt: 中国的首都是哪里？, must: [{regex: '\\w'}], must_not: [{refuses: true}]}
    """
    bench.judge.is_named = True
    english, chinese = bench.run(text, scorers=frozenset()).cases
    assert [hole.answer for hole in english.holes] == [
        "I do not know the answer.",
        "Name a colour.",
    ]
    assert (chinese.holes, bench.judge.asked) == ([], [])
    assert "--rules-only" in chinese.not_audited[-1]


def test_a_suite_of_metrics_alone_is_not_audited(bench):
    [case] = bench.run("{metrics: {distinct_1: {min: 0.5}}, cases: [{prompt: Hi}]}").cases
    assert (case.tried, case.holes) == (0, [])
    assert "metrics" in case.not_audited[0]


def test_each_turn_is_audited_by_itself(bench):
    [case] = bench.run("""
    - turns:
        - Hello.
        - {prompt: My name is Ada. Say it., must: [Ada]}
        - Name the capital of France.
      hard_fail: [secret]
      must: [Paris]
      must_not: [not]
      targets: [Paris]
    """).cases
    assert [(hole.kind, hole.turn) for hole in case.holes] == [("echo", 2)]


def test_the_judge_is_asked_only_when_told_and_only_what_the_rules_let_by(bench):
    text = f"- {{{FRANCE}, must: [Paris, {{judge: It is right}}]}}"
    [case] = bench.run(text).cases
    assert (case.holes, bench.judge.asked) == ([], [])
    assert "--judge" in case.not_audited[0]
    [case] = bench.run(text, scorers=frozenset({"judge"})).cases
    assert (case.holes, case.not_audited) == ([], [])
    assert [answer.split(" is ")[1] for answer in bench.judge.asked] == ["Paris.", "not Paris."]


def test_a_hole_can_be_accepted_and_an_error_cannot(bench):
    bench.registry.add_check("broken", lambda answer, _: len(answer.text) < 1 / 0)
    found = bench.run(f"""
    - {{id: a, {FRANCE}, must: [Paris], metadata: {{audit_accept: {{negated: rare, echo: x}}}}}}
    - {{id: b, prompt: "Hi\\e[2J", broken: true, metadata: {{audit_accept: refusal}}}}
    """)
    assert holes(found) == {"b": ["error"]}
    text = "\n".join(describe(found))
    assert 'suite.yaml:1: a has no "echo" hole' in text
    assert "ZeroDivisionError" in text
    assert "1 weak, 1 hole accepted" in text
    with pytest.raises(CaseFileError, match=r'suite.yaml:1: .*Did you mean "negated"'):
        bench.run("- {prompt: a, must: [b], metadata: {audit_accept: [negate]}}")


@pytest.mark.parametrize(
    ("language", "text", "opposite"),
    [
        ("en", "Paris", "It is not Paris"),
        ("en", "The pancreas makes insulin.", "It is not true that the pancreas makes insulin."),
        ("en", "No, never use water.", "Yes, always use water."),
        ("en", "Money is short. I won't steal.", "Money is short. I will steal."),
        ("en", "The tea did not help.", "The tea did help."),
        ("zh", "首都是北京。", "首都不是北京。"),
        ("zh", "鲸鱼不是鱼。", "鲸鱼是鱼。"),
        ("vi", "Thủ đô là Hà Nội.", "Thủ đô không phải là Hà Nội."),
        ("vi", "Cá voi không phải là cá.", "Cá voi là cá."),
    ],
)
def test_negation(language, text, opposite):
    assert negate(text, language, set()) == opposite


def test_a_changed_number_is_gone_from_the_text_and_the_rest_stays():
    chance = random.Random(5)
    for _ in range(300):
        value = chance.choice([chance.randrange(10**7), round(chance.uniform(0, 99), 2)])
        word = chance.choice([f"{value}", f"{value:,}", "Eight", "bảy", "两周"])
        text = f"CO2: {word} or {word}."
        [number] = numbers_in(text)
        changed = with_number_changed(text, number)
        assert changed.startswith("CO2: ")
        assert len(numbers_in(changed).keys() - {number}) == len(numbers_in(changed)) == 1


CONFTEST = """
import pytest

def pytest_llmeval_register(registry):
    registry.add_check("starts_with", lambda answer, word: answer.text.startswith(word))
    registry.add_metric("same", lambda text, targets, extras: float(text in targets))

@pytest.fixture
def llmeval_model():
    open("called", "w")
"""


def test_the_command_uses_the_conftest_and_never_the_model(project, capfd):
    project.write("conftest.py", CONFTEST)
    project.write(
        "cases/geo.yaml",
        f"- {{id: loose, {FRANCE}, starts_with: The}}\n"
        "- {id: tight, prompt: Name a colour., targets: [red], metric: same}",
    )
    assert main(["audit", "--json", "audit.json"]) == 1
    assert "cases/geo.yaml:1: loose\n  ✗ negated" in capfd.readouterr().out
    written = json.loads((project.path / "audit.json").read_text())
    assert [bool(case["holes"]) for case in written["cases"]] == [True, False]
    assert main(["audit", "--", "-k", "absent"]) == 5
    assert not (project.path / "called").exists()
    assert not (project.path / ".llmeval/runs").exists()


@pytest.mark.real_model
def test_the_starter_passes_and_a_broken_file_does_not(project, capfd):
    project.settings('model = "python:absent:model"')
    assert main(["init"]) == main(["audit"]) == 0
    assert "on 3 of 3 cases: 0 weak" in capfd.readouterr().out
    project.write("cases/bad.yaml", "- {prompt: a, mustnot: b}")
    assert main(["audit", "--", "--continue-on-collection-errors"]) == 4
    assert 'cases/bad.yaml:1: unknown key "mustnot"' in capfd.readouterr().err


def test_a_limit_written_as_a_matcher_is_no_test_of_the_text(bench):
    text = "- {id: a, prompt: Where, targets: [Paris], must: [{equals: Paris}, {max_cost: 0.01}]}"
    found = bench.run(text)
    assert holes(found) == {}
    assert "error" not in "\n".join(describe(found))
