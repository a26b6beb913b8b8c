"""What a good-looking score may hide."""

from treadle.engine.evaluation import Scores
from treadle.messages import some
from treadle.report.figures import printable

NEAR_ZERO = 0.05


def cautions(scores: Scores) -> list[str]:
    return list(map(printable, [*_close_baselines(scores), *_weak_classes(scores)]))


def _close_baselines(scores: Scores) -> list[str]:
    """Describe the baselines that are close to the score.

    A baseline is close if it is within the interval, or if the model leaves half of its errors.
    """
    return [
        f"Always answering {answer} would score {metric} {baseline:.4f}."
        for metric, (answer, baseline) in scores.baselines.items()
        if scores.metrics.get(f"{metric}_low", 1) <= baseline or 1 - scores.metrics[metric] >= (1 - baseline) / 2
    ]


def _weak_classes(scores: Scores) -> list[str]:
    firsts = [(name, *next(iter(row.items()))) for name, row in scores.per_class.items() if row]
    weak = [
        f"{name} ({metric} {value:.2f})"
        for name, metric, value in sorted(firsts, key=lambda entry: entry[2])
        if 0 <= value < NEAR_ZERO and name not in scores.never_predicted
    ]
    kinds = {"Never predicted": scores.never_predicted, "Near zero": weak}
    return [f"{kind}: {some(names, 10)}." for kind, names in kinds.items() if names]
