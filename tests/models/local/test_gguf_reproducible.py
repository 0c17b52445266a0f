"""An answer is the same whatever else is selected, also on K-quants."""

import contextlib
import random
import string

import llama_cpp
import pytest
from gguf_helpers import answers, ask, open_engine
from saved import edit_saved

from pytest_llmeval.models.local.completion import Generation
from pytest_llmeval.models.local.gguf import batching
from pytest_llmeval.models.local.gguf.convert import convert
from pytest_llmeval.models.local.gguf.decoding import NO_PADDING, BatchTraits
from pytest_llmeval.models.local.gguf.native import LlamaContext, LoadedModel, Vocabulary
from pytest_llmeval.system.files import models_folder

STOPS = (*string.printable, "\ufffd")
"""They end a reply at once, so that a request can be long and yet quick."""
REQUESTS = [
    *(ask(f"Question {'7' * n}", f"Rule {n % 3}" * 9, max_tokens=2 + n % 5) for n in range(19)),
    *(ask("7" * (240 + n), max_tokens=3) for n in range(4)),
    *(ask("8" * 30 + "?" * n, max_tokens=2048, stop=STOPS) for n in range(8)),
]


@pytest.fixture(autouse=True)
def _no_earlier_notes(monkeypatch, tmp_path):
    monkeypatch.setenv("LLMEVAL_HOME", str(tmp_path / "home"))


def logits_of(path, selections, monkeypatch, **settings):
    seen, advance = {}, Generation.advance

    def record(completion, logits):
        seen[tuple(completion.prompt), completion.last_position] = hash(logits.tobytes())
        return advance(completion, logits)

    with open_engine(path, **settings) as engine, monkeypatch.context() as patch:
        patch.setattr(Generation, "advance", record)
        for requests in selections:
            answers(engine, requests)
        return seen, engine.traits


def test_logits_are_equal_to_the_bit_in_any_selection(k_quant, monkeypatch):
    each = [[request] for request in REQUESTS]
    with monkeypatch.context() as patch:
        patch.setattr(batching, "_MOST_BYTES_KEPT", 0)
        alone, traits = logits_of(k_quant, each, monkeypatch)
    assert traits.rounding
    for batch_size, threads in [(3, 2), (21, 1)]:
        shuffled = random.Random(batch_size).sample(REQUESTS, len(REQUESTS))
        halves = [shuffled[:14], shuffled[14:]]
        options = {"batch_size": batch_size, "n_threads": threads, "n_ctx": 20_000}
        assert logits_of(k_quant, halves, monkeypatch, **options) == (alone, traits)
    if traits.padding != NO_PADDING:
        plain = [
            logits_of(k_quant, selections, monkeypatch, reproducible=False)[0]
            for selections in (each[:19], [REQUESTS[:19]])
        ]
        assert plain[0] != plain[1]


def test_flash_attention_rounds_otherwise_and_promises_nothing(k_quant, monkeypatch):
    requests = [ask("7" * 240, max_tokens=1)]
    plain, _ = logits_of(k_quant, [requests], monkeypatch, reproducible=False)
    flash, traits = logits_of(k_quant, [requests], monkeypatch, flash_attention=True)
    assert (flash.keys(), traits.rounding) == (plain.keys(), "")
    assert flash != plain


def test_full_batches_cost_little_and_the_padding_is_remembered(k_quant, decodes, monkeypatch):
    monkeypatch.setattr(Vocabulary, "ends_reply", lambda *_: False)
    requests = [ask(f"Tell story {n * 37}", max_tokens=40) for n in range(32)]
    open_engine(k_quant).thing.close()
    rows = []
    for reproducible in (True, False):
        decodes.clear()
        with open_engine(k_quant, reproducible=reproducible) as engine:
            assert decodes == []
            assert {reply.usage.output_tokens for reply in answers(engine, requests)} == {40}
        rows.append(sum(map(len, decodes)))
    assert rows[0] <= 1.1 * rows[1]


def test_a_shared_document_is_read_once_over_all_calls(k_quant, monkeypatch, decodes):
    requests = [ask(f"{'@#%'[n % 3] * 200} Question {n}", max_tokens=2) for n in range(18)]
    calls = [requests[:6], requests[6:12], requests[12:]]
    open_engine(k_quant).thing.close()

    def run(most_bytes):
        monkeypatch.setattr(batching, "_MOST_BYTES_KEPT", most_bytes)
        decodes.clear()
        logits = logits_of(k_quant, calls, monkeypatch, batch_size=2)
        return logits, sum(len(batch) > 200 for batch in decodes)

    expected, reads = run(0)
    assert reads == 9
    assert run(10**8) == (expected, 3)
    assert run(10**6)[0] == expected  # There is room for two of the three.


def test_a_machine_on_which_nothing_helps_is_not_padded(k_quant, monkeypatch):
    logits = LlamaContext.logits
    monkeypatch.setattr(LlamaContext, "logits", lambda context, row: logits(context, row) + row)
    with open_engine(k_quant, max_tokens=1) as engine:
        assert engine.traits == BatchTraits(NO_PADDING, "")
        assert answers(engine, [ask("Hi")])[0].computation.rounding == ""


def test_a_machine_with_room_for_one_slot_still_answers(k_quant, monkeypatch):
    make = llama_cpp.llama_init_from_model
    monkeypatch.setattr(
        llama_cpp, "llama_init_from_model", lambda m, p: make(m, p) if p.n_seq_max == 1 else None
    )
    with open_engine(k_quant, batch_size=1, max_tokens=1) as engine:
        assert answers(engine, [ask("Hi")])[0].computation.rounding == ""


def test_a_checkpoint_is_converted_to_a_k_quant(tiny_checkpoint, tmp_path):
    convert(tiny_checkpoint, path := tmp_path / "out/model.gguf", k_quant=True)
    assert list(path.parent.iterdir()) == [path]
    with contextlib.closing(LoadedModel(path, n_gpu_layers=0)) as model:
        assert model.metadata("general.file_type") == str(llama_cpp.LLAMA_FTYPE_MOSTLY_Q4_K_M)


def test_the_gate_knows_when_nothing_can_drift_and_when_the_engine_is_new(project, k_quant):
    project.settings(f'model = "gguf:{k_quant}"\nmax_drift = 1.0\nlocal.n_gpu_layers = 0')
    project.write(
        "cases/a.yaml",
        """
        defaults: {params: {max_tokens: 4}, must: [Oslo]}
        cases: [{id: a, prompt: one}, {id: b, prompt: two}]
        """,
    )
    saved = project.run("--save-baseline=main", model=None)
    assert "depend on" not in saved.text

    def gated(**changes):
        passed = {"status": "passed", "output": "Oslo", "failed_checks": []}
        edit_saved(project.path, "a", **passed | changes)
        ran = project.run("--baseline=main", model=None)
        return ran, [case["change"] for case in ran.json("regression.json")["cases"]]

    assert gated()[1] == ["regressed"]
    assert gated(rounding="another device")[1] == ["drift"]
    if saved.rows[0]["computation"].get("changed_in", 1) > 1:
        ran, _ = gated(rounding="", engine=1)
        assert "pytest-llmeval's engine since baseline main" in ran.text
        assert "--save-baseline main" in ran.text
        assert ran.json("regression.json")["cases"][0]["changed"] == ["pytest-llmeval's engine"]

    for note in (models_folder() / "notes").glob("batches-*"):
        note.write_text("{}")
    assert "may depend on the other cases" in project.run("--llmeval-no-cache", model=None).text
