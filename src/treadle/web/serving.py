"""Answering posted pictures with a model's predictions, one at a time and in the order of their coming."""

import asyncio
import io
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from typing import Any

from PIL import Image
from python_multipart import create_form_parser
from python_multipart.exceptions import FormParserError
from starlette.applications import Starlette
from starlette.exceptions import HTTPException
from starlette.requests import Request
from starlette.responses import JSONResponse, Response
from starlette.routing import Route

from treadle.config.pages import ServeOptions
from treadle.errors import UserError
from treadle.files import to_json
from treadle.inference.model import Model
from treadle.inference.outputs.folder import plain
from treadle.jobkit.prediction import Prediction
from treadle.web import hosting, openapi

SECONDS_TO_SEND = 30
LARGEST_DRAWING = (2048, 2048)


class Answerer:
    """Runs the model in one thread. More would only compete for the cores, and a batch would change the answers."""

    def __init__(self, model: Model[Any], predicting: dict[str, Any], options: ServeOptions) -> None:
        self._model, self._predicting, self._options = model, predicting, options
        self._thread, self._waiting = ThreadPoolExecutor(1), 0
        # It finds a mistake in the options before any client does, and spares the first of them a slow start.
        self._thread.submit(model.predict, Image.new("RGB", (8, 8)), **predicting).result()

    async def answer(self, request: Request, respond: Callable[[Prediction], Response]) -> Response:
        if self._waiting >= self._options.max_waiting:
            raise HTTPException(503, "Too many requests are waiting. Try again shortly.", {"Retry-After": "1"})
        self._waiting += 1
        try:
            picture = await self._receive(request)
            return await asyncio.wrap_future(self._thread.submit(lambda: respond(self._predict(picture))))
        finally:
            self._waiting -= 1

    async def _receive(self, request: Request) -> bytes:
        try:
            async with asyncio.timeout(SECONDS_TO_SEND):  # Or a few silent clients would take every place.
                body = await hosting.read_body(request, self._options.max_bytes)
        except TimeoutError:
            raise HTTPException(408, f"The picture took over {SECONDS_TO_SEND} s to arrive.") from None
        kind = request.headers.get("content-type", "")
        return _only_file(kind, body) if kind.lower().startswith("multipart/") else body

    def _predict(self, picture: bytes) -> Prediction:
        try:
            return self._model.predict(picture, **self._predicting)[0]
        except UserError as error:
            raise HTTPException(413 if "too large" in str(error) else 400, str(error)) from None


def application(model: Model[Any], predicting: dict[str, Any], options: ServeOptions, token: str | None) -> Starlette:
    if model.takes_clips:
        raise UserError(f"serve answers one picture at a time, and {model.task} takes clips. Use predict.")
    answerer, about = Answerer(model, predicting, options), {"status": "ok", "job": model.task}
    description = openapi.describe(model, needs_token=token is not None)

    async def predict(request: Request) -> Response:
        return await answerer.answer(request, lambda one: Response(to_json(plain(one)), media_type="application/json"))

    async def draw(request: Request) -> Response:
        return await answerer.answer(request, _drawing)

    async def health(request: Request) -> Response:
        return JSONResponse(about)

    routes = [
        Route("/predict", predict, methods=["POST"]),
        Route("/draw", draw, methods=["POST"]),
        Route("/health", health),
        Route("/openapi.json", lambda request: JSONResponse(description)),
    ]
    return hosting.application("serve.html", routes, token, is_local=options.host is None)


def _drawing(prediction: Prediction) -> Response:
    picture = prediction.draw()
    picture.thumbnail(LARGEST_DRAWING)
    picture.save(jpeg := io.BytesIO(), "JPEG", quality=90)
    return Response(jpeg.getvalue(), media_type="image/jpeg")


def _only_file(kind: str, body: bytes) -> bytes:
    """Take the file from a form, as `curl -F` and most libraries send it."""
    found: list[Any] = []
    try:
        in_memory: Any = {"MAX_MEMORY_FILE_SIZE": len(body)}
        parser = create_form_parser({"Content-Type": kind.encode("latin-1")}, None, found.append, in_memory)
        parser.write(body)
        parser.finalize()
    except (FormParserError, ValueError):
        raise HTTPException(400, "The form cannot be read.") from None
    if len(found) != 1:
        raise HTTPException(400, f"The form has {len(found)} files. Send one picture.")
    return bytes(found[0].file_object.getvalue())
