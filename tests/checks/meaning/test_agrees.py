import json

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from pytest_llmeval.core.backend import Weights
from pytest_llmeval.core.check import Answer, HelperModels
from pytest_llmeval.core.helpers import Inference
from pytest_llmeval.core.project import Project
from pytest_llmeval.core.reply import Reply
from pytest_llmeval.engine.builtins import builtin_registry
from pytest_llmeval.errors import CaseFileError, FatalError
from pytest_llmeval.loading.suite import load_file
from pytest_llmeval.models.local.nli import HostedNliModel, in_chunks

FOLLOWS, SILENT, DENIES = Inference(0.9, 0.02), Inference(0.1, 0.05), Inference(0.01, 0.95)
ONE, TWO, SAID = "the first long target", "the second long target", "what the model said"


class Scripted:
    def __init__(self, by_premise):
        self.by_premise, self.pairs = by_premise, []

    def infer(self, pairs):
        self.pairs += pairs
        return [self.by_premise.get(premise, SILENT) for premise, _ in pairs]


def checked(folder, nli, said=SAID, **keys):
    path = folder / "a.jsonl"
    path.write_text(json.dumps({"prompt": "Q?", "targets": [ONE, TWO], "agrees": True} | keys))
    case = load_file(path, Project(folder), builtin_registry()).cases[0]
    scorers = HelperModels({"nli": nli}.get)
    return case.checks[0](Answer(said, Reply(said), case, scorers))


def test_only_a_target_that_the_answer_follows_from_excuses_a_contradiction(tmp_path):
    escaping = checked(tmp_path, Scripted({ONE: SILENT, TWO: DENIES}))
    assert (escaping.passed, escaping.detail) == (False, f'0.05 < 0.50 (contradicts "{TWO}")')
    assert checked(tmp_path, Scripted({ONE: FOLLOWS, TWO: DENIES})).score == 0.98
    assert checked(tmp_path, Scripted({})).passed


def test_the_threshold_and_the_weight(tmp_path):
    strict = checked(tmp_path, Scripted({}), agrees={"threshold": 0.99, "weight": 3})
    assert (strict.passed, strict.weight) == (False, 3)
    assert not checked(tmp_path, Scripted({}), agrees=0.99).passed


@pytest.mark.parametrize("keys", [{"agrees": 2}, {"agrees": {"wieght": 1}}, {"targets": []}])
def test_mistakes(tmp_path, keys):
    with pytest.raises(CaseFileError, match=r"a\.jsonl:1: "):
        checked(tmp_path, None, **keys)


def test_a_terse_text_is_read_after_the_question_and_both_ways(tmp_path):
    question = "Where is St. Kilda?"
    nli = Scripted({f"{question} Sydney": DENIES})
    prompt = f"{'A long document. ' * 99}{question} Answer in a word."
    assert not checked(tmp_path, nli, "Sydney", prompt=prompt, targets=[ONE]).passed
    assert nli.pairs[0] == (f"{question} {ONE}", f"{question} Sydney")


def test_an_answer_may_say_more_than_one_of_several_terse_targets(tmp_path):
    class Colours:
        def infer(self, pairs):
            if pairs[0][0] == "Q? Red":
                return [DENIES, DENIES]
            return [SILENT, FOLLOWS]

    assert checked(tmp_path, Colours(), targets=["Red", "Blue"]).passed
    assert not checked(tmp_path, Colours(), targets=["Red", ONE]).passed


@settings(derandomize=True, database=None, deadline=None, max_examples=50)
@given(st.text("ab. ", max_size=90), st.text("ab. ", max_size=90), st.integers(0, 90))
def test_no_text_is_dropped_or_overruns_the_model(premise, claim, place):
    seen, claim = [], f"{claim[:place]}!{claim[place:]}"

    def classify(pairs):
        seen.extend(pairs)
        return [DENIES if "!" in part else FOLLOWS for _, part in pairs]

    assert in_chunks(classify, len, 20, [(premise, claim), ("", "")]) == [DENIES, FOLLOWS]
    assert max(len(one + other) for one, other in seen) <= 20
    assert sum(len(one) * len(other) for one, other in seen) == len(premise) * len(claim)


@pytest.mark.parametrize("labels", [{}, {0: "LABEL_0"}, {0: "entailment", 1: "not_entailment"}])
def test_a_model_with_other_labels_is_refused_before_it_is_loaded(tmp_path, labels):
    class Backend:
        def weights(self, spec):
            return Weights("mine", str(tmp_path), "0")

    pytest.importorskip("transformers")
    (tmp_path / "config.json").write_text(json.dumps({"id2label": labels}))
    with pytest.raises(FatalError, match=r'mine cannot serve "correct".*Set "entailment_model"'):
        HostedNliModel("mine", Backend()).prepare()
