"""What the host batches, in which order, and what it does when its engine fails."""

import pytest
from host_helpers import FAKE, numbered, take_log, use_fake_engine, write_echo_cases

from pytest_llmeval.host.lookahead import BLOCK_SIZE
from pytest_llmeval.system.cache import CACHE_FILE

PROMPTS = numbered(2 * BLOCK_SIZE + 5)
BLOCKS = [PROMPTS[start : start + BLOCK_SIZE] for start in range(0, len(PROMPTS), BLOCK_SIZE)]


@pytest.fixture(autouse=True)
def _fake_engine(project):
    use_fake_engine(project)


def test_batches_are_the_blocks_of_the_list(any_project):
    write_echo_cases(any_project, PROMPTS)
    ran = any_project.run("cases", model=FAKE)
    assert ran.outcomes == {"passed": len(PROMPTS)}
    assert sorted(take_log(any_project, "batches")) == sorted(BLOCKS)
    assert len(take_log(any_project, "loads")) == 1
    assert not any(row["cached"] for row in ran.rows)


def test_the_engine_is_told_the_last_answer_from_the_cache_or_the_baseline(project):
    def earlier(prompt, *options):
        project.write("cases/a.yaml", f"- {{id: a, prompt: {prompt}, must: re}}")
        project.run("cases", *options, model=FAKE)
        return take_log(project, "earlier")

    assert earlier("one", "--save-baseline=main") == [[[]]]
    assert earlier("two") == [[["re one"]]]
    assert earlier("three", "--baseline=main") == [[["re two", "re one"]]]
    assert earlier("four", "--baseline=main", "--llmeval-no-cache") == [[["re one"]]]


def test_a_block_that_a_test_waits_for_goes_first_and_keeps_its_order(project):
    write_echo_cases(project, PROMPTS)
    project.write(
        "conftest.py",
        """
        import pytest

        @pytest.hookimpl(tryfirst=True)
        def pytest_runtestloop(session):
            session.items.reverse()
        """,
    )
    assert project.run("cases", model=FAKE).code == 0
    batches = take_log(project, "batches")
    assert batches[0] == BLOCKS[-1]
    assert sorted(batches) == sorted(BLOCKS)


def test_own_calls_run_alone_and_only_cases_that_will_run_are_worked_on(any_project):
    any_project.write(
        "cases/a.yaml",
        """
        - {id: one, prompt: one, must: one}
        - {id: twin, prompt: one, must: re}
        - {id: skipped, prompt: skipped, must: re, skip: not today}
        - {id: unwanted, prompt: unwanted, must: re}
        - {id: two, prompt: two, must: two}
        """,
    )
    any_project.write(
        "test_own.py",
        """
        def test_single(llmeval_model):
            assert llmeval_model("mine") == "re mine"

        def test_several(llmeval_model):
            assert llmeval_model.generate(["x", "y", "x"]) == ["re x", "re y", "re x"]
        """,
    )
    ran = any_project.run("test_own.py", "cases", "-k", "not unwanted", model=FAKE)
    assert ran.code == 0
    assert sorted(take_log(any_project, "batches")) == [["mine"], ["one", "two"], ["x", "y"]]
    assert len(take_log(any_project, "loads")) == 1


def test_the_cache_keeps_replies_by_prompt_params_and_weights_but_no_errors(project):
    def run(*options):
        ran = project.run("cases", *options, model=FAKE)
        return ran, take_log(project, "batches")

    write_echo_cases(project, ["a", "refuse", "b"])
    ran, _ = run()
    assert ran.statuses == {"a": "passed", "refuse": "error", "b": "passed"}

    project.write(
        "cases/echo.jsonl",
        """
        {"id": "a", "prompt": "a", "must": "another check"}
        {"id": "refuse", "prompt": "refuse", "must": "re"}
        {"id": "b", "prompt": "b", "must": "re", "params": {"max_tokens": 3}}
        """,
    )
    ran, batches = run()
    assert batches == [["refuse", "b"]]
    assert (ran.by_id["a"]["status"], ran.by_id["a"]["cached"]) == ("failed", True)

    project.write("fake.gguf", "other weights")
    assert run("--llmeval-no-cache")[1] == [["a", "refuse", "b"]]
    assert run()[1] == [["a", "refuse", "b"]]


def test_a_damaged_cache_is_rebuilt_and_the_summary_says_so(project):
    write_echo_cases(project, ["a", "b"])
    project.write(f".llmeval/cache/{CACHE_FILE}", "not a database " * 100)
    project.workers = 2
    ran = project.run("cases", model=FAKE)
    assert (ran.code, ran.text.count("was corrupt, and was rebuilt")) == (0, 1)
    project.workers = 0
    assert [row["cached"] for row in project.run("cases", model=FAKE).rows] == [True, True]


def test_a_host_without_unix_sockets_answers_and_passes_on_its_warning(project):
    write_echo_cases(project, ["a", "b"])
    with (project.path / "sitecustomize.py").open("a") as file:
        file.write("import socket\ndel socket.AF_UNIX\n")
    project.write(".llmeval/cache", "a file, which only the host finds out when it writes")
    ran = project.run("cases", model=FAKE)
    assert (ran.code, ran.text.count("warning: cannot write to the cache")) == (0, 1)


@pytest.mark.parametrize(
    ("prompt", "words"), [("fatal", "the engine gave up"), ("crash", "a bug in the engine")]
)
def test_a_broken_engine_stops_the_run_and_says_why(project, prompt, words):
    write_echo_cases(project, [prompt, "b", "c"])
    ran = project.run("cases", model=FAKE)
    assert (ran.code, ran.statuses) == (1, {prompt: "error"})
    assert words in ran.rows[0]["error"]
    assert not ran.json("run.json")["completed"]


def test_x_stops_workers_that_wait_for_the_host(project):
    """The second worker starts at a case that is never answered."""
    prompts = [*numbered(BLOCK_SIZE), *(f"hold{n}" for n in range(7 * BLOCK_SIZE))]
    rows = [{"id": p, "prompt": p, "must": "absent" if p == "q3" else "re"} for p in prompts]
    project.write_jsonl("cases/a.jsonl", rows)
    project.write(
        "conftest.py",
        """
        import pathlib, time

        def pytest_runtest_setup(item):
            while item.name.startswith("hold") and not pathlib.Path("batches.log").exists():
                time.sleep(0.01)
            while item.name == "q3" and not pathlib.Path("holding").exists():
                time.sleep(0.01)
        """,
    )
    ran = project.run("cases", "-n2", "-x", model=FAKE, timeout=40)
    assert ran.code != 0
    assert ran.statuses["q3"] == "failed"
    assert len(ran.rows) < 10
    assert ran.statuses["hold0"] == "skipped"
    assert not ran.json("run.json")["completed"]


@pytest.mark.parametrize(("layers", "advised"), [("", True), ("0", False)])
def test_an_unused_gpu_gets_advice_unless_no_layer_was_meant_for_it(
    project, monkeypatch, layers, advised
):
    monkeypatch.setenv("LOCAL_N_GPU_LAYERS", layers)
    write_echo_cases(project, ["a"])
    project.write(
        "conftest.py",
        """
        from pytest_llmeval.models.local.gguf import bindings as build

        build.present_gpu = lambda: "cuda"
        build.built_backends = lambda: []
        """,
    )
    ran = project.run("cases", model=FAKE)
    assert ("run: llmeval setup" in ran.text) == advised
    assert take_log(project, "loads")[0]["n_gpu_layers"] == int(layers or -1)
    assert ran.json("run.json")["device"] == "cpu"
