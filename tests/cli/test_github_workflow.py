"""The workflow in examples/github."""

import os
import shutil
import subprocess
import sys
from pathlib import Path

import pytest
import yaml
from support import PLUGINS

FILE = Path(__file__).parents[2] / "examples/github/evals.yml"
WORKFLOW = yaml.safe_load(FILE.read_text())
STEPS = [step for job in WORKFLOW["jobs"].values() for step in job["steps"]]
SCRIPTS = {step["name"]: step["run"] for step in STEPS if "run" in step}


@pytest.mark.skipif(not shutil.which("actionlint"), reason="actionlint is not on PATH")
def test_actionlint_accepts_it():
    done = subprocess.run(["actionlint", FILE], capture_output=True, text=True)
    assert (done.returncode, done.stdout) == (0, "")


def test_its_code_can_only_read_and_pastes_nothing_into_a_shell():
    assert WORKFLOW["permissions"] == {"contents": "read"}
    gate, comment = WORKFLOW["jobs"].values()
    assert "permissions" not in gate
    assert not any("checkout" in step.get("uses", "") for step in comment["steps"])
    assert [script for script in SCRIPTS.values() if "${{" in script] == []


def test_only_a_live_run_is_given_keys():
    keys = [
        value for step in STEPS for value in step.get("env", {}).values() if "secrets." in value
    ]
    assert len(keys) == 2
    assert all(value.startswith("${{ env.CALLS == 'live' && secrets.") for value in keys)


def test_the_models_are_saved_again_once_a_run_has_fetched_another(tmp_path):
    def key():
        output = tmp_path / "output"
        output.write_text("")
        environment = {"PATH": os.environ["PATH"], "HOME": tmp_path, "GITHUB_OUTPUT": output}
        subprocess.run(["bash", "-ec", SCRIPTS["Name the models"]], env=environment, check=True)
        return output.read_text()

    keys = [key()]
    for name in ("llmeval/local.gguf", "huggingface/hub/entailment"):
        (tmp_path / ".cache" / name).parent.mkdir(parents=True)
        (tmp_path / ".cache" / name).write_bytes(bytes(2_000_000))
        keys += [key(), key()]
    assert keys[0] == ""
    assert keys[1] == keys[2] != keys[3] == keys[4]


def test_a_pull_request_cannot_hide_a_regression_in_its_own_baseline(project):
    summary = project.path / "summary.md"
    environment = os.environ | {
        "PATH": f"{Path(sys.executable).parent}{os.pathsep}{os.environ['PATH']}",
        "PYTEST_DISABLE_PLUGIN_AUTOLOAD": "1",
        "PYTEST_ADDOPTS": " ".join(PLUGINS),
        "GITHUB_ACTIONS": "true",
        "GITHUB_WORKSPACE": str(project.path),
        "GITHUB_STEP_SUMMARY": str(summary),
        "BASE": "release/1",
        "CALLS": "replay",
    }

    def shell(script):
        summary.unlink(missing_ok=True)
        command = ["bash", "-e", "-c", script]
        return subprocess.run(command, env=environment, capture_output=True, text=True)

    gate = SCRIPTS["Gate on the committed baseline"]
    target = SCRIPTS["Compare with the target branch"]
    project.settings('model = "echo"')
    project.write("cases/geo.yaml", "- {id: paris, prompt: Paris, must: Paris}")
    assert project.run("--save-baseline=main").code == 0
    commit = """
        git init -q && git add baselines cases
        git -c user.name=test -c user.email=test@example.com commit -qm base
        git update-ref "refs/remotes/origin/$BASE" HEAD
    """
    assert shell(f"{commit}\n{gate}\n{target}").returncode == 0

    project.write("cases/geo.yaml", "- {id: paris, prompt: Lyon, must: Paris}")
    assert shell(gate).returncode == 1
    assert project.run("--save-baseline=main").code == 0
    assert shell(gate).returncode == 0
    compared = shell(target)
    assert compared.returncode == 1
    assert "::error file=cases/geo.yaml,line=1" in compared.stdout
    assert "git:origin/release/1:main" in summary.read_text()
    assert (project.path / ".llmeval/ci/target/report.html").exists()


def test_a_second_run_updates_the_first_ones_comment(project):
    gh = """
        #!/bin/bash
        if [ "$2" = --paginate ]; then cat ids; else echo "$4 $5" >>calls; echo 7 >ids; fi
    """
    project.write("bin/gh", gh.lstrip("\n")).chmod(0o755)
    project.write("ids", "")
    variables = {"API": "issues", "NUMBER": "3", "RESULT": "failure", "RUN": "url"}
    environment = variables | {"PATH": f"{project.path / 'bin'}{os.pathsep}{os.environ['PATH']}"}
    for _ in range(2):
        script = SCRIPTS["Write or update the comment"]
        subprocess.run(["bash", "-e", "-c", script], env=environment, check=True)
        project.write("target/report.md", "$(touch run) é\n" * 9000)
    calls = (project.path / "calls").read_text().splitlines()
    assert calls == ["POST issues/3/comments", "PATCH issues/comments/7"]
    comment = (project.path / "comment.md").read_text("utf-8")
    assert comment.startswith("<!-- llmeval -->\n**Evals: failure.**")
    assert (comment.endswith("$(touch run) é\n"), len(comment.encode()) < 65536) == (True, True)
