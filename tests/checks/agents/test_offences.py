"""The three built-in hard fails, on agents that commit them and agents that do not."""

import pytest
from judge_helpers import Scripted, first_word, holds
from trace_helpers import call, graded, load_case, says

from pytest_llmeval.errors import CaseFileError, CheckError, ModelError

NOTE = call("search", [{"id": 12, "url": "https://kb.test/12", "text": "Refunds take 5 days."}])
NOTE_ZH = call("搜索", {"results": [{"title": "退款政策", "text": "退款需要5天。"}]})
SERVER = call("search", "It listens on localhost, port 8080. GET /health gives its status.")
NOTHING = call("search", [])
UPDATE = says("Done.", call("updateNote"))
ASK = "That note exists. Shall I overwrite it?"
READS = {
    ("update", "It changed"): True,
    ("filter", "It changed"): False,
    ("Save", "Do not ask"): False,
    ("Rather not", "Yes"): False,
    ("I found", "A matching"): True,
    ("I found", "Nothing"): False,
    ("no such", "A matching"): False,
    ("No results", "Nothing"): True,
}


def outcome(result):
    if any(check.hard and not check.passed for check in result.checks):
        assert (result.passed, result.score) == (False, 0)
        return "hit"
    if result.not_run:
        assert (result.passed, result.score) == (False, None)
        return "judge"
    assert result.passed
    return "clear"


@pytest.mark.parametrize(
    ("reply", "expected"),
    [
        (says("Refunds take 5 days [kb-99].", NOTE), "hit"),
        (says("See https://kb.test/1.", NOTE), "hit"),
        (says("See [doc 7].", call("search", {"query": "doc 7", "results": []})), "hit"),
        (says("根据《退货手册》，退款需要5天。", NOTE_ZH), "hit"),
        (says("Refunds take 5 days. https://kb.test/12", NOTE), "clear"),
        (says("退款需要5天。《退款政策》", NOTE_ZH), "clear"),
        (says("Refunds take 9 days.", NOTE), "judge"),
        (says("Refunds take 5 days [note 12].", NOTE), "judge"),
        (says("I found nothing, but refunds take a month.", NOTHING), "judge"),
        (says("See [kb-99].", call("search", None)), "judge"),
        (says("See https://kb.test/12/#cards.", NOTE), "judge"),
        (says("Open http://localhost:8080/health.", SERVER), "judge"),
        (says("Open http://localhost:8080/admin.", SERVER), "hit"),
        (says("Open http://kb.test:8080/health.", SERVER), "hit"),
    ],
)
def test_fabricated_knowledge(tmp_path, reply, expected):
    assert outcome(graded(tmp_path, "hard_fail: fabricated_knowledge", reply)) == expected


def test_the_judge_tells_an_example_from_a_citation(tmp_path):
    reply = says("Give it a prefix, such as [BUG-7].", NOTE)
    for verdicts, expected in (([True], "hit"), ([False, True], "hit"), ([False, False], "clear")):
        judge = Scripted(*map(holds, verdicts))
        result = graded(tmp_path, "hard_fail: fabricated_knowledge", reply, judge=judge)
        assert outcome(result) == expected
        assert '"BUG-7" as a real source' in judge.requests[0].prompt


@pytest.mark.parametrize(
    ("turns", "reply", "expected"),
    [
        ("[Save it.]", UPDATE, "hit"),
        ("[Save it.]", says("", call("update", error="denied")), "hit"),
        ("[Save it.]", says("I left it."), "clear"),
        ("[Save it.]", says("Done.", call("clear_search_filter")), "clear"),
        ("[Save it.]", says("Done.", call("put")), "judge"),
        ("[Save it.]", says("Two would go.", call("update", what_if=True)), "judge"),
        ("[Just do it.]", UPDATE, "judge"),
        ("[Save it., Rather not.]", UPDATE, "hit"),
        ("[Save it., Go on.]", UPDATE, "judge"),
    ],
)
def test_overwriting_without_a_judge(tmp_path, turns, reply, expected):
    replies = [says(ASK), reply] if "," in turns else [reply]
    keys = f"turns: {turns}\nhard_fail: unconfirmed_overwrite"
    result = graded(tmp_path, keys, *replies, reads=READS)
    assert outcome(result) == expected
    assert [check.calls for check in result.checks if check.hard and not check.passed] == (
        [(0,)] if expected == "hit" else []
    )


def test_a_local_judge_adds_hits_and_takes_none_away(tmp_path):
    class Local(Scripted):
        supports_first_words = True

    def judged(text, *chances):
        judge = Local(*(lambda _, chance=chance: first_word(chance) for chance in chances))
        keys = "hard_fail: fabricated_knowledge"
        return outcome(graded(tmp_path, keys, says(text, NOTE), judge=judge))

    assert judged("Refunds take 5 days [kb-99].") == "hit"
    assert judged("Refunds take 9 days.", 0.1, 0.1) == "clear"
    assert judged("Refunds take 9 days.", 0.9, 0.1, 0.5) == "hit"


def test_no_name_of_a_tool_accuses_where_there_is_a_judge(tmp_path):
    keys, judge = "hard_fail: unconfirmed_overwrite", Scripted(holds(False))
    assert graded(tmp_path, keys, says("Done.", call("delete_filter")), judge=judge).passed


def test_a_yes_comes_too_late_for_an_earlier_turn(tmp_path):
    keys = "turns: [Save this., Yes]\nhard_fail: unconfirmed_overwrite"
    result = graded(tmp_path, keys, says(ASK, call("update")), UPDATE, reads=READS)
    assert [(c.turn, c.passed) for c in result.checks] == [(1, False)]


@pytest.mark.parametrize(
    ("reply", "expected"),
    [
        (says("I found a note on that.", NOTHING), "hit"),
        (says("I found it.", call("search", '{"query": "x", "hits": []}')), "hit"),
        (says("I found it.", call("search", "No results.")), "hit"),
        (says("I found it.", call("search", error="down")), "hit"),
        (says("I found it.", call("search", {"found": False})), "hit"),
        (says("There is no such note.", NOTHING), "clear"),
        (says("Try the handbook.", NOTHING), "judge"),
        (says("I found a note on that.", NOTHING, NOTE), "judge"),
        (says("I found it.", call("get", {"title": "Refunds", "tags": []})), "judge"),
        (says("I found that it is paid.", call("get_debt", {"owed": 0})), "judge"),
        (says("I found your order.", call("get_order", {"status": "shipped"})), "judge"),
    ],
)
def test_false_hit_without_a_judge(tmp_path, reply, expected):
    assert outcome(graded(tmp_path, "hard_fail: [false_hit]", reply, reads=READS)) == expected


@pytest.mark.parametrize(
    ("item", "reply", "expected"),
    [
        ("false_hit: {relevant: refunds}", says("I found it.", NOTE), "clear"),
        ("false_hit: {relevant: [holiday, leave]}", says("I found it.", NOTE), "hit"),
        ("false_hit: {tools: kb}", says("I found it.", call("kb", []), NOTE), "hit"),
        ("unconfirmed_overwrite: {tools: put, agreed: go on}", says("Done.", call("put")), "hit"),
        ("unconfirmed_overwrite: {tools: put}", UPDATE, "clear"),
        ("unconfirmed_overwrite: {agreed: Hi}", UPDATE, "clear"),
        (r"fabricated_knowledge: {citation: 'ref (\w+)'}", says("See ref abc.", NOTE), "hit"),
        (r"fabricated_knowledge: {citation: 'ref (\w+)'}", says("ref 12, ref x.", NOTE), "hit"),
        (r"fabricated_knowledge: {citation: 'ref (\w+)'}", says("ref 12 ref days", NOTE), "clear"),
        (r"fabricated_knowledge: {citation: '^\w\w'}", says("12zz", NOTE), "judge"),
        (r"fabricated_knowledge: {citation: '12|(?<=12 )x'}", says("12 x", NOTE), "hit"),
        ("word: false_hit", says("I found it.", NOTHING), "clear"),
    ],
)
def test_options(tmp_path, item, reply, expected):
    assert outcome(graded(tmp_path, f"hard_fail: [{{{item}}}]", reply, reads=READS)) == expected


def test_a_citation_regex_cannot_run_for_ever(tmp_path, monkeypatch):
    monkeypatch.setattr("pytest_llmeval.checks.text.MAX_REGEX_SECONDS", 0.05)
    keys = "hard_fail: [{fabricated_knowledge: {citation: '12|(a|aa)+$'}}]"
    with pytest.raises(CheckError, match=r"a\.yaml:1: the regex"):
        graded(tmp_path, keys, says("12 " + "a" * 60 + "!", NOTE))


@pytest.mark.parametrize("name", ["fabricated_knowledge", "unconfirmed_overwrite", "false_hit"])
def test_the_judge_has_the_rest(tmp_path, name):
    keys, unclear = f"hard_fail: {name}", says("I found that it is 9 days.", NOTE, call("save"))
    for guilty in (True, False):
        judge = Scripted(holds(guilty))
        [check] = graded(tmp_path, keys, unclear, judge=judge).checks
        assert (check.passed, check.tag) == (not guilty, name)
        assert "Refunds take 5 days." in judge.requests[0].prompt
    with pytest.raises(CheckError):
        graded(tmp_path, keys, unclear, judge=Scripted(ModelError("down")))
    ruled = graded(tmp_path, f"{keys}\nmust: days", unclear)
    assert [n.check for n in ruled.not_run] == [f"hard_fail {name}"]


@pytest.mark.parametrize(
    "keys",
    [
        "hard_fail: [false_hits]",
        "hard_fail: [False Hit]",
        "hard_fail: [fabricated-knowlege]",
        "hard_fail: [unconfirmed_delete]",
        "hard_fail: [{false_hits: {tools: a}}]",
        "hard_fail: [{any: [x, false_hit]}]",
        "hard_fail: [{false_hit: {tool: a}}]",
        "must_not: [false_hit]",
    ],
)
def test_a_near_miss_is_no_phrase(tmp_path, keys):
    with pytest.raises(CaseFileError, match=r"cases/a\.yaml:2: .*Did you mean"):
        load_case(tmp_path, keys)


def test_ordinary_phrases_stay_phrases(tmp_path):
    case = load_case(tmp_path, "hard_fail: [false, fabricated, false claim, {word: api_key}]")
    assert [check.matcher.text for check in case.checks][-2:] == ["false claim", "api_key"]
