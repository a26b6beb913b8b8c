"""The labelling page's routes. Pictures are asked for by their rows, so no request can name another file."""

import io
from collections.abc import Callable
from typing import Annotated, Any, Literal, TypeVar

import msgspec
from msgspec import Meta, Struct
from starlette.applications import Starlette
from starlette.concurrency import run_in_threadpool
from starlette.exceptions import HTTPException
from starlette.requests import Request
from starlette.responses import Response
from starlette.routing import Route

from treadle.data.sources.images import DamagedImageError
from treadle.errors import UserError
from treadle.labelling.book import ConflictError
from treadle.labelling.labels import Label
from treadle.labelling.outlining import Click
from treadle.labelling.session import Session
from treadle.web import hosting

MOST_BYTES = 16 * 10**6
SIDES = {"small": 320, "large": 4096}
B = TypeVar("B")


class Query(Struct):
    stage: Literal["review", "copies", "skipped"] | None = None
    start: Annotated[int, Meta(ge=0)] = 0
    row: int = 0


class Action(Struct):
    """What a `tab` does, having `seen` the labels at some revision."""

    tab: Annotated[str, Meta(min_length=1, max_length=64)]
    seen: int = 0


class Labelling(Action, kw_only=True):
    labels: dict[int, Label]


class Naming(Action, kw_only=True):
    name: str
    old: str | None = None


class Verdict(Action, kw_only=True):
    key: str
    accepts: bool


class Prompt(Struct):
    row: int
    clicks: list[Click]
    box: tuple[float, float, float, float] | None = None


def application(session: Session, token: str) -> Starlette:
    def known(row: int) -> int:
        if not 0 <= row < len(session.folder.names):
            raise HTTPException(404, "There is no such picture.")
        return row

    def picture(request: Request) -> Response:
        side = SIDES["small" if "small" in request.query_params else "large"]
        try:
            decoded = session.picture(known(request.path_params["row"]), (side, side))
        except DamagedImageError as error:
            raise HTTPException(404, f"The picture is {error}.") from None
        decoded.thumbnail((side, side))
        decoded.save(jpeg := io.BytesIO(), "JPEG", quality=92, subsampling=0)
        return Response(jpeg.getvalue(), headers={"Cache-Control": "private, max-age=600"}, media_type="image/jpeg")

    def label(action: Labelling) -> None:
        session.label(action.tab, {known(row): label for row, label in action.labels.items()}, action.seen)

    def name_class(action: Naming) -> None:
        if action.old is None:
            session.book.add_classes(action.tab, action.name.split(","))
        else:
            session.book.rename_class(action.tab, action.old, action.name)
        session.write()

    def outline(prompt: Prompt) -> Any:
        if not (outliner := getattr(session.guide, "outliner", None)) or not (prompt.clicks or prompt.box):
            raise UserError("There is nothing to outline with. Press P, and click the corners.")
        return outliner.outline(known(prompt.row), prompt.clicks, prompt.box)

    routes = [
        Route("/picture/{row:int}", picture),
        _route("status", Query, lambda _: session.status()),
        _route("screen", Query, lambda query: session.screen(query.stage, query.start)),
        _route("shapes", Query, lambda query: session.shapes(known(query.row))),
        _route("outline", Prompt, outline),
        _route("label", Labelling, label),
        _route("class", Naming, name_class),
        _route("settle", Verdict, lambda action: session.settle(action.tab, action.key, action.accepts, action.seen)),
        _route("undo", Action, lambda action: session.undo(action.tab)),
    ]
    return hosting.application("label.html", routes, token)


def _route(name: str, kind: type[B], answer: Callable[[B], Any]) -> Route:
    """Make a route from JSON to JSON. A status of 507 tells the page to keep the action, and send it again."""

    async def endpoint(request: Request) -> Response:
        try:
            body = msgspec.json.decode(await hosting.read_body(request, MOST_BYTES), type=kind)
            return Response(msgspec.json.encode(await run_in_threadpool(answer, body)), media_type="application/json")
        except (msgspec.DecodeError, DamagedImageError) as error:
            raise HTTPException(400, str(error)) from None
        except ConflictError as error:
            raise HTTPException(409, str(error)) from None
        except UserError as error:
            raise HTTPException(507 if isinstance(error.__cause__, OSError) else 400, str(error)) from None

    return Route(f"/api/{name}", endpoint, methods=["POST"])
