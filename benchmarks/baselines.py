"""CPU time and peak memory of saving and gating a large suite, beside another checkout's.

git archive 202d689 | tar -x -C /tmp/old && python benchmarks/baselines.py /tmp/old
"""

import argparse
import json
import os
import subprocess
import tempfile
from pathlib import Path

from measure import environment, pytest_command

STEPS = {
    "first save": "--save-baseline=main",
    "gate": "--baseline=main",
    "save again": "--save-baseline=main",
}


def write_project(folder: Path, count: int) -> None:
    rows = (
        {"id": f"case-{n}", "prompt": f"Order {n} is on its way to you.", "must": "its way"}
        for n in range(count)
    )
    (folder / "cases").mkdir()
    (folder / "cases/orders.jsonl").write_text("".join(json.dumps(row) + "\n" for row in rows))
    (folder / "llmeval.toml").write_text('model = "echo"\n')


def measured(checkout: Path, folder: Path, option: str) -> str:
    variables = environment(folder) | {"PYTHONPATH": str(checkout)}
    command = [*pytest_command("llmeval"), option]
    process = subprocess.Popen(command, cwd=folder, env=variables, stdout=subprocess.DEVNULL)
    _, status, used = os.wait4(process.pid, 0)
    if status:
        raise SystemExit(f"{option} failed in {checkout}")
    return f"{used.ru_utime + used.ru_stime:.1f} s, {used.ru_maxrss / 1024:.0f} MB"


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("others", nargs="*", type=Path, help="Other checkouts of this project.")
    parser.add_argument("--cases", type=int, default=20_000)
    arguments = parser.parse_args()
    print(f"| checkout | {' | '.join(STEPS)} |")
    for checkout in [Path(__file__).parents[1], *arguments.others]:
        with tempfile.TemporaryDirectory() as temporary:
            write_project(folder := Path(temporary), arguments.cases)
            figures = [measured(checkout.resolve(), folder, option) for option in STEPS.values()]
        print(f"| {checkout} | {' | '.join(figures)} |", flush=True)


if __name__ == "__main__":
    main()
