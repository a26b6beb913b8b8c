"""Following a target from its first box."""

from collections.abc import Iterable, Iterator

import numpy as np
import torch
from PIL import Image
from torch import Tensor

from treadle.data.augment.colour import as_floats
from treadle.data.augment.geometry import Floats
from treadle.errors import UserError
from treadle.tasks.track.crops import centred, cropped, plausible, template_side
from treadle.tasks.track.model import RATIOS, SiamRPN

SCALE_PENALTY, WINDOW_WEIGHT, SIZE_RATE = 0.16, 0.40, 0.30
LEAST_SIDE = 4


def follow(model: SiamRPN, frames: Iterable[Image.Image], first_box: Floats) -> Iterator[Floats]:
    """The x, y, width and height of the target in each frame, beginning with `first_box`."""
    spec, device, frames = model.spec, model.anchors.device, iter(frames)

    def crop(frame: Image.Image, box: Floats, pixels: int) -> tuple[Tensor, float]:
        scale = spec.template_size / float(template_side(box[2:]))
        return as_floats(torch.from_numpy(cropped(frame, box[:2], pixels / scale, pixels))[None].to(device)), scale

    frame = next(frames)
    if (first_box[:2] >= frame.size).any() or (first_box[:2] + first_box[2:] <= 0).any():
        raise UserError(
            f"The first box {','.join(f'{n:g}' for n in first_box)} is outside its frame of {frame.width}x"
            f"{frame.height}. Give it as X,Y,W,H in pixels."
        )
    box = plausible(centred(first_box), frame.size)
    template, scale = crop(frame, box, spec.template_size)
    kernels, shape = model.kernels(template), template.new_tensor(box[None, 2:] * scale)
    window = np.tile(np.outer(*[np.hanning(2 * spec.reach + 1)] * 2).ravel(), len(RATIOS))
    yield first_box
    for frame in frames:
        search, scale = crop(frame, box, spec.search_size)
        scores, boxes = (own[0].cpu().double().numpy() for own in scored_boxes(model, kernels, shape, search))
        box = plausible(moved(box, scores, boxes / scale, window), frame.size)
        yield np.concatenate([box[:2] - box[2:] / 2, box[2:]])


def scored_boxes(model: SiamRPN, kernels: Tensor, shapes: Tensor, searches: Tensor) -> tuple[Tensor, Tensor]:
    logits, shifts = model.propose(kernels, shapes, searches)
    return logits.sigmoid(), model.boxes(shifts)


def moved(box: Floats, scores: Floats, proposals: Floats, window: Floats) -> Floats:
    """The box after the best proposal, where changes of size and shape, and long jumps, count against one."""
    growth = np.log(template_side(proposals[:, 2:]) / template_side(box[2:]))
    reshaping = np.log(proposals[:, 2] / proposals[:, 3] * box[3] / box[2])
    scores = scores * np.exp(-SCALE_PENALTY * (np.exp(np.abs(growth) + np.abs(reshaping)) - 1))
    best = ((1 - WINDOW_WEIGHT) * scores + WINDOW_WEIGHT * window).argmax()
    size = box[2:] + SIZE_RATE * scores[best] * (proposals[best, 2:] - box[2:])
    return np.concatenate([box[:2] + proposals[best, :2], size.clip(min=LEAST_SIDE)])
