import fcntl
import os
import signal

import pytest
from distill_helpers import answer_of, cases_text, knowing


def test_an_outage_is_an_error_and_the_run_goes_on_from_it(school):
    working = school.models.student
    school.rewrites = [better := knowing(range(12))]

    def failing(prompt, system):
        return working(prompt, system) if (system, prompt) != (better, "question 9") else 1 / 0

    school.models.student = failing
    assert "failed: cases/a.jsonl:10: q9: ZeroDivisionError" in school.run(code=1)
    assert (school.summary["state"], len(school.summary["score_history"])) == ("failed", 1)
    for name in ("api_calls.jsonl", "eval_detail.jsonl"):
        with (school.out / name).open("ab") as file:
            file.write(b'{"torn": "\xe4\xb8')
    school.models.student = working
    assert "resuming" in school.run()
    assert (school.summary["best_score"], len(school.told)) == (1.0, 1)
    assert len(school.asked) == len(set(school.asked)) == 40


@pytest.mark.parametrize("number", [signal.SIGINT, signal.SIGTERM])
def test_a_signal_leaves_a_run_that_says_so(school, number):
    school.models.teacher = lambda prompt: signal.raise_signal(number)
    before = signal.signal(signal.SIGINT, signal.default_int_handler)
    school.run(code=2)
    signal.signal(signal.SIGINT, before)
    assert school.summary["state"] == "interrupted"
    assert "<h1>Interrupted</h1>" in (school.out / "report.html").read_text()


@pytest.mark.parametrize("name", ["report.html", "run.log", "summary.json", "../overview.html"])
def test_a_file_of_the_users_is_left_alone(school, name):
    school.out.mkdir()
    own = school.write(f"out/{name}", "Mine")
    school.run("--max-rounds", 1, code=0 if "overview" in name else 4)
    school.run("--overview", path=".", code=4)
    assert own.read_text() == "Mine"


def test_no_file_holds_a_secret(school, monkeypatch):
    monkeypatch.setenv("SHOP_API_KEY", key := "f00d-4711-cafe-0815")

    def teacher(prompt):
        raise OSError(f"cannot reach /?key={key}")

    school.models.student, school.models.teacher = lambda prompt: f"It is {key}", teacher
    assert key not in school.run(code=1)
    assert [file.name for file in school.out.iterdir() if key in file.read_text()] == []


def test_a_finished_run_makes_no_call_and_loses_nothing_to_a_typo_or_a_lower_limit(school):
    school.rewrites = [knowing(range(4)), knowing(range(12))]
    school.run()
    before = school.summary, len(school.asked), school.rows("eval_detail.jsonl")
    school.run("--teacher", "misspelt", code=4)
    school.run("--max-rounds", 1)
    after = school.summary | {"updated": before[0]["updated"]}
    assert (after, len(school.asked), school.rows("eval_detail.jsonl")) == before


@pytest.mark.parametrize(
    ("file", "text", "what"),
    [
        ("quiz/SKILL.md", knowing(range(3)), "skill"),
        ("quiz/examples/one.md", "New", "skill"),
        ("cases/a.jsonl", cases_text().replace('"a3"', '"b3"'), "suite"),
    ],
    ids=["text", "other-file", "suite"],
)
def test_a_change_starts_anew_and_keeps_the_earlier_results(school, file, text, what):
    school.write("quiz/SKILL.md", knowing(range(2)))
    school.write("out/notes.txt", "Mine")
    school.rewrites = [knowing(range(12))]
    school.run(path="quiz")
    before = {p.name: p.read_bytes() for p in school.out.iterdir() if p.name != "notes.txt"}
    school.write(file, text)
    assert f"starting anew, since the {what} changed" in school.run("--max-rounds", 1, path="quiz")
    [aside] = (school.out / "earlier").iterdir()
    assert {path.name: path.read_bytes() for path in aside.iterdir()} == before
    assert (school.outcomes, (school.out / "notes.txt").read_text()) == (["original"], "Mine")


@pytest.mark.parametrize(
    ("student", "setting", "said"),
    [
        ("agent", 'models.agent.command.args = ["large"]', "the student changed"),
        ("agent", "models.agent.command.max_files = 500", "resuming"),
        ("router", "router.arithmetic = false", "the student changed"),
        ("agent", "api_max_tokens = 5", "the length of replies changed"),
    ],
)
def test_a_setting_that_shapes_the_answers_is_a_change(school, student, setting, said):
    school.write("cases/a.jsonl", cases_text(1, held_out=0))
    settings = 'models.agent.spec = "command:echo"\nrouter.local = "echo"\n'
    options = ("--student", student, "--teacher", "echo", "--max-rounds", 1)
    school.write("llmeval.toml", settings)
    school.run(*options)
    school.write("llmeval.toml", settings + setting)
    assert said in school.run(*options)


def test_a_folder_takes_one_run_at_a_time_and_never_moves_the_input(school):
    school.models.student = lambda prompt, system: answer_of(system, prompt)
    school.run("--max-rounds", 1)
    assert "is a result in" in school.run(path="out/SKILL_best.md", code=4)
    handle = os.open(school.out, os.O_RDONLY)
    fcntl.flock(handle, fcntl.LOCK_EX)
    assert "another run is at work" in school.run(code=4)
    os.close(handle)
