"""What finding related samples costs.

python benchmarks/grouping.py scale 10000 100000 1000000    # made-up thumbnails, in bursts of four
python benchmarks/grouping.py share JOB DATA                # its share of a default run, from an empty cache
"""

import logging
import math
import resource
import sys
import tempfile
import time
from unittest import mock

import numpy as np
import torch
import torch.nn.functional as F

import treadle
from treadle.data.related import relations
from treadle.data.related.alignment import SIDE
from treadle.data.related.comparison import ThumbnailComparison
from treadle.data.related.links import components
from treadle.data.related.relations import Relations
from treadle.data.related.thumbnails import Thumbnails
from treadle.data.sources import store

BURST, SCENES_AT_ONCE = 4, 500


def write_bursts(file, pictures):
    """Each shot is shifted by a pixel, and has noise of its own."""
    for _ in range(pictures // BURST // SCENES_AT_ONCE):
        layers = (torch.randn(SCENES_AT_ONCE, 1, cells, cells) for cells in (6, 12, 24))
        scenes = 128 + 20 * sum(F.interpolate(layer, SIDE + BURST, mode="bicubic") for layer in layers)
        shots = torch.stack([scenes[..., shot : shot + SIDE, shot : shot + SIDE] for shot in range(BURST)], 1)
        file.write((shots + torch.randn_like(shots)).clamp(0, 255).byte().numpy().tobytes())
    file.flush()


def scale(pictures):
    """The order is shuffled, so names give nothing away."""
    rng = np.random.default_rng(0)
    with tempfile.TemporaryFile() as file:
        write_bursts(file, pictures)
        pixels = np.memmap(file, np.uint8, "r").reshape(-1, 1, SIDE, SIDE)
        order, began = rng.permutation(len(pixels)), time.process_time()
        digests = rng.integers(2**63, size=len(order)).astype(np.uint64)
        comparison = ThumbnailComparison(Thumbnails(pixels, order), digests, np.zeros(len(order), int))
        neighbours = comparison.link_neighbours(np.arange(len(order)))
        groups = components(len(order), neighbours, comparison.link_copies(neighbours).pairs)
        took = time.process_time() - began
    bursts = groups[np.argsort(order)].reshape(-1, BURST)
    whole = np.mean((bursts == bursts[:, :1]).all(axis=1) & (np.bincount(groups)[bursts[:, 0]] == BURST))
    peak = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / 2**20
    print(f"{len(order):,} pictures: {took:.0f} CPU s, {peak:.1f} GB with the mapped file, {whole:.1%} of bursts exact")


def seconds_on_pictures(job, data):
    """The CPU seconds that a run from an empty cache spends on grouping and decoding, which share their work."""
    spent = []

    def timed(function):
        def call(*arguments, **options):
            began = time.process_time()
            result = function(*arguments, **options)
            spent.append(time.process_time() - began)
            return result

        return call

    methods = {name: timed(getattr(Relations, name)) for name in ("__init__", "group", "related")}
    with (
        tempfile.TemporaryDirectory() as folder,
        mock.patch.multiple(Relations, **methods),
        mock.patch.object(store, "_decode", timed(store._decode)),
    ):
        treadle.train(job, data, out=f"{folder}/run", cache_dir=f"{folder}/cache")
    return sum(spent)


def share(job, data):
    logging.getLogger("treadle").setLevel(logging.ERROR)
    with_grouping, whole = seconds_on_pictures(job, data), time.process_time()
    with mock.patch.object(relations, "SMALLEST_SIDE", math.inf):
        added = with_grouping - seconds_on_pictures(job, data)
    print(f"{data}: grouping adds {added:.1f} CPU s to {whole - added:.0f}, or {added / (whole - added):.1%}.")


if __name__ == "__main__":
    match sys.argv[1:]:
        case ["scale", *sizes]:
            for size in sizes:
                scale(int(size))
        case ["share", job, data]:
            share(job, data)
        case _:
            sys.exit(__doc__)
