"""What is learnt of the pictures without any label: a frozen backbone's features, and which belong together."""

import math
from collections.abc import Iterator
from functools import cached_property

import numpy as np
import torch

from treadle.config.pages import LabelOptions
from treadle.data.arrays import Digests, Flags, Floats, Pixels, Rows
from treadle.data.augment.colour import as_floats
from treadle.data.context import DataContext
from treadle.data.listing import Samples, stamp
from treadle.data.related.comparison import ThumbnailComparison
from treadle.data.related.relations import Relations
from treadle.data.scan import scan_samples
from treadle.data.sources.cache import fingerprint
from treadle.data.sources.deep_images import levels_of
from treadle.data.sources.features import FeatureCache
from treadle.data.sources.images import DamagedImageError, Decoder
from treadle.data.sources.preprocessors import Stretched
from treadle.engine.devices import autocast, fastest_precision
from treadle.engine.randomness import generator, seeded
from treadle.errors import UserError
from treadle.jobkit import foundation
from treadle.jobkit.foundation import Budget, Pooling
from treadle.jobkit.spec import Preprocessing, Spec
from treadle.labelling.folder import Folder
from treadle.nn import catalog
from treadle.nn.backbone import Backbone
from treadle.nn.network import place

LOOKED_AT, AT_ONCE, NEAREST_COMPARED = 16, 16, 200


class Survey:
    """`known` marks the pictures that have features so far, and `broken` those that do not decode.

    One thread computes, and others may read at any time.
    """

    def __init__(self, folder: Folder, options: LabelOptions, context: DataContext) -> None:
        self._folder, self._options, self._context = folder, options, context
        total = len(folder.names)
        self.order = generator(options.seed, "survey").permutation(total)
        self.known, self.broken = np.zeros((2, total), bool)
        self._features = np.zeros((total, 0), np.float32)
        self._standardised: tuple[int, np.ndarray] = 0, self._features
        spread = np.unique(np.linspace(0, total - 1, LOOKED_AT).astype(int))
        self._some = scan_samples(folder.samples(spread), context) or scan_samples(folder.samples(self.order), context)
        if not self._some:
            raise UserError(f"None of the pictures in {folder.root} can be read. Replace them.")
        self.decoder = Decoder(context.max_pixels, levels=levels_of(self._some.facts))
        self.groups: Groups | None = None

    def batches(self) -> list[Rows]:
        return np.split(self.order, range(AT_ONCE, len(self.order), AT_ONCE))

    def next_batch(self, urgent: Rows) -> Rows:
        """Choose some pictures that lack features: `urgent` ones, or else any."""
        lacking = ~self.known & ~self.broken
        return (urgent[lacking[urgent]] if lacking[urgent].any() else self.order[lacking[self.order]])[:AT_ONCE]

    def earliest(self, rows: Rows) -> Rows:
        """Order pictures by when they get their features."""
        return self.order[np.isin(self.order, rows)]

    def compute(self, rows: Rows) -> None:
        """Give some pictures their features, from the cache if it has them."""
        keys = {row: fingerprint([stamp(self._folder.paths[row].absolute())]) for row in rows.tolist()}
        found = {row: features for row, key in keys.items() if (features := self._cache.get(key)) is not None}
        for row, features in self._encode([row for row in keys if row not in found]):
            self._cache.put(keys[row], features)
            found[row] = features
        for row, features in found.items():
            if not self._features.size:
                self._features = np.zeros((len(self.known), len(features)), np.float32)
            self._features[row], self.known[row] = features.numpy(), True

    def finish(self) -> None:
        self._cache.flush()

    def vectors(self) -> tuple[Floats, Flags]:
        """Give the features, centred and at unit length, and which rows have any."""
        known = self.known.copy()
        if known.sum() != self._standardised[0]:
            some = self._features[self.order[known[self.order]][:2000]]
            spread = some.std(axis=0)
            scaled = (self._features - some.mean(axis=0)) / (spread + 0.1 * spread.mean() + 1e-9)
            self._standardised = int(known.sum()), scaled / (np.linalg.norm(scaled, axis=1, keepdims=True) + 1e-9)
        return self._standardised[1], known

    def find_groups(self) -> "Groups":
        samples = scan_samples(self._folder.samples(np.arange(len(self.known))), self._context)
        self.broken[np.setdiff1d(np.arange(len(self.known)), samples.places)] = True
        self.groups = Groups(samples, Relations([self._folder.root], False, None, self._context), len(self.known))
        return self.groups

    def copies_of(self, row: int) -> Rows:
        """Find a picture's near copies, as far as the groups are known yet."""
        return self.groups.copies_of(row, self) if self.groups else np.empty(0, np.int64)

    @cached_property
    def _spec(self) -> Spec:
        name = self._options.backbone or foundation.BACKBONE
        described = catalog.describe(name)
        pooling = Pooling(self._some, Budget.usual(self._context.device), math.ceil(len(self.known) / len(self._some)))
        is_fixed = described.fixed_input_size and name != foundation.BACKBONE
        side = described.side if is_fixed else pooling.frozen_side()
        inputs = Preprocessing(size=(side, side), mean=described.mean, std=described.std)
        return Spec(backbone=name, network="", classes=(), preprocessing=inputs, peaks=name == foundation.BACKBONE)

    @cached_property
    def _cache(self) -> FeatureCache:
        described = ["survey", self._spec, self._options.pretrained, self.decoder]
        return FeatureCache(self._context.cache, fingerprint(described))

    @cached_property
    def _backbone(self) -> Backbone:
        with seeded(0):
            backbone = catalog.pooled_backbone(self._spec, self._options.pretrained, self._spec.peaks)
        place(backbone, self._context.device)
        backbone.freeze()
        return backbone

    def _encode(self, rows: list[int]) -> Iterator[tuple[int, torch.Tensor]]:
        if not rows:
            return
        device, loaded = self._context.device, self._context.in_threads(self._load, rows, "Decoding")
        pixels = {row: picture for row, picture in zip(rows, loaded, strict=True) if picture is not None}
        if pixels:
            with torch.no_grad(), autocast(device, fastest_precision(device)):
                features = self._backbone.encode(as_floats(torch.from_numpy(np.stack([*pixels.values()])).to(device)))
            yield from zip(pixels, (row.clone() for row in features.float().cpu()), strict=True)

    def _load(self, row: int) -> Pixels | None:
        stretched = Stretched(self.decoder, self._spec.preprocessing.size)
        try:
            return stretched.fit(self.decoder(self._folder.paths[row], stretched.size))
        except DamagedImageError as error:
            self._context.skips.add(self._folder.paths[row], str(error))
            self.broken[row] = True
            return None


class Groups:
    """`samples` are the pictures that can be read, with their groups. Their `places` are their rows."""

    def __init__(self, samples: Samples[None], relations: Relations, total: int) -> None:
        self.samples, self._relations = relations.group(samples).samples, relations
        self._positions = np.full(total, -1)
        self._positions[self.samples.places] = np.arange(len(self.samples))
        self._keys = self.samples.groups
        keys, sizes = np.unique_counts(self._keys)
        self.has_relatives = np.zeros(total, bool)
        self.has_relatives[self.samples.places] = np.isin(self._keys, keys[sizes > 1])
        self._copies: dict[int, Rows] = {}

    def keys_of(self, rows: Rows) -> Digests:
        return self._keys[self._positions[rows]]

    def relatives_of(self, rows: Rows) -> Rows:
        """List the pictures that share a group with any of these."""
        positions = self._positions[rows]
        return self.samples.places[np.isin(self._keys, self._keys[positions[positions >= 0]])].astype(np.int64)

    def copies_of(self, row: int, survey: Survey) -> Rows:
        """Find the copies of a picture itself. Its group may be a whole chain of frames, whose ends differ."""
        if not self.has_relatives[row]:
            return np.empty(0, np.int64)
        if row not in self._copies:
            others = np.setdiff1d(self.relatives_of(np.array([row])), [row])
            is_equal = self.samples.digests[self._positions[others]] == self.samples.digests[self._positions[row]]
            near, (vectors, known) = others[~is_equal], survey.vectors()
            distances = -vectors[near] @ vectors[row] if known[others].all() and known[row] else np.abs(near - row)
            near = near[np.argsort(distances, kind="stable")[:NEAREST_COMPARED]]
            pairs = np.stack([np.full(len(near), self._positions[row]), self._positions[near]], axis=1)
            copies = self._comparison.copies_among(pairs).pairs.ravel() if len(near) else np.empty(0, np.int64)
            self._copies[row] = np.setdiff1d(np.union1d(others[is_equal], self.samples.places[copies]), [row])
        return self._copies[row]

    @cached_property
    def _comparison(self) -> ThumbnailComparison:
        return self._relations.comparison_of(self.samples)
