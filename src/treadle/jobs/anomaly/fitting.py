"""Fitting the bank to good pictures, and choosing the threshold from them alone."""

import math
from collections.abc import Iterator
from dataclasses import dataclass
from functools import partial

import numpy as np
import torch
from PIL import Image
from torch import Tensor

from treadle.data.arrays import Digests, Floats, Pixels
from treadle.data.context import DataContext
from treadle.data.holding_out import scramble
from treadle.data.listing import Samples
from treadle.data.sources.store import Watch
from treadle.engine import distributed
from treadle.engine.devices import autocast
from treadle.jobkit.graphs import as_network_input
from treadle.jobs.anomaly.layouts import Part
from treadle.jobs.anomaly.model import PatchBank
from treadle.jobs.anomaly.predictor import Heat, Inspection, by_tiles, scaled
from treadle.jobs.anomaly.recipe import AnomalyRecipe
from treadle.jobs.anomaly.spec import AnomalySpec
from treadle.report import figures
from treadle.report.pictures import in_a_row
from treadle.waiting import with_progress

FIGURES = "anomaly"
MOST_IN_THE_BANK, MOST_CANDIDATES = 8192, 200_000
PATCHES_FOR_THE_AXES, AXES_FOR_THINNING, DRAWN_AT_ONCE = 30_000, 32, 64
ODDEST_SHOWN = 8
LEAST_THRESHOLD = 1e-4


def pictures_for_the_bank(cells: int) -> int:
    return max(2, MOST_CANDIDATES // cells)


def choose_pictures(train: Samples[Part], cells: int, false_alarms: float) -> Samples[Part]:
    """Choose as many as the bank and the threshold can use: one of each group, then a second, and so on."""
    order = np.argsort(scramble(train.digests, "bank"), kind="stable")
    by_group = order[np.argsort(train.groups[order], kind="stable")]
    groups = train.groups[by_group]
    place_in_group = np.empty(len(train), np.int64)
    place_in_group[by_group] = np.arange(len(train)) - np.searchsorted(groups, groups)
    wanted = max(pictures_for_the_bank(cells), math.ceil(2 / false_alarms))
    return train[order[np.argsort(place_in_group[order], kind="stable")][:wanted]]


def promised_share(groups: Digests, asked: float) -> float:
    """Return the share of false alarms that so many independent groups can vouch for: that `asked`, or more."""
    return max(asked, 1 / (len(np.unique(groups)) + 1))


def threshold_for(scores: Floats, groups: Digests, share: float) -> float:
    """Find the score that a new good picture passes with at most this chance, by the conformal rule.

    The scores are of pictures whose group was left out of the bank. A group counts once, however many it has.
    """
    _, group_of, sizes = np.unique(groups, return_inverse=True, return_counts=True)
    order = np.argsort(scores)
    below = np.cumsum(1 / sizes[group_of][order])
    rank = int(np.searchsorted(below, (len(sizes) + 1) * (1 - share) - 1e-9))
    return float(scores[order[min(rank, len(scores) - 1)]])


def thin(points: Tensor, wanted: int) -> Tensor:
    """Choose points that cover the others, by their rows. One is the likelier the farther it is from those before."""
    if len(points) <= wanted:
        return torch.arange(wanted) % len(points)
    lengths, gaps = points.square().sum(1), torch.ones(len(points))
    chosen: list[Tensor] = []
    for start in range(0, wanted, DRAWN_AT_ONCE):
        drawn = torch.multinomial(gaps.square() + 1e-20, min(DRAWN_AT_ONCE, wanted - start))
        nearest = torch.addmm(lengths[drawn], points, points[drawn].T, alpha=-2).amin(1) + lengths
        gaps = torch.minimum(gaps, nearest) if chosen else nearest
        chosen.append(drawn)
    return torch.cat(chosen)


@dataclass(frozen=True)
class Fit:
    """Sets a network's bank from the first so many `banked` of the pictures, and its threshold from all of them."""

    recipe: AnomalyRecipe
    spec: AnomalySpec
    pictures: Samples[Part]
    banked: int
    context: DataContext

    def __call__(self, network: PatchBank) -> None:
        distributed.run_on_main(partial(self._fit, network))

    def _fit(self, network: PatchBank) -> None:
        described = self._patches(network)
        kept = [patches for _, patches in zip(range(self.banked), described, strict=False)]
        owners = self._fill_bank(network, kept)
        # With one group there is nothing to set it against but its other pictures.
        groups = self.pictures.groups
        units = groups if len(np.unique(groups[owners])) > 1 else np.arange(len(groups))
        heats = []
        for row, patches in enumerate(item for part in (kept, described) for item in part):
            barred = torch.from_numpy(units[owners] == units[row]).to(self.context.device)
            heats.append(network.distances(patches.to(network.bank), barred).cpu().numpy())
        scores = np.array(list(map(self.spec.score, heats)))
        threshold = max(LEAST_THRESHOLD, threshold_for(scores, groups, self.spec.false_alarms))
        network.threshold.fill_(threshold)
        oddest = (self._drawn(row, heats[row] / threshold) for row in np.argsort(-scores)[:ODDEST_SHOWN].tolist())
        note = (
            "Each against the other training pictures. Remove any that has a fault, or the model takes that for good."
        )
        figures.save(self.recipe.out, FIGURES, [figures.gallery("Oddest good pictures", note, oddest)])

    def _patches(self, network: PatchBank) -> Iterator[Tensor]:
        """Describe each picture's cells, on the host and in 16 bits."""
        device, watch = self.context.device, Watch(self.pictures, lambda sample: [sample.path])

        def load(row: int) -> Pixels:
            with watch.reading(row, self.pictures[row]):
                return scaled(self.spec, self._decode(row))

        def describe(tile: Pixels) -> np.ndarray:
            with autocast(device, self.recipe.precision):
                return network.patches(as_network_input(tile, device)).half().cpu().numpy()

        for row in with_progress(range(len(self.pictures)), "Describing good pictures"):
            yield torch.from_numpy(by_tiles(describe, load(row), self.spec.cell))

    def _fill_bank(self, network: PatchBank, pictures: list[Tensor]) -> np.ndarray:
        """Set the axes and the bank, and return the picture that each of its patches is from."""
        flat = [patches.flatten(0, 1) for patches in pictures]
        step = math.ceil(sum(map(len, flat)) / PATCHES_FOR_THE_AXES)
        some = torch.cat([patches[torch.randperm(len(patches))[::step]] for patches in flat]).float()
        centre = some.mean(0)
        some -= centre
        axes = torch.linalg.eigh((some.T @ some).double()).eigenvectors.flip(1)[:, : network.axes.shape[1]].float()
        points = torch.cat([(patches - centre) @ axes for patches in flat])
        rows = thin(points[:, :AXES_FOR_THINNING].contiguous(), self.spec.bank)
        network.set_bank(centre, axes, points[rows])
        return np.repeat(np.arange(len(flat)), list(map(len, flat)))[rows.numpy()]

    def _decode(self, row: int) -> Image.Image:
        return self.spec.preprocessing.decoder(self.context.max_pixels, drafts=False)(self.pictures[row].path)

    def _drawn(self, row: int, heat: Heat) -> tuple[Image.Image, list[str]]:
        return drawn(self._decode(row), heat, self.spec, 1, self.pictures[row].name)


def drawn(
    picture: Image.Image, heat: Heat, spec: AnomalySpec, threshold: float, name: str
) -> tuple[Image.Image, list[str]]:
    """Show a picture beside its heat, for the report."""
    picture.thumbnail(figures.TILE_SIZE)
    found = Inspection.of(None, picture.size, heat, spec, threshold)
    return in_a_row([picture, found.glowing(picture)]), [f"score {found.score:.2f}", name]
