"""Other families of models, each as a tiny model with its real template and vocabulary."""

import contextlib
import json
import re
from datetime import date
from pathlib import Path

import llama_cpp
import pytest
from gguf_helpers import ask, open_engine
from msgspec import structs

from pytest_llmeval.core.request import Message, Request
from pytest_llmeval.errors import FatalError
from pytest_llmeval.models.local.chat_template import ChatTemplate
from pytest_llmeval.models.local.gguf import bindings, native

QWEN3, QWEN35 = "Qwen-Qwen3-0.6B", "Qwen3.5-4B"
SMOLLM3 = "HuggingFaceTB-SmolLM3-3B"
NO_THOUGHTS = "assistant\n<think>\n\n</think>\n\n"
SCHEMA = json.dumps({"type": "object", "properties": {"ok": {"type": "boolean"}}})


def test_a_prompt_starts_with_one_bos_if_the_file_asks_for_it(family, real_template, script):
    writes_it = real_template("google-gemma-2-2b-it")
    for template, changed_in in [(writes_it, 1), (writes_it.replace("{{ bos_token }}", ""), 2)]:
        with open_engine(family("llama-spm", template), reproducible=False) as engine:
            prompt, reply = script(engine, ask("Hi"))
        assert (prompt[:3], prompt.count("<s>")) == ("<s>", 1)
        assert reply.computation.changed_in == changed_in


@pytest.mark.parametrize(
    ("vocabulary", "template", "expected"),
    [
        ("llama-spm", "google-gemma-2-2b-it", "user\nBe brief.\n\nOne<end_of_turn>"),
        ("phi-3", None, "Be brief.\n\nOne<|end|>"),
        ("phi-3", "microsoft-Phi-3.5-mini-instruct", "Be brief.<|end|>"),
    ],
)
def test_a_system_prompt_reaches_the_model(
    family, real_template, script, vocabulary, template, expected
):
    said = [("system", "Be brief."), ("user", "One"), ("assistant", "Two"), ("user", "Three")]
    path = family(vocabulary, template and real_template(template))
    with open_engine(path, reproducible=False) as engine:
        prompt, _ = script(engine, Request(tuple(Message(*each) for each in said)))
    assert expected in prompt
    assert re.findall("Be brief|One|Two|Three", prompt) == ["Be brief", "One", "Two", "Three"]


@pytest.mark.parametrize(
    ("vocabulary", "template", "opening"), [("qwen2", QWEN3, "<think>"), ("qwen35", QWEN35, "")]
)
def test_thinking(family, real_template, script, vocabulary, template, opening):
    with open_engine(family(vocabulary, real_template(template)), reproducible=False) as engine:
        thoughts = f"{opening}\nFirst.\nSay END.\n</think>\n\n"
        asked = ask("Hi", reasoning="high", max_tokens=3, stop=("\n", "END"))
        prompt, reply = script(engine, asked, f"{thoughts}Oslo\nMore")
        assert prompt.startswith("<|im_start|>")
        assert "</think>" not in prompt
        assert (reply.answer, reply.stop_reason) == ("Oslo", "stop")
        for reasoning, changed_in in [("off", 2), (None, 3)]:
            prompt, reply = script(engine, ask("Hi", reasoning=reasoning))
            assert prompt.endswith(NO_THOUGHTS)
            assert reply.computation.changed_in == changed_in

        verdict = structs.replace(ask("Hi"), json_schema=SCHEMA)
        prompt, reply = script(engine, verdict, '{"ok": true}')
        assert (prompt.endswith(NO_THOUGHTS), reply.text) == (True, '{"ok": true}')
        considered = structs.replace(ask("Hi", reasoning="low"), json_schema=SCHEMA)
        _, reply = script(engine, considered, "Surely.\n</think> Not JSON at all")
        assert reply.text.startswith("<think>Surely.\n</think>")
        assert list(json.loads(reply.answer)) == ["ok"]


def test_a_misspelt_template_argument_is_refused(real_template, tiny_vocabulary):
    with pytest.raises(FatalError, match='Did you mean "enable_thinking"'):
        ChatTemplate(real_template(QWEN3), tiny_vocabulary, arguments={"enable_thinkng": False})


@pytest.mark.parametrize(
    ("template", "arguments", "request_", "thinks"),
    [
        (QWEN3, {}, ask("Hi"), False),
        (QWEN3, {}, ask("Hi", reasoning="low"), True),
        (QWEN3, {"enable_thinking": True}, ask("Hi", reasoning="off"), True),
        (QWEN3, {"enable_thinking": False}, ask("Hi", reasoning="high"), False),
        (QWEN3, {"enable_thinking": True}, structs.replace(ask("Hi"), first_words=("A",)), False),
        (QWEN35, {}, ask("Hi"), False),
        (SMOLLM3, {}, ask("Hi"), False),
        (SMOLLM3, {}, ask("Hi", "Be brief. /think"), True),
        ("deepseek-ai-DeepSeek-R1-Distill-Qwen-32B", {}, ask("Hi"), False),
        ("openai-gpt-oss-120b", {}, ask("Hi"), True),
    ],
)
def test_a_model_thinks_only_if_it_is_asked_to_or_cannot_help_it(
    real_template, tiny_vocabulary, template, arguments, request_, thinks
):
    chat = ChatTemplate(real_template(template), tiny_vocabulary, arguments=arguments)
    prompt = chat.prompt(request_)
    text = tiny_vocabulary.text(prompt.tokens, final=True)
    assert (prompt.thinks, text.rstrip().endswith("</think>")) == (thinks, not thinks)
    assert str(date.today().year) not in text.replace("2025", "")


def test_thoughts_that_never_end_are_an_error_and_no_wrong_answer(project, family, real_template):
    qwen = family("qwen35", real_template(QWEN35))
    project.settings(f"""
        model = ["router", "default"]
        local = {{reproducible = false, n_gpu_layers = 5, n_ctx = 64}}
        router = {{local = "default", classifier = false}}
        models.default.spec = "gguf:{qwen}"
        """)
    project.write(
        "cases/a.yaml",
        """
        defaults: {params: {max_tokens: 2}, allow_empty: true, must_not: [Sydney], prompt: Hi}
        cases:
          - {id: unset}
          - {id: high, params: {reasoning: high}}
        """,
    )
    ran = project.run(model=None)
    assert {(row["id"], row["status"]) for row in ran.rows} == {
        ("unset", "passed"),
        ("high", "error"),
    }
    assert "still thinking" in ran.text
    if ran.rows[0]["device"] == "cpu":
        assert "the model ran on the CPU" in ran.text


def test_behind_the_router_a_model_thinks_if_its_own_params_ask(project, family, real_template):
    qwen = family("qwen35", real_template(QWEN35))
    project.settings(f"""
        local = {{reproducible = false, n_ctx = 96}}
        router = {{local = "thorough", classifier = false}}
        models.thorough = {{spec = "gguf:{qwen}", params = {{reasoning = "high"}}}}
        """)
    project.write("cases/a.yaml", "- {prompt: Hi, params: {max_tokens: 2}, must_not: [Sydney]}")
    assert "still thinking" in project.run(model="router").text


def test_a_renamed_field_of_the_bindings_is_fatal(tiny_gguf, monkeypatch):
    class Renamed:
        _fields_ = tuple(f for f in llama_cpp.llama_context_params._fields_ if f[0] != "kv_unified")

    monkeypatch.setattr(llama_cpp, "llama_context_params", Renamed)
    with pytest.raises(FatalError, match=r"kv_unified.*llmeval setup"):
        open_engine(tiny_gguf)


def test_every_field_that_is_set_is_checked_and_the_version_is_the_packages(pytestconfig):
    used = set(re.findall(r"\b(?:params|batch)\.(\w+)", Path(native.__file__).read_text()))
    assert used <= set(" ".join(bindings.FIELDS.values()).split())
    assert f'"{bindings.REQUIREMENT}"' in (pytestconfig.rootpath / "pyproject.toml").read_text()


def test_only_a_damaged_file_is_to_be_deleted(tiny_gguf, tmp_path, monkeypatch):
    def failure(data):
        (tmp_path / "model.gguf").write_bytes(data)
        with (
            pytest.raises(FatalError) as caught,
            contextlib.closing(native.LoadedModel(tmp_path / "model.gguf", 0)),
        ):
            pass
        return str(caught.value)

    def out_of_memory(*_):
        native.log.write(4, b"cudaMalloc failed: out of memory", None)

    whole = tiny_gguf.read_bytes()
    assert all("Delete it" in failure(whole[:end]) for end in (1000, -1000))
    too_new = failure(whole.replace(b"qwen2", b"qwen0"))
    monkeypatch.setattr(llama_cpp, "llama_model_load_from_file", out_of_memory)
    too_large = failure(whole)
    assert "newer llama-server" in too_new
    assert "lower n_gpu_layers" in too_large
    assert "delete" not in (too_new + too_large).lower()
