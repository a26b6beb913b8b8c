"""What the report shows of a job that finds objects."""

from collections.abc import Callable, Sequence

import numpy as np
from PIL import Image

from treadle.data.augment.geometry import Floats
from treadle.data.listing import Samples
from treadle.data.structures.boxes import Objects
from treadle.jobkit.objects.metrics import Matching, Outcome
from treadle.report import figures, pictures
from treadle.report.figures import Chart, Figure

WORST_SHOWN, CLASS_CURVES_SHOWN = 6, 7
MISSED, FALSE = (255, 200, 0), (255, 40, 40)
# Beyond this, captions would hide the objects that they are about.
MOST_CAPTIONS = 12


def object_figures(
    matching: Matching, thresholds: Floats, samples: Samples[Objects], picture: Callable[[int], Image.Image]
) -> list[Figure]:
    """`picture` gives the whole picture of a row of `samples`, at any scale."""
    outcomes = [matching.outcome(row, thresholds) for row in range(len(samples))]
    worst = sorted(
        (row for row, outcome in enumerate(outcomes) if outcome.errors), key=lambda row: -outcomes[row].errors
    )
    tiles = (
        (
            _with_errors(picture(row), samples[row].facts.width, matching, row, outcomes[row]),
            [f"{len(outcomes[row].missed)} missed, {len(outcomes[row].false)} false", samples[row].name],
        )
        for row in worst[:WORST_SHOWN]
    )
    note = "At the model's thresholds. Missed objects are yellow, false boxes red, and what was found is not marked."
    return [
        _confusion(outcomes, matching.classes),
        _precision_against_recall(matching.coco.precisions[0].T, matching.classes),
        matching.candidates.chart("Choosing a threshold"),
        figures.gallery("Worst images", note, tiles, large=True),
    ]


def _confusion(outcomes: Sequence[Outcome], classes: Sequence[str]) -> Figure:
    labels, guesses = np.concatenate([outcome.pairs for outcome in outcomes]).T
    matrix = figures.confusion(labels, guesses, [*classes, "(nothing)"], "Confusion")
    note = " The column (nothing) has the missed objects, and its row the spurious boxes."
    return matrix.model_copy(update={"note": matrix.note + note})


def _precision_against_recall(precisions: Floats, classes: Sequence[str]) -> Chart:
    scored = sorted(np.flatnonzero(precisions[:, 0] >= 0).tolist(), key=lambda number: precisions[number].mean())
    curves = {"all classes": precisions[scored].mean(axis=0)}
    curves |= {figures.printable(classes[number]): precisions[number] for number in scored[:CLASS_CURVES_SHOWN]}
    series = {name: figures.points(np.linspace(0, 1, len(curve)), curve) for name, curve in curves.items()}
    note = "At IoU 0.5, for the weakest classes."
    return Chart(title="Precision against recall", note=note, x="recall", y="precision", series=series)


def _with_errors(picture: Image.Image, width: int, matching: Matching, row: int, outcome: Outcome) -> Image.Image:
    truth, found = matching.truths[row], matching.found[row]
    false = [
        (found.corners[n], f"{matching.classes[found.labels[n]]} {found.scores[n]:.2f}", FALSE) for n in outcome.false
    ]
    missed = [(np.array(truth.boxes[n][1:5]), truth.boxes[n].label, MISSED) for n in outcome.missed]
    scale = min(np.divide(figures.LARGE_TILE_SIZE, picture.size))
    picture = picture.resize((max(1, round(picture.width * scale)), max(1, round(picture.height * scale))))
    captioned = {*range(MOST_CAPTIONS // 2), *range(len(false), len(false) + MOST_CAPTIONS // 2)}
    marks = [
        (corners * picture.width / width, caption * (n in captioned or outcome.errors <= MOST_CAPTIONS), colour)
        for n, (corners, caption, colour) in enumerate(false + missed)
    ]
    return pictures.with_marks(picture, marks, line=2, letters=13)
