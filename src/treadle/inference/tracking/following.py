"""Giving predictions their objects' ids, and the counts so far."""

from collections import Counter, deque
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from typing import Any, cast

import numpy as np
from PIL import Image

from treadle.data.arrays import Floats
from treadle.inference.tracking.association import Associator, Track
from treadle.inference.tracking.counting import Event, Line, Place, Zone
from treadle.jobkit.objects.prediction import Detection
from treadle.jobkit.objects.recipe import ObjectPredictOptions
from treadle.jobkit.objects.spec import DetectorSpec
from treadle.jobkit.prediction import Prediction
from treadle.report import pictures

# Of the lowest threshold. Boxes that score between the two are not reported, but keep a track alive.
WEAK_SHARE = 0.5
TRAIL = 30
PICTURES_A_SECOND = 25


@dataclass(frozen=True)
class Tally:
    """The counts of one video up to one frame, which is the `step`th that was looked at, from 0.

    `crossings` has, for each line, the number for each class and direction. For each zone, `entries` has the number of
    each class that entered, and `seconds` their time inside. `events` are this frame's, and `closing` those that the
    video's end would add. `totals` says all that in words.
    """

    step: int
    crossings: list[dict[tuple[str, str], int]]
    entries: list[dict[str, int]]
    seconds: list[dict[str, float]]
    events: list[Event]
    closing: list[Event]
    totals: list[str]
    places: list[tuple[str, Floats]]
    trails: dict[int, list[tuple[float, float]]]

    def overlay(self, picture: Image.Image) -> Image.Image:
        marked = pictures.with_paths(picture, self.trails, self.places)
        return pictures.with_caption(marked, "\n".join(self.totals))


class Follower:
    """Tracks and counts through one video."""

    def __init__(self, thresholds: dict[str, float], options: ObjectPredictOptions) -> None:
        self._thresholds, self._associator = thresholds, Associator()
        self._lines = [Line(f"line {number}", line) for number, line in enumerate(options.line, 1)]
        self._zones = [Zone(f"zone {number}", zone) for number, zone in enumerate(options.zone, 1)]
        self._places: list[Place] = [*self._lines, *self._zones]
        self._trails: dict[int, deque[tuple[float, float]]] = {}
        self._ended, self._step = Counter[str](), 0

    def follow(self, found: Detection) -> None:
        """Keep the objects that pass their thresholds, and note their ids and the counts on the prediction."""
        for place in self._places if self._step == 0 else ():
            place.require_within((found.width, found.height))
        boxes, time = np.reshape(found.boxes, (-1, 4)).astype(np.float64), self._time_of(found)
        is_sure = np.array(found.scores) >= [self._thresholds[label] for label in found.labels]
        tracks = self._associator.update(boxes, found.labels, is_sure, time)
        events = [event for track in self._associator.ended for event in self._forget(track)]
        for row, track in tracks.items():
            x, y = track.state[:2].tolist()
            self._trails.setdefault(track.id, deque(maxlen=TRAIL)).append((x, y))
            events += filter(None, (place.observe(track, boxes[row]) for place in self._places))
        ids, lines = [track.id for track in tracks.values()], {line.name for line in self._lines}
        crossed = sorted({event.id for event in events if event.place in lines})
        inside = sorted({number for zone in self._zones for number in zone.inside}) if self._zones else None
        found.keep(list(tracks), ids=ids, crossed=crossed, inside=inside, tally=self._tally(events, ids))
        self._step += 1

    def _time_of(self, found: Detection) -> float:
        return self._step / PICTURES_A_SECOND if found.time is None else found.time

    def _forget(self, track: Track) -> list[Event]:
        self._trails.pop(track.id, None)
        if track.is_confirmed:
            self._ended[track.label] += 1
        return [event for place in self._places if (event := place.forget(track))]

    def _tally(self, events: list[Event], ids: list[int]) -> Tally:
        tracked = self._ended + Counter(track.label for track in self._associator.tracks if track.is_confirmed)
        listed = ", ".join(f"{label} ({number:,})" for label, number in sorted(tracked.items()))
        return Tally(
            self._step,
            [dict(line.crossings) for line in self._lines],
            [dict(zone.entries) for zone in self._zones],
            [zone.seconds() for zone in self._zones],
            events,
            [event for zone in self._zones for event in zone.unfinished()],
            [place.describe() for place in self._places] or [f"tracks: {listed or 'none'}"],
            [(place.name, place.points) for place in self._places],
            {number: list(self._trails[number]) for number in ids},
        )


def with_weak_boxes(spec: DetectorSpec, options: ObjectPredictOptions) -> ObjectPredictOptions:
    return options.replace(threshold=WEAK_SHARE * float(spec.class_thresholds(options.threshold).min()))


def track(predictions: Iterable[Prediction], spec: DetectorSpec, options: ObjectPredictOptions) -> Iterator[Detection]:
    """Follow the objects through each video. So do pictures that come one after another, from one folder or memory."""
    thresholds = dict(zip(spec.classes, spec.class_thresholds(options.threshold).tolist(), strict=True))
    follower, source = Follower(thresholds, options), None
    for found in cast(Iterable[Detection], predictions):
        if source is not None and (_source_of(found) != source or found.frame == 0):
            follower = Follower(thresholds, options)
        source = _source_of(found)
        follower.follow(found)
        yield found


def _source_of(found: Prediction) -> tuple[Any, ...]:
    return found.stream, found.path.parent if found.path and found.frame is None else found.path
