"""An application's calls, and a case around them, with no pytest run."""

import json
import os

import httpx2

from pytest_llmeval.capture import clients
from pytest_llmeval.capture.replies import observed
from pytest_llmeval.capture.scope import Capture, Scope
from pytest_llmeval.core.reply import Reply
from pytest_llmeval.core.settings.main import Settings

CLIENT = httpx2.Client()


def post(path, body):
    return CLIENT.post(os.environ["OPENAI_BASE_URL"] + path, json=body).json()


def _body(prompt, model="gpt-4o-mini", **more):
    return {"model": model, "messages": [{"role": "user", "content": prompt}], **more}


def chat(prompt, **more):
    """The answer, or nothing if the call failed."""
    response = post("/chat/completions", _body(prompt, **more))
    return response["choices"][0]["message"]["content"] if "choices" in response else ""


def stream(prompt):
    url = os.environ["OPENAI_BASE_URL"] + "/chat/completions"
    with CLIENT.stream("POST", url, json=_body(prompt, stream=True)) as response:
        for line in response.iter_lines():
            choices = json.loads(line[6:])["choices"] if line.startswith("data: {") else ()
            yield from filter(None, (choice["delta"].get("content") for choice in choices))


class Run:
    def __init__(self, root, **settings):
        clients.install()
        self.capture = Capture(root, Settings(**settings))

    def answer(self, app, *, prompt="", sample=0, case="one", **options):
        def ask():
            output = app()
            return output if isinstance(output, Reply) else Reply(output)

        recording = self.capture.recording(("shop", case, "app"), "cases/shop.yaml")
        with Scope(self.capture, recording, sample, prompt):
            reply = observed(ask, **options)
        if recording:
            recording.save(finished=True)
        return reply
