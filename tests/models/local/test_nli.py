import random
from types import SimpleNamespace

import pytest

from pytest_llmeval.core.backend import Weights
from pytest_llmeval.core.settings.main import Settings
from pytest_llmeval.errors import FatalError
from pytest_llmeval.models.local.nli import InferenceService, agreement_model
from pytest_llmeval.models.local.store import Store


@pytest.mark.real_model
def test_the_tuned_deberta_gives_the_librarys_probabilities(tmp_path):
    import torch
    import transformers

    weights = Store(tmp_path, print).weights(f"checkpoint:{Settings().entailment_model}")
    ours = InferenceService(weights).load().encode
    tokenizer = transformers.AutoTokenizer.from_pretrained(weights.path)
    theirs = transformers.AutoModelForSequenceClassification.from_pretrained(weights.path).float()
    words = ["the", "shop", "opens", "at", "nine", "not", "on", "Sunday", "but", "closes"]
    # Distances from 128 on are put into buckets, and the table reaches to 256.
    for length in (300, 1, 150, 20):
        pair = (" ".join(random.Random(length).choices(words, k=length)), "The shop opens.")
        with torch.inference_mode():
            logits = theirs(**tokenizer(*pair, return_tensors="pt")).logits
        follows, _, contradicts = logits[0].softmax(0).tolist()
        [found] = ours([pair])
        assert [found.entailment, found.contradiction] == pytest.approx(
            [follows, contradicts], abs=1e-5
        )

    pairs = [(" ".join(random.Random(n).choices(words, k=3)), "The shop opens.") for n in range(6)]
    assert ours(pairs) == [ours([pair])[0] for pair in pairs]


def test_agrees_has_the_entailment_model_unless_the_settings_name_another(tmp_path):
    def model(**settings):
        backend = SimpleNamespace(weights=lambda spec: Weights(spec, str(tmp_path), "0"))
        return agreement_model(SimpleNamespace(settings=Settings(**settings), backend=backend))

    (tmp_path / "config.json").write_text("{}")
    with pytest.raises(FatalError, match=r'shared cannot serve .*Set "entailment_model"'):
        model(entailment_model="shared").prepare()
    with pytest.raises(FatalError, match=r'own cannot serve "agrees".*Set "nli_model"'):
        model(entailment_model="shared", nli_model="own").prepare()
