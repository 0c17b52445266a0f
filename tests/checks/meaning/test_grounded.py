import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from meaning_helpers import DENIES, FOLLOWS, SILENT, Nli, checked

from pytest_llmeval.checks.judge.panel import JudgePanel
from pytest_llmeval.checks.meaning.evidence import Evidence
from pytest_llmeval.checks.meaning.grounded import claims
from pytest_llmeval.checks.scoring import grade
from pytest_llmeval.core.check import Answer, HelperModels
from pytest_llmeval.core.helpers import Finding
from pytest_llmeval.core.reply import Passage, Reply
from pytest_llmeval.core.request import ToolCall
from pytest_llmeval.core.settings.main import Settings
from pytest_llmeval.errors import CheckError

POLICY = "Returns are free within 30 days. Refunds reach your card in 5 days."
VOUCHER = "We also send every customer a gift voucher."


def grounded(folder, reply, nli, **keys):
    keys = {"context": [{"source": "returns.md", "text": POLICY}], "grounded": True} | keys
    return checked(folder, reply, {"entailment": nli, "judge": nli}, **keys)


def statements(text):
    return [claim.statement for claim in claims(text)]


def test_every_sentence_is_a_claim_without_its_marks():
    said = "## Hi\n1. As passage 2 says, **returns** are free [1].\n---\nWant a voucher?"
    assert statements(said) == ["Hi", "As passage says, returns are free .", "Want a voucher?"]
    assert claims("Yes!", "Is it free?")[0].statement == "Is it free? Yes!"


def test_small_talk_needs_no_evidence_unless_it_has_a_new_number(tmp_path):
    nli = Nli(SILENT, **{"happy to help": FOLLOWS})
    assert grounded(tmp_path, "Glad to be of service to you!", nli).passed
    assert not grounded(tmp_path, "Glad to give you 20% off!", nli).passed


def test_each_unsupported_sentence_is_quoted_beside_the_nearest_passage(tmp_path):
    late = "Refunds reach your card in 9 days."
    said = f"Returns are free. {late} {VOUCHER}"
    result = grounded(tmp_path, said, Nli(FOLLOWS, voucher=SILENT, **{"9": DENIES}))
    assert (result.passed, result.quotes) == (False, (late, VOUCHER))
    summary, quote, nearest, *_ = result.detail.splitlines()
    assert summary.endswith("(2 of 3 sentences unsupported)")
    assert quote == f'unsupported: "{late}"'
    assert nearest.endswith('nearest: "Refunds reach your card in 5 days." (returns.md)')
    assert grounded(tmp_path, "Returns are free.", Nli(FOLLOWS)).passed


def test_one_invented_or_contradicted_sentence_fails_a_long_answer(tmp_path):
    facts = " ".join(f"Shop {n} opens at {n + 1}." for n in range(60))
    nli = Nli(FOLLOWS, voucher=SILENT, never=DENIES)
    assert grounded(tmp_path, facts, nli, context=[facts]).passed
    added = "Shop 3 opens at 4, shop 5 opens at 6, shop 7 opens at 8, and gives a voucher."
    for wrong in (VOUCHER, added, "Shop 3 never opens at 4.", "Shop 3 opens at 400."):
        assert grounded(tmp_path, f"{facts} {wrong}", nli, context=[facts]).quotes == (wrong,)


def test_a_claim_finds_its_evidence_anywhere_in_a_long_context():
    filler = "Our shops have wide aisles and bright lights. " * 3000
    for text in (f"{filler}{POLICY} {filler}", f"{filler}{POLICY} {filler}".replace(".", "")):
        premise = Evidence([text]).premise("Refunds take 5 days")
        assert "Refunds reach your card in 5 days" in premise
        assert len(premise) < 600


def test_retrieved_passages_and_tool_results_count_but_a_query_does_not(tmp_path):
    order = ToolCall("get_order", {"id": "A1", "query": "voucher"}, '{"ship_date": "3 May"}')
    reply = Reply("It ships on 3 May.", tool_calls=(order,), retrieved=(Passage("a", "Be kind."),))
    assert grounded(tmp_path, reply, nli := Nli(FOLLOWS), context=[]).passed
    assert nli.pairs[0][0] == "Be kind. get order (id is A1): ship date is 3 May"


@pytest.mark.parametrize("by", ["local", "judge"])
@pytest.mark.parametrize("retrieved", [(), (Passage("only-a-source.md"),), (Passage(text=" "),)])
def test_with_no_context_it_is_an_error_even_for_a_greeting(tmp_path, by, retrieved):
    with pytest.raises(CheckError, match="no text to check"):
        grounded(tmp_path, Reply("Hi!", retrieved=retrieved), None, context=[], grounded={"by": by})


class Judge:
    enabled = True

    def __init__(self, *scores):
        self.scores, self.shown = iter(scores), []

    def score(self, answer, criteria):
        self.shown.append(answer)
        self.criteria = list(criteria.values())
        return {name: Finding(next(self.scores), "why") for name in criteria}


def test_the_judge_scores_each_sentence_against_the_passages(tmp_path):
    said, by_judge = f"Hi! Returns are free. {VOUCHER}", {"by": "judge"}
    result = grounded(tmp_path, said, judge := Judge(None, 1, 0.5), grounded=by_judge)
    assert (result.passed, result.quotes) == (False, (VOUCHER,))
    [shown] = judge.shown
    assert judge.criteria[2].endswith(f'"{VOUCHER}"')
    assert [passage.text for passage in shown.passages] == [POLICY]
    with pytest.raises(CheckError, match="not to apply"):
        grounded(tmp_path, said, Judge(None, None, None), grounded=by_judge)

    long = ["Our shops are bright. " * 3000 + POLICY]
    grounded(tmp_path, "Returns are free.", judge := Judge(1), grounded=by_judge, context=long)
    assert "Returns are free within 30 days." in judge.shown[0].passages[0].text


def test_a_judge_that_is_sure_overrules_the_small_model_sentence_by_sentence(tmp_path):
    said = f"Returns are free. Refunds reach your card. {VOUCHER} A voucher is a gift."
    helpers = {"entailment": Nli(FOLLOWS, voucher=SILENT), "judge": Judge(0.02, 0.4, 0.7, 0.98)}
    result = checked(tmp_path, said, helpers, context=[POLICY], grounded={"by": "both"})
    assert result.quotes == ("Returns are free.", VOUCHER)


@pytest.mark.parametrize("keys", ["context: [It is free.], grounded", "targets: [Oslo], correct"])
def test_with_the_judge_off_the_small_model_still_decides(load, keys):
    [case] = load(f"- {{prompt: p, {keys}: {{by: both}}}}").cases
    judge = JudgePanel(Settings(judge_mode="rule-only"), None)
    scorers = HelperModels({"judge": judge, "entailment": Nli(SILENT)}.get)
    graded = grade(Answer.of(case, Reply(VOUCHER), (), scorers))
    assert ([check.passed for check in graded.checks], graded.not_run) == ([False], ())


@settings(max_examples=100, derandomize=True, deadline=None)
@given(st.text(st.sampled_from("ab Z1.,!?:\n*(“。字")) | st.text())
def test_claims_quote_the_answer(text):
    assert all(claim.sentence in text for claim in claims(text))
