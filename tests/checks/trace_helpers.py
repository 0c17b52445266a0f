"""Scripted agents, graded as the runner grades them."""

from judge_helpers import answer_for

from pytest_llmeval.checks.scoring import grade
from pytest_llmeval.core.check import Answer, HelperModels
from pytest_llmeval.core.helpers import Inference
from pytest_llmeval.core.model import Model
from pytest_llmeval.core.project import Project
from pytest_llmeval.core.reply import Reply
from pytest_llmeval.core.request import ToolCall
from pytest_llmeval.engine.builtins import builtin_registry
from pytest_llmeval.engine.conversation import Conversation
from pytest_llmeval.loading.suite import load_file

REGISTRY = builtin_registry()


def call(name, result="done", error=None, **arguments):
    return ToolCall(name, arguments, None if error else result, error)


def says(text, *calls):
    return Reply(text, tool_calls=calls)


class Reader:
    """An NLI model that is told what follows, by a word of the premise and a claim's start."""

    def __init__(self, reads):
        self.reads = reads

    def prepare(self):
        return "reader"

    def infer(self, pairs):
        return [self._infer(*pair) for pair in pairs]

    def _infer(self, premise, claim):
        for (word, start), follows in self.reads.items():
            if word in premise and claim.startswith(start):
                return Inference(float(follows), float(not follows))
        return Inference(0.3, 0.1)


class Agent(Model):
    def __init__(self, replies):
        self.replies = list(replies)

    def answer(self, request):
        return self.replies.pop(0)


def load_case(folder, keys):
    """The keys start on line 2. The prompt is "Hi" unless they give one, or turns."""
    path = folder / "cases" / "a.yaml"
    path.parent.mkdir(exist_ok=True)
    first = "id: a" if keys.startswith(("prompt", "turns", "messages")) else "prompt: Hi"
    path.write_text(f"- {first}\n" + "".join(f"  {line}\n" for line in keys.split("\n")), "utf-8")
    return load_file(path, Project(folder), REGISTRY).cases[0]


def graded(folder, keys, *replies, judge=None, reads=None, **settings):
    """Rule-only, unless a judge is given."""
    case = load_case(folder, keys)
    talk = Conversation(case, Agent(replies), 10)
    reply = talk.run(case.request, case.follow_ups)
    judges, mode = ([judge], "capability-assisted") if judge else ([], "rule-only")
    panel = answer_for(case, "", *judges, judge_mode=mode, **settings).scorers.judge
    scorers = HelperModels({"judge": panel, "entailment": Reader(reads or {})}.get)
    return grade(Answer.of(case, reply, talk.exchanges, scorers))
