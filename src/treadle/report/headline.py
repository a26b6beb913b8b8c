"""The score that a summary leads with, and what must be said beside it."""

from collections.abc import Mapping

from treadle.messages import count
from treadle.run_folder import Record

SAMPLES = "samples"
UNSEEN = "unseen_"
"""Begins the names of the metrics of those samples that have no near copy or other relative in training."""


def headline(metrics: Record) -> Record:
    """Keep the main metric, which comes first, with its interval and the number of samples. Likewise of the unseen."""
    main = next(iter(metrics), "")
    kept = {main, f"{main}_low", f"{main}_high", SAMPLES}
    return {name: value for name, value in metrics.items() if name.removeprefix(UNSEEN) in kept}


def unseen_meanings(metrics: Record) -> dict[str, str]:
    names = [name for name in metrics if name.startswith(UNSEEN)]
    meaning = "The score on the samples that have no near copy or other relative in training. Expect this on new data."
    return dict.fromkeys(names[:1], meaning) | {UNSEEN + SAMPLES: "How many samples have no relative in training."}


def score_lines(metrics: Record, shown: Mapping[str, str]) -> list[str]:
    """Put the `shown` metrics into words. Where training has relatives of some samples, the others' score leads."""
    everything, *further = _in_lines(shown)
    if (unseen := metrics.get(UNSEEN + SAMPLES)) is None:
        return [everything, *further]
    seen = f"{metrics[SAMPLES] - unseen:,}" if SAMPLES in metrics else "the others"
    scores = [(name, text) for name, text in shown.items() if name.startswith(UNSEEN) and name != UNSEEN + SAMPLES]
    if not scores:
        return [
            f"No score for new data: {'too few samples' if unseen else 'no sample'} without a near copy or other "
            "relative in training.",
            f"Too high for that reason: {everything}",
            *further,
        ]
    name, text = scores[0]
    return [
        f"{name.removeprefix(UNSEEN)} {text} on the {count(int(unseen), 'sample')} with no near copy or other relative "
        "in training",
        f"Counting the {seen} with one too: {everything}",
        *further,
    ]


def _in_lines(shown: Mapping[str, str]) -> list[str]:
    """Join the metrics of all samples. Each that has an interval begins a line."""
    lines: list[list[str]] = [[]]
    for name, text in shown.items():
        if not name.startswith(UNSEEN):
            if " " in text and lines[-1]:
                lines.append([])
            lines[-1].append(f"{name} {text}")
    return ["  ".join(line) for line in lines]
