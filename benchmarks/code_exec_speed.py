"""Time `code_exec` on HumanEval: python benchmarks/code_exec_speed.py PROBLEMS.jsonl"""

import json
import os
import shutil
import statistics
import sys
import time
from pathlib import Path

from pytest_llmeval.checks.metrics.code_exec import code_exec


def main(file: str) -> int:
    rows = [json.loads(line) for line in Path(file).read_bytes().splitlines()]
    isolated = shutil.which("bwrap") is not None
    walls, passed, before = [], 0.0, sum(os.times()[:4])
    for row in rows:
        extras = {key: row[key] for key in ("prompt", "test", "entry_point")}
        started = time.perf_counter()
        passed += code_exec(
            row["canonical_solution"], [], extras | {"require_bubblewrap": isolated}
        )
        walls.append((time.perf_counter() - started) * 1000)
    cpu_ms = (sum(os.times()[:4]) - before) * 1000 / len(rows)
    print(f"{passed:.0f} of {len(rows)} pass, {'with' if isolated else 'without'} bubblewrap")
    print(f"CPU, all processes: mean {cpu_ms:.0f} ms")
    mean, median = statistics.mean(walls), statistics.median(walls)
    print(f"wall: mean {mean:.0f} ms, median {median:.0f} ms, most {max(walls):.0f} ms")
    return int(passed < len(rows))


if __name__ == "__main__":
    sys.exit(main(sys.argv[1]))
