from xml.etree import ElementTree

import pytest

ONE = "- {id: a, prompt: red, must: red}"
THREE = """
    - {id: good, prompt: red, must: red, tags: [smoke-test]}
    - {id: bad, prompt: red, must: blue}
    - {id: 'last (1)', prompt: red, must: green}
"""


def node_ids(ran):
    return {line for line in ran.result.outlines if "::" in line}


def test_which_files_are_cases(project):
    for name in ("cases/a.yaml", "cases/sub/b.yml", "src/c.eval.yaml"):
        project.write(name, ONE)
    for name in ("cases/_d.yaml", "cases/_data/e.yaml", "cases/f.txt", "g.yaml", "_h.eval.yaml"):
        project.write(name, "[ not cases")
    ran = project.run("--collect-only", "-q")
    assert ran.code == 0
    assert node_ids(ran) == {"cases/a.yaml::a", "cases/sub/b.yml::a", "src/c.eval.yaml::a"}
    assert not (project.path / ".llmeval").exists()


def test_the_paths_setting_and_named_files(project):
    project.write("pyproject.toml", '[tool.llmeval]\npaths = ["evals"]\nmodel = "echo"')
    for name in ("cases/a.yaml", "evals/sub/b.yaml", "other/named.yaml"):
        project.write(name, ONE)
    ran = project.run("cases", "evals", "other/named.yaml", model=None)
    assert [row["suite"] for row in ran.rows] == ["sub/b", "named"]


def test_several_models_and_last_failed(project):
    project.write("cases/a.yaml", THREE)
    project.write("app.py", "def blue(prompt): return 'red blue green'")
    ran = project.run("--llmeval-model=mine=python:app:blue")
    assert ran.outcomes == {"passed": 4, "failed": 2}
    assert ("mine", "cases/a.yaml::mine::bad") in {(r["model"], r["nodeid"]) for r in ran.rows}
    again = project.run("--llmeval-model=mine=python:app:blue", "--lf")
    assert {(r["model"], r["id"]) for r in again.rows} == {("echo", "bad"), ("echo", "last (1)")}


@pytest.mark.parametrize(
    ("args", "ids"),
    [
        (["-k", "bad"], ["bad"]),
        (["--strict-markers", "-m", "smoke-test"], ["good"]),
        (["cases/a.yaml::last (1)", "cases/a.yaml::good"], ["last (1)", "good"]),
        (["-x"], ["good", "bad"]),
    ],
)
def test_selection(project, args, ids):
    project.write("cases/a.yaml", THREE)
    ran = project.run(*args)
    assert list(ran.by_id) == ids
    assert ran.json("run.json")["completed"] == (args != ["-x"])


def test_last_failed_and_junit(project):
    project.write("cases/a.yaml", THREE)
    project.run("--junitxml=out.xml")
    failures = ElementTree.parse(project.path / "out.xml").findall(".//failure")
    assert [f.get("message") for f in failures] == [
        'must: "blue" is missing',
        'must: "green" is missing',
    ]
    assert list(project.run("--lf").by_id) == ["bad", "last (1)"]


def test_a_mistake_fails_the_run_without_a_traceback(any_project):
    any_project.write("cases/a.yaml", ONE)
    any_project.write("cases/a.yml", ONE)
    ran = any_project.run()
    assert ran.code in (1, 2)
    assert 'cases/a.yml:1: repeated id "a" in suite "a". It is also at cases/a.yaml:1' in ran.text
    assert "pytest_llmeval/" not in ran.text


@pytest.mark.parametrize(
    ("settings", "words"),
    [
        ('\nmodle = "echo"', 'unknown setting "modle". Did you mean "model"?'),
        ("max_drift = 5", 'llmeval.toml:1: setting "max_drift" is 5'),
        ("model = ", "not valid TOML"),
        ('model = "ecko"', 'Did you mean "echo"?'),
        ('model = "echo"\npaths = ["cases", "evalz"]', '"paths" names evalz, which is no folder'),
    ],
)
def test_wrong_settings_are_usage_errors(project, settings, words):
    project.settings(settings)
    project.write("cases/a.yaml", ONE)
    ran = project.run(model=None)
    assert (ran.code, ran.folder) == (4, None)
    assert words in ran.text


def test_an_unknown_model_is_a_usage_error_under_xdist(project):
    project.write("cases/a.yaml", ONE)
    ran = project.run("-n", 2, model="ecko")
    assert ran.code == 4
    assert 'Did you mean "echo"?' in ran.text


def test_an_unrelated_run_is_left_alone(any_project, monkeypatch):
    any_project.write("data.yaml", "[ not cases")
    any_project.write("test_plain.py", "def test_plain(): pass")
    any_project.write(
        "spy/sitecustomize.py",
        """
        import atexit, os, sys

        seen = []
        sys.addaudithook(lambda event, _: event == "socket.__new__" and seen.append(event))

        @atexit.register
        def tell():
            seen.extend({"yaml", "jinja2", "msgspec", "sqlite3"} & set(sys.modules))
            with open(os.path.join(os.path.dirname(__file__), "seen"), "a") as file:
                print(seen, file=file)
        """,
    )
    monkeypatch.setenv("PYTHONPATH", str(any_project.path / "spy"))
    ran = any_project.run("-p", "no:cacheprovider", model=None)
    assert ran.outcomes == {"passed": 1}
    seen = (any_project.path / "spy/seen").read_text().splitlines()
    assert seen == ["[]"] * (1 + any_project.workers)
    names = {path.name for path in any_project.path.iterdir() if "runpytest" not in path.name}
    assert names - {"__pycache__", "stdout", "stderr"} == {"data.yaml", "test_plain.py", "spy"}


def test_settings_under_the_name_of_the_package_are_not_passed_over(project):
    project.write("pyproject.toml", "[tool.pytest-llmeval]\nmin_pass_rate = 0.9")
    project.write("cases/a.yaml", "- {prompt: hi, must: hi}")
    ran = project.run()
    assert ran.code == 4
    assert "[tool.pytest-llmeval] is not read. Name it [tool.llmeval]." in ran.text


DROPS_A_CASE = """
def pytest_collection_modifyitems(config, items):
    config.hook.pytest_deselected(items=[item for item in items if item.name == "dropped"])
    items[:] = [item for item in items if item.name != "dropped"]
"""


def test_a_selection_excuses_no_case_that_a_hook_drops(any_project):
    names = ("kept", "dropped", "slow")
    rows = [{"id": name, "prompt": name, "must": name} for name in names]
    any_project.write_jsonl("cases/a.jsonl", rows)
    any_project.run("--save-baseline=main")
    any_project.write("conftest.py", DROPS_A_CASE)
    ran = any_project.run("--baseline=main", "-k", "not slow")
    changes = {case["id"]: case["change"] for case in ran.json("regression.json")["cases"]}
    assert (ran.code, changes) == (1, {"dropped": "lost", "slow": "not_selected"})
