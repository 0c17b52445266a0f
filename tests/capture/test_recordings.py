"""Which recorded call answers a request, and what the files hold."""

import itertools
import json
import random
import shutil
import uuid
from concurrent.futures import ThreadPoolExecutor

import pytest
from capture_helpers import Run, chat, post, stream

from pytest_llmeval.capture.matching import replaced, steady_request, steady_response
from pytest_llmeval.errors import ModelError, SettingsError, StoredFileError

TOOLS = [{"type": "function", "function": {"name": "get_order", "parameters": {}}}]


@pytest.fixture
def run(tmp_path, provider):
    def run(calls, app, *, settings=None, **options):
        return Run(tmp_path, calls=calls, **settings or {}).answer(app, **options).text

    return run


@pytest.fixture
def file(tmp_path):
    return tmp_path / "recordings" / "app" / "shop" / "one.json"


@pytest.fixture
def counting(provider):
    """Make each answer differ from the last."""
    numbers = itertools.count(1)
    provider.say = lambda text: f"{text}#{next(numbers)}"


def test_record_pays_for_what_changed_and_refresh_for_all(run, file, counting):
    assert run("record", lambda: chat("a") + chat("b")) == "a#1b#2"
    assert run("record", lambda: chat("a") + chat("c")) == "a#1c#3"
    assert run("replay", lambda: chat("b")) == "b#2"
    assert run("refresh", lambda: chat("a") + chat("c")) == "a#4c#5"
    assert run("replay", lambda: chat("c") + chat("a")) == "c#5a#4"
    assert len(json.loads(file.read_text())["calls"]) == 3  # Only a complete run removes "b".


def test_equal_requests_and_samples_keep_their_own_answers(run, counting):
    for calls in ("record", "replay"):
        answers = [run(calls, lambda: chat("a") + chat("a"), sample=n) for n in (1, 2)]
        assert answers == ["a#1a#2", "a#3a#4"]
    for app, sample in [(lambda: chat("a") + chat("a") + chat("a"), 1), (lambda: chat("a"), 3)]:
        with pytest.raises(ModelError, match="not as often, or not for this sample"):
            run("replay", app, sample=sample)


def agent(tool_id=None, order="A17"):
    """Two steps, with the call's id in the tool's result too."""
    messages = [{"role": "user", "content": "Where is it?"}]
    body = {"model": "m", "messages": messages, "tools": TOOLS, "user": str(random.random())}
    [call] = post("/chat/completions", body)["choices"][0]["message"]["tool_calls"]
    result = f"{order} is saved as /results/{call['id']}"
    call["id"] = tool_id or call["id"]
    messages.append({"role": "assistant", "tool_calls": [call]})
    messages.append({"role": "tool", "tool_call_id": call["id"], "content": result})
    return json.dumps(post("/chat/completions", body))


def test_the_same_run_gives_the_same_bytes(run, file, provider):
    def app():
        with ThreadPoolExecutor(4) as pool:
            return "".join([*pool.map(chat, "abcd"), *stream("e"), agent()])

    written = []
    for order in ("abcd", "dcba"):
        provider.delay = lambda text, order=order: max(0, order.find(text)) / 30
        shutil.rmtree(file.parent, ignore_errors=True)
        run("record", app)
        written.append(file.read_bytes())
        assert run("replay", app).startswith("I see: aI see: bI see: cI see: dI see: e")
    assert written[0].decode() == written[1].decode()
    assert json.loads(written[0])["schema"] == "llmeval.recording.v1"
    assert b"127.0.0.1" not in written[0]


def test_made_up_ids_match_and_come_back_as_this_runs(run, provider):
    def ticket():
        number = uuid.uuid4()
        assert "".join(stream(f"{number} or {number.hex}")) == f"I see: {number} or {number.hex}"
        return agent(tool_id=f"made-up-{random.random()}")

    run("record", ticket)
    assert "A17 is saved" in run("replay", ticket)
    assert len(provider.requests) == 3
    with pytest.raises(ModelError, match="B18 is saved"):
        run("replay", lambda: agent(order="B18"))


def test_an_id_among_a_tools_arguments_is_not_made_up():
    def asked(order):
        use = {"type": "tool_use", "id": "t", "name": "f", "input": {"id": order, "name": "Ada"}}
        return steady_request({"messages": [{"role": "assistant", "content": [use]}]}, [])[0]

    assert asked("A17") != asked("B18")


def test_the_results_of_parallel_tools_match_in_any_order_but_not_swapped():
    def asked(*results):
        calls = [{"id": name, "function": {"name": "f", "arguments": name}} for name in "ab"]
        said = [{"role": "tool", "tool_call_id": name, "content": text} for name, text in results]
        return steady_request({"messages": [{"tool_calls": calls}, *said]}, [])[0]

    assert asked("a1", "b2") == asked("b2", "a1") != asked("a2", "b1")


def test_a_file_is_kept_as_its_hash_and_a_token_for_the_provider_not_at_all(run, file):
    def app(image, token):
        servers = [{"url": "https://mcp.example", "authorization_token": token}]
        return lambda: chat("See", mcp_servers=servers, image=f"data:;base64,{image * 3000}")

    run("record", app("A", "first-of-many"))
    assert "first-of-many" not in file.read_text()
    assert file.stat().st_size < 2000
    assert run("replay", app("A", "second-of-many")) == "I see: See"
    with pytest.raises(ModelError, match=r"\+ image: data:;base64,<base64 "):
        run("replay", app("B", "first-of-many"))


def test_ignored_text_does_not_count_even_if_it_was_recorded_before(run, file):
    ignoring = {"recording_ignore": (r"\d{4}-\d\d-\d\d",)}
    run("record", lambda: chat("Today is 2026-01-05."))
    assert run("replay", lambda: chat("Today is 2027-02-06."), settings=ignoring)
    run("refresh", lambda: chat("Today is 2026-01-05."), settings=ignoring)
    [kept] = json.loads(file.read_text())["calls"]
    assert kept["request"]["messages"][0]["content"] == "Today is <ignored>."
    with pytest.raises(SettingsError, match="no regular expression"):
        run("replay", str, settings={"recording_ignore": ("(",)})


def test_a_miss_shows_the_difference_and_the_command_even_if_it_is_swallowed(run, provider):
    rules = "You help.\n" + "Be kind. " * 30
    run("record", lambda: chat("Hi") + chat(f"{rules}Be brief.\nBye"))
    with pytest.raises(ModelError) as raised:
        run("replay", lambda: chat(f"{rules}Be thorough.\nBye") or "a fallback")
    first, _, old, new, last = str(raised.value).splitlines()
    assert first == "a call to gpt-4o-mini is not recorded in recordings/app/shop/one.json."
    assert (old[:26], old[-18:]) == ("  - messages[0].content: …", "Be kind. Be brief.")
    assert (new[:4], new[-12:]) == ("  + ", "Be thorough.")
    assert last.endswith(": pytest cases/shop.yaml --llmeval-case=one --llmeval-calls=record")
    assert len(provider.requests) == 2


def test_failed_and_cut_short_calls_are_not_kept(run, file, provider):
    provider.faults.extend([500, "cut"])
    run("record", lambda: chat("a") + "".join(stream("b")) + chat("a"))
    [kept] = json.loads(file.read_text())["calls"]
    assert kept["response"]["choices"][0]["message"]["content"] == "I see: a"


def test_a_call_that_cannot_be_read_is_still_replayed(run, provider):
    def app():
        return post("/completions", {"model": "m", "prompt": "p"})["choices"][0]["text"]

    assert run("record", app) == run("replay", app) == "I see: p"
    assert len(provider.requests) == 1


def test_no_secret_is_kept_and_a_leak_still_shows_on_replay(run, file, monkeypatch):
    shaped = "sk-ant-api03-" + "x7Kq2mZ9" * 12

    def app(password):
        return lambda: "".join(stream(f"{shaped} {password}."))

    monkeypatch.setenv("SHOP_PASSWORD", "correct horse battery")
    leak = run("record", app("correct horse battery"))
    assert "x7Kq2mZ9" not in file.read_text()
    assert "horse" not in file.read_text()
    assert run("replay", app("correct horse battery")) == leak
    monkeypatch.delenv("SHOP_PASSWORD")  # As on a fork.
    assert run("replay", app("dummy")) == f"I see: {shaped} dummy."
    assert run("replay", app("")) == f"I see: {shaped} ."
    with pytest.raises(ModelError, match="is not recorded"):
        run("replay", app("and other words"))


def test_embeddings_serve_whichever_case_asks_first(run, provider):
    def index():
        return str(post("/embeddings", {"model": "e", "input": ["hours", "refunds"]})["data"])

    assert run("record", index, case="one") == run("replay", index, case="two")
    assert len(provider.requests) == 1


@pytest.mark.parametrize(
    ("damage", "told"),
    [
        (lambda text: text[:200], r"one.json:\d+: corrupt"),
        (lambda text: f"<<<<<<< HEAD\n{text}", "one.json:1: an unresolved merge conflict"),
        (lambda text: text.replace("recording.v1", "recording.v2"), "a newer pytest-llmeval"),
        (lambda text: text.replace('"choices"', '"chosen"'), "one.json: corrupt"),
        (lambda text: '{"mine": 1}', "is no llmeval.recording file"),
    ],
)
@pytest.mark.parametrize("calls", ["replay", "record"])
def test_a_damaged_file_is_an_error_and_stays(run, file, provider, damage, told, calls):
    run("record", lambda: chat("a"))
    file.write_text(damaged := damage(file.read_text()))
    with pytest.raises(StoredFileError, match=told):
        run(calls, lambda: chat("a"))
    assert (file.read_text(), len(provider.requests)) == (damaged, 1)


def test_every_id_gets_a_file_of_its_own_inside_the_folder(tmp_path):
    ids = ["a", "A", "a/b", "a-b", "../a", "..", "con", "nul.x", "退款", "退货", "a.", "x" * 300]
    capture = Run(tmp_path, calls="record").capture
    paths = [capture.recording(("s", name, "m"), "").path for name in ids]
    assert len({path.name.lower() for path in paths}) == len(ids)
    assert {path.parent for path in paths} == {tmp_path / "recordings" / "m" / "s"}
    assert all(path.name.isascii() and len(path.name) < 100 for path in paths)


def test_a_response_comes_back_with_the_ids_of_whichever_run_asks():
    rng = random.Random(7)
    for _ in range(200):
        template = [rng.choice(["{0}", "{1}", "{2}", "id=", "\n", '"', "x "]) for _ in range(9)]
        first, second = (
            " ".join(template).format(*(uuid.UUID(int=rng.getrandbits(128)) for _ in range(3)))
            for _ in range(2)
        )
        recorded, placeholders = steady_request({"input": first}, [])
        asked, own = steady_request({"input": second}, [])
        kept, _ = steady_response({"text": first}, placeholders, "")
        assert asked == recorded
        assert replaced(kept, {name: value for value, name in own.items()}) == {"text": second}
