"""A cache that is corrupt or cannot be written, and `llmeval cache`."""

import random
import sqlite3
import time
from contextlib import closing

import pytest

from pytest_llmeval.cli import main
from pytest_llmeval.core.reply import Reply
from pytest_llmeval.core.run import RunInfo
from pytest_llmeval.runs.folder import RunFolder, now
from pytest_llmeval.system.cache import CACHE_FILE, Cache

KEYS = [f"key{number}" for number in range(30)]


def fill(folder):
    with closing(Cache(folder, "earlier")) as cache:
        for key in KEYS:
            cache.put(key, Reply(f"about {key} " * 20))
    return folder / CACHE_FILE


def answers(folder):
    with closing(Cache(folder, "later")) as cache:
        found = {key: reply.text for key in KEYS if (reply := cache.get(key, Reply))}
        return found, cache.warnings


@pytest.mark.parametrize(
    "damage",
    [
        lambda data: b"not a database " * 100,
        lambda data: data[: len(data) // 2],
        lambda data: data.replace(b"about key7", b"about key8"),
        lambda data: data.replace(b"checksum", b"checkers"),
    ],
    ids=["replaced", "truncated", "row", "table"],
)
def test_a_corrupt_cache_is_rebuilt_with_one_warning(tmp_path, damage):
    file = fill(tmp_path)
    file.write_bytes(damage(file.read_bytes()))
    found, [warning] = answers(tmp_path)
    assert "key7" not in found
    assert "rebuilt" in warning
    fill(tmp_path)
    assert answers(tmp_path) == ({key: f"about {key} " * 20 for key in KEYS}, ())


def test_no_changed_byte_gives_an_error_or_another_answer(tmp_path):
    sound, draw = fill(tmp_path).read_bytes(), random.Random(0)
    for _ in range(60):
        data = bytearray(sound)
        for _ in range(8):
            data[draw.randrange(0, len(data), 4096) + int(4096 * draw.random() ** 4)] ^= 0xA5
        (tmp_path / CACHE_FILE).write_bytes(data)
        assert all(text == f"about {key} " * 20 for key, text in answers(tmp_path)[0].items())


def test_a_cache_that_cannot_be_written_is_still_read(tmp_path, monkeypatch):
    def refuse(_):
        raise OSError(30, "Read-only file system")

    fill(tmp_path)
    monkeypatch.setattr("pytest_llmeval.system.cache.make_ignored_folder", refuse)
    found, [warning] = answers(tmp_path)
    assert len(found) == len(KEYS)
    assert "Read-only file system" in warning


def test_pruning_removes_only_what_is_old_and_ours(project, capsys):
    folder = project.path / ".llmeval"
    with closing(sqlite3.connect(fill(folder / "cache"))) as cache, cache:
        cache.execute("UPDATE entries SET stored = ? WHERE rowid <= 10", [time.time() - 1e6])

    def begin(name, started="2020-01-01T00:00:00+00:00"):
        return RunFolder(folder / "runs" / name, RunInfo(run_id=name, started=started))

    def left():
        names = {path.name for path in (folder / "runs").iterdir()}
        return names, len(answers(folder / "cache")[0])

    for ended in (begin("old"), begin("noted"), begin("new", now())):
        ended.close()
    baseline = '{"schema": "llmeval.baseline.v1"}'
    kept = [project.write(f".llmeval/runs/noted/{n}", baseline) for n in ("a.txt", "ranking.json")]
    kept.append(project.write(".llmeval/runs/foreign/run.json", "{}"))
    with closing(begin("live")):
        before = left()
        assert main(["cache", "--older-than=7d", "--dry-run"]) == 0
        assert left() == before
        out = capsys.readouterr().out
        assert "Would remove 2 runs" in out
        assert "Would remove 10 of" in out
        assert main(["cache", "--older-than=7d"]) == 0
        assert left() == ({"new", "noted", "live", "foreign"}, 20)
    assert main(["cache", "--keep-runs=1", "--keep-entries=5"]) == 0
    assert left() == ({"new", "noted", "foreign"}, 5)
    assert all(path.exists() for path in kept)
    assert (folder / ".gitignore").read_text() == "*\n"
