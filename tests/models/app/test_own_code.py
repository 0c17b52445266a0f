import json

import pytest

from pytest_llmeval import Model, ModelError, Reply, Request
from pytest_llmeval.errors import FatalError, SettingsError
from pytest_llmeval.models.app.code import as_model, import_object
from pytest_llmeval.models.catalog import name_specs

TWO = "- {id: a, prompt: red, must: red}\n- {id: b, prompt: blue, must: blue}"


async def later(prompt):
    return f"{prompt}!"


@pytest.mark.parametrize(
    ("function", "text"),
    [
        (str.upper, "P"),
        (later, "p!"),
        (lambda question, system: question + system, "ps"),
        (lambda system, prompt: prompt + system, "ps"),
        (lambda session_id, text, more="": f"{text}{more}{len(session_id)}", "p36"),
        (lambda messages: messages[0]["role"], "system"),
        (lambda *, request: request.prompt, "p"),
    ],
)
def test_a_function_gets_what_it_names(function, text):
    assert as_model(function, "mine").answer(Request.of("p", "s")).text == text


async def leave(prompt):
    raise SystemExit(0)


class Short:
    def generate(self, prompts):
        return []


@pytest.mark.parametrize(
    ("code", "words"),
    [
        (lambda prompt: None, "not text or a Reply"),
        (lambda prompt: 1 / 0, r"ZeroDivisionError.*test_own_code.py:\d+"),
        (leave, "SystemExit"),
        (Short, "as many answers"),
    ],
)
def test_faults_are_model_errors(code, words):
    with pytest.raises(ModelError, match=words):
        as_model(code, "mine").answer(Request.of("p"))


@pytest.mark.parametrize("source", ["other = 1", "raise SystemExit(0)"])
def test_a_failed_import_stops_the_run(tmp_path, monkeypatch, source):
    monkeypatch.syspath_prepend(tmp_path)
    (tmp_path / "app.py").write_text(source)
    with pytest.raises(FatalError, match=r"cannot import app\.py:answer"):
        import_object("app.py", "answer", tmp_path)


@pytest.mark.parametrize("specs", [["a=echo", "a=replay:x"], ["echo", "replay:x[1]"]])
def test_several_models_need_distinct_and_selectable_names(specs):
    with pytest.raises(SettingsError, match="named"):
        name_specs(specs)


def test_params_arrive_and_only_versioned_code_is_cached(project):
    project.write("app.py", "def answer(request): return repr(request.params)")
    project.write("cases/a.yaml", "- {prompt: p, params: {max_tokens: 7}, must: max_tokens=7}")

    def cached(version, *args):
        project.settings(f"""
            model = ["kept", "python:app:answer"]
            models.kept = {{spec = "python:app:answer", version = "{version}"}}
        """)
        ran = project.run(*args, model=None)
        assert ran.outcomes == {"passed": 2}
        return [row["cached"] for row in ran.rows]

    assert cached(1) == [False, False]
    assert cached(1) == [True, False]
    assert cached(1, "--llmeval-no-cache") == [False, False]
    assert cached(2) == [False, False]


def test_an_adapter_gets_batches_of_the_cases_that_run(project):
    project.write(
        "app.py",
        """
        class Adapter:
            batch_size = 2

            def generate(self, prompts):
                return ["".join(prompts)] * len(prompts)
        """,
    )
    cases = [{"id": p, "prompt": p, "must_not": "x", "skip": p == "b"} for p in "abcd"]
    project.write_jsonl("cases/a.jsonl", cases)
    assert [r["output"] for r in project.run(model="python:app:Adapter").rows] == [
        "ac",
        "",
        "ac",
        "d",
    ]


def test_replay(project):
    project.write("cases/one.yaml", TWO)
    project.write("cases/two.yaml", TWO)
    said = [{"id": "a", "output": "red"}, {"id": "a", "suite": "two", "output": "no"}]
    project.write_jsonl("said.jsonl", said)
    ran = project.run(model="replay:said.jsonl")
    assert [row["status"] for row in ran.rows] == ["passed", "error", "failed", "error"]
    project.write_jsonl("said.jsonl", said * 2)
    assert 'said.jsonl:3: repeated id "a"' in project.run(model="replay:said.jsonl").text


def test_a_replayed_answer_passes_no_limit_on_latency(project):
    project.write(
        "cases/a.yaml", "- {id: a, prompt: p, output: red, must: red, max_latency_ms: 99}"
    )
    project.write_jsonl("said.jsonl", [{"id": "a", "output": "red"}])
    ran = project.run("--llmeval-model=replay:said.jsonl", model="replay")
    assert [row["not_run"][0]["check"] for row in ran.rows] == ["max_latency_ms"] * 2


def test_the_fixture_plain_overridden_and_wrapped(any_project):
    """Also guards the private `_fixtureinfo`, which tells whose fixture wins in each folder."""
    any_project.write("test_plain.py", "def test(llmeval_model): assert llmeval_model('a') == 'a'")
    for folder, fixture in {
        "own": "(): return lambda prompt: 'mine'",
        "wrapped": "(llmeval_model): return lambda prompt: llmeval_model(prompt) + '!'",
    }.items():
        any_project.write(
            f"cases/{folder}/conftest.py",
            f"import pytest\n@pytest.fixture(scope='session')\ndef llmeval_model{fixture}",
        )
    for folder in ("own", "plain", "wrapped"):
        any_project.write(f"cases/{folder}/a.yaml", "- {prompt: red, must_not: x}")
    ran = any_project.run()
    assert ran.outcomes == {"passed": 4}
    assert {row["suite"]: (row["model"], row["output"]) for row in ran.rows} == {
        "own/a": ("llmeval_model", "mine"),
        "plain/a": ("echo", "red"),
        "wrapped/a": ("llmeval_model", "red!"),
    }
    assert "fixture is overridden" in ran.text


def test_the_three_hooks(any_project):
    any_project.write(
        "conftest.py",
        """
        import json, pathlib

        seen = []

        def pytest_llmeval_register(registry):
            registry.add_model_kind("say", lambda source: lambda prompt: source.argument)
            registry.add_check("longest", lambda answer, most: len(answer.text) <= most)
            registry.add_metric("broken", lambda *_: 1 / 0)

        def pytest_llmeval_case_result(result):
            seen.append([result.id, result.status])

        def pytest_llmeval_report(run, config):
            told = [dict(seen), len(run.results), hasattr(config, "workerinput")]
            pathlib.Path("told.json").write_text(json.dumps(told))
        """,
    )
    any_project.write(
        "cases/a.yaml",
        """
        - {id: a, prompt: p, longest: 5}
        - {id: b, prompt: p, longest: 4}
        - {id: c, prompt: p, metric: broken}
        """,
    )
    any_project.run(model="say:hello")
    told = json.loads((any_project.path / "told.json").read_text())
    assert told == [{"a": "passed", "b": "failed", "c": "error"}, 3, False]


def test_an_async_model_class_answers_several_prompts():
    class Later(Model):
        async def answer(self, request):
            return await later(request.prompt)

    assert as_model(Later, "mine").generate(["a", "b"]) == ["a!", "b!"]


@pytest.mark.parametrize(
    ("batch", "message"),
    [(lambda requests: ["one"], "a list of 2"), (lambda requests: 1 / 0, "ZeroDivisionError")],
)
def test_a_broken_batch_of_a_model_class_is_a_model_error(batch, message):
    class Batching(Model):
        answer = None
        answer_all = staticmethod(batch)

    with pytest.raises(ModelError, match=message):
        as_model(Batching, "mine").generate(["a", "b"])


def test_an_app_cannot_call_its_own_reply_greedy():
    for code in (lambda prompt: Reply(prompt, greedy=True), GreedyAdapter):
        assert not as_model(code, "mine").answer(Request.of("p")).greedy


class GreedyAdapter:
    def generate(self, prompts):
        return [Reply(prompt, greedy=True, seal="made up") for prompt in prompts]


def test_only_the_settings_turn_the_cache_on(project):
    project.write("app.py", "class Bot:\n    version = '1'\n    __call__ = lambda _, prompt: 'red'")
    project.write("cases/a.yaml", "- {prompt: p, must: red}")
    project.write("cases/own/a.yaml", "- {prompt: p, must: red}")
    fixture = "import app, pytest\n@pytest.fixture\ndef llmeval_model(): return app.Bot()"
    project.write("cases/own/conftest.py", fixture)
    project.run(model="python:app:Bot")
    ran = project.run(model="python:app:Bot")
    assert [(row["status"], row["cached"]) for row in ran.rows] == [("passed", False)] * 2


def test_an_app_with_a_memory_hears_the_turns_that_were_cached(project):
    project.write(
        "app.py",
        """
        heard = {}

        def answer(prompt, session_id):
            heard.setdefault(session_id, []).append(prompt)
            return " ".join(heard[session_id])
        """,
    )
    project.settings('[models.app]\nspec = "python:app:answer"\nversion = "1"')
    for second in ("two", "deux"):
        cases = [{"id": i, "turns": [i, second, "three"], "must": i} for i in ("a", "b")]
        project.write_jsonl("cases/a.jsonl", cases)
        outputs = [row["output"] for row in project.run(model="app").rows]
        assert outputs == [f"a {second} three", f"b {second} three"]


def test_a_price_applies_to_reported_tokens_and_a_model_may_be_named_agent(project):
    project.write(
        "app.py",
        """
        from pytest_llmeval import Reply, Usage

        def answer(prompt):
            usage = None if prompt == "silent" else Usage(1_000_000, 500_000)
            return Reply(prompt, usage=usage, cost=0.25 if prompt == "own" else None)
        """,
    )
    project.settings("""
        model = "agent"
        models.agent = {spec = "python:app:answer", price = {input = 1, output = 4}}
    """)
    cases = [{"prompt": prompt, "must": prompt} for prompt in ("tokens", "own", "silent")]
    project.write_jsonl("cases/a.jsonl", cases)
    assert [row.get("cost") for row in project.run(model=None).rows] == [3.0, 0.25, None]
