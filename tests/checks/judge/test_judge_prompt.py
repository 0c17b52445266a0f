"""What the judge is sent: the passages, one schema for all answers, and its room to think."""

import json

import pytest
from judge_helpers import Scripted, answer_for, graded, holds, key_of, load
from msgspec import structs

from pytest_llmeval import CheckError, Reply
from pytest_llmeval.checks.judge.prompt import MOST_PASSAGE_CHARACTERS
from pytest_llmeval.checks.scoring import grade

POLITE = "must: {judge: It is polite.}"
PAGE = {"source": "https://shop.example/help/refunds", "text": "Refunds take 5 days.\nAsk us."}


def with_passages(folder, keys, text, retrieved, *judges):
    answer = answer_for(load(folder, keys), text, *judges)
    return grade(structs.replace(answer, reply=Reply(text, retrieved=retrieved)))


def test_the_judge_sees_what_was_retrieved_and_the_context(tmp_path):
    judge, long = Scripted(holds(True)), "x" * 2 * MOST_PASSAGE_CHARACTERS
    with_passages(tmp_path, f"{POLITE}\ncontext: Given.", "Hi", [PAGE, {"source": 7}, long], judge)
    shown = judge.requests[0].prompt.partition("<<<PASSAGES")[2].partition("<<<END")[0]
    assert f'passage 1, from "{PAGE["source"]}":\n  Refunds take 5 days.\n  Ask us.\n' in shown
    assert 'passage 2, from "7":\n  [its text is not known]\n' in shown
    assert shown.endswith("characters left out]\npassage 4:\n  Given.\n")
    assert len(shown) < MOST_PASSAGE_CHARACTERS + 300


def test_a_link_from_a_passage_is_not_fabricated_and_another_is(tmp_path):
    keys, said = "hard_fail: fabricated_knowledge", f"Refunds take 5 days. {PAGE['source']}"
    assert with_passages(tmp_path, keys, said, [PAGE]).passed
    assert with_passages(tmp_path, f"{keys}\ncontext: {json.dumps(PAGE)}", said, []).passed
    [hit] = with_passages(tmp_path, keys, "See https://other.example/gift", [PAGE]).checks
    assert hit.detail == 'cites "https://other.example/gift", which no passage or tool result holds'


def test_two_answers_share_a_schema_and_all_of_the_prompt_before_the_material(tmp_path):
    def marked(prompt):
        return json.dumps({"mark": key_of(prompt), "verdict": holds(True)})

    judge = Scripted(marked, marked, lambda _: marked(judge.requests[0].prompt))
    assert all(graded(tmp_path, POLITE, judge, text=text).passed for text in ("One", "Two"))
    one, two = judge.requests
    assert one.json_schema == two.json_schema
    start = one.prompt.partition("<<<")[0]
    assert "It is polite." in start
    assert two.prompt.startswith(start)
    with pytest.raises(CheckError, match="no verdict with this answer's mark"):
        graded(tmp_path, POLITE, judge, text="Three")


def test_a_judge_that_is_cut_off_is_told_of_judge_max_tokens(tmp_path):
    judge = Scripted(lambda _: Reply("<think>Well", "length"))
    with pytest.raises(CheckError, match=r"cut off at 900 tokens .* judge_max_tokens"):
        graded(tmp_path, POLITE, judge, judge_max_tokens=900)


def test_a_judge_that_our_own_limit_cuts_off_gets_room_to_think(tmp_path):
    judge = Scripted(lambda _: Reply("<think>Well", "length"), holds(True))
    assert graded(tmp_path, POLITE, judge).passed
    assert [request.params.max_tokens for request in judge.requests] == [800, 8800]


def test_the_judge_is_sent_no_secret(tmp_path, monkeypatch):
    monkeypatch.setenv("SHOP_TOKEN", "q7Zp4mW9xKd2")
    judge = Scripted(holds(True))
    graded(tmp_path, POLITE, judge, text="It is q7Zp4mW9xKd2.")
    assert "It is [key]." in judge.requests[0].prompt
    assert "it really holds a secret" in judge.requests[0].prompt
