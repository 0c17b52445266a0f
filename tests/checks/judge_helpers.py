"""Scripted judges, and grading without a run."""

import json
import math
import re

from pytest_llmeval.checks.judge.panel import JudgePanel
from pytest_llmeval.checks.scoring import grade
from pytest_llmeval.core.check import Answer, HelperModels
from pytest_llmeval.core.model import Model
from pytest_llmeval.core.project import Project
from pytest_llmeval.core.reply import Reply
from pytest_llmeval.core.settings.main import Settings
from pytest_llmeval.engine.builtins import builtin_registry
from pytest_llmeval.loading.suite import load_file


def key_of(prompt):
    return re.findall(r'Reply in this form: \{"(verdict_\w+)"', prompt)[-1]


def verdict(prompt, content):
    return json.dumps({key_of(prompt): content})


def holds(value):
    return {"reason": "because", "holds": value}


def scores(**given):
    """`None` is a criterion that does not apply. It gets full marks, as judges are wont to give."""
    return {
        name: {"reason": f"{name} is {s}", "applies": s is not None, "score": 1 if s is None else s}
        for name, s in given.items()
    }


class Scripted(Model):
    """Each step is a verdict's content, an error, or a function from the prompt to a reply."""

    name = "scripted"

    def __init__(self, *steps, greedy=False):
        self.steps, self.requests, self.greedy = list(steps), [], greedy

    def answer(self, request):
        self.requests.append(request)
        step = self.steps.pop(0)
        if isinstance(step, Exception):
            raise step
        said = step(request.prompt) if callable(step) else verdict(request.prompt, step)
        return said if isinstance(said, Reply) else Reply(said, greedy=self.greedy)


def first_word(probability, weight=1.0):
    """A local judge's reply: the first allowed word has this share of the weight on both."""
    logprobs = (math.log(probability * weight), math.log((1 - probability) * weight))
    return Reply("", logprobs=logprobs)


def load(folder, keys):
    """The case with these keys, which start on line 2."""
    path = folder / "cases" / "a.yaml"
    path.parent.mkdir(exist_ok=True)
    path.write_text("- prompt: Hi\n" + "".join(f"  {line}\n" for line in keys.split("\n")))
    return load_file(path, Project(folder), builtin_registry()).cases[0]


def answer_for(case, text, *judges, **settings):
    named = {f"judge{n}": judge for n, judge in enumerate(judges)}
    panel = JudgePanel(Settings(judge=tuple(named), **settings), named.__getitem__)
    scorers = HelperModels({"judge": panel}.get)
    return Answer(text, Reply(text), case, scorers)


def graded(folder, keys, *judges, text="Hello there", **settings):
    return grade(answer_for(load(folder, keys), text, *judges, **settings))
