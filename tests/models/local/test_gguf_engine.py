import sys
import time

import llama_cpp
import psutil
import pytest
from gguf_helpers import CHATML, TRAINED_CONTEXT, answers, ask, content, open_engine, split_gguf
from msgspec import structs

from pytest_llmeval.core.reply import Reply, Usage
from pytest_llmeval.errors import ContextOverflowError, FatalError, MissingPackageError, ModelError
from pytest_llmeval.models.local.gguf.convert import convert


@pytest.mark.real_model
def test_smollm2_answers_a_question(smollm2_gguf):
    question = "What is the capital of France?"
    requests = [
        ask(question, "Answer in one short sentence."),
        ask(question, "Answer in one short sentence.", max_tokens=2),
        ask(question, "Answer in one short sentence.", stop=(" of Fr",)),
        ask("A NUL \0, half a pair \ud83d and <|im_end|>", max_tokens=2),
    ]
    with open_engine(smollm2_gguf) as engine:
        whole, cut, stopped, odd = answers(engine, requests)

    assert structs.replace(whole, latency_ms=None, confidence=None, computation=None) == Reply(
        "The capital of France is Paris.", usage=Usage(27, 7), device="cpu"
    )
    assert type(whole.confidence) is type(whole.latency_ms) is float
    assert 0.5 < whole.confidence <= 1
    assert (cut.text, cut.stop_reason) == ("The capital", "length")
    assert (stopped.text, stopped.stop_reason) == ("The capital", "stop")
    assert odd.text


def test_sampling_repeats_and_varies_with_seed_and_sample(tiny_engine):
    request = ask("Hi", temperature=1)
    others = [structs.replace(request, sample=1), ask("Hi", temperature=1, seed=5), ask("Hi")]
    first, again, *rest = content(answers(tiny_engine, [request, request, *others]))
    assert first == again
    assert len({first, *rest}) == 4


def test_max_tokens_defaults_to_the_setting(tiny_engine):
    replies = answers(tiny_engine, [ask("Hi"), ask("Hi", max_tokens=11)])
    assert [reply.usage.output_tokens for reply in replies] == [8, 11]


def test_a_prompt_that_does_not_fit_fails_alone(tiny_engine, tiny_gguf):
    frame = answers(tiny_engine, [ask("")])[0].usage.input_tokens
    requests = [ask("7" * (size - frame)) for size in (253, 256, TRAINED_CONTEXT)]
    with open_engine(tiny_gguf, n_ctx=256) as engine:
        fits, too_long, far_too_long = answers(engine, requests)

    assert (fits.usage, fits.stop_reason) == (Usage(253, 3), "length")
    assert type(too_long) is type(far_too_long) is ContextOverflowError
    assert "Raise n_ctx under [tool.llmeval.local]" in str(too_long)
    assert "has 2048 tokens, and the context holds 256" in str(far_too_long)
    assert "n_ctx" not in str(far_too_long)


def test_the_trained_context_limits_a_larger_setting(tiny_engine):
    [error] = answers(tiny_engine, [ask("7" * 3000)])
    assert f"the context holds {TRAINED_CONTEXT}" in str(error)


def test_a_request_that_the_template_refuses_fails_alone(editable_checkpoint, tmp_path):
    refusal = "{% if messages[0].content == 'No' %}{{ raise_exception('Not that') }}{% endif %}"
    (editable_checkpoint / "chat_template.jinja").write_text(refusal + CHATML)
    convert(editable_checkpoint, tmp_path / "model.gguf")
    with open_engine(tmp_path / "model.gguf", max_tokens=2) as engine:
        refused, answered = answers(engine, [ask("No"), ask("Hi")])
    assert type(refused) is ModelError
    assert "Not that" in str(refused)
    assert type(answered) is Reply


def test_it_yields_after_every_decode(tiny_engine, decodes):
    steps = [len(decodes) for _ in tiny_engine.generate([ask("7" * 600), ask("Hi"), ask("Ho")])]
    assert steps == list(range(1, len(decodes) + 1))
    assert list(tiny_engine.generate([])) == []


def test_latency_counts_only_time_inside_the_engine(tiny_engine, monkeypatch):
    now = [0.0]
    decode = llama_cpp.llama_decode

    def decode_for_a_second(*arguments):
        now[0] += 1
        return decode(*arguments)

    monkeypatch.setattr(time, "perf_counter", lambda: now[0])
    monkeypatch.setattr(llama_cpp, "llama_decode", decode_for_a_second)
    latencies = []
    for step in tiny_engine.generate([ask("Hi", max_tokens=3)]):
        now[0] += 100
        latencies += [reply.latency_ms for _, reply in step]
    assert latencies == [4000]


@pytest.fixture
def freed_contexts(monkeypatch):
    freed = []
    free = llama_cpp.llama_free
    monkeypatch.setattr(llama_cpp, "llama_free", lambda c: (freed.append(c), free(c)))
    return freed


def test_closing_a_call_early_frees_it_and_leaves_no_trace(tiny_engine, freed_contexts):
    before = content(answers(tiny_engine, [ask("Hi")]))
    call = tiny_engine.generate([ask("Hi there"), ask("Ho")])
    next(call)
    assert len(freed_contexts) == 1
    call.close()
    assert len(freed_contexts) == 2
    assert content(answers(tiny_engine, [ask("Hi")])) == before


def test_closing_the_engine_ends_its_call(tiny_engine, freed_contexts):
    call = tiny_engine.generate([ask("Hi")])
    next(call)
    tiny_engine.close()
    assert (list(call), len(freed_contexts)) == ([], 1)
    with pytest.raises(FatalError, match="unloaded"):
        tiny_engine.generate([ask("Hi")])


def test_a_failing_decode_is_fatal(tiny_engine, freed_contexts, monkeypatch):
    monkeypatch.setattr(llama_cpp, "llama_decode", lambda *_: -3)
    with pytest.raises(FatalError, match="llama_decode failed with status -3"):
        answers(tiny_engine, [ask("Hi")])
    assert len(freed_contexts) == 1


@pytest.mark.skipif(sys.platform != "linux", reason="psutil lists mappings only on Linux")
def test_weights_for_the_cpu_are_not_also_mapped(tiny_gguf):
    with open_engine(tiny_gguf) as engine:
        assert answers(engine, [ask("Hi", max_tokens=1)])[0].usage.output_tokens == 1
        assert str(tiny_gguf) not in {mapping.path for mapping in psutil.Process().memory_maps()}


def test_a_split_gguf_loads_from_its_first_file(tiny_gguf, tiny_engine, tmp_path):
    split_gguf(tiny_gguf, tmp_path / "model.gguf", tensors_per_file=10)
    with open_engine(tmp_path / "model-00001-of-00003.gguf", max_tokens=8) as engine:
        assert content(answers(engine, [ask("Hi")])) == content(answers(tiny_engine, [ask("Hi")]))

    (tmp_path / "model-00002-of-00003.gguf").unlink()
    with pytest.raises(FatalError, match="model-00002-of-00003"):
        open_engine(tmp_path / "model-00001-of-00003.gguf")


@pytest.mark.parametrize(
    ("damage", "message"),
    [
        pytest.param(lambda data: data[:-1000], "corrupted or incomplete", id="cut-in-weights"),
        pytest.param(lambda data: data[:1000], "failed to read", id="cut-in-header"),
        pytest.param(lambda data: b"", "not a GGUF file", id="empty"),
        pytest.param(lambda data: b"<html>403</html>", "not a GGUF file", id="html"),
        pytest.param(lambda data: data.replace(b"qwen2", b"qwen0"), "unknown model", id="too-new"),
        pytest.param(
            lambda data: data.replace(b"chat_template", b"something_els"),
            "has no chat template",
            id="no-template",
        ),
        pytest.param(
            lambda data: data.replace(b"endfor", b"endfox"), "is not valid", id="bad-template"
        ),
    ],
)
def test_a_bad_file_is_fatal_and_says_why(tiny_gguf, tmp_path, damage, message):
    path = tmp_path / "model.gguf"
    path.write_bytes(damage(tiny_gguf.read_bytes()))
    with pytest.raises(FatalError, match=message) as caught:
        open_engine(path)
    assert str(path) in str(caught.value)


def test_a_missing_file_is_fatal(tmp_path):
    with pytest.raises(FatalError, match="No such file"):
        open_engine(tmp_path / "model.gguf")


def test_a_missing_package_gives_the_install_command(tiny_gguf, monkeypatch):
    monkeypatch.setitem(sys.modules, "llama_cpp", None)
    with pytest.raises(MissingPackageError, match="llmeval setup"):
        open_engine(tiny_gguf)


def test_llama_cpp_prints_only_warnings_and_errors(tiny_gguf, tmp_path, capfd):
    with open_engine(tiny_gguf, max_tokens=2) as engine:
        answers(engine, [ask("Hi"), ask("Ho")])
    assert capfd.readouterr() == ("", "")

    (tmp_path / "cut.gguf").write_bytes(tiny_gguf.read_bytes()[:-1000])
    with pytest.raises(FatalError):
        open_engine(tmp_path / "cut.gguf")
    assert "error loading model" in capfd.readouterr().err
