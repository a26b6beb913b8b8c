"""Keeping out all but the user's own requests: other users of the machine or network, and other sites in a browser."""

import secrets

from starlette.datastructures import MutableHeaders
from starlette.requests import Request
from starlette.responses import JSONResponse
from starlette.types import ASGIApp, Message, Receive, Scope, Send

LOOPBACK = ("127.0.0.1", "localhost", "[::1]")
# These hold nothing of the user's. A browser cannot send a token for the scripts that a script imports.
PUBLIC = ("/static/", "/health")
HEADERS = {
    "Content-Security-Policy": "default-src 'self'; img-src 'self' blob: data:; frame-ancestors 'none'",
    "Cross-Origin-Resource-Policy": "same-origin",
    "Referrer-Policy": "same-origin",
    "X-Content-Type-Options": "nosniff",
}


def refusal(status: int, message: str, **headers: str) -> JSONResponse:
    return JSONResponse({"error": message}, status, {name.replace("_", "-"): text for name, text in headers.items()})


class Guard:
    """Checks each request's host, origin and token. Without a `token`, none is asked for."""

    def __init__(self, app: ASGIApp, token: str | None, is_local: bool) -> None:
        self._app, self._token, self._is_local = app, token, is_local

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        async def send_with_headers(message: Message) -> None:
            if message["type"] == "http.response.start":
                MutableHeaders(scope=message).update(HEADERS)
            await send(message)

        answer = self._objection(Request(scope)) or self._app
        await answer(scope, receive, send_with_headers)

    def _objection(self, request: Request) -> JSONResponse | None:
        host, origin = request.headers.get("host", ""), request.headers.get("origin")
        # Another site can point its own name at this machine.
        if self._is_local and not {host, host.rpartition(":")[0]}.intersection(LOOPBACK):
            return refusal(403, "This server answers only to 127.0.0.1 and localhost.")
        if origin is not None and origin.partition("://")[2] != host:
            return refusal(403, "This server takes no requests from other sites.")
        if self._token is None or request.scope["path"].startswith(PUBLIC):
            return None
        given = request.query_params.get("token") or request.headers.get("authorization", "").removeprefix("Bearer ")
        if secrets.compare_digest(given.encode(errors="replace"), self._token.encode()):
            return None
        return refusal(
            401, "The token is missing or wrong. Use the address that was printed.", WWW_Authenticate="Bearer"
        )
