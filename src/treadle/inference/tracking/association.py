"""Linking each frame's boxes to those before: a Kalman filter for each object, and matching by overlap.

The rounds of matching take ideas from ByteTrack (weak boxes keep a track alive) and C-BIoU (boxes are enlarged first).
"""

from collections import Counter
from dataclasses import dataclass, field
from itertools import count

import numpy as np

from treadle.data.arrays import Flags, Floats, Rows
from treadle.data.structures import pairs

SECONDS_HIDDEN, STEPS_HIDDEN = 1.5, 3
SIGHTS_TO_CONFIRM, SECONDS_TO_CONFIRM = 3, 0.15
# In an object's own sides: the error of a box, the spread of a new object's speed, and how that drifts in a second.
BOX_ERROR, FIRST_SPEED, DRIFT = 0.05, 5.0, 0.3
# For each round of matching: what is added to each side of a box, and the least overlap of the results.
NEAR, FAR, WEAK, FAST = (0.1, 0.3), (0.3, 0.4), (0, 0.5), (1.5, 0.1)
OTHER_CLASS = 0.7
# A box that overlaps a surer one by this much shows the same object under another class.
SAME_OBJECT = 0.8


@dataclass(eq=False)
class Track:
    """One object. `state` is its centre and sides when it was last `seen`, and `speed` that of its centre."""

    id: int
    born: float
    seen: float
    state: Floats
    speed: Floats = field(default_factory=lambda: np.zeros(2))
    covariance: Floats = field(default_factory=lambda: np.diag([BOX_ERROR, FIRST_SPEED]) ** 2)
    votes: Counter[str] = field(default_factory=Counter)
    sights: int = 1

    @property
    def label(self) -> str:
        return self.votes.most_common(1)[0][0]

    @property
    def is_confirmed(self) -> bool:
        return self.sights >= SIGHTS_TO_CONFIRM or self.seen - self.born >= SECONDS_TO_CONFIRM

    def expected(self, time: float) -> Floats:
        return np.concatenate([self.state[:2] + self.speed * (time - self.seen), self.state[2:]])

    def update(self, measured: Floats, time: float) -> None:
        gap, expected = time - self.seen, self.expected(time)
        motion = np.array([[1, gap], [0, 1]])
        drift = DRIFT**2 * np.array([[gap**3 / 3, gap**2 / 2], [gap**2 / 2, gap]])
        covariance = motion @ self.covariance @ motion.T + drift
        gain = covariance[0] / (covariance[0, 0] + BOX_ERROR**2)
        self.state = expected + gain[0] * (measured - expected)
        self.speed = self.speed + gain[1] * (measured - expected)[:2]
        self.covariance = covariance - np.outer(gain, covariance[0])
        self.seen = time


class Associator:
    """Follows the objects of one video. `ended` has the tracks that the latest frame gave up."""

    def __init__(self) -> None:
        self.tracks: list[Track] = []
        self.ended: list[Track] = []
        self._ids, self._time = count(1), 0.0

    def update(self, boxes: Floats, labels: list[str], is_sure: Flags, time: float) -> dict[int, Track]:
        """Take a frame's boxes, the best first, and return the track of each sure one, by its row.

        The others can only keep a track alive.
        """
        self._give_up(time)
        measured = np.hstack([(boxes[:, :2] + boxes[:, 2:]) / 2, boxes[:, 2:] - boxes[:, :2]])
        is_sure = is_sure & ~_are_repeats(boxes, labels, is_sure)
        matched = self._match_in_rounds(measured, np.array(labels, object), is_sure, time)
        for row, track in matched.items():
            track.update(measured[row], time)
            track.sights += bool(is_sure[row])
        found = {}
        for row in np.flatnonzero(is_sure).tolist():
            if row not in matched:
                self.tracks.append(Track(next(self._ids), time, time, measured[row]))
            found[row] = matched.get(row) or self.tracks[-1]
            found[row].votes[labels[row]] += 1
        self._time = time
        return found

    def _give_up(self, time: float) -> None:
        # After a long gap in a stream, a step's length says nothing of how long objects hide.
        patience = STEPS_HIDDEN * min(time - self._time, SECONDS_HIDDEN)
        tracks, self.tracks, self.ended = self.tracks, [], []
        for track in tracks:
            limit = max(patience, SECONDS_HIDDEN if track.is_confirmed else SECONDS_TO_CONFIRM)
            (self.tracks if time - track.seen <= limit + 1e-6 else self.ended).append(track)

    def _match_in_rounds(self, measured: Floats, labels: np.ndarray, is_sure: Flags, time: float) -> dict[int, Track]:
        confirmed = [track for track in self.tracks if track.is_confirmed]
        rounds = (
            (confirmed, is_sure, NEAR),
            (self.tracks, is_sure, NEAR),
            (self.tracks, is_sure, FAR),
            (confirmed, ~is_sure, WEAK),
            ([track for track in self.tracks if track.seen == track.born], is_sure, FAST),  # Their speed is unknown.
        )
        matched: dict[int, Track] = {}
        for tracks, allowed, limits in rounds:
            taken = set(matched.values())
            rows = np.setdiff1d(np.flatnonzero(allowed), list(matched))
            if len(rows) and (free := [track for track in tracks if track not in taken]):
                found = _match(free, measured[rows], labels[rows], time, *limits)
                matched |= {int(rows[column]): free[place] for place, column in zip(*found, strict=True)}
        return matched


def _match(
    tracks: list[Track], measured: Floats, labels: np.ndarray, time: float, margin: float, least: float
) -> tuple[Rows, Rows]:
    from scipy.optimize import linear_sum_assignment  # Slow to import, and most predictions are not tracked.

    expected = np.array([track.expected(time) for track in tracks])
    near = pairs.of_boxes(_corners(expected, margin), _corners(measured, margin))
    is_alike = np.array([track.label for track in tracks], object)[near.first] == labels[near.second]
    overlap = near.overlap * np.where(is_alike, 1, OTHER_CLASS)
    gains = np.zeros((len(tracks), len(measured)))
    gains[near.first, near.second] = overlap * (overlap >= least)
    places, columns = linear_sum_assignment(gains, maximize=True)
    is_match = gains[places, columns] > 0
    return places[is_match], columns[is_match]


def _corners(states: Floats, margin: float) -> Floats:
    reach = states[:, 2:] * (0.5 + margin)
    return np.hstack([states[:, :2] - reach, states[:, :2] + reach])


def _are_repeats(boxes: Floats, labels: list[str], is_sure: Flags) -> Flags:
    repeats = np.zeros(len(boxes), bool)
    if len(set(labels)) > 1:
        near, names = pairs.of_boxes(boxes, boxes), np.array(labels, object)
        is_repeat = (near.overlap > SAME_OBJECT) & (near.first > near.second) & is_sure[near.second]
        repeats[near.first[is_repeat & (names[near.first] != names[near.second])]] = True
    return repeats
