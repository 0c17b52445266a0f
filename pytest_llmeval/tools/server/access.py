"""Who may use the server, and what every request passes before a route sees it."""

import asyncio
import base64
import hashlib
import hmac
import ipaddress
import os
import re
from collections.abc import Callable, Iterable, Mapping

from fastapi import HTTPException, Request, Response
from starlette.datastructures import MutableHeaders
from starlette.types import ASGIApp, Message, Receive, Scope, Send

from pytest_llmeval.errors import SettingsError

TOKEN_VARIABLE = "LLMEVAL_SERVER_TOKEN"

_TOKEN = re.compile(r"[!-~]{16,}")
_HOST_HEADER = re.compile(r"(?:\[([0-9a-f:.]+)\]|([a-z0-9._-]+))(?::[0-9]{1,5})?")
# Basic, since a browser then asks for the token, and no URL or cookie has to hold it.
_CHALLENGE = {"WWW-Authenticate": 'Basic realm="llmeval"'}
_MOST_BODY_BYTES = 8192
_BODY_SECONDS = 10
_EVERY_REPLY = {
    "Cache-Control": "no-store",
    "Content-Security-Policy": "frame-ancestors 'none'",
    "Referrer-Policy": "same-origin",
    "X-Content-Type-Options": "nosniff",
}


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
        outside = sorted(name for name in self._names if not _is_loopback(name))
        if outside and not token:
            raise SettingsError(
                f"{outside[0]} is not loopback, so the server needs a token: set {TOKEN_VARIABLE}."
            )
        self._token = _digest(os.fsencode(token)) if token else None
        own = _ip(address)
        self._any_address = own is not None and own.is_unspecified

    def check(self, headers: Mapping[str, str]) -> None:
        """Refuse a request that breaks the rules. Header names are in lower case."""
        host = headers.get("host", "").lower()
        if not self._is_ours(host):
            raise HTTPException(403, f'the host "{host}" is not this server\'s. See --allow-host.')
        origin = headers.get("origin")
        if origin is not None and origin.lower() not in (f"http://{host}", f"https://{host}"):
            raise HTTPException(403, f'requests from another origin ("{origin}") are refused.')
        # A browser sends no Origin for another site's script, image or frame. A link is welcome.
        foreign = headers.get("sec-fetch-site") in ("cross-site", "same-site")
        if foreign and headers.get("sec-fetch-dest") != "document":
            raise HTTPException(403, "requests from another origin are refused.")
        if self._token is not None:
            given = _digest(_credential(headers.get("authorization", "")))
            if not hmac.compare_digest(given, self._token):
                cause = 'the token is missing or wrong. Send "Authorization: Bearer TOKEN".'
                raise HTTPException(401, cause, _CHALLENGE)

    def _is_ours(self, host: str) -> bool:
        found = _HOST_HEADER.fullmatch(host)
        if not found:
            return False
        name = found[1] or found[2]
        # A name can be pointed at this machine by its owner. An address cannot.
        return name in self._names or _is_loopback(name) or (self._any_address and bool(_ip(name)))


class Guard:
    """Middleware that holds each request to `Access`, and its body to a size and a time."""

    def __init__(
        self, app: ASGIApp, access: Access, refuse: Callable[[Request, Exception], Response]
    ) -> None:
        self._app = app
        self._access = access
        self._refuse = refuse

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        if scope["type"] != "http":
            return await self._app(scope, receive, send)
        size, deadline = 0, asyncio.get_running_loop().time() + _BODY_SECONDS

        async def receive_within_limits() -> Message:
            nonlocal size  # It is counted as it comes, since a chunked body declares no length.
            try:
                async with asyncio.timeout_at(deadline):
                    message = await receive()
            except TimeoutError:
                raise HTTPException(
                    408, f"the body did not arrive in {_BODY_SECONDS} seconds."
                ) from None
            size += len(message.get("body", b""))
            if size > _MOST_BODY_BYTES:
                raise HTTPException(413, f"the body is longer than {_MOST_BODY_BYTES} bytes.")
            return message

        async def send_with_headers(message: Message) -> None:
            if message["type"] == "http.response.start":
                MutableHeaders(scope=message).update(_EVERY_REPLY)
            await send(message)

        app, request = self._app, Request(scope)
        try:
            self._access.check(request.headers)
        except HTTPException as refusal:
            app = self._refuse(request, refusal)
        return await app(scope, receive_within_limits, send_with_headers)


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
    address = _ip(name)
    return address.is_loopback if address else name == "localhost"
