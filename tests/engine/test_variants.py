"""Named models with prompts of their own, and prompts that are kept in files."""

import contextlib
import json

import jsonschema
import pytest
from host_helpers import FAKE, take_log, use_fake_engine

from pytest_llmeval import LLMEvalError
from pytest_llmeval.core.project import Project
from pytest_llmeval.core.request import Request
from pytest_llmeval.core.settings.reading import load_settings
from pytest_llmeval.loading.editor_schema import case_file_schema
from pytest_llmeval.runs.standalone import StandaloneRun

APP = """
def answer(prompt, system, request, style="plain"):
    return f"{style}|{system}|{prompt}|{request.params.max_tokens}|{request.params.seed}"
"""


def test_a_variant_rewrites_requests_and_its_edited_file_is_blamed(any_project):
    project = any_project
    project.write("app.py", APP)
    (project.path / "kind.md").write_bytes("Be kind to {{ who }}.\r\n".encode("utf-8-sig"))
    project.settings("""
        model = ["plain", "kind"]
        [models.plain]
        spec = "python:app:answer"
        version = "1"
        [models.kind]
        spec = "python:app:answer"
        version = "1"
        system = {file = "kind.md"}
        prompt = "{{ who }} asks: {{ prompt }}"
        params = {max_tokens = 7}
        args = {style = "warm"}
    """)
    rows = [{"id": f"q{n}", "prompt": f"{{% raw %}}{{{{ q{n} }}}}{{% endraw %}}"} for n in range(8)]
    defaults = {"system": "Own.", "vars": {"who": "Ann"}, "params": {"max_tokens": 3, "seed": 1}}
    project.write(
        "cases/a.json", json.dumps({"defaults": defaults | {"must": "kind"}, "cases": rows})
    )
    saved = project.run("--save-baseline=main", model=None)
    first = {row["model"]: row for row in saved.rows if row["id"] == "q0"}
    assert first["plain"]["output"] == "plain|Own.|{{ q0 }}|3|1"
    assert first["kind"]["output"] == "warm|Be kind to Ann.|Ann asks: {{ q0 }}|7|1"
    assert [m["content"] for m in first["kind"]["messages"]] == ["Be kind to Ann.", "{{ q0 }}"]
    finding = "kind wins on a: 1.00 against 0.00 for plain. That is significant (p = 0.0078)"
    assert saved.text.split("= llmeval =")[1].splitlines()[1] == finding
    assert saved.json("ranking.json")["rankings"][0]["winner"] == "kind"

    project.write("kind.md", "Be curt.")
    ran = project.run("--baseline=main", model=None)
    assert (ran.code, ran.outcomes["failed"]) == (1, 8)
    assert "changed since: system prompt, kind.md" in ran.text
    assert all(row["cached"] == (row["model"] == "plain") for row in ran.rows)


def test_variants_of_a_gguf_share_its_weights_and_are_batched(project):
    use_fake_engine(project)
    variants = (f'[models.{n}]\nspec = "{FAKE}"\nprompt = "{n} {{{{ n }}}}"\n' for n in "abc")
    project.settings('model = ["a", "b", "c"]\n' + "".join(variants))
    rows = [{"prompt": "same", "vars": {"n": n}, "must": "{{ n }}"} for n in range(5)]
    project.write_jsonl("cases/a.jsonl", rows)
    ran = project.run("-n2", model=None)
    assert ran.outcomes == {"passed": 15}
    assert len(take_log(project, "loads")) == 1
    assert sorted(take_log(project, "batches")) == [[f"{v} {n}" for n in range(5)] for v in "abc"]
    assert all(row["greedy"] and "lookup_ms" not in row for row in ran.rows)


@pytest.mark.parametrize(
    ("setting", "message"),
    [
        ('system = {file = "gone.md"}', 'llmeval.toml:3: no file "gone.md". Give its path'),
        ('system = "p.md"', r'llmeval.toml:3: .* sent as text. Write system = \{file = "p.md"\}'),
        ('system = {path = "p.md"}', 'llmeval.toml:3: setting "models.v.system"'),
        ('prompt = "Say {prompt}"', r"llmeval.toml:3: .* is no template. Put \{\{ prompt \}\}"),
        ('prompt = "{{ promt }}"', 'llmeval.toml:3: undefined .* Did you mean "prompt"'),
        ('prompt = {file = "p.md"}', 'p.md:3: undefined variable "shop" in the model "v"'),
        ('system = {file = "broken.md"}', "broken.md:2: the template .* fails"),
        ("params = {max_token = 3}", 'llmeval.toml:3: unknown key .* Did you mean "max_tokens"'),
        ("args = {k = 3}", 'sets "args", which is only for python'),
    ],
)
def test_a_mistake_in_a_variant_has_its_line(tmp_path, registry, setting, message):
    (tmp_path / "p.md").write_text("{{ prompt }}\nOur shop\nis {{ shop }}.")
    (tmp_path / "broken.md").write_text("Fine.\n{{ a b }}")
    (tmp_path / "llmeval.toml").write_text(f'[models.v]\nspec = "echo"\n{setting}\n')
    project = Project.find([tmp_path], tmp_path)

    def ask():
        with contextlib.closing(StandaloneRun(project, load_settings(project), registry)) as run:
            run.evaluator.catalog.build("v").expect([Request.of("hi")])

    with pytest.raises(LLMEvalError, match=message):
        ask()


def test_a_case_takes_its_prompts_from_files(load, tmp_path, registry):
    text = "- {system: {file: s.md}, prompt: {file: p.md}, vars: {n: 1.50}, must: x}"
    (tmp_path / "s.md").write_bytes("Bé brief.\r\n".encode("utf-16"))
    (tmp_path / "p.md").write_text("Is {{ n }} much?\n")
    (case,) = load(text).cases
    assert [message.content for message in case.messages] == ["Bé brief.", "Is 1.50 much?"]
    (tmp_path / "p.md").write_text("Is {{ n }} little?\n")
    (edited,) = load(text).cases
    assert edited.id == case.id
    assert [path for path, _ in set(edited.file_hashes) - set(case.file_hashes)] == ["p.md"]

    (tmp_path / "p.md").write_text("Fine.\n{{ m }}")
    with pytest.raises(LLMEvalError, match=r'p.md:2: undefined variable "m"'):
        load(text)
    with pytest.raises(LLMEvalError, match=r'a.yaml:2: no file "no.md"'):
        load("- must: x\n  prompt: {file: no.md}")
    schema = jsonschema.Draft7Validator(case_file_schema(registry))
    cases = [{"system": {"file": "s.md"}, "user": {"goal": "g"}}]
    assert schema.is_valid({"model": ["a", "b"], "cases": cases})
    assert not schema.is_valid([{"prompt": {"path": "p.md"}}])
