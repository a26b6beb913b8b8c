"""Made-up datasets of any size, and what a run would decide on them. Only a few of their pictures exist."""

import tempfile
from dataclasses import dataclass, replace
from functools import cache
from pathlib import Path

import numpy as np
import torch
from PIL import Image

from treadle.config.recipe import Draft
from treadle.data.samples import UNSPLIT
from treadle.data.splits import Splits
from treadle.jobkit import datasets
from treadle.jobkit.foundation import Budget
from treadle.jobs import registry
from treadle.training.decide.probes import Build
from treadle.training.decide.recipe import decide
from treadle.training.overrides import NO_OVERRIDES
from treadle.training.probing import WeightlessProbes

CPU = torch.device("cpu")
FRAMES = 16
SCRATCH = tempfile.TemporaryDirectory()


def write_sample(job, root, number, label, size, share):
    """Write one sample in the job's simplest layout. Its one object takes `share` of each side."""
    picture = Image.fromarray(np.random.default_rng(number).integers(256, size=(4, 4, 3), dtype=np.uint8)).resize(size)
    low, high = 0.5 - share / 2, 0.5 + share / 2
    left, top, right, bottom = (round(edge * side) for edge in (low, high) for side in size)
    box = f"{label} 0.5 0.5 {share} {share}"
    name = f"{number}.jpg"
    files = {
        "multitask": {name: picture},
        "anomaly": {name: picture},
        "video": {f"{label}/{number}/{frame:02}.jpg": picture for frame in range(FRAMES)},
        "segment": {f"images/{name}": picture, f"masks/{number}.png": Image.new("L", size, label)},
        "detect": {f"images/{name}": picture, f"labels/{number}.txt": box},
        "instance": {
            f"images/{name}": picture,
            f"labels/{number}.txt": f"{label} {low} {low} {high} {low} {high} {high} {low} {high}",
        },
        "rotated": {
            name: picture,
            f"{number}.txt": f"{left} {top} {right} {top} {right} {bottom} {left} {bottom} c{label}",
        },
        "pose": {
            f"images/{name}": picture,
            f"labels/{number}.txt": f"{box} {low} 0.5 2 {high} 0.5 2",
            "data.yaml": "train: images\nnames: [a, b, c, d]\nkpt_shape: [2, 3]\nflip_idx: [1, 0]",
        },
        "track": {
            **{f"{number}/img/{frame:04}.jpg": picture for frame in range(FRAMES)},
            f"{number}/groundtruth_rect.txt": f"{left},{top},{right - left},{bottom - top}\n" * FRAMES,
        },
    }.get(job, {f"{label}/{name}": picture})
    for path, content in files.items():
        (root / path).parent.mkdir(parents=True, exist_ok=True)
        if isinstance(content, str):
            (root / path).write_text(content)
        else:
            content.save(root / path)


@cache
def read_few(name, size, classes, share):
    """Write and read one sample of each class, and two where there are only a few classes."""
    job, root = registry.job_named(name), Path(tempfile.mkdtemp(dir=SCRATCH.name))
    labels = [number % classes for number in range(max(8, classes))]
    for number, label in enumerate(labels):
        write_sample(name, root, number, label, size, share)
    if name == "multitask":
        (root / "labels.csv").write_text("image,kind\n" + "".join(f"{n}.jpg,kind {k}\n" for n, k in enumerate(labels)))
    recipe = job.options.train(cache_dir=Path(SCRATCH.name, "cache"))
    context = datasets.context_for(recipe, CPU)
    dataset = job.read(root, recipe, context, ())
    few = datasets.usable(job, dataset, ["train" if "train" in dataset.splits else UNSPLIT], context, None)
    return Splits(few, few[-1:] if name == "search" else few[:0]), context  # A search chooses on those.


@dataclass
class StatedProbes:
    """Probes that say what they are told. The network is the real one, without its weights."""

    traits_of: object
    device: torch.device
    samples: int
    error: float | None
    online: bool

    def can_download(self):
        return self.online

    def time_backbone(self, recipe):
        return replace(Budget.usual(self.device), seconds=60 * recipe.minutes)

    def frozen_error(self, recipe):
        return self.error

    def mirror_doubt(self, recipe):
        return ""

    def fastest_precision(self):
        return "bf16"

    def build(self, recipe):
        return Build(recipe, self.samples, self.traits_of(recipe))


TRAITS = {}


def decided(name, count=1000, size=(640, 480), classes=4, share=0.3, device="cpu", error=0.0, online=True, **options):
    """Decide a run on `count` samples. `error` is that of a head on frozen features.

    Options whose names are taken here go in `given`.
    """
    overrides = options.pop("overrides", NO_OVERRIDES)
    options |= options.pop("given", {})
    job, (few, context) = registry.job_named(name), read_few(name, size, classes, share)
    train = few.train[np.arange(count) % len(few.train)].with_facts(group=np.arange(count))

    def traits_of(recipe):
        key = name, recipe.backbone, recipe.network, recipe.tune_backbone == "none"
        if key not in TRAITS:
            TRAITS[key] = WeightlessProbes(job, few, context).build(recipe).traits
        return TRAITS[key]

    draft, device = Draft(job.options.train.parse({"out": "run"} | options)), torch.device(device)
    probes = StatedProbes(traits_of, device, count, error, online)
    decide(job, draft, Splits(train, train[:0]), device, probes, overrides)
    return draft
