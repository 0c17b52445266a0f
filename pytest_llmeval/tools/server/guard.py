"""What every request passes before any route sees it, and the form of a refusal."""

import asyncio

from starlette.datastructures import Headers, MutableHeaders
from starlette.responses import HTMLResponse, Response
from starlette.types import ASGIApp, Message, Receive, Scope, Send

from pytest_llmeval.system.serial import to_json
from pytest_llmeval.tools.server import pages
from pytest_llmeval.tools.server.access import Access, Refusal

MOST_BODY_BYTES = 8192
_BODY_SECONDS = 10
_EVERY_REPLY = {
    "Cache-Control": "no-store",
    "Content-Security-Policy": "frame-ancestors 'none'",
    "Referrer-Policy": "same-origin",
    "X-Content-Type-Options": "nosniff",
}


def refused(refusal: Refusal, scope: Scope) -> Response:
    """A page for a browser that asked for one, and otherwise JSON."""
    accepted = Headers(scope=scope).get("accept", "")
    if "text/html" in accepted and not scope["path"].startswith("/api/"):
        return HTMLResponse(pages.refusal(refusal), refusal.status, refusal.headers)
    body = to_json({"detail": str(refusal)})
    return Response(body, refusal.status, refusal.headers, "application/json")


class Guard:
    def __init__(self, app: ASGIApp, access: Access) -> None:
        self._app = app
        self._access = access

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        if scope["type"] != "http":
            return await self._app(scope, receive, send)

        async def send_with_headers(message: Message) -> None:
            if message["type"] == "http.response.start":
                MutableHeaders(scope=message).update(_EVERY_REPLY)
            await send(message)

        try:
            self._access.check(Headers(scope=scope))
            unread: list[Message] = [{"type": "http.request", "body": await _body(receive)}]
        except Refusal as refusal:
            return await refused(refusal, scope)(scope, receive, send_with_headers)

        async def receive_again() -> Message:
            return unread.pop() if unread else await receive()

        return await self._app(scope, receive_again, send_with_headers)


async def _body(receive: Receive) -> bytes:
    """Read the body, and count it as it comes, since a chunked one declares no length."""
    body, more = b"", True
    try:
        async with asyncio.timeout(_BODY_SECONDS):
            while more:
                message = await receive()
                if message["type"] == "http.disconnect":
                    raise Refusal(400, "the body broke off.")
                body, more = body + message.get("body", b""), message.get("more_body", False)
                if len(body) > MOST_BODY_BYTES:
                    raise Refusal(413, f"the body is longer than {MOST_BODY_BYTES} bytes.")
    except TimeoutError:
        raise Refusal(408, f"the body did not arrive in {_BODY_SECONDS} seconds.") from None
    return body
