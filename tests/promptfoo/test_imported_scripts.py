"""Imported cases that call JavaScript and Python, and those that are only for review."""

import shutil

import pytest
from fake_api import FakeApi, Raw

from pytest_llmeval.cli import main
from pytest_llmeval.errors import CaseFileError, CheckError, FatalError
from pytest_llmeval.promptfoo import register_scripts, scripts

pytestmark = pytest.mark.skipif(not shutil.which("node"), reason="needs Node")

FILES = {
    "evals/app.py": """
        from words import GREETING

        async def call_api(prompt, options, context):
            said = f"{options['config']['tone']} {GREETING} {context['vars']['name']}"
            return {"output": {"said": said, "prompt": prompt}, "metadata": {"hits": 2}}
    """,
    "evals/words.py": "GREETING = 'hello'",
    "evals/app.mjs": """
        export default class {
          constructor(options) { this.tone = options.config.tone; }
          async callApi(prompt, { vars }) {
            console.log("noise");
            if (vars.name === "Cy") return { error: "no index" };
            const said = `${this.tone} hello ${vars.name}`;
            return { output: { said, prompt }, metadata: { hits: 2 } };
          }
        }
    """,
    "evals/prompt.js": """
        exports.chat = ({ vars }) => [
          { role: "system", content: "Be brief." }, { role: "user", content: `Greet ${vars.name}` },
        ];
    """,
    "evals/check.py": """
        def get_assert(output, context):
            least = context["config"]["least"]
            return {"pass": context["metadata"]["hits"] >= least, "score": 0.5, "reason": "hits"}
    """,
    "evals/promptfooconfig.yaml": """
        prompts: ['file://prompt.js:chat']
        providers:
          - {id: 'file://app.py', label: py, config: {tone: Oh}}
          - {id: 'file://app.mjs', label: js, config: {tone: Oh}}
        tests:
          - vars: {name: Ann}
            assert:
              - {type: equals, value: 'Oh hello {{name}}', transform: output.said}
              - {type: javascript, value: 'JSON.parse(output.prompt)[1].content === "Greet Ann"'}
              - {type: python, value: 'file://check.py', config: {least: 2}}
          - vars: {name: Bo}
            options: {transform: output.said}
            assert: [{type: not-python, value: 'output.endswith(context["vars"]["name"])'}]
          - vars: {name: Cy}
    """,
}


def test_a_config_with_code_runs_as_it_is_imported(any_project, capsys):
    for name, text in FILES.items():
        any_project.write(name, text)
    mine = any_project.write("cases/conftest.py", "# Mine.\n")
    for _ in range(2):
        assert main(["import", "promptfoo", "evals/promptfooconfig.yaml"]) == 0
    assert "3 cases, 1 only for review" in capsys.readouterr().out
    assert (mine.read_text(), len([*mine.parent.rglob("conftest.py")])) == ("# Mine.\n", 2)
    ran = any_project.run("cases/promptfoo.yaml", model=None)
    rows = {(row["id"], row["model"]): row for row in ran.rows}
    assert {key: row["status"] for key, row in rows.items()} == {
        **{("ann", "py"): "passed", ("bo", "py"): "failed", ("cy", "py"): "skipped"},
        **{("ann", "js"): "passed", ("bo", "js"): "failed", ("cy", "js"): "error"},
    }
    assert ("hello Cy" in rows["cy", "py"]["output"], rows["cy", "py"]["score"]) == (True, None)
    assert "1 answer not checked, and waiting for review" in ran.text
    assert "reported an error: no index" in ran.text
    any_project.write("evals/app.py", FILES["evals/app.py"].replace("{GREETING}", "bye"))
    any_project.write("evals/check.py", FILES["evals/check.py"].replace(">=", "<"))
    ran = any_project.run("cases/promptfoo.yaml", "-k", "ann", model=None)
    edited = {row["model"]: (row["status"], "bye" in row["output"]) for row in ran.rows}
    assert edited == {"py": ("failed", True), "js": ("failed", False)}


def test_importing_runs_no_code(home):
    trap = "open('ran', 'w')"
    (home / "a.py").write_text(trap)
    (home / "promptfooconfig.yaml").write_text(
        "prompts: ['file://a.py', 'file://a.py:f']\nproviders: ['file://a.py']\n"
        f'tests: [{{vars: {{a: "file://a.py"}}, assert: [{{type: python, value: "{trap}"}}]}}]'
    )
    assert main(["import", "promptfoo", "promptfooconfig.yaml"]) == 0
    assert ((home / "cases/conftest.py").exists(), (home / "ran").exists()) == (True, False)


@pytest.fixture
def asserted(imported):
    def asserted(kind, code, more=""):
        body = code.replace("\n", "\n      ")
        test = f"- assert:\n  - type: {kind}\n    {more}\n    value: |\n      {body}\n"
        return imported(f"prompts: [Say]\nproviders: [echo]\ntests:\n{test}", options=["--force"])

    return asserted


def test_what_code_may_return(asserted):
    for kind, code, more, passing in [
        ("javascript", "output.length - 1", "", ["ab", "[1]"]),
        ("javascript", "output.length / 4", "threshold: 0.7", ["[1]"]),
        ("javascript", "const a = ';'; output + a === 'a;';", "", ["a"]),
        ("not-javascript", "JSON.parse(output).length === 2", "", ["[1]"]),
        ("javascript", "const pass = output === 'a'\nreturn Promise.resolve({pass})", "", ["a"]),
        ("python", "json.loads(output) == [1]", "", ["[1]"]),
        ("python", "if output == 'a':\n  return 'True'\nreturn 0", "", ["a"]),
        ("python", "{'pass_': True, 'score': len(output) / 4}", "threshold: 0.5", ["ab", "[1]"]),
    ]:
        assert [*filter(asserted(kind, code, more).passes, ["a", "ab", "[1]"])] == passing, code


def test_code_that_gives_no_verdict_is_an_error_even_when_negated(asserted, monkeypatch):
    for kind, code, words in [
        ("not-javascript", "const a = 1\noutput.length > a", "gave null"),
        ("not-javascript", "output.match(/a/)", r'gave \["a"\]'),
        ("not-javascript", "output.length >", "SyntaxError"),
        ("not-javascript", "process.exit()", "Node ended"),
        ("not-python", "import not_installed\nreturn False", "not_installed"),
        ("javascript", "outptu.includes('a')", "ReferenceError: outptu"),
        ("javascript", "require('node:fs') && true", "ReferenceError: require"),
        ("javascript", "import('not-installed')", "not-installed"),
        ("python", "'a' in outptu", "NameError"),
        ("not-python", "float('nan')", "gave NaN"),
    ]:
        with pytest.raises(CheckError, match=words):
            asserted(kind, code).passes("a")
    endless = asserted("javascript", "while (output === 'a') {}\nreturn true")
    with monkeypatch.context() as patch:
        patch.setattr(scripts, "SECONDS", 0.2)
        with pytest.raises(CheckError, match="no result within"):
            endless.passes("a")
    assert endless.passes("b")
    monkeypatch.setenv("PATH", "")
    with pytest.raises(FatalError, match="Install Node"):
        asserted("javascript", "true").passes("a")


def test_a_transform_that_fails_fails_its_checks(one_test):
    outcome = one_test("assert: [{type: not-contains, value: b, transform: JSON.parse(output).a}]")
    assert [*filter(outcome.passes, ['{"a": "b"}', '{"a": "c", "b": 1}', "{}", "c"])] == [
        '{"a": "c", "b": 1}'
    ]


def test_a_prohibition_behind_a_transform_is_still_one(one_test):
    outcome = one_test(
        "assert: [{type: not-contains, value: KEY, transform: output.toUpperCase()}]"
    )
    assert outcome.passes("<think>Hm</think>No.")
    assert not outcome.passes("<think>The key</think>No.")
    with pytest.raises(CheckError, match="cannot pass"):
        outcome.passes("It is", stop_reason="length", cut_by_default=True)


def test_prompts_in_python(imported):
    config = "prompts: ['file://p.py', 'file://p.py:f']\nproviders: [echo]\ntests: [{vars: {q: a}}]"
    code = """
        import json, sys
        def f(context):
            return {"prompt": "Say {{ q }}"}
        if __name__ == "__main__":
            print("Print", json.loads(sys.argv[1])["vars"]["q"], "{{ x }}")
    """
    said = [case.messages[0].content for case in imported(config, {"p.py": code}).cases]
    assert said == ["Say a", "Print a {{ x }}"]
    with pytest.raises(CaseFileError, match=r"f\.yaml:\d+: p\.py:f gave no prompt.*KeyError"):
        imported(config, {"p.py": "def f(context): return context['x']"})


def test_vars_from_code(imported):
    config = """
        prompts: ['{{ q }} {{ a }} {{ b }}']
        providers: [echo]
        tests:
          - {vars: &vars {q: Hi, a: 'file://a.py', b: 'file://b.js'}}
          - {description: stale, vars: *vars, assert: [{type: regex, value: '{{ a }}'}]}
    """
    files = {
        "a.py": "def get_var(name, prompt, others): return {'output': others['q'] + name + ' '}",
        "b.js": "module.exports = (name, prompt, { a }) => ({ output: a.length + name });",
    }
    outcome = imported(config, files)
    assert outcome.sent == {"hi": "Hi Hia 3b", "stale": "Hi unwritten unwritten"}
    assert [bool(case.skip) for case in outcome.cases] == [False, True]


def test_a_case_that_says_it_is_not_skipped_gets_its_vars(registry, load, tmp_path):
    (tmp_path / "a.py").write_text("def get_var(*_): return {'output': 'Hi'}")
    register_scripts(registry, tmp_path)
    [case] = load("- {prompt: '{{ a }}', vars: {a: {from_script: a.py}}, must: x, skip: no}").cases
    assert case.request.prompt == "Hi"


def test_an_http_provider_becomes_an_agent(project, monkeypatch):
    with FakeApi() as server:
        server.default = lambda seen: Raw({"answer": "Lima", "docs": ["Lima is in Peru."]})
        project.write(
            "promptfooconfig.yaml",
            f"""
            providers:
              - id: http
                config:
                  url: {server.url}
                  method: POST
                  headers: {{Authorization: Bearer hunter2}}
                  body: >-
                    {{"input": {{"q": "{{{{ prompt }}}}"}}, "user": "{{{{ who }}}}{{{{ unset }}}}"}}
            tests:
              - vars: {{question: "Capital?", who: Ann}}
                assert:
                  - {{type: equals, value: Lima, transform: output.answer}}
                  - {{type: python, value: 'len(output["docs"]) == 1'}}
            """,
        )
        assert main(["import", "promptfoo", "promptfooconfig.yaml"]) == 0
        monkeypatch.setenv("PROVIDER_AUTHORIZATION", "Bearer mine")
        ran = project.run(model=None)
    assert "hunter2" not in (project.path / "llmeval.toml").read_text()
    assert (ran.outcomes, server.requests[0].key) == ({"passed": 1}, "mine")
    assert server.requests[0].body == {"input": {"q": "Capital?"}, "user": "Ann"}
