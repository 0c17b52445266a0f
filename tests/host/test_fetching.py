"""Getting weights from a hub, and what happens when it refuses."""

import sys

import pytest
from fake_hub import QWEN_FILE, fake_hub, write_tiny_gguf
from saved import saved_files

# The fake hub has no embedding model for the classifier.
ROUTER = "[router]\nclassifier = false"
STAND_IN = f'if_unavailable = "small"\n[models.small]\nspec = "gguf:tiny.gguf"\n{ROUTER}'


@pytest.fixture(autouse=True)
def hub(project, monkeypatch, tmp_path):
    write_tiny_gguf(project.path / "tiny.gguf")
    project.write(
        "cases/a.yaml",
        """
        defaults: {params: {max_tokens: 2}, allow_empty: true, must_not: [Sydney]}
        cases: [{id: a, prompt: one}, {id: b, prompt: two}]
        """,
    )
    with fake_hub(monkeypatch, tmp_path) as server:
        yield server


def test_the_default_model_is_announced_and_downloaded_once(any_project, hub):
    any_project.settings(ROUTER)
    hub.files[QWEN_FILE] = (any_project.path / "tiny.gguf").read_bytes()
    ran = any_project.run("cases", model=None)
    assert ran.outcomes == {"passed": 2}
    assert ran.text.count("downloading qwen2.5-3b") == 1
    assert "2.1 GB; licence: Qwen Research License" in ran.text
    assert {(r["model"], r["answered_model"]) for r in ran.rows} == {("router", "qwen2.5-3b")}
    assert sum(method == "GET" and path.endswith(".gguf") for method, path in hub.requests) == 1


def test_all_parts_of_a_split_file_are_fetched_and_a_rerun_needs_no_hub(project, hub, tmp_path):
    write_tiny_gguf(tmp_path / "big.gguf", tensors_per_file=6)
    hub.files |= {f"owner/repo/q8/{p.name}": p.read_bytes() for p in tmp_path.glob("big-*.gguf")}
    spec = "gguf:owner/repo/q8/big-00002-of-00002.gguf"
    ran = project.run("cases", model=spec)
    assert ran.outcomes == {"passed": 2}
    assert ran.rows[0]["answered_model"] == "big"
    assert ran.text.count("llmeval: downloading") == 1

    hub.requests.clear()
    assert project.run("cases", model=spec).code == 0
    assert hub.requests == []


def test_a_refusal_without_a_stand_in_is_one_error(any_project):
    ran = any_project.run("cases", model=None)
    assert ran.code == pytest.ExitCode.USAGE_ERROR
    assert ran.text.count("the hub answered 403") == 1
    assert 'if_unavailable = "smollm2-135m"' in ran.text
    assert "Traceback" not in ran.text
    assert "downloading" not in ran.text


def test_a_classifier_without_its_embedding_model_is_an_error_with_a_way_out(project):
    ran = project.run("cases", model='router:local="gguf:tiny.gguf"')
    assert ran.code == pytest.ExitCode.USAGE_ERROR
    assert ran.text.count("cannot fetch sentence-transformers/") == 1
    assert "classifier = false" in ran.text


@pytest.mark.parametrize(("model", "name"), [(None, "router"), ("qwen2.5-3b", "small")])
def test_a_stand_in_is_announced_and_results_carry_its_name(any_project, model, name):
    any_project.settings(STAND_IN)
    ran = any_project.run("cases", "--save-baseline=main", model=model)
    assert ran.code == 0
    assert "STAND-IN: small answers in place of qwen2.5-3b" in ran.text
    assert {(row["model"], row["answered_model"]) for row in ran.rows} == {(name, "tiny")}
    assert "qwen" not in (ran.folder / "results.jsonl").read_text().lower()
    assert "qwen" not in str(saved_files(any_project.path)).lower()
    if not any_project.workers:
        assert any_project.run("cases", "--baseline=main", model=model).code == 0


def test_a_stand_in_is_kept_from_the_baseline_of_another_model(project, hub, monkeypatch, tmp_path):
    project.settings(STAND_IN)
    hub.files[QWEN_FILE] = (project.path / "tiny.gguf").read_bytes()
    assert project.run("cases", "--save-baseline=main", model=None).code == 0
    saved = saved_files(project.path)

    with fake_hub(monkeypatch, tmp_path / "another-machine"):
        gated = project.run("cases", "--baseline=main", model=None)
        saving = project.run("cases", "--save-baseline=main", "-n2", model=None)
    assert gated.code == saving.code == pytest.ExitCode.USAGE_ERROR
    assert "cannot be gated against baseline main" in gated.text
    assert "cannot be saved over baseline main" in saving.text
    assert saved_files(project.path) == saved


def test_a_mistyped_path_gets_no_stand_in(project, hub):
    project.settings(STAND_IN)
    ran = project.run("cases", model="gguf:models/tinny.gguf")
    assert ran.code == pytest.ExitCode.USAGE_ERROR
    assert "no model at" in ran.text
    assert "STAND-IN" not in ran.text
    assert hub.requests == []


@pytest.mark.parametrize(
    ("package", "model", "fix"),
    [
        ("llama-cpp-python", None, "llmeval setup"),
        ("sentence-transformers", "echo", "pip install sentence-transformers"),
    ],
)
def test_a_missing_extra_is_named_before_any_download(project, hub, package, model, fix):
    project.write("cases/b.yaml", "- {prompt: one, targets: [one], similarity: true}")
    project.write(
        "conftest.py",
        f"""
        from importlib import metadata

        installed = metadata.version
        metadata.version = lambda name: installed("absent" if name == {package!r} else name)
        """,
    )
    ran = project.run("cases", model=model)
    assert ran.code == pytest.ExitCode.USAGE_ERROR
    assert fix in ran.text
    assert hub.requests == []


def test_a_stand_in_behind_an_application_cannot_pass_the_gate(project, hub, monkeypatch, tmp_path):
    project.settings(STAND_IN)
    project.write(
        "conftest.py",
        """
        import pytest

        @pytest.fixture(scope="session")
        def llmeval_model(llmeval_model):
            return lambda prompt: llmeval_model(prompt, max_tokens=2)
        """,
    )
    hub.files[QWEN_FILE] = (project.path / "tiny.gguf").read_bytes()
    assert project.run("cases", "--save-baseline=main", model=None).code == 0

    with fake_hub(monkeypatch, tmp_path / "another-machine"):
        gated = project.run("cases", "--baseline=main", model=None)
    assert gated.code == 1
    assert "cannot be gated against baseline main" in gated.text


def test_a_busy_hub_is_asked_again_and_is_no_refusal(project, hub):
    hub.files[QWEN_FILE], hub.busy = (project.path / "tiny.gguf").read_bytes(), 100
    project.pytester.run(sys.executable, "-m", "pytest_llmeval", "init", "new")
    assert "if_unavailable" not in (project.path / "new/llmeval.toml").read_text()
    assert len(hub.requests) >= 4

    project.settings(STAND_IN)
    assert "the hub answered 429" in project.run("cases", model=None).text
    hub.busy = 2
    assert project.run("cases", model=None).rows[0]["answered_model"] == "qwen2.5-3b"
