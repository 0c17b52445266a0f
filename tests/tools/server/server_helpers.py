"""A real `llmeval serve` on loopback, and a project for it."""

import http.client
import json
import os
import subprocess
import sys
import time
from typing import NamedTuple

from support import PLUGINS

TOKEN = "a-token-made-for-tests"
FILES = {
    "llmeval.toml": 'model = "echo"\n[models.shouting]\nspec = "python:conftest:shout"',
    "conftest.py": """
import os, pathlib, signal, time

def shout(prompt):
    return prompt.upper() + os.environ.get("LLMEVAL_SERVER_TOKEN", "")

def hang(answer, how):
    if how == "deaf":
        signal.signal(signal.SIGINT, signal.SIG_IGN)
    pathlib.Path("pid.draft").write_text(str(os.getpid()))
    os.rename("pid.draft", "pid")
    time.sleep(120)

def pytest_llmeval_register(registry):
    registry.add_check("is_lower", lambda answer, _: answer.text.islower())
    registry.add_check("hang", hang)
""",
    "cases/words.yaml": """
- {id: plain, prompt: hello, must: hello, tags: easy, metadata: {own_key: kept}}
- {id: "-x", prompt: <b>bold</b>, is_lower: true}
- {id: "@y", prompt: hello, must: hello}
""",
    "hanging.eval.yaml": """
suite: <i>slow</i>
cases:
  - {id: quick, prompt: x, must: x}
  - {id: polite, prompt: x, hang: polite}
  - {id: deaf, prompt: x, hang: deaf}
""",
}
SLOW = "<i>slow</i>"


def write_project(folder):
    (folder / "cases").mkdir()
    for name, text in FILES.items():
        (folder / name).write_text(text)


def until(look):
    deadline = time.monotonic() + 120
    while not (found := look()):
        assert time.monotonic() < deadline, "it did not happen"
        time.sleep(0.1)
    return found


class Reply(NamedTuple):
    status: int
    headers: http.client.HTTPMessage
    text: str

    @property
    def json(self):
        return json.loads(self.text)


class Server:
    def __init__(self, folder, *options):
        self.folder = folder
        own = {"PYTEST_DISABLE_PLUGIN_AUTOLOAD": "1", "LLMEVAL_SERVER_TOKEN": TOKEN}
        self.process = subprocess.Popen(
            [sys.executable, "-m", "pytest_llmeval", "serve", "--port=0", *options, "--", *PLUGINS],
            cwd=folder,
            env=os.environ | own,
            stdout=subprocess.PIPE,
            text=True,
        )
        self.port = int(self.process.stdout.readline().rpartition("127.0.0.1:")[2])

    def __enter__(self):
        return self

    def __exit__(self, *error):
        self.process.terminate()
        self.process.communicate(timeout=60)

    def ask(self, path, body=None, headers=()):
        usual = {"Authorization": f"Bearer {TOKEN}", "Content-Type": "application/json"}
        connection = http.client.HTTPConnection("127.0.0.1", self.port, timeout=120)
        try:
            method = "GET" if body is None else "POST"
            data = json.dumps(body) if isinstance(body, dict) else body
            connection.request(method, path, data, usual | dict(headers))
            reply = connection.getresponse()
            return Reply(reply.status, reply.headers, reply.read().decode())
        finally:
            connection.close()

    def start(self, **request):
        reply = self.ask("/api/eval/run", request)
        assert reply.status == 202, reply.text
        return reply.json["runId"]

    def run(self, run_id):
        return self.ask(f"/api/eval/results/{run_id}").json

    def ended(self, run_id):
        until(lambda: self.run(run_id)["status"] not in ("queued", "running"))
        return self.run(run_id)
