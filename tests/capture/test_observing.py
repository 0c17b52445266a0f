"""What is seen of an application's calls, and to which case each is given."""

import asyncio
import gzip
import json
import os
import queue
import subprocess
import sys
import threading
import urllib.request
from concurrent.futures import ThreadPoolExecutor
from types import SimpleNamespace

import httpx2
import pytest
from capture_helpers import CLIENT, Run, chat, post, stream

from pytest_llmeval.capture import guards
from pytest_llmeval.capture.replies import observed
from pytest_llmeval.core.reply import Reply, Usage
from pytest_llmeval.core.settings.models import Price
from pytest_llmeval.errors import ModelError
from pytest_llmeval.formats import calls as api_calls


@pytest.fixture
def run(tmp_path, provider):
    return Run(tmp_path)


def prompts(reply):
    return [made.request.prompt for made in reply.model_calls]


def test_tokens_cost_and_turns_follow_from_the_calls(run):
    def chain():
        post("/embeddings", {"model": "text-embedding-3-small", "input": "hours"})
        return chat(chat("one"))

    reply = run.answer(chain)
    assert [made.kind for made in reply.model_calls] == ["embeddings", "chat", "chat"]
    assert prompts(reply) == ["hours", "one", "I see: one"]
    assert (reply.usage, reply.turns, reply.tool_calls) == (Usage(208, 40), 2, ())
    assert reply.cost == pytest.approx((200 * 0.15 + 40 * 0.6 + 8 * 0.02) / 1e6)


def test_what_the_application_reports_wins_and_its_price_applies(run):
    reply = run.answer(lambda: Reply(chat("one"), usage=Usage(1, 2), turns=7, cost=3.0))
    assert (reply.usage, reply.turns, reply.cost) == (Usage(1, 2), 7, 3.0)
    assert run.answer(lambda: chat("one", model="own")).cost is None
    assert run.answer(lambda: chat("one", model="own"), price=Price(1e4, 0)).cost == 1.0


def test_embeddings_alone_say_nothing_of_tools(run):
    reply = run.answer(lambda: str(post("/embeddings", {"model": "e", "input": "hours"})))
    assert reply.tool_calls is None


def test_a_failed_try_is_shown_and_not_counted(run, provider):
    provider.faults.append(429)
    reply = run.answer(lambda: chat("one") or chat("one"))
    assert [made.error for made in reply.model_calls] == ["HTTP 429", None]
    assert (reply.usage, reply.turns) == (Usage(100, 20), 1)


def test_a_stream_reaches_the_application_as_it_comes(run, provider):
    provider.go_on.clear()

    def read():
        pieces = stream("one two three")
        first = next(pieces)
        assert not provider.go_on.is_set()
        provider.go_on.set()
        return first + "".join(pieces)

    reply = run.answer(read)
    assert reply.text == reply.model_calls[0].reply.text == "I see: one two three"
    assert reply.model_calls[0].latency_ms < 15_000
    assert (reply.usage, reply.tool_calls) == (None, ())  # It did not ask for its usage.


def test_other_traffic_is_left_alone(tmp_path, provider):
    def weather():
        post("/messages/send", {"to": "Ada"})
        post("/responses", {"survey": 3})
        httpx2.get(f"{provider.url}/weather")
        return urllib.request.urlopen(f"{provider.url}/messages", b"{}").read().decode()

    reply = Run(tmp_path, calls="replay").answer(weather)
    assert (reply.model_calls, reply.unseen, len(provider.other_paths)) == ((), None, 4)


def with_urllib():
    body = {"model": "m", "messages": [{"role": "user", "content": "hidden"}]}
    url = os.environ["OPENAI_BASE_URL"] + "/chat/completions"
    return urllib.request.urlopen(url, json.dumps(body).encode()).read().decode()


@pytest.mark.parametrize(
    ("other", "why"),
    [
        (with_urllib, "a client that cannot be read"),
        (lambda: post("/completions", {"model": "m", "prompt": "p"}), "could not be read"),
        (lambda: "".join(stream("cut")), "the stream ended early"),
    ],
)
def test_a_call_that_cannot_be_read_leaves_tools_and_tokens_unknown(run, provider, other, why):
    provider.faults.extend([None, "cut"])
    reply = run.answer(lambda: chat("one") + str(other()))
    assert why in reply.unseen
    assert (reply.tool_calls, reply.usage, reply.cost) == (None, None, None)
    assert len(provider.requests) == 2


def swallowed(work):
    try:
        return work()
    except OSError:
        return "sorry"


def with_asyncio():
    async def send():
        _, port = os.environ["PROVIDER_URL"].rsplit(":", 1)
        reader, writer = await asyncio.open_connection("127.0.0.1", port)
        writer.write(b"POST /v1/chat/completions HTTP/1.1\r\nContent-Length: 2\r\n\r\n{}")
        return await reader.read()

    return asyncio.run(send())


def with_a_packed_body():
    url = os.environ["OPENAI_BASE_URL"] + "/chat/completions"
    return CLIENT.post(url, content=gzip.compress(b"{}")).text


@pytest.mark.parametrize("client", [with_urllib, with_asyncio, with_a_packed_body])
@pytest.mark.parametrize("calls", ["record", "replay"])
def test_a_client_that_cannot_be_read_is_stopped(tmp_path, provider, client, calls):
    with pytest.raises(ModelError, match=r"was stopped: \w+ request to /v1/chat/completions"):
        Run(tmp_path, calls=calls).answer(lambda: swallowed(client))
    assert provider.requests == []


def test_a_child_process_is_stopped_under_replay(tmp_path, provider):
    code = "import os, urllib.request as r; r.urlopen(os.environ['OPENAI_BASE_URL'] + '/a', b'{}')"

    def app():
        return str(subprocess.run([sys.executable, "-c", code], capture_output=True).returncode)

    with pytest.raises(ModelError, match="it came from a child process"):
        Run(tmp_path, calls="replay").answer(app)
    assert provider.other_paths == []
    assert (Run(tmp_path).answer(app).text, provider.other_paths) == ("0", ["/v1/a"])


def test_a_providers_host_is_stopped_before_it_is_reached(tmp_path, provider, monkeypatch):
    for module in (api_calls, guards):
        monkeypatch.setattr(module, "provider_of", {"127.0.0.1": "ours"}.get)
    with pytest.raises(ModelError, match=r"a connection to 127\.0\.0\.1"):
        Run(tmp_path, calls="replay").answer(
            lambda: swallowed(lambda: urllib.request.urlopen(f"{provider.url}/new"))
        )
    with pytest.raises(ModelError, match="is not recorded"):
        Run(tmp_path, calls="replay").answer(lambda: str(post("/new", {"model": "m"})))
    assert provider.other_paths == []


def in_thread(work, **options):
    thread = threading.Thread(target=work, **options)
    thread.start()
    thread.join()


def side_by_side(run, app, count=4):
    """Run cases so that all are open while any makes its calls."""
    barrier = threading.Barrier(count)

    def ask(prompt):
        barrier.wait()
        app(prompt)
        barrier.wait()
        return ""

    with ThreadPoolExecutor(count) as pool:
        return list(pool.map(lambda n: run.answer(lambda: ask(f"case {n}")), range(count)))


def test_cases_side_by_side_each_get_their_own_calls(run):
    async def in_tasks(prompt):
        await asyncio.gather(asyncio.to_thread(chat, prompt), asyncio.to_thread(chat, prompt))

    def app(prompt):
        shared_pool.submit(chat, prompt).result()
        in_thread(lambda: chat(prompt))
        asyncio.run(in_tasks(prompt))

    with ThreadPoolExecutor(2) as shared_pool:
        replies = side_by_side(run, app)
    assert [prompts(reply) for reply in replies] == [[f"case {n}"] * 4 for n in range(4)]
    assert [reply.unseen for reply in replies] == [None] * 4


def test_a_call_of_no_sure_case_is_given_to_none(run):
    def app(prompt):
        chat(prompt)
        in_thread(lambda: chat(prompt), daemon=True)

    for reply in side_by_side(run, app):
        assert "belongs to no running case" in reply.unseen
        assert (len(reply.model_calls), reply.tool_calls, reply.usage) == (1, None, None)
    [alone] = side_by_side(run, app, count=1)
    assert (len(alone.model_calls), alone.unseen) == (2, None)


def test_an_earlier_cases_thread_counts_only_if_it_serves_this_case(run):
    jobs = queue.Queue()

    def serve():
        while prompt := jobs.get():
            chat(prompt)
            jobs.task_done()

    def ask(prompt):
        jobs.put(prompt)
        return str(jobs.join())

    run.answer(lambda: str(threading.Thread(target=serve).start()), prompt="first")
    served = run.answer(lambda: ask("second"), prompt="second")
    disturbed = run.answer(lambda: ask("left over"), prompt="third")
    jobs.put(None)
    assert (prompts(served), served.unseen) == (["second"], None)
    assert (prompts(disturbed), bool(disturbed.unseen)) == ([], True)


def test_a_model_within_a_model_counts_once(run):
    reply = run.answer(lambda: observed(lambda: Reply(chat("inner"))).text + chat("outer"))
    assert (prompts(reply), reply.usage) == (["inner", "outer"], Usage(200, 40))


def test_capture_can_be_turned_off(tmp_path, provider):
    reply = Run(tmp_path, capture=False).answer(lambda: chat("one"))
    assert (reply.text, reply.model_calls, reply.usage) == ("I see: one", (), None)


def test_an_upstream_answers_chat_calls_and_is_part_of_their_recording(tmp_path, provider):
    def answer(calls, name, say=lambda asked, sample: Reply("local", cost=0.5)):
        upstream = SimpleNamespace(name=name, answer=say)
        return Run(tmp_path, calls=calls).answer(lambda: chat("one"), upstream=upstream)

    for reply in (answer("record", "a"), answer("replay", "a", None)):
        assert (reply.text, reply.cost) == ("local", 0.5)
    with pytest.raises(ModelError, match=r"- upstream: a\n  \+ upstream: b"):
        answer("replay", "b")
    assert provider.requests == []


def test_an_upstream_is_told_the_sample_of_an_async_call(run):
    async def app():
        url, body = os.environ["OPENAI_BASE_URL"] + "/chat/completions", {"messages": []}
        async with httpx2.AsyncClient() as client:
            return (await client.post(url, json=body)).json()["choices"][0]["message"]["content"]

    upstream = SimpleNamespace(name="a", answer=lambda asked, sample: Reply(f"sample {sample}"))
    assert run.answer(lambda: asyncio.run(app()), sample=2, upstream=upstream).text == "sample 2"


def test_a_placeholder_hides_no_real_key_of_its_provider():
    environment = {"GEMINI_API_KEY": "real", "OPENAI_API_KEY": ""}
    guards.start_without_keys(environment)
    assert (environment["OPENAI_API_KEY"], "GOOGLE_API_KEY" in environment) == ("no-key", False)
    guards.start_without_keys(environment, replace=True)
    assert "real" not in environment.values()


def test_no_client_is_imported_and_one_imported_later_is_wrapped():
    code = """if True:
        import importlib.util, sys
        from pytest_llmeval.capture import clients
        clients.install()
        assert importlib.util.find_spec("httpx2")
        assert not {"httpx", "httpx2", "aiohttp", "urllib3", "grpc"} & sys.modules.keys()
        import httpx2
        assert httpx2.HTTPTransport.handle_request.__wrapped__
    """
    assert subprocess.run([sys.executable, "-c", code]).returncode == 0
