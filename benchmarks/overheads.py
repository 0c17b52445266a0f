"""Work in which no model computes, so that all the time is the runner's own."""

import json
import shutil
import subprocess
import sys
import threading
import time
from dataclasses import dataclass
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path

import peers
from measure import Contender, environment, pytest_command

PROMPT = "Say the word alpha, number {}."


@dataclass
class _Trivial(Contender):
    """`count` prompts that are their own answers, each with two checks."""

    count: int

    def answers(self, folder: Path) -> dict[str, str]:
        if (passed := self._passed(folder)) != self.count:
            sys.exit(f"{type(self).__name__} passed {passed} of {self.count}")
        return {}

    def _passed(self, folder: Path) -> int:
        return int((folder / "passed").read_text())


class Echo(_Trivial):
    def prepare(self, folder: Path) -> list[str]:
        case = "- id: c{}\n  prompt: {}\n  must: [alpha]\n  must_not: [omega]\n"
        cases = (case.format(n, PROMPT.format(n)) for n in range(self.count))
        (folder / "a.eval.yaml").write_text("".join(cases))
        return [*pytest_command("llmeval"), "--llmeval-model=echo", "--llmeval-out=out"]

    def _passed(self, folder: Path) -> int:
        assert (folder / "out/report.html").exists()
        return json.loads((folder / "out/run.json").read_bytes())["counts"]["passed"]


class Regressions(Echo):
    """A gated run in which a tenth of the cases regress."""

    exit_codes = (1,)

    def prepare(self, folder: Path) -> list[str]:
        command, cases = super().prepare(folder), folder / "a.eval.yaml"
        run = {"cwd": folder, "env": environment(folder), "stdout": subprocess.DEVNULL}
        subprocess.run([*command, "--save-baseline=main"], check=True, **run)
        cases.write_text(cases.read_text().replace("0.\n", "0 omega.\n"))
        return [*command, "--baseline=main"]

    def _passed(self, folder: Path) -> int:
        regressed = json.loads((folder / "out/regression.json").read_bytes())["counts"]["regressed"]
        assert regressed == self.count // 10
        return super()._passed(folder) + regressed


@dataclass
class BarePytest(_Trivial):
    python: Path | None = None
    """Of an environment of its own, all of whose plugins are loaded."""

    def prepare(self, folder: Path) -> list[str]:
        (folder / "test_bare.py").write_text(f"""
import pytest

@pytest.mark.parametrize("number", range({self.count}))
def test_case(number):
    answer = {PROMPT!r}.format(number)
    assert "alpha" in answer
    assert "omega" not in answer
""")
        if self.python is None:
            return pytest_command()
        unset = ["-u", "PYTEST_DISABLE_PLUGIN_AUTOLOAD", "-u", "PYTHONPATH"]
        return ["env", *unset, str(self.python), "-m", "pytest", "-q"]

    def _passed(self, folder: Path) -> int:
        return len(json.loads((folder / ".pytest_cache/v/cache/nodeids").read_bytes()))


class PydanticEvals(_Trivial):
    def prepare(self, folder: Path) -> list[str]:
        (folder / "run.py").write_text(f"""
from dataclasses import dataclass
from pathlib import Path
from pydantic_evals import Case, Dataset
from pydantic_evals.evaluators import Contains, Evaluator
from pydantic_evals.reporting import EvaluationReportAdapter

@dataclass
class Lacks(Evaluator):
    value: str
    def evaluate(self, ctx):
        return self.value not in ctx.output

async def echo(prompt):
    return prompt

cases = [Case(name=f"c{{n}}", inputs={PROMPT!r}.format(n)) for n in range({self.count})]
dataset = Dataset(name="echo", cases=cases, evaluators=[Contains("alpha"), Lacks("omega")])
report = dataset.evaluate_sync(echo)
report.print()
Path("report.json").write_bytes(EvaluationReportAdapter.dump_json(report))
passed = sum(all(a.value for a in case.assertions.values()) for case in report.cases)
Path("passed").write_text(str(passed))
""")
        return [str(peers.python_with("pydantic-evals")), "run.py"]


class Inspect(_Trivial):
    def prepare(self, folder: Path) -> list[str]:
        (folder / "run.py").write_text(f"""
from pathlib import Path
from inspect_ai import Task, eval
from inspect_ai.dataset import Sample
from inspect_ai.model import ModelOutput
from inspect_ai.scorer import Score, accuracy, scorer
from inspect_ai.solver import solver

@solver
def echo():
    async def solve(state, generate):
        state.output = ModelOutput.from_content("echo", state.input_text)
        return state
    return solve

@scorer(metrics=[accuracy()])
def both():
    async def score(state, target):
        answer = state.output.completion
        return Score(value=int("alpha" in answer and "omega" not in answer))
    return score

samples = [Sample({PROMPT!r}.format(n)) for n in range({self.count})]
[log] = eval(Task(samples, solver=echo(), scorer=both()), model="mockllm/model", display="none")
[score] = log.results.scores
Path("passed").write_text(str(round(score.metrics["accuracy"].value * score.scored_samples)))
""")
        return [str(peers.python_with("inspect-ai")), "run.py"]


class Promptfoo(_Trivial):
    def prepare(self, folder: Path) -> list[str]:
        checks = [
            {"type": "contains", "value": "alpha"},
            {"type": "not-contains", "value": "omega"},
        ]
        tests = [{"vars": {"text": PROMPT.format(n)}, "assert": checks} for n in range(self.count)]
        config = {"prompts": ["{{text}}"], "providers": ["echo"], "tests": tests}
        (folder / "config.json").write_text(json.dumps(config))
        quiet = ["--no-table", "--no-progress-bar", "--no-cache"]
        return [*peers.promptfoo(), "eval", "-c", "config.json", "-o", "out.json", *quiet]

    def _passed(self, folder: Path) -> int:
        return json.loads((folder / "out.json").read_bytes())["results"]["stats"]["successes"]


class WarmRerun(Contender):
    """The repository's own `cases/`, with every reply and embedding in the cache."""

    def __init__(self, scratch: Path) -> None:
        self._warm = scratch / "warm"
        shutil.copytree(peers.ROOT / "cases", self._warm / "cases")
        shutil.copy(peers.ROOT / "conftest.py", self._warm)
        (self._warm / "llmeval.toml").write_text('if_unavailable = "smollm2-135m"')
        self._command = [*pytest_command("llmeval"), "cases", "--llmeval-out=out"]
        run = {"cwd": self._warm, "env": environment(scratch), "stdout": sys.stderr}
        subprocess.run(self._command, check=True, **run)
        self.count = len(json.loads((self._warm / ".pytest_cache/v/cache/nodeids").read_bytes()))

    def prepare(self, folder: Path) -> list[str]:
        return ["env", "-C", str(self._warm), *self._command]

    def answers(self, folder: Path) -> dict[str, str]:
        return {}


class SlowApi(Echo):
    """Timed at the server, from the first request's arrival to the last reply."""

    forks = True

    def prepare(self, folder: Path) -> list[str]:
        moments = self._moments = []

        class Handler(BaseHTTPRequestHandler):
            protocol_version = "HTTP/1.1"
            disable_nagle_algorithm = True

            def do_POST(self) -> None:
                moments.append(time.perf_counter())
                asked = json.loads(self.rfile.read(int(self.headers["content-length"])))
                time.sleep(0.2)
                message = asked["messages"][-1] | {"role": "assistant"}
                body = json.dumps({"choices": [{"message": message, "finish_reason": "stop"}]})
                self.send_response(200)
                self.send_header("content-type", "application/json")
                self.send_header("content-length", str(len(body)))
                self.end_headers()
                self.wfile.write(body.encode())
                moments.append(time.perf_counter())

            def log_message(self, *_: object) -> None:
                pass

        class Server(ThreadingHTTPServer):
            request_queue_size = 128

        self._server = Server(("127.0.0.1", 0), Handler)
        threading.Thread(target=self._server.serve_forever, daemon=True).start()
        url = f"http://127.0.0.1:{self._server.server_port}/v1"
        settings = f'max_concurrency = 20\nmodels.api = {{spec = "openai:any", base_url = "{url}"}}'
        (folder / "llmeval.toml").write_text(settings)
        return [word.replace("=echo", "=api") for word in super().prepare(folder)]

    def seconds(self, wall_clock: float) -> float:
        self._server.shutdown()
        self._server.server_close()
        return max(self._moments, default=0) - min(self._moments, default=0)
