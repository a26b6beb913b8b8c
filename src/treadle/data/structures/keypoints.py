"""The points that a dataset marks on each object: their names, their mirror images, and the lines between them."""

import re
from collections.abc import Callable, Sequence
from typing import Self

from pydantic import BaseModel, ConfigDict

from treadle.data.samples import fold_case

UNLABELLED, HIDDEN, VISIBLE = 0.0, 1.0, 2.0

Flip = tuple[int, ...]
Limb = tuple[int, int]

SIDES = {"left": "right", "right": "left", "l": "r", "r": "l"}
# A single letter counts at either end of a word, as in l_ear, lwrist and paw_fl.
SIDE = re.compile(r"left|right|(?<![a-z])[lr]|[lr](?![a-z])")
WHOLE_SIDE = re.compile(r"(?<![a-z])(left|right|l|r)(?![a-z])")

NO_PERMUTATION = "the stated flip does not swap the keypoints in pairs, and is not used"
SWAPS_NOTHING = "the stated flip swaps no keypoints, and is not used"
AGAINST_NAMES = "the stated flip disagrees with left and right in the keypoints' names, which are used"
BAD_EDGES = "a line of the skeleton joins keypoints that are not there, and is left out"
BAD_SIGMAS = "the keypoints' sigmas are not one positive number for each, and are not used"


class Skeleton(BaseModel):
    """In a mirrored picture, point i is where point `flip[i]` was. `sigmas` are the spreads that COCO's OKS takes.

    Either is None where the dataset does not say. `edges` count points from 0.
    """

    model_config = ConfigDict(frozen=True)
    names: tuple[str, ...]
    flip: Flip | None = None
    edges: tuple[Limb, ...] = ()
    sigmas: tuple[float, ...] | None = None

    @classmethod
    def stated(
        cls,
        names: Sequence[str],
        note: Callable[[str], None],
        flip: Sequence[int] = (),
        edges: Sequence[Limb] = (),
        sigmas: Sequence[float] = (),
    ) -> Self:
        """Make a skeleton from what a dataset says, less what cannot be right, which `note` is told of."""
        trusted = _trusted_flip(tuple(flip), _flip_of(names), len(names), note)
        joined = tuple(edge for edge in edges if min(edge) >= 0 and max(edge) < len(names))
        if len(joined) < len(edges):
            note(BAD_EDGES)
        if sigmas and not (len(sigmas) == len(names) and all(0 < sigma < float("inf") for sigma in sigmas)):
            note(BAD_SIGMAS)
            sigmas = ()
        # YOLO's copies of COCO name no points.
        if tuple(names) == number_points(len(PERSON.names)) and trusted in (None, PERSON.flip):
            names, joined = (PERSON.names, joined or PERSON.edges) if trusted else (names, joined)
            sigmas = sigmas or PERSON_SIGMAS
        elif [*map(_letters, names)] == [*map(_letters, PERSON.names)]:
            joined, sigmas = joined or PERSON.edges, sigmas or PERSON_SIGMAS
        return cls(names=tuple(names), flip=trusted, edges=joined, sigmas=tuple(sigmas) or None)


def number_points(points: int) -> tuple[str, ...]:
    """Make up the names of points that have none."""
    return tuple(map(str, range(points)))


def from_zero(edges: Sequence[Limb]) -> list[Limb]:
    """Number the ends of lines from 0.

    COCO counts the ends of lines from 1, and the tools that count from 0 give themselves away by using it.
    """
    first = 0 if any(0 in edge for edge in edges) else 1
    return [(start - first, end - first) for start, end in edges]


def _trusted_flip(stated: Flip, named: Flip | None, points: int, note: Callable[[str], None]) -> Flip | None:
    """Return the stated flip, if it can be trusted.

    Exporters write 0, 1, 2... unless told otherwise, and a wrong flip teaches that left is right.
    """
    unmoved = tuple(range(points))
    if not stated:
        return named
    if tuple(sorted(stated)) != unmoved or tuple(stated[other] for other in stated) != unmoved:
        note(NO_PERMUTATION)
    elif stated == unmoved:
        note(SWAPS_NOTHING)
    elif named and any(other != point and stated[point] != other for point, other in enumerate(named)):
        note(AGAINST_NAMES)
    else:
        return stated
    return named


def _flip_of(names: Sequence[str]) -> Flip | None:
    """Derive the flip from the points' names. None unless some names have a side, and each of those has its twin."""
    words = [fold_case(re.sub(r"(?<=[a-z])(?=[A-Z])|(?<=[A-Z])(?=[A-Z][a-z])", " ", name)) for name in names]
    places, flip = {_letters(name): place for place, name in enumerate(words)}, []
    for place, name in enumerate(words):
        mirrored = (name[: side.start()] + SIDES[side[0]] + name[side.end() :] for side in SIDE.finditer(name))
        twin = next((places[other] for other in map(_letters, mirrored) if other in places), None)
        if twin is None and WHOLE_SIDE.search(name):
            return None
        flip.append(place if twin is None else twin)
    unmoved = list(range(len(names)))
    return tuple(flip) if flip != unmoved == [flip[twin] for twin in flip] else None


def _letters(name: str) -> str:
    return re.sub(r"[\W_]", "", fold_case(name))


_PAIRED = ("eye", "ear", "shoulder", "elbow", "wrist", "hip", "knee", "ankle")
_PERSON_NAMES = ("nose", *(f"{side}_{part}" for part in _PAIRED for side in ("left", "right")))
PERSON_SIGMAS = (0.026, *(sigma for sigma in (0.025, 0.035, 0.079, 0.072, 0.062, 0.107, 0.087, 0.089) for _ in "lr"))
PERSON = Skeleton(
    names=_PERSON_NAMES,
    flip=_flip_of(_PERSON_NAMES),
    edges=(
        (15, 13), (13, 11), (16, 14), (14, 12), (11, 12), (5, 11), (6, 12), (5, 6), (5, 7), (6, 8), (7, 9), (8, 10),
        (1, 2), (0, 1), (0, 2), (1, 3), (2, 4), (3, 5), (4, 6),
    ),
    sigmas=PERSON_SIGMAS,
)  # fmt: skip
"""COCO's 17 points."""
