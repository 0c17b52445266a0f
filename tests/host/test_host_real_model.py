"""The host on SmolLM2 and MiniLM."""

import random

import pytest
from host_helpers import take_log

pytestmark = pytest.mark.real_model

MODEL = "smollm2-135m"
COUNTRIES = ["France", "Japan", "Italy", "Egypt", "Peru", "Kenya", "Spain", "Canada", "India"]

# Every Python process of a run, the host too, writes down these imports as they happen.
WATCH_IMPORTS = """
import json, sys

def note(event, arguments):
    if event == "import" and arguments[0].partition(".")[0] in unseen:
        unseen.remove(name := arguments[0].partition(".")[0])
        write(name)

def write(name):
    with open(__file__.replace("sitecustomize.py", "imports.log"), "a") as file:
        file.write(json.dumps([role, name]) + "\\n")

unseen = {"torch", "llama_cpp", "huggingface_hub"}
role = "host" if "pytest_llmeval.host" in sys.orig_argv else "pytest"
if role == "host":
    write("start")
sys.addaudithook(note)
"""


@pytest.fixture(autouse=True)
def _one_thread(project, smollm2_gguf):
    """llama.cpp's threads spin, and other tests run at the same time."""
    project.settings("[local]\nn_threads = 1")


def capital(country):
    return {
        "id": country,
        "system": "Answer in one short sentence.",
        "prompt": f"What is the capital of {country}?",
        "params": {"max_tokens": 10},
        "must": "capital",
    }


def outputs(ran):
    return {row["id"]: row["output"] for row in ran.rows}


def test_one_copy_gives_the_same_answers_whatever_the_workers_and_the_order(project):
    project.write("sitecustomize.py", WATCH_IMPORTS)
    project.write(
        "test_own.py",
        """
        def test_plain(llmeval_model):
            assert "Paris" in llmeval_model("What is the capital of France?", max_tokens=10)
        """,
    )
    rows = [capital(country) for country in COUNTRIES]
    project.write_jsonl("cases/a.jsonl", rows)
    parallel = project.run("cases", "test_own.py", "-n2", "-rA", model=MODEL)
    assert "PASSED test_own.py::test_plain" in parallel.text
    assert take_log(project, "imports") == [["host", "start"], ["host", "llama_cpp"]]
    assert "Paris" in outputs(parallel)["France"]

    serial = project.run("cases", "--llmeval-no-cache", model=MODEL)
    project.write_jsonl("cases/a.jsonl", random.Random(0).sample(rows, len(rows)))
    shuffled = project.run("cases", "--llmeval-no-cache", model=MODEL)
    assert outputs(parallel) == outputs(serial) == outputs(shuffled)
    assert not any(row["cached"] for row in serial.rows + shuffled.rows)


def test_similarity_reads_long_texts_to_the_end_and_a_warm_rerun_loads_nothing(project):
    project.write("sitecustomize.py", WATCH_IMPORTS)
    opening = "The committee met on Tuesday to review the quarterly budget. " * 30
    targets = {
        "near": "Paris is the capital of France.",
        "far": "Knead the dough for ten minutes.",
        "ends-near": opening + "Paris is the capital of France. " * 50,
        "ends-far": opening + "Knead the dough for ten minutes. " * 50,
    }

    def run(threshold):
        checks = [{"id": k, "targets": [v], "similarity": threshold} for k, v in targets.items()]
        project.write_jsonl("cases/a.jsonl", [capital("France") | check for check in checks])
        return project.run("cases", model=MODEL)

    cold = run(0.7)
    scores = {row["id"]: row["checks"][-1]["score"] for row in cold.rows}
    assert (cold.statuses["near"], cold.statuses["far"]) == ("passed", "failed")
    assert scores["ends-near"] > scores["ends-far"] + 0.2
    imports = take_log(project, "imports")
    assert ["host", "torch"] in imports
    assert ["pytest", "torch"] not in imports

    warm = run(0)
    assert warm.outcomes == {"passed": 4}
    assert {row["id"]: row["checks"][-1]["score"] for row in warm.rows} == scores
    assert all(row["cached"] for row in warm.rows)
    assert take_log(project, "imports") == []


def test_overflow_is_an_error_and_a_cut_off_reply_is_marked(project):
    project.settings("[local]\nn_threads = 1\nn_ctx = 64")
    rows = [
        capital("France") | {"id": "long", "prompt": "word " * 100},
        capital("France") | {"id": "cut", "params": {"max_tokens": 2}, "must": "Paris"},
    ]
    project.write_jsonl("cases/a.jsonl", rows)
    ran = project.run("cases", model=MODEL)
    assert ran.statuses == {"long": "error", "cut": "failed"}
    ran.result.stdout.re_match_lines([r".*prompt has 1\d\d tokens, and the context holds 64"])
    assert ran.by_id["cut"]["stop_reason"] == "length"
    assert "cut off" in ran.text


def test_a_truncated_gguf_is_one_clear_error(project, smollm2_gguf):
    with smollm2_gguf.open("rb") as whole:
        (project.path / "short.gguf").write_bytes(whole.read(5_000_000))
    project.write_jsonl("cases/a.jsonl", [capital(country) for country in COUNTRIES])
    ran = project.run("cases", model="gguf:short.gguf")
    assert (ran.code, ran.statuses) == (1, {"France": "error"})
    assert "short.gguf" in ran.rows[0]["error"]
    assert "Traceback" not in ran.text
