"""Files with the same bytes, in every split of a dataset, for `check`."""

from collections import defaultdict
from collections.abc import Mapping
from typing import Any

import numpy as np

from treadle.data.listing import Samples
from treadle.data.samples import Skips
from treadle.data.splits import is_for_training

TWO_LABELS = "the same picture has another label elsewhere"


def note_copies(splits: Mapping[str, Samples[Any]], trained_split: str, skips: Skips) -> list[str]:
    """Note the faults, and return the names of the training split's files that a split for scoring has too."""
    trained = splits[trained_split]
    leaking = np.zeros(len(trained), bool)
    for name, samples in splits.items():
        if name != trained_split and not is_for_training(name):
            leaking |= np.isin(trained.digests, samples.digests)
            for sample in samples[np.isin(samples.digests, trained.digests)]:
                skips.note(sample.path, f"copy of a training file in the split {name}")
    _note_two_labels(splits, skips)
    return list(trained[leaking].names())


def _note_two_labels(splits: Mapping[str, Samples[Any]], skips: Skips) -> None:
    digests, uses = np.unique(np.concatenate([samples.digests for samples in splits.values()]), return_counts=True)
    copies = defaultdict(list)
    for sample in (
        sample for samples in splits.values() for sample in samples[np.isin(samples.digests, digests[uses > 1])]
    ):
        copies[sample.facts.digest].append(sample)
    for alike in copies.values():
        if len({sample.label for sample in alike}) > 1:
            for path in dict.fromkeys(sample.path for sample in alike):
                skips.note(path, TWO_LABELS)
