"""Inputs like those that a model's graphs will meet: what the job's evaluation feeds them for training samples."""

from collections.abc import Mapping, Sequence
from contextlib import suppress
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np

from treadle.data.listing import Samples
from treadle.engine.evaluation import Evaluation
from treadle.inference.onnx.runtime import Session, as_graph_input, compute_with
from treadle.jobkit.computing import Exported

MOST_INPUTS, MOST_BYTES = 128, 2**28

GraphInputs = list[np.ndarray]
"""A graph's inputs, as a batch of one."""


class _EnoughError(Exception):
    """Ends an evaluation early."""


def chosen(samples: Samples[Any]) -> Samples[Any]:
    """Pairs of neighbours from all along the classes. Some evaluations need two samples of a class."""
    order = np.argsort(samples.coded_by("stratum")[1], kind="stable")
    firsts = np.linspace(0, max(0, len(order) - 2), MOST_INPUTS // 2).astype(int)
    rows = order[np.unique(np.minimum(firsts[:, None] + [0, 1], len(order) - 1))]
    return samples[np.random.default_rng(0).permutation(rows)]  # Large inputs fill the room before all have come.


def recorded(paths: Mapping[str, Path], evaluation: Evaluation[Any]) -> dict[str, list[GraphInputs]]:
    """Collect the examples of the graph in each of these files."""
    examples: dict[str, list[GraphInputs]] = {part: [] for part in paths}
    compute = compute_with({part: Session(path) for part, path in paths.items()})

    def record(part: str, *inputs: Any) -> Sequence[np.ndarray]:
        seen = examples[part]
        seen += ([values[None] for values in row] for row in zip(*map(as_graph_input, inputs), strict=True))
        if all(examples.values()) and (len(seen) >= MOST_INPUTS or sum(row[-1].nbytes for row in seen) > MOST_BYTES):
            raise _EnoughError
        return compute(*inputs, part=part)

    recorder = Exported(replace(compute, parts={part: partial(record, part) for part in paths}))
    with suppress(_EnoughError):
        for unit in range(evaluation.units):
            evaluation.score(recorder, unit)
    return examples
