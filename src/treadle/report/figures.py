"""What a job can show, as plain data that is kept in the run folder."""

import base64
import io
from collections.abc import Iterable, Mapping, Sequence
from pathlib import Path
from typing import Annotated, Literal

import numpy as np
from numpy.typing import ArrayLike, NDArray
from PIL import Image
from pydantic import BaseModel, ConfigDict, Field, ValidationError
from pydantic_core import from_json

from treadle import files
from treadle.errors import UserError, require_known_format
from treadle.run_folder import FIGURES
from treadle.sharing import without_folders

FORMAT_VERSION = 1
MOST_CLASSES_IN_A_MATRIX = 24
MOST_POINTS = 600
TILE_SIZE, LARGE_TILE_SIZE = (480, 200), (720, 720)


class _Figure(BaseModel):
    model_config = ConfigDict(frozen=True, defer_build=True, ser_json_inf_nan="constants")

    title: str
    note: str = ""


class Table(_Figure):
    """Each row's name and metrics. The first column is drawn as a bar from 0 to 1."""

    kind: Literal["table"] = "table"
    rows: dict[str, dict[str, int | float]]


class Matrix(_Figure):
    """`counts` has a row for each true class, and a column for each predicted one."""

    kind: Literal["matrix"] = "matrix"
    classes: list[str]
    counts: list[list[int]]


class Chart(_Figure):
    """Each series is its xs and ys."""

    kind: Literal["chart"] = "chart"
    x: str
    y: str = ""
    series: dict[str, tuple[list[float], list[float]]]
    style: Literal["lines", "log-x", "agreement"] = "lines"


class Gallery(_Figure):
    """Each tile is a JPEG in base 64 and the lines of its caption. `large` ones have details to look at."""

    kind: Literal["gallery"] = "gallery"
    large: bool = False
    tiles: list[tuple[str, list[str]]]


class Drawing(_Figure):
    kind: Literal["drawing"] = "drawing"
    svg: str


Figure = Annotated[Table | Matrix | Chart | Gallery | Drawing, Field(discriminator="kind")]


class _Saved(BaseModel):
    model_config = ConfigDict(defer_build=True, ser_json_inf_nan="constants")

    format_version: int = FORMAT_VERSION
    figures: list[Figure]


def save(run: Path, name: str, figures: list[Figure]) -> None:
    files.write(run / FIGURES / f"{name}.json", _Saved(figures=figures).model_dump_json())


def load(run: Path) -> list[Figure]:
    figures = []
    for path in sorted((run / FIGURES).glob("*.json")):
        try:
            content = from_json(path.read_bytes())
            require_known_format(content["format_version"], FORMAT_VERSION, path)
            figures += _Saved.model_validate(content).figures
        except (ValidationError, ValueError, KeyError, TypeError):
            raise UserError(f"{path} is damaged. Remove it, and the report will go without its pictures.") from None
    return figures


def printable(name: object) -> str:
    """Make a text printable. A file's name may hold bytes that are no text."""
    return str(name).encode(errors="replace").decode()


def points(xs: ArrayLike, ys: ArrayLike) -> tuple[list[float], list[float]]:
    """Make a series, thinned evenly where it is long."""
    both = np.array([xs, ys], np.float64)
    kept = both[:, np.linspace(0, both.shape[1] - 1, min(MOST_POINTS, both.shape[1])).round().astype(int)]
    return kept[0].tolist(), kept[1].tolist()


def per_class(scores: Mapping[str, Mapping[str, float]], title: str = "Scores by class") -> Table:
    ranked = sorted(scores.items(), key=lambda entry: next(iter(entry[1].values())))
    return Table(title=title, note="Lowest first.", rows={printable(n): dict(row) for n, row in ranked})


def confusion(labels: NDArray[np.int64], guesses: NDArray[np.int64], classes: Sequence[str], title: str) -> Matrix:
    """Make a confusion matrix. Of many classes, it shows those of the commonest mistakes."""
    pairs, counts = np.unique(np.stack([labels, guesses], axis=1), axis=0, return_counts=True)
    by_interest = pairs[np.lexsort((-counts, pairs[:, 0] == pairs[:, 1]))].ravel().tolist()
    shown = sorted(list(dict.fromkeys(by_interest))[:MOST_CLASSES_IN_A_MATRIX])
    found = dict(zip(map(tuple, pairs.tolist()), counts.tolist(), strict=True))
    which = f" These are the {len(shown)} most confused of {len(classes):,} classes."
    return Matrix(
        title=title,
        note="Rows are true classes, and columns predicted ones." + which * (len(set(by_interest)) > len(shown)),
        classes=[printable(classes[number]) for number in shown],
        counts=[[found.get((true, guessed), 0) for guessed in shown] for true in shown],
    )


def gallery(title: str, note: str, tiles: Iterable[tuple[Image.Image, Sequence[str]]], large: bool = False) -> Gallery:
    encoded = []
    for picture, caption in tiles:
        picture.thumbnail(LARGE_TILE_SIZE if large else TILE_SIZE)
        picture.save(jpeg := io.BytesIO(), "JPEG", quality=88)
        encoded.append(
            (base64.b64encode(jpeg.getvalue()).decode(), [printable(without_folders(line)) for line in caption])
        )
    return Gallery(title=title, note=note if encoded else "None.", large=large, tiles=encoded)
