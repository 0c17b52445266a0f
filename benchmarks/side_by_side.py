"""An async application whose model takes a second, asked 20 cases at a time with no -n.

Run: python benchmarks/side_by_side.py [--cases 200] [--rounds 3]
"""

import argparse
import json
import math
from dataclasses import dataclass
from pathlib import Path

from measure import Contender, pytest_command, race
from peers import python_with

AT_A_TIME = 20
APP = """
import asyncio

async def answer(prompt):
    await asyncio.sleep(1)
    return prompt
"""
WITH_PYDANTIC_EVALS = """
import json
from pathlib import Path

from app import answer
from pydantic_evals import Case, Dataset
from pydantic_evals.evaluators import Contains

cases = [
    Case(name=str(n), inputs=f"order {{n}}", evaluators=(Contains(str(n)),)) for n in range({cases})
]
report = Dataset(name="orders", cases=cases).evaluate_sync(answer, max_concurrency={at_a_time})
report.print()
assert report.averages().assertions == 1
Path("answers.json").write_text(json.dumps({{case.name: case.output for case in report.cases}}))
"""


@dataclass
class Ours(Contender):
    cases: int

    def prepare(self, folder: Path) -> list[str]:
        (folder / "app.py").write_text(APP)
        model = f'spec = "python:app:answer"\nmax_concurrency = {AT_A_TIME}'
        (folder / "llmeval.toml").write_text(f'model = "app"\n[models.app]\n{model}')
        cases = [{"id": str(n), "prompt": f"order {n}", "must": str(n)} for n in range(self.cases)]
        (folder / "cases").mkdir()
        (folder / "cases/orders.jsonl").write_text("\n".join(map(json.dumps, cases)))
        return [*pytest_command("llmeval"), "--llmeval-out=out"]

    def answers(self, folder: Path) -> dict[str, str]:
        rows = map(json.loads, (folder / "out/results.jsonl").read_text().splitlines())
        return {row["id"]: row["output"] for row in rows}


@dataclass
class PydanticEvals(Contender):
    cases: int

    def prepare(self, folder: Path) -> list[str]:
        (folder / "app.py").write_text(APP)
        script = WITH_PYDANTIC_EVALS.format(cases=self.cases, at_a_time=AT_A_TIME)
        return [str(python_with("pydantic-evals")), "-c", script]

    def answers(self, folder: Path) -> dict[str, str]:
        return json.loads((folder / "answers.json").read_text())


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--cases", type=int, default=200)
    parser.add_argument("--rounds", type=int, default=3)
    options = parser.parse_args()
    contenders = {"llmeval": Ours(options.cases), "pydantic-evals": PydanticEvals(options.cases)}
    found = race(f"{options.cases} cases, {AT_A_TIME} at a time", contenders, options.rounds)
    ideal = math.ceil(options.cases / AT_A_TIME)
    print(f"\nThe ideal is {ideal} s, and start-up counts.")
    for name, each in found.items():
        print(f"{name}: {each.median / ideal:.2f} times the ideal")


if __name__ == "__main__":
    main()
