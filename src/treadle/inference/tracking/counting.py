"""Counting tracked objects as their centres cross a line, or enter and leave a zone.

An object changes sides as soon as its centre does. It can change back only once it has been clear of the border, so
jitter counts nothing.
"""

from abc import ABC, abstractmethod
from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
import shapely

from treadle.data.arrays import Floats
from treadle.errors import UserError
from treadle.inference.tracking.association import Track
from treadle.messages import count

# In the object's own size.
CLEARANCE = 0.25
ENTERED, LEFT, STAYED = "entered", "exited", "stayed"


class Event(NamedTuple):
    """An object crossed a line in some direction, or entered a zone, or left it after so many `seconds`."""

    place: str
    what: str
    id: int
    label: str
    seconds: float | None = None


@dataclass
class _Passage:
    """Where an object stands towards a border. `side` is the one that was last counted."""

    side: bool
    is_clear: bool
    point: Floats
    went_around: bool = False

    def changes(self, distance: float, clearance: float) -> bool:
        is_clear = abs(distance) > clearance
        if (distance > 0) == self.side:
            self.is_clear |= is_clear
            return False
        if not (self.is_clear or is_clear):
            return False
        self.side, self.is_clear = distance > 0, is_clear
        return True


class Place(ABC):
    """A line or a zone, with the x and y of its `points`."""

    def __init__(self, name: str, coordinates: Sequence[float]) -> None:
        self.name, self.points = name, np.reshape(coordinates, (-1, 2)).astype(np.float64)
        self._passages: dict[int, _Passage] = {}

    def require_within(self, size: tuple[int, int]) -> None:
        """Refuse a place that nothing could reach, as one in shares of the picture or for a larger one is."""
        is_in_shares = np.abs(self.points).max() <= 1
        if is_in_shares or not shapely.MultiPoint(self.points).convex_hull.intersects(shapely.box(0, 0, *size)):
            raise UserError(f"The {self.name} is not within the picture of {size[0]}x{size[1]}. Give it in pixels.")

    @abstractmethod
    def observe(self, track: Track, box: Floats) -> Event | None:
        """Note where an object is now, and say what that completed."""

    def forget(self, track: Track) -> Event | None:
        self._passages.pop(track.id, None)
        return None

    @abstractmethod
    def describe(self) -> str:
        """Put the totals so far into words."""


class Line(Place):
    def __init__(self, name: str, coordinates: Sequence[float]) -> None:
        super().__init__(name, coordinates)
        self._along = self.points[1] - self.points[0]
        self._normal = np.array([self._along[1], -self._along[0]]) / np.hypot(*self._along)
        axis = int(abs(self._normal[1]) > abs(self._normal[0]))
        self._normal *= np.sign(self._normal[axis])
        self.directions = (("left", "right"), ("up", "down"))[axis]
        self.crossings = Counter[tuple[str, str]]()

    def observe(self, track: Track, box: Floats) -> Event | None:
        point = (box[:2] + box[2:]) / 2 - self.points[0]
        distance, clearance = point @ self._normal, CLEARANCE * np.abs(self._normal) @ (box[2:] - box[:2])
        passage = self._passages.setdefault(track.id, _Passage(distance > 0, abs(distance) > clearance, point))
        before = passage.point @ self._normal
        if (before > 0) != (distance > 0):
            crossing = passage.point + (point - passage.point) * before / (before - distance)
            passage.went_around = not 0 <= crossing @ self._along <= self._along @ self._along
        passage.point = point
        if not (track.is_confirmed and passage.changes(distance, clearance)) or passage.went_around:
            return None
        direction = self.directions[int(passage.side)]
        self.crossings[track.label, direction] += 1
        return Event(self.name, direction, track.id, track.label)

    def describe(self) -> str:
        parts = (
            f"{label} ({', '.join(f'{self.crossings[label, way]:,} {way}' for way in self.directions)})"
            for label in sorted({label for label, _ in self.crossings})
        )
        return f"{self.name}: {'; '.join(parts) or 'nothing crossed'}"


class Zone(Place):
    def __init__(self, name: str, coordinates: Sequence[float]) -> None:
        super().__init__(name, coordinates)
        self._polygon = shapely.Polygon(self.points)
        if not self._polygon.is_valid:
            raise UserError(f"The edges of {name} cross each other. Give its corners in order, going round.")
        self._border = self._polygon.exterior
        # An object wider than the zone could never be clear of its border.
        self._most_clearance = self._polygon.area / self._polygon.length / 2
        self.entries, self._seconds = Counter[str](), dict[str, float]()
        self._stays: dict[Track, tuple[float, str]] = {}

    @property
    def inside(self) -> list[int]:
        return [track.id for track in self._stays]

    def observe(self, track: Track, box: Floats) -> Event | None:
        if not track.is_confirmed:
            return None
        point = (box[:2] + box[2:]) / 2
        distance = self._border.distance(shapely.Point(point))
        distance *= 1 if shapely.contains_xy(self._polygon, *point) else -1
        clearance = min(self._most_clearance, CLEARANCE * (box[2:] - box[:2]).min())
        is_new = track.id not in self._passages
        passage = self._passages.setdefault(track.id, _Passage(False, True, point))
        if not passage.changes(distance, clearance):
            return None
        if not passage.side:
            return self._leave(track)
        self._stays[track] = track.born if is_new else track.seen, track.label
        self.entries[track.label] += 1
        return Event(self.name, ENTERED, track.id, track.label)

    def forget(self, track: Track) -> Event | None:
        super().forget(track)
        return self._leave(track) if track in self._stays else None

    def unfinished(self) -> list[Event]:
        """List the stays that would be cut short if the video ended now."""
        return [
            Event(self.name, STAYED, track.id, label, round(track.seen - since, 6))
            for track, (since, label) in self._stays.items()
        ]

    def seconds(self) -> dict[str, float]:
        """Add up each class's time inside, with that of the objects that are still there."""
        totals = dict.fromkeys(self.entries, 0.0) | self._seconds
        for track, (since, label) in self._stays.items():
            totals[label] += track.seen - since
        return totals

    def describe(self) -> str:
        parts = [
            f"{label} ({self.entries[label]:,} entered, {seconds / self.entries[label]:.1f} s each)"
            for label, seconds in sorted(self.seconds().items())
        ]
        return f"{self.name}: {'; '.join([*parts, count(len(self._stays), 'object') + ' inside'])}"

    def _leave(self, track: Track) -> Event:
        since, label = self._stays.pop(track)
        self._seconds[label] = self._seconds.get(label, 0) + track.seen - since
        return Event(self.name, LEFT, track.id, label, round(track.seen - since, 6))
