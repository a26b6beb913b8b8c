"""Deciding from the training data whether a mirror leaves every class as it is.

If a mirror turned one class into another, as it does east and west, then features that are blind to it could not tell
those two apart. So training mirrors pictures only where such features tell every two classes apart, and nearly as well
as features that see it.
"""

from collections.abc import Iterable, Iterator, Sequence
from itertools import combinations
from typing import Any, NamedTuple

import numpy as np
import torch
import torch.nn.functional as F
from torch import Tensor

from treadle.data.arrays import Digests, Floats, Rows
from treadle.data.related.links import ranks_within
from treadle.data.sources.store import Store
from treadle.engine.randomness import generator
from treadle.jobkit.linear_probe import left_out_predictions

CPU = torch.device("cpu")
WHOLE = np.array([-1.0, -1.0, 1.0, 1.0])
SIDE, CELLS, DIRECTIONS = 32, 4, 8
FEWEST_OF_A_CLASS, MOST_OF_A_CLASS, MOST_EXAMPLES = 5, 200, 2000
# Errors are the share of pairs, one of each class, that are ranked wrongly. Chance is 0.5.
MOST_BLIND_ERROR = 0.42
# Blindness may add this much to an error, and make a small one this many times as large.
MOST_ADDED, MOST_TIMES, NEGLIGIBLE = 0.1, 4, 0.003


class Example(NamedTuple):
    """Something of one class: the `box` in `pixels`, from -1 to 1 across those. `group` is its picture's."""

    pixels: Tensor
    box: Floats
    label: int
    group: int


class Examples(NamedTuple):
    """A job's classes, and examples of them that are read only when they are needed."""

    classes: Sequence[str]
    examples: Iterable[Example]


def some_of_each(labels: Rows) -> Rows:
    """Choose enough rows of each class to judge it by. A label below 0 is none."""
    most = np.clip(MOST_EXAMPLES // max(1, len(np.unique(labels))), FEWEST_OF_A_CLASS, MOST_OF_A_CLASS)
    ranks = ranks_within(labels, generator(0, "mirroring").random(len(labels)))
    return np.flatnonzero((ranks < most) & (labels >= 0))[:MOST_EXAMPLES]


def whole_pictures(store: Store, labels: Rows, groups: Digests) -> Iterator[Example]:
    for row in some_of_each(labels).tolist():
        yield Example(pixels_of(store, row), WHOLE, int(labels[row]), int(groups[row]))


def pixels_of(store: Store, row: int) -> Tensor:
    return store.read(np.array([row]), CPU)[0]


def find_doubt(classes: Sequence[str], examples: Iterable[Example]) -> str | None:
    """Say why a mirror may change a class, if it may."""
    if len(classes) < 2:
        return None
    found: list[Any] = [(_crop(example), example.box, example.label, example.group) for example in examples]
    labels = np.array([label for _, _, label, _ in found], np.int64)
    judged = np.flatnonzero(np.bincount(labels) >= FEWEST_OF_A_CLASS)
    if len(judged) < 2:
        return "there are too few examples to tell whether a mirror changes a class"
    crops, boxes = (
        torch.stack([example[0] for example in found]),
        torch.tensor(np.stack([example[1] for example in found])).float(),
    )
    plain = _describe(crops, boxes)
    mirrored = _describe(crops.flip(-1), boxes[:, [2, 1, 0, 3]] * torch.tensor([-1, 1, -1, 1]))
    targets = torch.from_numpy(labels[:, None] == judged)
    groups = np.array([example[3] for example in found], np.uint64)
    blind = left_out_predictions(plain + mirrored, targets, groups)
    seeing = left_out_predictions(torch.cat([plain + mirrored, plain - mirrored], 1), targets, groups)
    for first, second in combinations(range(len(judged)), 2):
        blind_error, seeing_error = (_pair_error(scores, targets, first, second) for scores in (blind, seeing))
        if blind_error > min(MOST_BLIND_ERROR, seeing_error + MOST_ADDED, MOST_TIMES * seeing_error + NEGLIGIBLE):
            return f"a mirror might turn {classes[judged[first]]} into {classes[judged[second]]}"
    return None


def _crop(example: Example) -> Tensor:
    height, width = example.pixels.shape[:2]
    edges = (example.box.clip(-1, 1) + 1) / 2 * [width, height, width, height]
    left, top = np.minimum(edges[:2].astype(int), [width - 1, height - 1]).tolist()
    right, bottom = np.maximum(np.ceil(edges[2:]).astype(int), [left + 1, top + 1]).tolist()
    part = example.pixels[top:bottom, left:right, :3].permute(2, 0, 1)[None] / 255
    return F.interpolate(part, (SIDE, SIDE), mode="bilinear", antialias=True)[0]


def _describe(crops: Tensor, boxes: Tensor) -> Tensor:
    """Give each crop's colours and its edges' directions, cell by cell and overall, and where its box lies."""
    down, across = torch.gradient(crops.mean(1, keepdim=True), dim=(2, 3))
    angles = torch.arange(DIRECTIONS).view(1, -1, 1, 1) * 2 * torch.pi / DIRECTIONS
    edges = (across * angles.cos() + down * angles.sin()).clamp(min=0).square()
    edges = F.adaptive_avg_pool2d(edges, CELLS).sqrt()
    parts = F.normalize(edges.flatten(1)), edges.mean((2, 3)), F.adaptive_avg_pool2d(crops, CELLS).flatten(1)
    return torch.cat([*parts, boxes[:, :2] + boxes[:, 2:], boxes[:, 2:] - boxes[:, :2]], 1)


def _pair_error(scores: Tensor, targets: Tensor, first: int, second: int) -> float:
    margins = scores[:, first] - scores[:, second]
    differences = margins[targets[:, first], None] - margins[targets[:, second]]
    return float((1 - differences.sign()).mean() / 2)
