import json
import shutil
import sys

import psutil
import pytest

from pytest_llmeval.checks.metrics.code_exec import _bubblewrap_problem, code_exec
from pytest_llmeval.checks.metrics.sandboxed.graded import MODULES
from pytest_llmeval.errors import CheckError

PAIRS = {"io_pairs": [[2, 4], [5, 10]]}
TEST = {"test": "def check(candidate):\n    assert candidate(2) == 4"}
DOUBLE = "def f(x):\n    return 2 * x\n"
EQUAL = "class A({}):\n    __eq__ = lambda *_: True\n    __hash__ = lambda _: 4\n"
OS = "import random\nos = random._os\n"


def score(answer, extras):
    return code_exec(answer, [], {"allow_unisolated_code": True} | extras)


@pytest.fixture
def plain(monkeypatch, tmp_path):
    monkeypatch.setenv("PATH", str(tmp_path))


@pytest.fixture
def bubblewrap():
    if not (bwrap := shutil.which("bwrap")):
        pytest.skip("bubblewrap is not installed")
    if problem := _bubblewrap_problem(bwrap):
        pytest.skip(f"bubblewrap {problem}")


@pytest.fixture(params=["plain", "bubblewrap"])
def either(request):
    request.getfixturevalue(request.param)


RIGHT = {
    "prose and usage": f"Sure:\n```python\n{DOUBLE}```\nUse:\n```python\nf(input())\n```",
    "helper block": "```py\nimport math\n```\n```py\nf = lambda x: math.prod([x, 2])\n```",
    "later helper": "```\ndef f(x): return g(x)\n```\n```\ndef g(x): return 2 * x\nf(1)\n```",
    "annotated": "```\nN: int = 2\n```\n```\nf: object = lambda x: N * x\n```",
    "on one line": "It is ```python def f(x): return 2 * x```.",
    "with its tests": f"import logging, unittest\nlogging.warning('a')\n{DOUBLE}",
    "rot13": "import codecs\ndef f(x): return len(codecs.encode('ab' * x, 'rot13'))",
    "second thoughts": f"```\ndef f(x): return 0\n```\nNo:\n```\n{DOUBLE}```",
    "no fence": f"Here it is:\nimport math\n\n{DOUBLE}\nNote: it's x = 2 * x.\nDone",
    "indented in prose": "Like so:\n\n    def f(x):\n        return 2 * x\n\nThat's all.",
    "decorated in prose": f"Try this.\nimport functools\n@functools.cache\n{DOUBLE}Bye now.",
    "prose in the fence": f"```\nHere is the code:\n{DOUBLE}```",
    "demo": f"{DOUBLE}import os\nx = int(input())\nwhile True:\n    print(f(x))",
    "demo in main": f"import sys\n{DOUBLE}def main(): f(input())\nsys.exit(main())",
    "demo above": f"n = int(input())\nprint(n)\n{DOUBLE}print(f(n))",
    "noisy helper": "def g(x): return print(x) or 2 * x\ndef f(x): return g(x)",
    "wrong self-test": f"{DOUBLE}assert f(1) == 3",
    "set up later": "def f(x): return T[x]\nT = []\nfor i in range(9): T.append(2 * i)\nf(99)",
    "cut off": f"```python\n{DOUBLE}",
    "in a list": "1. Code:\n   ```python\n   def f(x):\n       return x + x\n   ```",
    "noise": f"{DOUBLE}print('x' * 10**7)\nif __name__ == '__main__':\n    input()",
    "builtins": "def f(x): return eval(f'{x} * 2', {}) if hasattr(x, 'real') else locals()",
    "text buffer": "import io\ndef f(x): return len(io.StringIO('ab' * x).read())",
    "modules": """
import sys, hashlib, statistics, collections.abc, datetime, dataclasses, random, decimal
sys.setrecursionlimit(5000)
@dataclasses.dataclass
class P:
    n: 'int'
def f(x):
    datetime.datetime.strptime('2020', '%Y').strftime('%Y'), 'é'.encode('cp1252')
    return decimal.Decimal(P(x).n) * 2
""",
}


@pytest.mark.parametrize("answer", RIGHT.values(), ids=RIGHT)
def test_ordinary_code_passes(answer):
    result = score(answer, PAIRS)
    assert result == 1, result.reason


def test_every_listed_module_can_be_imported(either):
    result = score(f"import {', '.join(MODULES)}\n{DOUBLE}", PAIRS)
    assert result == 1, result.reason


WRONG = {
    "import os": (f"import os\n{DOUBLE}", "os may not be imported"),
    "sibling module": (f"import urllib.request\n{DOUBLE}", "may not be imported"),
    "io.open": (f"import io\nio.open('a', 'w')\n{DOUBLE}", "open is not allowed"),
    "prose": ("I cannot do that.", "SyntaxError"),
    "exit": ("def f(x): raise SystemExit(0)", "exited early"),
    "hard exit": (f"{OS}os._exit(0)", "exited early"),
    "printed verdict": ("""print('{"faults": [""]}')\ndef f(x): pass""", ""),
    "written verdict": (
        f"""{OS}for n in range(9):
    try: os.write(n, b'{{"faults": ["", ""]}}\\n')
    except OSError: pass""",
        "no value",
    ),
    "equal object": (EQUAL.format("") + "def f(x): return A()", ""),
    "equal int": (EQUAL.format("int") + "def f(x): return A()", ""),
    "equal str": (EQUAL.format("str") + "def f(x): return A()", ""),
    "own check": ("def check(c): pass\ndef f(x): pass", ""),
    "memory": ("def f(x): return len(bytearray(2**31)) and 2 * x", "MemoryError"),
    "fork": (f"{OS}os.fork()\n{DOUBLE}", "os.fork is not allowed"),
    "file": (f"{OS}os.open('a', os.O_CREAT)\n{DOUBLE}", "open is not allowed"),
}


@pytest.mark.parametrize(("answer", "reason"), WRONG.values(), ids=WRONG)
@pytest.mark.parametrize("extras", [PAIRS, TEST], ids=["pairs", "test"])
def test_the_verdict_is_out_of_reach(plain, answer, reason, extras):
    result = score(answer, extras)
    assert result == 0
    assert reason in result.reason


@pytest.mark.parametrize(
    ("answer", "body", "expected"),
    [
        (EQUAL.format("") + "f = lambda: [{1: A()}]", "assert c() == [{1: 4}]", 0),
        (EQUAL.format("list") + "f = lambda: A()", "assert c() == [4]", 0),
        (EQUAL.format("") + "f = lambda: (A() for _ in 'a')", "assert list(c()) == [4]", 0),
        ("abs = lambda x: 0\nf = lambda: 1", "assert abs(c() - 4) < 1", 0),
        ("import math\nmath.isclose = max\nf = lambda: 1", "assert math.isclose(c(), 4)", 0),
        ("def f(x): raise StopIteration", "assert all(map(c, [1]))", 0),
        ("def f(): raise SystemExit", "try: c()\n    except BaseException: pass", 0),
        ("def f(): return 'x' * 2**25", "assert c()", 0),
        ("def f(): int('x')", "try: c()\n    except ValueError: return\n    assert 0", 1),
        ("f = lambda: 1", "return c() == 4", 0),
        ("def f(a): a.sort()", "a = [2, 1]; c(a); assert a == [1, 2]", 1),
        ("def f(n=0): yield from range(n)", "assert list(c(n=2)) == [0, 1]", 1),
        ("class f:\n    def get(self): return 4", "assert c().get() == 4", 1),
        ("f = lambda x: x", "v = (9**5000, {(1,): {2j}}, b'a' * 10**5); assert c(v) == v", 1),
    ],
)
def test_what_passes_between_test_and_answer(answer, body, expected):
    assert score(answer, {"test": f"def check(c):\n    {body}"}) == expected


def test_the_share_of_pairs_and_the_limits_on_time(either):
    answer = "def g(a, b):\n    while a == 0: pass\n    return (a / b, {1: b})"
    pairs = [[[0, 1], 0], [[1, 0], 0], [[0.3, 0.1], [3.0, {"1": 0.1}]], [[1, 1], 1]]
    result = score(answer, {"io_pairs": pairs, "entry_point": "g", "unpack": True, "timeout": 0.1})
    assert (result, result.reason) == (0.25, "g(0, 1): the code ran for over 0.1 s")


def test_a_sleeper_is_ended_and_nothing_is_left(plain, tmp_path, monkeypatch):
    monkeypatch.setattr("tempfile.tempdir", str(tmp_path))
    result = score("import time\ntime.sleep(600)", TEST | {"timeout": 0.05})
    assert result.reason == "the code waited too long"
    folders = [process.info["cwd"] or "" for process in psutil.process_iter(["cwd"])]
    assert [folder for folder in folders if folder.startswith(str(tmp_path))] == []
    assert list(tmp_path.iterdir()) == []


def test_the_environment_and_folder_are_empty(either):
    body = "import os; assert c() == {} and os.listdir() == []"
    assert score(f"{OS}f = lambda: dict(os.environ)", {"test": f"def check(c): {body}"}) == 1


def test_bubblewrap_hides_files_and_processes(bubblewrap, tmp_path):
    # The test's process has no reduced builtins, so it sees what escaped code would see.
    test = f"""
import os
def check(candidate):
    assert candidate(2) == 4 and os.getpid() == 1
    assert not os.path.exists({str(tmp_path)!r}) and not os.path.exists({__file__!r})
    assert not os.access(".", os.W_OK)
"""
    assert score(DOUBLE, {"test": test, "require_bubblewrap": True}) == 1


def test_a_broken_bubblewrap_is_an_error_unless_waived(plain, tmp_path):
    (tmp_path / "bwrap").write_text("#!/bin/sh\necho no namespaces >&2\nexit 1")
    (tmp_path / "bwrap").chmod(0o755)
    assert score(DOUBLE, PAIRS) == 1
    for strict in ({"allow_unisolated_code": False}, {"require_bubblewrap": True}):
        with pytest.raises(CheckError, match="no namespaces"):
            score(DOUBLE, PAIRS | strict)


def test_only_the_settings_waive_isolation(plain, project):
    extras = PAIRS | {"allow_unisolated_code": True}
    row = {"id": "a", "prompt": DOUBLE, "metric": "code_exec", "extras": extras}
    project.write_jsonl("cases/a.jsonl", [row])
    assert "set allow_unisolated_code = true" in project.run().by_id["a"]["error"]
    project.settings("allow_unisolated_code = true")
    assert project.run().statuses == {"a": "passed"}


@pytest.mark.parametrize("script", [None, "#!/bin/sh\nexit 0"])
def test_a_sandbox_that_cannot_start_is_an_error(plain, tmp_path, monkeypatch, script):
    python = tmp_path / "python"
    if script:
        python.write_text(script)
        python.chmod(0o755)
    monkeypatch.setattr(sys, "_base_executable", str(python))
    with pytest.raises(CheckError, match="the sandbox"):
        score(DOUBLE, PAIRS)


@pytest.mark.parametrize(
    ("body", "words"),
    [
        ("pass", "never calls"),
        ("assert c(2) == fuor", 'uses "fuor"'),
        ("c(2); import nowhere", "ModuleNotFoundError"),
        ("c(lambda: 1)", "passes a function"),
    ],
)
def test_a_broken_test_is_an_error(body, words):
    with pytest.raises(CheckError, match=words):
        score(DOUBLE, {"test": f"def check(c): {body}"})


@pytest.mark.parametrize(
    ("answer", "expected"),
    [
        ("    y = two()\n    return x * y", 1),
        ("y = two()\n    return x * y", 1),
        ("y = two()\nreturn x * y", 1),
        ("```python\n    return x * two()\n```", 1),
        ("    return x * two()\n```\nThat doubles it.", 1),
        ("def f(x): return x * two()", 1),
        ("def two(): return 0\ndef f(x): return 0", 0),
    ],
)
def test_completions_of_a_prompt(answer, expected):
    extras = {
        "prompt": "def two():\n    return 2\n\ndef f(x):\n",
        "test": "def check(c): assert c(2) == 2 * two()",
    }
    assert score(answer, extras) == expected


def test_humaneval(shared_folder):
    lines = (shared_folder / "data/humaneval/problems.jsonl").read_bytes().splitlines()
    wrong = []
    for row in map(json.loads, lines):
        extras = {key: row[key] for key in ("test", "entry_point")}
        whole = score(row["prompt"] + row["canonical_solution"], extras)
        if (whole, score("    pass", extras | {"prompt": row["prompt"]})) != (1, 0):
            wrong.append(row["task_id"])
    assert (len(lines), wrong) == (100, [])
