"""Outlining an object from clicks or a box, with SAM 2."""

import json
import threading
from collections.abc import Callable, Sequence
from functools import cached_property, lru_cache
from pathlib import Path
from typing import Any

import numpy as np
import safetensors.torch
import torch
import torch.nn.functional as F
from PIL import Image
from timm.data import IMAGENET_DEFAULT_MEAN, IMAGENET_DEFAULT_STD
from torch import Tensor

from treadle.data.sources.images import Size
from treadle.data.structures import tracing
from treadle.errors import UserError, first_line
from treadle.jobs.detect.pretrained import library
from treadle.jobs.detect.pretrained.blueprint import harmless
from treadle.labelling.folder import trace
from treadle.labelling.labels import Shape
from treadle.nn import hub
from treadle.nn.backbone import Normalise

PARTS = ("vision_config", "prompt_encoder_config", "mask_decoder_config")
REMEMBERED, MOST_TRACED_SIDE = 6, 1024
# Of the largest part. Smaller ones are specks.
LEAST_PART = 0.05

Click = tuple[float, float, bool]
"""A point's x and y, and whether it lies on the object."""


class Outliner:
    """Encoding a picture takes seconds, so `prepare` does that ahead of time. An outline then takes a moment."""

    def __init__(self, name: str, picture: Callable[[int], Image.Image], device: torch.device) -> None:
        self._name, self._picture, self._device = name, picture, device
        self._encoded = lru_cache(REMEMBERED)(self._encode)
        self._locks = lru_cache(4 * REMEMBERED)(lambda row: threading.Lock())

    def prepare(self, row: int) -> tuple[list[Tensor], Size]:
        with self._locks(row):
            return self._encoded(row)

    def outline(self, row: int, clicks: Sequence[Click], box: Sequence[float] | None) -> Shape | None:
        """Outline the object that the clicks and the box point to, without a class. None if there is none."""
        embeddings, size = self.prepare(row)
        scale = self._side / torch.tensor(size)
        prompts = {"input_boxes": torch.tensor(box)[None, None] * scale.repeat(2)} if box else {}
        if clicks:
            points = torch.tensor(clicks, dtype=torch.float32)[None, None]
            prompts |= {"input_points": points[..., :2] * scale, "input_labels": points[..., 2].long()}
        on_device = {name: values.to(self._device) for name, values in prompts.items()}
        with torch.no_grad():
            # One click may mean a part or the whole, so the model offers several.
            found = self._model(image_embeddings=embeddings, multimask_output=len(clicks) == 1 and not box, **on_device)
        return _shape_of(found.pred_masks[0, 0, found.iou_scores[0, 0].argmax()].float().cpu(), size)

    def _encode(self, row: int) -> tuple[list[Tensor], Size]:
        picture = self._picture(row)
        pixels = torch.from_numpy(np.array(picture.resize((self._side,) * 2, Image.Resampling.BILINEAR)))
        inputs = Normalise(IMAGENET_DEFAULT_MEAN, IMAGENET_DEFAULT_STD)(pixels.permute(2, 0, 1)[None] / 255)
        with torch.no_grad():
            return self._model.get_image_embeddings(inputs.to(self._device)), picture.size

    @property
    def _side(self) -> int:
        return int(self._model.config.prompt_encoder_config.image_size)

    @cached_property
    def _model(self) -> Any:
        try:
            stated = harmless(json.loads(self._file("config.json").read_bytes()))
            weights = safetensors.torch.load_file(self._file(hub.WEIGHTS))
            with library.quiet_transformers() as transformers:
                config = transformers.Sam2Config(**{part: stated[part] for part in PARTS})
                model = transformers.Sam2Model.from_pretrained(None, config=config, state_dict=weights)
        except Exception as error:  # The hub's client and the library raise classes of their own.
            raise UserError(f"Cannot load the outliner {self._name} ({first_line(error)}).") from error
        return model.to(self._device).eval()

    def _file(self, name: str) -> Path:
        folder = Path(self._name).expanduser()
        return folder / name if folder.is_dir() else hub.download(self._name.removeprefix("hf-hub:"), name)


def _shape_of(logits: Tensor, size: Size) -> Shape | None:
    shrinking = max(1, max(size) / MOST_TRACED_SIDE)
    width, height = (max(1, round(side / shrinking)) for side in size)
    inside = F.interpolate(logits[None, None], (height, width), mode="bilinear")[0, 0] > 0
    parts = [np.reshape(polygon, (-1, 2)) * np.divide(size, (width, height)) for polygon in trace(inside.numpy())]
    if not (parts := [part for part in parts if len(part) > 2]):
        return None
    largest = max(map(tracing.area, parts))
    parts = [part.round(2) for part in parts if tracing.area(part) >= LEAST_PART * largest]
    (left, top), (right, bottom) = np.vstack(parts).min(axis=0).tolist(), np.vstack(parts).max(axis=0).tolist()
    return Shape("", (left, top, right, bottom), tuple(tuple(part.ravel().tolist()) for part in parts))
