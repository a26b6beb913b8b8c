"""Whether a default model's scores and flags hold on pictures that its run never saw.

    python benchmarks/trust.py classify DATA --others FOLDER... [--unseen CLASS...]
    python benchmarks/trust.py boxes RUN DATA --split test --others FOLDER...

For classify, DATA has train/ and val/ with a folder for each class. The run gets only train/, and val/ is the test.
"""

import argparse
import tempfile
from pathlib import Path

import numpy as np
from PIL import Image

import treadle
from treadle.data.formats.folders import images_under

OF_EACH_OTHER = 40


def made_up():
    rng = np.random.default_rng(0)
    colours = [(level,) * 3 for level in range(0, 256, 51)] + [tuple(rng.integers(0, 256, 3)) for _ in range(6)]
    noise = [Image.fromarray(rng.integers(0, 256, (side, side, 3), np.uint8)) for side in (32, 64, 128, 200, 400, 640)]
    return {
        "blank": [Image.new("RGB", (320, 240), colour) for colour in colours],
        "noise": noise + [picture.convert("L") for picture in noise],
    }


def share(flags):
    return f"{np.mean(list(flags)):.3f}"


def report_others(model, folders):
    listed = {folder.name: sorted(images_under(folder)) for folder in folders}
    some = {name: paths[:: max(1, len(paths) // OF_EACH_OTHER)] for name, paths in listed.items()}
    for name, pictures in (some | made_up()).items():
        print(f"{name}: unfamiliar {share(found.unfamiliar for found in model.predict(pictures))}")


def calibration_error(scores, hits):
    bins = np.minimum(scores * 15, 14).astype(int)
    return np.abs(np.bincount(bins, scores - hits)).sum() / len(scores)


def classify(arguments):
    with tempfile.TemporaryDirectory() as scratch:
        (data := Path(scratch, "data")).mkdir()
        for folder in (arguments.data / "train").iterdir():
            if folder.name not in arguments.unseen:
                (data / folder.name).symlink_to(folder.resolve())
        model = treadle.load(treadle.train("classify", data, out=Path(scratch, "run"), seed=arguments.seed))
        found = model.predict(arguments.data / "val")
        known = [one for one in found if one.path.parent.name in model.classes]
        scores = np.array([one.score for one in known])
        hits = np.array([one.label == one.path.parent.name for one in known])
        sure = np.array([not one.unsure for one in known])
        print(f"top1 {hits.mean():.3f}  mean score {scores.mean():.3f}  ece {calibration_error(scores, hits):.3f}")
        print(f"answered {sure.mean():.3f}  right {hits[sure].mean():.3f}")
        print(f"familiar: unfamiliar {share(one.unfamiliar for one in known)}")
        if unseen := [one for one in found if one.path.parent.name not in model.classes]:
            print(f"unseen classes: unsure {share(one.unsure for one in unseen)}")
        report_others(model, arguments.others)


def boxes(arguments):
    """A score is a probability if the boxes from one threshold to the next are right about that often."""
    from treadle.jobkit.objects.evaluation import DetectEvaluation

    model, merge, kept = treadle.load(arguments.run), DetectEvaluation.merge, []

    def keeping(evaluation, results):
        kept.append((evaluation._matching(results).candidates, [one for batch in results for one in batch.images]))
        return merge(evaluation, results)

    DetectEvaluation.merge = keeping
    model.evaluate(arguments.data, split=arguments.split)
    candidates, found = kept[0]
    for low in np.arange(0, 1, 0.2):
        if (rows := (candidates.scores >= max(low, 0.05)) & (candidates.scores < low + 0.2)).any():
            print(
                f"{rows.sum():5} boxes score {candidates.scores[rows].mean():.2f}, right {share(candidates.hits[rows])}"
            )
    print(f"familiar: unfamiliar {share(one.unfamiliar for one in found)}")
    report_others(model, arguments.others)


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    commands = parser.add_subparsers(required=True)
    for command, paths in ((classify, ["data"]), (boxes, ["run", "data"])):
        own = commands.add_parser(command.__name__)
        own.set_defaults(command=command)
        for name in paths:
            own.add_argument(name, type=Path)
        own.add_argument("--others", type=Path, nargs="*", default=[])
        own.add_argument("--unseen", nargs="*", default=[])
        own.add_argument("--split", default="test")
        own.add_argument("--seed", type=int, default=0)
    arguments = parser.parse_args()
    arguments.command(arguments)
