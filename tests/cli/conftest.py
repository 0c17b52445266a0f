from typing import NamedTuple

import pytest

from pytest_llmeval.cli import main


class Printed(NamedTuple):
    code: int
    out: str
    err: str


@pytest.fixture
def llmeval(capsys):
    """The command, in this process and the current folder."""

    def run(*arguments):
        capsys.readouterr()
        code = main(list(map(str, arguments)))
        return Printed(code, *capsys.readouterr())

    return run
