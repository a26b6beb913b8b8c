"""`treadle check`: what training would see, found with training's own readers."""

import math
from collections import defaultdict
from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from itertools import chain, count, islice
from pathlib import Path
from typing import Any

import numpy as np
from PIL import Image, ImageDraw, ImageOps

from treadle import files, own_files
from treadle.config.recipe import BaseRecipe
from treadle.data.listing import Samples
from treadle.data.samples import UNSPLIT, Skips
from treadle.data.sources import images
from treadle.data.splits import is_for_training
from treadle.engine.devices import choose_device
from treadle.inference.outputs.folder import Ledger
from treadle.jobkit import whole
from treadle.jobkit.job import AnyJob, Job, Plan
from treadle.messages import log, silenced
from treadle.report import pictures
from treadle.report.figures import printable
from treadle.report.pictures import Sketch
from treadle.run_folder import SHEET
from treadle.training.preparation import Prepared, prepare, with_folder
from treadle.training.probing import WeightlessProbes

TWO_LABELS = "the same picture has another label elsewhere"

MARK = b"treadle check"
SHEET_WIDTH, SKETCHES, LINE, MARGIN = 1400, 24, 16, 8
MOST_CAPTION_LINES = 6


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


@dataclass(frozen=True)
class Findings:
    """`classes` counts each split's samples, objects or pixels by class, and `skew` is training's most over its fewest.

    `sizes` has the least, median and most width and height. `leaks` are training files that another split has too.
    `unused` has the `number` of files of each `kind` in each `folder` that the run does not use, with an `example`.
    `groups` counts each side's groups of related samples. `near_leaks` has the samples of each split for scoring that
    have a near copy or another relative in training. `recipe` has the options that training would use, and `reasons`
    says why for each that Treadle chose.
    """

    layout: str
    splits: dict[str, int]
    held_out: bool
    classes: dict[str, dict[str, int]]
    skew: float
    sizes: dict[str, list[int]]
    input_size: list[int]
    unreadable: dict[str, str]
    faults: dict[str, list[str]]
    leaks: list[str]
    sheet: str
    unused: list[dict[str, Any]] = field(default_factory=list)
    groups: dict[str, int] = field(default_factory=dict)
    near_leaks: dict[str, list[str]] = field(default_factory=dict)
    recipe: dict[str, Any] = field(default_factory=dict)
    reasons: dict[str, str] = field(default_factory=dict)


def check(job: AnyJob, data: Path, asked: BaseRecipe) -> Findings:
    """Read and plan a run without training.

    Raises the `UserError` that would keep training from starting. It downloads no weights.
    """
    device, asked = choose_device(asked.device), with_folder(job, data, asked)
    if not asked.overwrite:
        files.require_own(asked.out / SHEET, lambda path: own_files.is_marked(path, MARK, SHEET))
    prepared = prepare(job, data, asked, device, WeightlessProbes)
    plan, splits, skips = prepared.plan, prepared.splits, prepared.skips
    with Ledger(asked.out, overwrite=True) as ledger, files.admitting(ledger.admit):
        images.save(asked.out / SHEET, _sheet(_sketches(job, prepared)), quality=90, comment=MARK)

    sides = {"train": splits.train.without_skipped(skips), "val": splits.val.without_skipped(skips)}
    with silenced(log.name):  # The faults of a split that the run does not use are no matter.
        every_split = replace(prepared.data, context=replace(prepared.context, skips=Skips())).every_split()
    scored = {"val": sides["val"]} | ({splits.test: every_split[splits.test]} if splits.test else {})
    related = {
        name: samples[prepared.data.relations.related(samples, sides["train"])] for name, samples in scored.items()
    }
    leaks = note_copies(every_split, plan.recipe.train_split or UNSPLIT, skips)
    classes = {side: job.census(plan.spec, samples) for side, samples in sides.items() if samples}
    present = [number for number in classes["train"].values() if number] or [1]
    sizes = np.quantile(np.concatenate([samples.sizes for samples in sides.values()]), [0, 0.5, 1], axis=0)
    return Findings(
        layout=splits.layout,
        splits={side: len(samples) for side, samples in sides.items()},
        held_out=splits.held_out,
        classes=classes,
        skew=max(present) / min(present),
        sizes=dict(zip(("least", "median", "most"), sizes.round().astype(int).tolist(), strict=True)),
        input_size=list(plan.spec.preprocessing.size),
        unreadable={str(path): reason for path, reason in skips.reasons.items()},
        faults={fault: list(map(str, paths)) for fault, paths in skips.notes.items()},
        unused=[entry._asdict() for entry in skips.unused],
        leaks=list(dict.fromkeys([*splits.leaks, *leaks])),
        groups={side: len(np.unique(samples.groups)) for side, samples in sides.items()},
        near_leaks={name: list(samples.names()) for name, samples in related.items() if samples},
        recipe=plan.recipe.plain(),
        reasons=prepared.draft.reasons,
        sheet=str(asked.out / SHEET),
    )


def _sketches(job: AnyJob, prepared: Prepared) -> list[Sketch]:
    """Draw samples as training's steps would see them, or else as they are."""
    plan, device = prepared.plan, prepared.context.device
    if not (isinstance(job, Job) and isinstance(plan, Plan)):
        store, samples = whole.scoring_store(plan.spec, prepared.splits.train[:SKETCHES], prepared.context)
        pixels = store.read(np.arange(len(samples)), device).cpu().numpy()
        return [(Image.fromarray(picture), sample.label) for picture, sample in zip(pixels, samples, strict=True)]
    drawn = (plan.draw(step, slice(SKETCHES)) for step in count())
    batches = (plan.prepare({name: tensor.to(device) for name, tensor in batch.items()}) for batch in drawn)
    return list(islice(chain.from_iterable(job.sketches(plan, batch) for batch in batches), SKETCHES))


def _sheet(sketches: list[Sketch]) -> Image.Image:
    width, height = pictures.legible(sketches[0][0])[0].size
    columns = max(2, SHEET_WIDTH // width)
    cell = ImageOps.contain(Image.new("L", (width, height)), (SHEET_WIDTH // 2, height)).size
    lines = min(MOST_CAPTION_LINES, max(len(caption.splitlines()) for _, caption in sketches))
    across, down = cell[0] + MARGIN, cell[1] + MARGIN + LINE * lines
    sheet = Image.new("RGB", (columns * across + MARGIN, math.ceil(len(sketches) / columns) * down + MARGIN), "white")
    for number, (picture, caption) in enumerate(sketches):
        # On a tile of its own, so that a long caption does not run into the next.
        tile = Image.new("RGB", (cell[0], down - MARGIN), "white")
        tile.paste(picture.resize(cell, Image.Resampling.BILINEAR))
        ImageDraw.Draw(tile).multiline_text((0, cell[1] + 2), printable(caption), "black", pictures.font(LINE - 4))
        sheet.paste(tile, (MARGIN + number % columns * across, MARGIN + number // columns * down))
    return sheet
