"""The rules for addresses, host names, origins and the token. Nothing is bound here."""

import subprocess
import sys

import pytest
from fastapi import HTTPException

from pytest_llmeval.errors import SettingsError
from pytest_llmeval.tools.server.access import Access

TOKEN = "0123456789abcdef"


def status(access, **headers):
    try:
        access.check(
            {"host": "localhost:8000"} | {k.replace("_", "-"): v for k, v in headers.items()}
        )
    except HTTPException as refusal:
        return refusal.status_code
    return 200


@pytest.mark.parametrize("address", ["0.0.0.0", "::", "192.0.2.1", "evals.invalid"])
def test_any_address_but_loopback_needs_a_token(address):
    for given in ((address, [], None), (address, [], ""), ("127.0.0.1", [address], None)):
        with pytest.raises(SettingsError, match="set LLMEVAL_SERVER_TOKEN"):
            Access(*given)
    assert status(Access(address, [], TOKEN)) == 401


def test_an_empty_address_and_a_short_token_are_refused():
    with pytest.raises(SettingsError, match="no host name or address"):
        Access("", [], None)
    with pytest.raises(SettingsError, match="16 or more"):
        Access("127.0.0.1", [], "short")


def test_only_the_token_opens():
    access = Access("127.0.0.1", [], TOKEN)
    assert status(access, authorization=f"bearer {TOKEN}") == 200
    for wrong in (
        TOKEN,
        f"Bearer {TOKEN[:-1]}",
        f"Bearer {TOKEN}0",
        "Bearer é",
        "Basic é",
        "Basic a",
    ):
        assert status(access, authorization=wrong) == 401


def test_host_names():
    local = Access("127.0.0.1", [], None)
    assert {status(local, host=h) for h in ("LOCALHOST", "127.0.0.1:1", "[::1]:8000")} == {200}
    others = ("", "localhost.invalid", "127.0.0.1.invalid", "a.invalid@localhost", "192.0.2.1")
    assert {status(local, host=host) for host in others} == {403}
    shared = Access("0.0.0.0", ["evals.invalid"], TOKEN)
    hosts = ("192.0.2.1:8000", "evals.invalid", "other.invalid")
    assert [status(shared, host=h, authorization=f"Bearer {TOKEN}") for h in hosts] == [
        200,
        200,
        403,
    ]


def test_origins():
    access = Access("127.0.0.1", [], None)
    assert status(access, origin="http://localhost:8000") == 200
    others = ("null", "", "http://localhost:8001", "http://localhost:8000.invalid")
    assert {status(access, origin=origin) for origin in others} == {403}
    assert status(access, sec_fetch_site="cross-site", sec_fetch_dest="script") == 403
    assert status(access, sec_fetch_site="cross-site", sec_fetch_dest="document") == 200


def test_other_commands_do_not_import_the_web_framework():
    code = (
        "import sys; from pytest_llmeval.cli import build_parser; build_parser();"
        "print(sys.modules.keys() & {'fastapi', 'uvicorn', 'starlette', 'pydantic'})"
    )
    assert subprocess.check_output([sys.executable, "-c", code], text=True) == "set()\n"
