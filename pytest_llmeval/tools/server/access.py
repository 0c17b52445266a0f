"""Who may use the server: the rules for its address, its host names, origins and the token."""

import base64
import hashlib
import hmac
import ipaddress
import os
import re
from collections.abc import Iterable, Mapping

from pytest_llmeval.errors import LLMEvalError, SettingsError

TOKEN_VARIABLE = "LLMEVAL_SERVER_TOKEN"

_TOKEN = re.compile(r"[!-~]{16,}")
_HOST_HEADER = re.compile(r"(?:\[([0-9a-f:.]+)\]|([a-z0-9._-]+))(?::[0-9]{1,5})?")
# Basic, since a browser then asks for the token, and no URL or cookie has to hold it.
_CHALLENGE = {"WWW-Authenticate": 'Basic realm="llmeval"'}


class Refusal(LLMEvalError):
    def __init__(self, status: int, cause: str, headers: dict[str, str] | None = None) -> None:
        super().__init__(cause)
        self.status = status
        self.headers = headers or {}


class Access:
    def __init__(self, address: str, names: Iterable[str], token: str | None) -> None:
        """`names` are further host names by which the server is reached."""
        self._names = {name.lower().strip("[]") for name in (address, *names)}
        for name in self._names:
            if not _ip(name) and not re.fullmatch(r"[a-z0-9._-]+", name):
                raise SettingsError(f'"{name}" is no host name or address. Give it with no port.')
        if token and not _TOKEN.fullmatch(token):
            raise SettingsError(
                f"{TOKEN_VARIABLE} must have 16 or more ASCII characters, and no space."
            )
        if not token and (outside := sorted(n for n in self._names if not _is_loopback(n))):
            raise SettingsError(
                f"{outside[0]} is not loopback, so the server needs a token: set {TOKEN_VARIABLE}."
            )
        self._token = _digest(os.fsencode(token)) if token else None
        self._any_address = bool((own := _ip(address)) and own.is_unspecified)

    def check(self, headers: Mapping[str, str]) -> None:
        """Refuse a request that breaks the rules. Header names are in lower case."""
        host = headers.get("host", "").lower()
        if not self._is_ours(host):
            raise Refusal(403, f'the host "{host}" is not this server\'s. See --allow-host.')
        origin = headers.get("origin")
        if origin is not None and origin.lower() not in (f"http://{host}", f"https://{host}"):
            raise Refusal(403, f'requests from another origin ("{origin}") are refused.')
        # A browser sends no Origin for another site's script, image or frame. A link is welcome.
        foreign = headers.get("sec-fetch-site") in ("cross-site", "same-site")
        if foreign and headers.get("sec-fetch-dest") != "document":
            raise Refusal(403, "requests from another origin are refused.")
        if self._token is not None:
            given = _digest(_credential(headers.get("authorization", "")))
            if not hmac.compare_digest(given, self._token):
                cause = 'the token is missing or wrong. Send "Authorization: Bearer TOKEN".'
                raise Refusal(401, cause, _CHALLENGE)

    def _is_ours(self, host: str) -> bool:
        if not (found := _HOST_HEADER.fullmatch(host)):
            return False
        name = found[1] or found[2]
        # A name can be pointed at this machine by its owner. An address cannot.
        return name in self._names or _is_loopback(name) or (self._any_address and bool(_ip(name)))


def _credential(authorization: str) -> bytes:
    scheme, _, value = authorization.partition(" ")
    if scheme.lower() == "basic":
        try:
            return base64.b64decode(value).partition(b":")[2]
        except ValueError:
            return b""
    return value.strip().encode(errors="replace") if scheme.lower() == "bearer" else b""


def _digest(secret: bytes) -> bytes:
    """Hash a token, so that comparing it does not give away its length."""
    return hashlib.sha256(secret).digest()


def _ip(name: str) -> ipaddress.IPv4Address | ipaddress.IPv6Address | None:
    try:
        return ipaddress.ip_address(name)
    except ValueError:
        return None


def _is_loopback(name: str) -> bool:
    return name == "localhost" or bool((address := _ip(name)) and address.is_loopback)
