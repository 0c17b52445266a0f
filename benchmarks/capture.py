"""What capture adds to a call, and how fast recorded cases replay.

python benchmarks/capture.py [--calls 2000] [--cases 200] [--rounds 5]
"""

import argparse
import json
import shutil
import statistics
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import httpcore2
import httpx2
from measure import Contender, environment, pytest_command, race

from pytest_llmeval.capture import clients
from pytest_llmeval.capture.replies import observed
from pytest_llmeval.capture.scope import Capture, Scope
from pytest_llmeval.core.reply import Reply
from pytest_llmeval.core.settings.main import Settings

MOCK = """
import json

def respond(body):
    last = body["messages"][-1]
    call = {"id": "call_1", "type": "function"}
    call["function"] = {"name": "get_order", "arguments": json.dumps({"order_id": "A17"})}
    said = {"content": last["content"]} if last["role"] == "tool" else {"tool_calls": [call]}
    stop = "stop" if last["role"] == "tool" else "tool_calls"
    return {
        "id": "chatcmpl-1", "object": "chat.completion", "created": 1, "model": body["model"],
        "choices": [{"index": 0, "message": {"role": "assistant", **said}, "finish_reason": stop}],
        "usage": {"prompt_tokens": 100, "completion_tokens": 20, "total_tokens": 120},
    }
"""
APP = """
import json, os
import httpcore2, httpx2
from pydantic_ai import Agent
from pydantic_ai.models.openai import OpenAIChatModel
from pydantic_ai.providers.openai import OpenAIProvider
from mock import respond

class Pool:  # In the place of the network, so that the calls can be recorded.
    async def handle_async_request(self, request):
        async def content(body):
            yield json.dumps(respond(body)).encode()
        body = json.loads(b"".join([part async for part in request.stream]))
        headers = {"content-type": "application/json"}
        return httpcore2.Response(200, headers=headers, content=content(body))

if os.path.exists("instant"):
    transport = httpx2.MockTransport(
        lambda request: httpx2.Response(200, json=respond(json.loads(request.content)))
    )
else:
    transport = httpx2.AsyncHTTPTransport()
    transport._pool = Pool() if os.path.exists("recording") else None

def get_order(order_id: str) -> str:
    "Look an order up."
    return f"{order_id} has shipped"

client = httpx2.AsyncClient(transport=transport)
provider = OpenAIProvider(base_url="http://127.0.0.1/v1", api_key="-", http_client=client)
model = OpenAIChatModel("gpt-4o-mini", provider=provider)
agent = Agent(model, instructions="You help the customers of a shop. " * 30, tools=[get_order])

async def answer(prompt):
    return (await agent.run(prompt)).output
"""
LOOP = """
import asyncio, json, app

async def main():
    for line in open("cases/shop.jsonl"):
        assert "shipped" in await app.answer(json.loads(line)["prompt"])

asyncio.run(main())
"""
RUN = [*pytest_command("llmeval"), "--llmeval-model=app=python:app:answer"]


class Run(Contender):
    def __init__(self, project: Path, command: list[str], *, instant: bool) -> None:
        self._project, self._command, self._instant = project, command, instant

    def prepare(self, folder: Path) -> list[str]:
        shutil.copytree(self._project, folder, dirs_exist_ok=True)
        if self._instant:
            (folder / "instant").touch()
        return self._command

    def answers(self, folder: Path) -> dict[str, str]:
        files = folder.glob(".llmeval/runs/*/results.jsonl")
        rows = [json.loads(line) for file in files for line in file.read_text().splitlines()]
        return {row["id"]: row["output"] for row in rows}


def replay(cases: int, rounds: int) -> None:
    with tempfile.TemporaryDirectory() as name:
        project = Path(name)
        (project / "cases").mkdir()
        rows = ({"id": f"c{n}", "prompt": f"Order {n}?", "must": ["shipped"]} for n in range(cases))
        (project / "cases/shop.jsonl").write_text("\n".join(map(json.dumps, rows)))
        for file, text in {
            "app.py": APP,
            "mock.py": MOCK,
            "loop.py": LOOP,
            "recording": "",
        }.items():
            (project / file).write_text(text)
        record = [*RUN, "--llmeval-calls=record"]
        subprocess.run(
            record, cwd=project, env=environment(project), check=True, capture_output=True
        )
        (project / "recording").unlink()
        shutil.rmtree(project / ".llmeval")
        contenders = {
            "its cases, on an instant mock": Run(project, RUN, instant=True),
            "its cases, replayed": Run(project, [*RUN, "--llmeval-calls=replay"], instant=False),
            "a bare loop, on the mock": Run(project, [sys.executable, "loop.py"], instant=True),
        }
        race(f"{cases} cases of a pydantic-ai agent, two calls each", contenders, rounds)


class InstantPool:
    """Stands in for the network, whose noise is far above what is measured."""

    def __init__(self, content: bytes) -> None:
        self._content = content

    def handle_request(self, request: httpcore2.Request) -> httpcore2.Response:
        headers = {"content-type": "application/json"}
        return httpcore2.Response(200, headers=headers, content=iter([self._content]))


def overhead(calls: int) -> None:
    """Time a call of about 8 kB, with ten tools."""
    schema = {"type": "object", "properties": {name: {"type": "string"} for name in "abcd"}}
    tool = {"description": "It looks something up. " * 8, "parameters": schema}
    turns = [{"role": role, "content": "Some words. " * 40} for role in ("user", "assistant") * 4]
    body = {
        "model": "gpt-4o-mini",
        "messages": [*turns, {"role": "user", "content": "Where is A17?"}],
        "tools": [{"type": "function", "function": tool | {"name": f"f{n}"}} for n in range(10)],
    }
    exec(MOCK, mock := {})
    transport = httpx2.HTTPTransport()
    transport._pool = InstantPool(json.dumps(mock["respond"](body)).encode())
    client, capture = httpx2.Client(transport=transport), Capture(Path(), Settings())

    def bare() -> Reply:
        return Reply(client.post("http://127.0.0.1/v1/chat/completions", json=body).text)

    def captured() -> None:
        with Scope(capture, None):
            assert observed(bare).cost

    def median_ms(work) -> float:
        times = []
        for _ in range(calls):
            started = time.process_time()
            work()
            times.append(time.process_time() - started)
        return statistics.median(times) * 1000

    before = median_ms(bare)
    clients.install()
    idle, whole = median_ms(bare), median_ms(captured)
    with Scope(capture, None):
        within = median_ms(bare)
    print(f"A call takes {before:.3f} ms of CPU time. Capture adds:")
    print(f"  {within - before:.3f} ms to the call itself")
    print(f"  {whole - before:.3f} ms with reading its request and pricing it, after the answer")
    print(f"  {idle - before:.3f} ms to a call that no case makes")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--calls", type=int, default=2000)
    parser.add_argument("--cases", type=int, default=200)
    parser.add_argument("--rounds", type=int, default=5)
    given = parser.parse_args()
    overhead(given.calls)
    if given.cases:
        replay(given.cases, given.rounds)


if __name__ == "__main__":
    main()
