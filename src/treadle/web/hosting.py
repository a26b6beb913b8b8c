"""What both servers share: an application behind the guard, a socket, and running until Ctrl-C."""

import secrets
import socket
from collections.abc import Sequence
from pathlib import Path

import uvicorn
from starlette.applications import Starlette
from starlette.exceptions import HTTPException
from starlette.middleware import Middleware
from starlette.requests import ClientDisconnect, Request
from starlette.responses import FileResponse, Response
from starlette.routing import BaseRoute, Mount, Route
from starlette.staticfiles import StaticFiles
from starlette.types import Scope

from treadle.errors import UserError
from treadle.web.guard import Guard, refusal

STATIC = Path(__file__).with_name("static")
LOOPBACK = "127.0.0.1"
SECONDS_TO_FINISH = 5


def new_token() -> str:
    return secrets.token_urlsafe(18)


def application(page: str, routes: Sequence[BaseRoute], token: str | None, is_local: bool = True) -> Starlette:
    """Make an application with a `page` at its root, in which a user's mistake is answered in JSON."""

    def refuse(request: Request, error: Exception) -> Response:
        if isinstance(error, HTTPException):
            return refusal(error.status_code, error.detail, **(error.headers or {}))
        return refusal(400, str(error))

    own = [Route("/", lambda request: FileResponse(STATIC / page)), Mount("/static", _Scripts(directory=STATIC))]
    return Starlette(
        routes=[*own, *routes],
        middleware=[Middleware(Guard, token=token, is_local=is_local)],
        exception_handlers=dict.fromkeys([HTTPException, UserError, ClientDisconnect], refuse),
    )


class _Scripts(StaticFiles):
    async def get_response(self, path: str, scope: Scope) -> Response:
        """Answer with a file. Windows' registry often calls scripts plain text, which browsers refuse to run."""
        response = await super().get_response(path, scope)
        response.headers.update({"Cache-Control": "no-cache"})
        if path.endswith(".js"):
            response.headers["Content-Type"] = "text/javascript; charset=utf-8"
        return response


async def read_body(request: Request, most: int) -> bytes:
    """Read a request's body, and refuse it as soon as it is known to be too large."""
    too_large = HTTPException(413, f"The request is larger than {most:,} bytes.", {"Connection": "close"})
    if int(request.headers.get("content-length", 0)) > most:
        raise too_large
    body = bytearray()
    async for chunk in request.stream():
        body += chunk
        if len(body) > most:
            raise too_large
    return bytes(body)


def listen(host: str, port: int) -> socket.socket:
    try:
        listener = socket.create_server((host, port), family=socket.AF_INET6 if ":" in host else socket.AF_INET)
    except OSError as error:
        raise UserError(f"Cannot listen on port {port} of {host}: {error.strerror}. Choose another --port.") from None
    listener.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)  # Or each answer would wait 40 ms for an ACK.
    return listener


def address_of(listener: socket.socket, token: str | None) -> str:
    host, port = listener.getsockname()[:2]
    shown = socket.gethostname() if host in ("0.0.0.0", "::") else f"[{host}]" if ":" in host else host
    return f"http://{shown}:{port}/" + f"?token={token}" * bool(token)


def server_for(app: Starlette) -> uvicorn.Server:
    # An access log would hold the token.
    settings = uvicorn.Config(
        app, log_level="error", access_log=False, ws="none", lifespan="off", timeout_graceful_shutdown=SECONDS_TO_FINISH
    )
    return uvicorn.Server(settings)
