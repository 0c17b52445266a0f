"""Do imported cases pass and fail as they do in promptfoo itself?

    python benchmarks/promptfoo_verdicts.py PATH_OF_PROMPTFOO [--tests 3000] [--seed 2]

Both grade the same answer: the one that promptfoo's echo provider gave. What each would send to a
model is compared too. For `similar` and `llm-rubric`, both get one toy embedder and one toy judge,
promptfoo from a server on loopback. That compares thresholds, weights and negation, not models.
"""

import argparse
import json
import math
import os
import re
import subprocess
import tempfile
import threading
from collections import Counter, defaultdict
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path

import promptfoo_configs as configs

from pytest_llmeval.checks.scoring import grade
from pytest_llmeval.core.check import Answer, HelperModels
from pytest_llmeval.core.helpers import Finding
from pytest_llmeval.core.project import Project
from pytest_llmeval.core.reply import Reply
from pytest_llmeval.engine.builtins import builtin_registry
from pytest_llmeval.loading.suite import load_file
from pytest_llmeval.promptfoo.importing.config import import_config

SWITCHED_OFF = ("TELEMETRY", "UPDATE", "SHARING", "REMOTE_GENERATION")
ERROR = 2


class Toys:
    enabled, share = True, None

    def embed(self, texts):
        counts = [Counter(ord(letter) % 31 for letter in text) for text in texts]
        return [[c[n] / math.hypot(*c.values()) for n in range(31)] for c in counts]

    def finding(self, text, statement):
        return Finding(float(statement.split()[-1] in text), "by rule")

    def holds(self, answer, statement, **_):
        return self.finding(answer.text, statement)

    def score(self, answer, criteria):
        return {name: self.holds(answer, text) for name, text in criteria.items()}


class ToyServer(BaseHTTPRequestHandler):
    def do_POST(self):
        asked = json.loads(self.rfile.read(int(self.headers["Content-Length"])))
        if "input" in asked:
            reply = {"data": [{"embedding": Toys().embed([asked["input"]])[0]}]}
        else:
            material = asked["messages"][-1]["content"]
            parts = (re.search(f"(?s)<{t}>(.*)</{t}>", material)[1] for t in ("Output", "Rubric"))
            score = Toys().finding(*parts).score
            verdict = json.dumps({"pass": bool(score), "score": score, "reason": "by rule"})
            reply = {"choices": [{"message": {"role": "assistant", "content": verdict}}]}
        self.send_response(200)
        self.send_header("Content-Type", "application/json")
        self.end_headers()
        self.wfile.write(json.dumps(reply).encode())

    def log_message(self, *_):
        pass


def their_results(promptfoo, config):
    environment = {name: os.environ[name] for name in ("PATH", "HOME")}
    environment |= {f"PROMPTFOO_DISABLE_{name}": "1" for name in SWITCHED_OFF}
    environment["PROMPTFOO_CONFIG_DIR"] = str(config.parent / "home")
    options = ["--no-cache", "--no-table", "--no-progress-bar", "--no-write", "-o", "out.json"]
    command = [promptfoo, "eval", "-c", config.name, *options]
    ran = subprocess.run(
        command, cwd=config.parent, env=environment, capture_output=True, text=True
    )
    if not (out := config.parent / "out.json").exists():
        raise SystemExit(f"promptfoo wrote no results:\n{ran.stdout[-2000:]}{ran.stderr[-2000:]}")
    return json.loads(out.read_bytes())["results"]["results"]


def our_cases(config):
    """By the number of their test, and what they send."""
    project, cases = Project(config.parent), defaultdict(list)
    paths = {config.parent / "cases" / n: text for n, text in import_config(config).files.items()}
    write(paths)
    for path in filter(project.holds_cases, paths):
        for case in load_file(path, project, builtin_registry()).cases:
            unchecked = case.skip or any(check.key == "review" for check in case.checks)
            sent = None if unchecked else tuple((m.role, m.content) for m in case.messages)
            cases[str(case.metadata.get("n")), sent].append(case)
    return cases


def messages_of(prompt):
    if re.match(r'\[\s*\{\s*"role"', prompt):
        return tuple((message["role"], message["content"]) for message in json.loads(prompt))
    return (("user", prompt),)


def write(files):
    for path, text in files.items():
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_bytes(text.encode())


def compare(promptfoo, files):
    counts, errors = Counter(), 0
    with tempfile.TemporaryDirectory() as folder:
        write({Path(folder, name): text for name, text in files.items()})
        config = Path(folder, next(iter(files)))
        results = their_results(promptfoo, config)
        # We send no empty prompt, which is the only way to have echo give an empty answer.
        write({config: files[config.name].replace("&empty ''", configs.FOR_AN_EMPTY_PROMPT)})
        cases = our_cases(config)
    for result in results:
        if result["failureReason"] == ERROR:
            counts[
                f"no verdict: an error in promptfoo ({result['error'].splitlines()[0][:80]})"
            ] += 1
            errors += 1
            continue
        number = str(result["testCase"]["metadata"]["n"])
        prompt = result["response"]["output"] or configs.FOR_AN_EMPTY_PROMPT
        if found := cases[number, messages_of(prompt)] or cases[number, None]:
            outcome = outcome_of(found.pop(0), result)
        else:
            outcome = "DIFFERENT: no case sends this"
        counts[outcome] += 1
        if outcome.startswith("DIFFERENT"):
            test = {key: result["testCase"].get(key) for key in ("assert", "threshold")}
            print(f"  {outcome}: test {number}, {prompt!r}, {json.dumps(test, ensure_ascii=False)}")
    counts["DIFFERENT: a case too many"] = sum(map(len, cases.values())) - errors
    return +counts


def outcome_of(case, result):
    if case.skip:
        return f"marked skip ({re.sub(r' [(].*', '', case.skip[0].reason)})"
    reply = Reply(result["response"]["output"], cost=0.0, latency_ms=0.0)
    if (
        grade(Answer.of(case, reply, (), HelperModels(lambda role: Toys()))).passed
        != result["success"]
    ):
        return f"DIFFERENT: only {'promptfoo' if result['success'] else 'llmeval'} passes"
    return "both pass" if result["success"] else "both fail"


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("promptfoo", type=os.path.abspath)
    parser.add_argument("--tests", type=int, default=3000)
    parser.add_argument("--seed", type=int, default=2)
    arguments = parser.parse_args()
    with ThreadingHTTPServer(("127.0.0.1", 0), ToyServer) as server:
        threading.Thread(target=server.serve_forever, daemon=True).start()
        url = f"http://127.0.0.1:{server.server_port}/v1"
        sets = {
            "random assertions": configs.random_config(arguments.seed, arguments.tests),
            "similar and llm-rubric": configs.random_config(
                arguments.seed, arguments.tests // 10, url
            ),
            "files, prompts and CSV": configs.FILES,
            "an empty answer": configs.EMPTY_ANSWER,
        }
        for name, files in sets.items():
            print(name, flush=True)
            for outcome, count in sorted(compare(arguments.promptfoo, files).items()):
                print(f"{count:8} {outcome}", flush=True)
        server.shutdown()


if __name__ == "__main__":
    main()
