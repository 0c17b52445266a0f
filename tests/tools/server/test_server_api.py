"""The routes, on one real server."""

import base64
import json
import shutil

import pytest
from server_helpers import TOKEN, Server, write_project

RUN = "/api/eval/run"
RESULTS = "/api/eval/results"


@pytest.fixture(scope="module")
def server(tmp_path_factory):
    folder = tmp_path_factory.mktemp("served")
    write_project(folder)
    with Server(folder) as running:
        yield running


@pytest.fixture(scope="module")
def good(server):
    return server.ended(server.start(suite="words"))


@pytest.fixture(scope="module")
def bad(server):
    return server.ended(server.start(suite="words", case="-x", model="shouting"))


def copy_of(server, run, name, **changes):
    """A run that the server did not start."""
    runs = server.folder / ".llmeval/runs"
    info = shutil.copytree(runs / run["runId"], runs / name) / "run.json"
    info.write_text(json.dumps(json.loads(info.read_text()) | changes))
    return info.parent


def test_cases_are_listed_though_they_use_checks_of_conftest(server):
    listing = server.ask("/api/eval/cases").json
    assert listing["suites"] == ["<i>slow</i>", "words"]
    assert (listing["models"], listing["problems"]) == (["echo", "shouting"], [])
    cases = server.ask("/api/eval/cases?suite=words").json["cases"]
    assert [case["id"] for case in cases] == ["plain", "-x", "@y"]
    assert (cases[0]["file"], cases[0]["line"], cases[0]["tags"]) == (
        "cases/words.yaml",
        2,
        ["easy"],
    )


def test_a_run_has_the_folder_that_pytest_would_give_it(server, good):
    assert (good["status"], good["passed"], good["counts"]) == ("finished", True, {"passed": 3})
    first = good["results"][0]
    assert (first["answeredModel"], first["metadata"]) == ("echo", {"own_key": "kept"})
    report = server.folder / good["reportPath"]
    assert report.parent == server.folder / ".llmeval/runs" / good["runId"]
    assert json.loads(report.with_name("run.json").read_text())["run_id"] == good["runId"]
    served = server.ask(good["reportUrl"]).text
    assert served.replace('<a href="/">← Runs</a>', "") == report.read_text()
    assert f'href="{good["reportUrl"]}"' in server.ask("/").text


def test_a_case_and_a_model_can_be_named_and_the_run_gets_no_token(bad):
    assert (bad["status"], bad["passed"], bad["exitCode"]) == ("finished", False, 1)
    assert [(r["id"], r["output"]) for r in bad["results"]] == [("-x", "<B>BOLD</B>")]


def test_the_diff_is_the_gate(server, good, bad):
    worse = server.ask(f"{RESULTS}/{bad['runId']}/diff/{good['runId']}").json
    assert (worse["passed"], worse["baselineRunId"]) == (False, good["runId"])
    assert worse["counts"] == {"regressed": 1, "not_selected": 2}
    assert worse["cases"][0]["outputBefore"] == "<b>bold</b>"
    assert server.ask(f"{RESULTS}/{good['runId']}/diff/{bad['runId']}").json["passed"]


def test_runs_of_plain_pytest_are_listed_whatever_their_state(server, good):
    copy_of(server, good, "plain", started="2001")
    copy_of(server, good, "killed", started="2000", completed=False, finished=None)
    (copy_of(server, good, "corrupt") / "run.json").write_text("{")
    listing = server.ask(RESULTS).json
    oldest = server.ask(f"{RESULTS}?offset={listing['total'] - 3}&limit=3").json["runs"]
    assert [(run["runId"], run["status"], run["passed"]) for run in oldest] == [
        ("plain", "finished", True),
        ("killed", "interrupted", False),
        ("corrupt", "unreadable", None),
    ]
    assert not server.ask(f"{RESULTS}/plain/diff/killed").json["passed"]
    reply = server.ask(f"{RESULTS}/plain/diff/corrupt")
    assert (reply.status, "not valid JSON" in reply.text) == (409, True)
    assert server.ask("/").status == 200


def test_no_run_id_leaves_the_results_folder(server, good):
    runs = server.folder / ".llmeval/runs"
    outside = shutil.copytree(runs / good["runId"], runs.parent / "outside")
    (runs / "link").symlink_to(outside)
    for name in ("link", "..", "%2e%2e", "..%2Foutside", "../outside", "%00", "x" * 300, "latest"):
        for path in (
            f"{RESULTS}/{name}",
            f"{RESULTS}/{good['runId']}/diff/{name}",
            f"/runs/{name}/report.html",
        ):
            assert server.ask(path).status in (404, 422), path


@pytest.mark.parametrize(
    ("body", "status", "cause"),
    [
        ({"suite": "word"}, 404, 'Did you mean "words"?'),
        ({"suite": "cases/words.yaml"}, 404, "unknown suite"),
        ({"suite": "--help"}, 404, "unknown suite"),
        ({"suite": "words", "case": "@conftest.py"}, 404, "unknown case"),
        ({"suite": "words", "case": ""}, 404, "unknown case"),
        ({"suite": "words", "model": "python:conftest:shout"}, 404, "Known: echo, shouting"),
        ({"suite": "words", "args": ["-x"]}, 422, 'unknown key "args"'),
        ({"suite": "\0"}, 404, "unknown suite"),
        ({"suite": "\ud800"}, 404, "unknown suite"),
        ({"suite": 1}, 422, "suite: "),
        ({}, 422, "suite: Field required"),
        ("{", 422, "not valid JSON"),
        ("[]", 422, "a JSON object"),
        (b"\xff\xfe{", 400, "parsing the body"),
        pytest.param({"suite": "x" * 9000}, 413, "8192 bytes", id="long"),
        pytest.param([b" " * 5000] * 2, 413, "8192 bytes", id="long and chunked"),
    ],
)
def test_bad_input_is_refused_with_its_cause(server, body, status, cause):
    before = server.ask(RESULTS).json["total"]
    reply = server.ask(RUN, body)
    assert reply.status == status
    assert cause in reply.json["detail"]
    assert server.ask(RESULTS).json["total"] == before


@pytest.mark.parametrize(
    ("path", "status", "cause"),
    [
        (f"{RESULTS}?suite=words", 422, 'unknown parameter "suite". Use: limit, offset'),
        ("/api/eval/cases?tag=a", 422, 'unknown parameter "tag"'),
        ("/api/eval/runs", 404, "no route GET /api/eval/runs"),
        (RUN, 405, f"no route GET {RUN}"),
    ],
)
def test_a_wrong_address_is_refused_with_its_cause(server, path, status, cause):
    reply = server.ask(path)
    assert reply.status == status
    assert cause in reply.json["detail"]


def test_every_route_is_guarded(server):
    for path in ("/", "/docs", "/openapi.json", RESULTS, RUN, "/runs/x/report.html"):
        assert server.ask(path, headers={"Host": "other.invalid"}).status == 403
        assert server.ask(path, headers={"Origin": "http://other.invalid"}).status == 403
        reply = server.ask(path, headers={"Authorization": ""})
        assert (reply.status, reply.headers["WWW-Authenticate"][:5]) == (401, "Basic")
    as_a_browser = {
        "Authorization": f"Basic {base64.b64encode(f'anyone:{TOKEN}'.encode()).decode()}",
        "Origin": f"http://127.0.0.1:{server.port}",
    }
    assert server.ask("/", headers=as_a_browser).status == 200
    assert server.ask(RUN, {"suite": "words"}, {"Content-Type": "text/plain"}).status == 422


def test_the_docs_show_every_route(server):
    one = f"{RESULTS}/{{runId}}"
    routes = [RUN, RESULTS, one, f"{one}/cancel", f"{one}/diff/{{baselineRunId}}"]
    routes.append("/api/eval/cases")
    assert list(server.ask("/openapi.json").json["paths"]) == routes
    page = server.ask("/docs").text
    assert [name for name in [*routes, "reportPath"] if f"<code>{name}</code>" not in page] == []


def test_a_mistake_in_a_file_is_told_with_its_line(server):
    broken = server.folder / "cases/broken.yaml"
    broken.write_text("- {prompt: x, mustt: x}")
    try:
        reply = server.ask(RUN, {"suite": "broken"})
        assert (reply.status, "cases/broken.yaml:1: unknown key" in reply.text) == (409, True)
        assert len(server.ask("/api/eval/cases?suite=words").json["cases"]) == 3
    finally:
        broken.unlink()


def test_a_problem_shows_no_secret(server):
    broken = server.folder / "cases/broken.yaml"
    broken.write_text(f"- {{prompt: x, ghp_{'a1' * 18}: x}}")
    try:
        (problem,) = server.ask("/api/eval/cases").json["problems"]
        assert 'unknown key "[key]"' in problem
    finally:
        broken.unlink()
