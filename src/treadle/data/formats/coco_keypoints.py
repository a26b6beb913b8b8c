"""COCO gives each category keypoints of its own, and a model has one skeleton for all."""

from collections import Counter
from collections.abc import Callable, Iterable
from typing import NamedTuple

import msgspec
import numpy as np
from msgspec import Raw

from treadle.data.samples import portable
from treadle.data.structures import keypoints
from treadle.data.structures.keypoints import VISIBLE, Limb, Skeleton


class Joints(NamedTuple):
    """What a category says of its keypoints."""

    names: list[str]
    edges: list[Limb]
    sigmas: list[float]


class Skeletons:
    """`whole` has every category's points, and those of one name are one. It is None where no category has any."""

    def __init__(
        self, stated: dict[str, Joints], examples: Iterable[tuple[str, Raw]], note: Callable[[str], None]
    ) -> None:
        """A category that names no points has as many as the first of its `examples` that has any."""
        for category, written in examples:
            if not stated[category].names and (count := _numbers(written).size // 3):
                stated[category] = stated[category]._replace(names=list(keypoints.numbered(count)))
        places: dict[tuple[str, int], int] = {}
        self._places: dict[str, list[int]] = {}
        edges, sigmas = dict[Limb, None](), dict[int, float]()
        for category, joints in stated.items():
            positions = self._places[category] = [places.setdefault(key, len(places)) for key in _counted(joints.names)]
            alone = Skeleton.stated(joints.names, note, (), keypoints.from_zero(joints.edges), joints.sigmas)
            edges |= {(positions[start], positions[end]): None for start, end in alone.edges}
            sigmas |= zip(positions, alone.sigmas or (), strict=False)
        spreads = [sigmas[place] for place in range(len(places))] if len(sigmas) == len(places) else []
        self.whole = Skeleton.stated([name for name, _ in places], note, (), [*edges], spreads) if places else None

    def points(self, category: str, written: Raw) -> bytes:
        """An annotation's points in the order of `whole`, as `Objects` keeps them."""
        numbers, places = _numbers(written), self._places[category]
        if self.whole is None or not numbers.size:
            return b""
        if numbers.size not in (2 * len(places), 3 * len(places)):
            raise ValueError(f"category {category} has {len(places)} keypoints, and an entry {numbers.size} numbers")
        points = np.zeros((len(self.whole.names), 3), np.float32)
        points[places, 2] = VISIBLE
        points[places, : numbers.size // len(places)] = numbers.reshape(len(places), -1)
        return points.tobytes()


def _numbers(written: Raw) -> np.ndarray:
    """A null among them is NaN."""
    return np.array((msgspec.json.decode(written) if len(written) else None) or [], np.float32).ravel()


def _counted(names: list[str]) -> Iterable[tuple[str, int]]:
    """A name that one category uses twice is two points."""
    seen = Counter[str]()
    for name in map(portable, names):
        seen[name] += 1
        yield name, seen[name]
