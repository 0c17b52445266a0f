"""`--llmeval-shard` and `llmeval merge`."""

import json
import shutil

from saved import saved_files
from support import Ran

SETTINGS = 'model = ["zed=echo", "abe=echo"]\nmin_pass_rate = 0.1\n'
REVERSED = "def pytest_collection_modifyitems(items):\n    items.reverse()\n"


def write_cases(project, count, failing=()):
    rows = [
        {"id": f"c{n}", "prompt": "no" if n in failing else "yes", "must": ["yes"]}
        for n in reversed(range(count))
    ]
    project.write_jsonl("cases/a.jsonl", rows)


def run(project, out, *options):
    ran = project.run(f"--llmeval-out={out}", *options, model=None)
    return Ran(ran.result, project.path / out)


def shard(project, index, count, *options):
    return run(project, f"shards/{index}", f"--llmeval-shard={index}/{count}", *options)


def untimed(rows):
    return [{key: value for key, value in row.items() if key != "latency_ms"} for row in rows]


def test_merged_shards_are_the_unsharded_run(llmeval, project):
    project.settings(SETTINGS)
    project.write("test_plain.py", "def test_a(): pass\ndef test_b(): pass\ndef test_c(): pass\n")
    write_cases(project, 8, failing=[1])
    assert run(project, "old", "--save-baseline=main").code == 0
    write_cases(project, 7, failing=[1, 2])
    whole = run(project, "whole", "--baseline=main", "--save-baseline=whole")
    shards = [shard(project, 1, 3), shard(project, 2, 3, "-n2"), shard(project, 3, 3)]
    assert [len(ran.rows) for ran in shards] == [6, 4, 4]
    for text in (shards[0].text, llmeval("compare", "main", "shards/1").out):
        assert "shard 1 of 3, which is held to no limit" in text
    assert [len(ran.by_id) for ran in shards] == [3, 2, 2]
    assert [ran.outcomes["passed"] + ran.outcomes.get("failed", 0) for ran in shards] == [7, 5, 5]

    printed = llmeval("merge", "shards", "--out=all", "--baseline=main", "--save-baseline=all")
    joined = Ran(None, project.path / "all")
    assert printed.code == whole.code == 1
    assert printed.out.splitlines()[-1] in whole.text
    assert untimed(joined.rows) == untimed(whole.rows)
    assert joined.json("regression.json") == whole.json("regression.json")
    own = dict.fromkeys(["run_id", "started", "finished", "saved_as"])
    assert joined.json("run.json") | own == whole.json("run.json") | own
    assert saved_files(project.path, "all") == saved_files(project.path, "whole")
    assert llmeval("merge", "shards", "--out=all").code == 1
    assert llmeval("merge", "shards", "--out=all", "--baseline=all").code == 0
    assert llmeval("merge", "shards", "--out=all", "--save-baseline=main").code == 0

    project.write("conftest.py", REVERSED)
    again = shard(project, 1, 3)
    assert set(again.by_id) == {"c0", "c3", "c6"}
    assert again.json("run.json")["shard"]["of"] == shards[2].json("run.json")["shard"]["of"]


def test_an_empty_shard_passes_and_a_failed_plain_test_fails_the_merge(llmeval, project):
    project.settings(SETTINGS)
    project.write("test_plain.py", "def test_a(): assert False\n")
    write_cases(project, 1)
    shards = [shard(project, index, 4, *["-n1"] * (index == 4)) for index in (1, 2, 3, 4)]
    assert [ran.code for ran in shards] == [0, 1, 0, 0]
    assert [len(ran.rows) for ran in shards] == [2, 0, 0, 0]
    printed = llmeval("merge", "shards", "--out=all")
    assert (printed.code, "FAILED (1): test_plain.py::test_a" in printed.out) == (1, True)
    assert shard(project, 2, 4, "-x").code == 1
    assert "shard 2/4 in shards/2 is incomplete" in llmeval("merge", "shards", "--out=all").err


def test_merge_refuses_what_is_not_one_whole_run(llmeval, project):
    project.settings(SETTINGS)
    write_cases(project, 4)
    shard(project, 1, 2)
    info = shard(project, 2, 2).json("run.json") | {"weights": {"m": "1"}}
    project.write("shards/2/run.json", json.dumps(info))
    info = json.loads((project.path / "shards/1/run.json").read_bytes())

    def refusal(*folders, out="all"):
        printed = llmeval("merge", *folders, "--out", out)
        assert (printed.code, (project.path / "all").exists()) == (4, False)
        return printed.err

    assert "shard 2/2 is missing" in refusal("shards/1")
    assert "shard 1/2 is repeated" in refusal("shards", "shards/1")
    assert "no run in nowhere" in refusal("shards", "nowhere")
    assert "one of the runs to merge" in refusal("shards", out="shards/1")
    shutil.copytree("shards/1", "odd")
    for changes, message in [
        ({"completed": False}, "is incomplete"),
        ({"shard": None}, "is no shard"),
        ({"shard": info["shard"] | {"count": 3}}, "number of shards"),
        ({"commit": "another"}, "their commit"),
        ({"settings": info["settings"] | {"gate": "paired"}}, "their settings"),
        ({"weights": {"m": "2"}}, "weights of m"),
        ({"stand_ins": [{"name": "small", "wanted": "m", "why": ""}]}, "weights of m"),
    ]:
        project.write("odd/run.json", json.dumps(info | changes))
        assert message in refusal("odd", "shards/2")
    shard(project, 1, 2, "--llmeval-model=echo")
    assert "their models" in refusal("shards")
    write_cases(project, 4, failing=[0])
    shard(project, 1, 2)
    assert "their cases" in refusal("shards")


def test_wrong_options(project):
    write_cases(project, 1)
    for options, message in [
        (["--llmeval-shard=0/2"], "is no shard"),
        (["--llmeval-shard=1/2", "--save-baseline=main"], "Give --save-baseline to llmeval merge"),
    ]:
        ran = project.run(*options)
        assert (ran.code, message in ran.text) == (4, True)
