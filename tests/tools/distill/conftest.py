import pytest
from distill_helpers import School


@pytest.fixture
def school(tmp_path, capsys, monkeypatch):
    return School(tmp_path, capsys, monkeypatch)
