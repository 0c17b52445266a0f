"""The files that a program wrote: in checks, before the judge, and in the reports."""

import base64
import json
import re

import pytest
from command_helpers import TOY, named
from fake_api import FakeApi, Say
from toy_agent import PIXEL

from pytest_llmeval.errors import CaseFileError
from pytest_llmeval.reports.card import card
from pytest_llmeval.system.serial import to_json


def outcomes(result):
    return [(check.passed, check.detail) for check in result.checks]


def test_the_files_check(bench):
    bench.write("given.txt", "Paris")
    files = [
        {"path": "out/*.md", "must": ["Paris", "Rome"], "must_not": [{"regex": "Pa"}, "Oslo"]},
        {"path": "dot.png", "must_not": "x"},
        {"path": "given.txt", "must_not": "x"},
    ]
    case = {"prompt": "write out/a.md In Paris\nwrite dot.png PIXEL", "fixture_files": "given.txt"}
    [result] = bench.run([case | {"files": files}], named())
    assert outcomes(result) == [
        (True, "wrote out/a.md"),
        (True, 'found "Paris" in out/a.md'),
        (False, '"Rome" is missing from out/a.md'),
        (False, 'found "Pa" by /Pa/ in out/a.md'),
        (True, '"Oslo" is absent from out/a.md'),
        (True, "wrote dot.png"),
        (False, "dot.png is not text"),
        *[(False, "given.txt is missing; it wrote dot.png, out/a.md")] * 2,
    ]


def test_a_file_is_an_answer_and_lasts_into_the_next_turn(bench):
    cases = [
        {"prompt": "write a.txt words\nhush", "files": "a.txt"},
        {"prompt": "write a.txt\nhush", "files": "a.txt"},
        {"prompt": "hush", "must_not": "x"},
    ]
    assert [outcomes(result) for result in bench.run(cases, named())] == [
        [(True, "wrote a.txt")],
        *[[(False, "is empty")]] * 2,
    ]
    talk = [{"turns": ["a", {"prompt": "b", "must": "x x"}], "files": "log"}]
    [result] = bench.run(talk, named("command:sh -c 'echo x >> log; cat log'"))
    assert (result.status, result.files[0].text) == ("passed", "x\nx\n")


def test_links_and_pipes_are_not_read(bench):
    outside = bench.write("private/notes.txt", "private words")
    prompt = f"link a.txt {outside}\nlink folder {outside.parent}\nfifo pipe"
    [result] = bench.run([{"prompt": prompt, "files": ["a.txt", "*notes.txt", "pipe"]}], named())
    assert [check.passed for check in result.checks] == [False] * 3
    assert result.files[0].note == "not read, since it is a link"
    assert b"private words" not in to_json(result)


def test_what_is_past_the_limits_neither_passes_nor_fails(bench):
    prompt = "write a small\nwrite b much too long for it\nwrite c small"
    wanted = [{"path": "a", "must": "small"}, "b", {"path": "b", "must_not": "long"}, "c"]
    cases = [{"id": str(n), "prompt": prompt, "files": [f]} for n, f in enumerate(wanted)]
    results = bench.run(cases, named(more="command = {max_files = 2, max_file_bytes = 10}"))
    assert [result.error or result.status for result in results] == [
        *("passed", "passed"),
        "b was not read, since it is past command.max_file_bytes",
        "cannot look for c: raise command.max_files",
    ]


def test_checks_see_all_of_a_file_and_the_result_keeps_a_little(bench):
    spec = "command:sh -c 'for n in $(seq 20); do seq 50000 > $n.txt; done'"
    case = {"prompt": "go", "files": {"path": "9.txt", "must": "50000"}}
    [result] = bench.run([case], named(spec))
    assert (result.status, len(result.files)) == ("passed", 20)
    assert len(to_json(result)) < 20_000


@pytest.mark.parametrize(
    ("given", "problem"),
    [
        ("[]", "is empty"),
        ("../a", "outside the working folder"),
        ("{must: a}", 'has no "path"'),
        ("{path: a, mustnot: b}", 'Did you mean "must_not"'),
        ("{path: a, must: {judge: It rhymes}}", "the judge sees tool calls and files"),
    ],
)
def test_a_bad_files_check_is_a_mistake(bench, given, problem):
    with pytest.raises(CaseFileError, match=f"a.yaml:2: .*{problem}"):
        bench.load(f"- prompt: hi\n  files: {given}")


@pytest.fixture
def judge(monkeypatch):
    def agree(seen):
        key = re.search(r"verdict_\w+", json.dumps(seen.prompt))[0]
        return Say(json.dumps({key: {"reason": "So it is.", "holds": True}}))

    monkeypatch.setenv("no_proxy", "127.0.0.1")
    with FakeApi() as api:
        api.default = agree
        yield api


@pytest.mark.parametrize("kind", ["anthropic", "openai"])
def test_only_a_judge_that_sees_is_sent_images(bench, judge, kind):
    case = {"prompt": "write a.md $LLMEVAL_MAX_TURNS ducks\nwrite dot.png PIXEL"}
    cases = [case | {"must": {"judge": "It is red"}}]
    settings = f"judge = 'j'\n{named()}[models.j]\nspec = '{kind}:m'\nbase_url = '{judge.url}'\n"
    [blind], [seeing] = bench.run(cases, settings), bench.run(cases, settings + "vision = true")
    told, (image, words) = (request.prompt for request in judge.requests)
    assert '"a.md", 8 bytes:\n  20 ducks\n"dot.png", 69 bytes: an image that is not shown' in told
    assert "the judge was told only the name of dot.png" in card(blind)
    data = base64.b64encode(PIXEL).decode()
    assert (
        image
        == {
            "anthropic": {
                "type": "image",
                "source": {"type": "base64", "media_type": "image/png", "data": data},
            },
            "openai": {"type": "image_url", "image_url": {"url": f"data:image/png;base64,{data}"}},
        }[kind]
    )
    assert '"dot.png", 69 bytes: attached as image 1' in words["text"]
    assert (seeing.status, seeing.unseen_by_judge) == ("passed", [])


def test_a_model_that_has_no_folder_refuses_fixture_files(bench, judge):
    bench.write("a.txt", "a")
    cases = [{"prompt": "hi", "fixture_files": "a.txt", "must_not": "x"}]
    [result] = bench.run(cases, named("openai:m", f"base_url = '{judge.url}'"))
    assert 'cannot be given "fixture_files"' in result.error


def test_under_pytest(any_project):
    any_project.write("cases/_in/city.txt", "Paris")
    any_project.write(
        "conftest.py",
        """
        def pytest_llmeval_register(registry):
            registry.add_check("sizes", lambda a, v: [f.size for f in a.reply.files] == v)
        """,
    )
    any_project.write(
        "cases/a.yaml",
        r"""
        - {id: reads, prompt: read city.txt, fixture_files: _in/city.txt, must: Paris}
        - {id: alone, prompt: read city.txt, must: Paris}
        - {id: writes, prompt: "write a.md <b>\nhush", files: a.md, expect_tools: write, sizes: [3]}
        - {id: dies, prompt: die out of luck, must_not: x}
        - {id: quits, prompt: quit, must_not: x}
        """,
    )
    ran = any_project.run(model=f"toy={TOY}")
    assert list(map(ran.statuses.get, ["reads", "alone", "writes", "dies", "quits"])) == [
        *("passed", "failed", "passed", "error", "error")
    ]
    assert (ran.code, "| out of luck" in ran.text) == (1, True)
    assert ran.by_id["writes"]["files"][0]["text"] == "<b>"
