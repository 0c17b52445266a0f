"""What a run's folder holds."""

import json
from contextlib import closing

from pytest_llmeval.core.run import RunInfo
from pytest_llmeval.runs.folder import RunFolder, in_progress, now, own_files, read_info


def test_a_run_is_in_progress_while_it_is_open_and_leaves_only_its_own_files(tmp_path):
    with closing(RunFolder(tmp_path, RunInfo(run_id="a", started=now()))):
        assert in_progress(tmp_path)
    assert not in_progress(tmp_path)
    (tmp_path / "frontier.json").write_text('{"schema": "llmeval.frontier.v1"}')
    assert sorted(own_files(tmp_path)) == sorted(tmp_path.iterdir())


def test_a_run_of_the_first_release_has_what_it_left_out_in_another_file(tmp_path):
    RunFolder(tmp_path, RunInfo(run_id="a", started=now())).close()
    assert not read_info(tmp_path).partial
    selection = {"schema": "llmeval.selection.v1", "unread_files": ["cases/b.yaml"], "share": None}
    (tmp_path / "selection.json").write_text(json.dumps(selection))
    info = read_info(tmp_path)
    assert (info.partial, info.left_out_files) == (True, ["cases/b.yaml"])
