"""The families of pretrained detectors, and what a stored model needs to build one with no hub or folder."""

import math
import re
from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Any

import timm
from pydantic import BaseModel, ConfigDict, field_validator

from treadle.data.samples import fold_case
from treadle.data.sources.images import Size
from treadle.errors import UserError

WEIGHT_DECAY, CLIP = 1e-4, 0.1
COMPONENT_DECAY = 0.7  # RF-DETR's: once for its decoder, and twice for its backbone.

BACKBONE_TYPES = ("timm_backbone", "resnet", "rt_detr_resnet", "hgnet_v2", "rf_detr_dinov2")
# Entries by which a configuration from elsewhere could have the library fetch or run something.
LOADING_ENTRIES = re.compile("auto_map|implementation|quantization|transformers_|name_or_path|per_layer|fusion")
STRIDE = 32
# Some checkpoints spell COCO's classes as Pascal VOC does.
SYNONYMS = {"aeroplane": "airplane", "motorbike": "motorcycle", "sofa": "couch", "tvmonitor": "tv"}
# Checkpoints that keep COCO's own ids may name these, of which no object was ever annotated.
COCO_GAPS = (0, 12, 26, 29, 30, 45, 66, 68, 69, 71, 83)


@dataclass(frozen=True)
class Family:
    """The rates are AdamW's at `batch_size`. `backbone` is a path in the library's model, and `frozen` are within it.

    `side` and `normalises` hold for a checkpoint that does not state them.
    """

    title: str
    backbone_lr: float
    head_lr: float
    batch_size: int
    ema: float
    side: int
    normalises: bool
    layer_decay: float = 1
    backbone: str = "model.backbone.model"
    frozen: tuple[str, ...] = ()
    has_softmax: bool = False
    """Whether classes compete, with a last one for no object. Otherwise each has a sigmoid."""
    class_lr_factor: float = 1
    """The rate of the layers that score classes, as a multiple of the head's."""
    decoder_lr_factor: float = 1
    stretches: bool = False
    """Whether it was trained on pictures that are stretched to its input, and never on padded ones."""


DETR = Family(
    "DETR",
    backbone_lr=1e-5,
    head_lr=1e-4,
    batch_size=64,
    ema=0,
    side=800,
    normalises=True,
    frozen=("conv1.", "layer1.", "embedder.", "encoder.stages.0."),
    has_softmax=True,
    # Its recipe is for hundreds of epochs. At that rate a new class would not catch up with the trained ones.
    class_lr_factor=100,
)
RT_DETR = Family("RT-DETR", backbone_lr=1e-5, head_lr=1e-4, batch_size=16, ema=0.9999, side=640, normalises=False)
D_FINE = Family("D-FINE", backbone_lr=2e-4, head_lr=4e-4, batch_size=64, ema=0.9999, side=640, normalises=False)
RF_DETR = Family(
    "RF-DETR",
    backbone_lr=1.5e-4 * COMPONENT_DECAY**2,
    head_lr=1e-4,
    batch_size=16,
    ema=0.993,
    side=560,
    normalises=True,
    layer_decay=0.8,
    backbone="model.backbone.backbone",
    decoder_lr_factor=COMPONENT_DECAY,
    stretches=True,
)

FAMILIES = {"rf_detr": RF_DETR, "d_fine": D_FINE, "rt_detr": RT_DETR, "rt_detr_v2": RT_DETR, "detr": DETR}
"""By the `model_type` of a config.json."""
TITLES = tuple(dict.fromkeys(family.title for family in FAMILIES.values()))


class Blueprint(BaseModel):
    """`config` is the checkpoint's config.json, with its backbone described in full, and `labels` its classes."""

    model_config = ConfigDict(frozen=True)
    config: dict[str, Any]
    labels: tuple[str, ...]
    masks_padding: bool = False
    """DETR learnt boxes as shares of the picture without its padding. A model keeps the rule that it trained by."""

    @field_validator("config")
    @classmethod
    def _loads_nothing(cls, config: dict[str, Any]) -> dict[str, Any]:
        backbone = config.get("backbone_config")
        if config.get("model_type") not in FAMILIES or not isinstance(backbone, dict):
            raise ValueError("it describes no known detector")
        kind, name = backbone.get("model_type"), str(backbone.get("backbone"))
        if kind not in BACKBONE_TYPES or (kind == "timm_backbone" and (":" in name or not timm.is_model(name))):
            raise ValueError("its backbone is none that these detectors are published with")
        return harmless(config)

    @property
    def family(self) -> Family:
        return FAMILIES[self.config["model_type"]]

    @property
    def published(self) -> Family:
        """The family, with the rates that are published for a checkpoint of this size."""
        width = self.config.get("encoder_in_channels", [2048])[-1]
        is_largest = self.config.get("encoder_hidden_dim") == 384
        if self.family is D_FINE and width > 1024:  # M, L and X.
            backbone_lr = 2.5e-6 if is_largest else 2.5e-5 if width < 2048 else 1.25e-5
            return replace(D_FINE, backbone_lr=backbone_lr, head_lr=2.5e-4, batch_size=32)
        if self.family is RT_DETR and is_largest:  # ResNet-101.
            return replace(RT_DETR, backbone_lr=1e-6)
        if self.config["model_type"] == "rt_detr_v2" and width <= 512:  # ResNet-18 and 34.
            return replace(RT_DETR, backbone_lr=1e-4 if self.config.get("decoder_layers", 6) <= 3 else 5e-5)
        return self.family

    @property
    def queries(self) -> int:
        return self.config["num_queries"]

    @property
    def strides(self) -> tuple[int, ...]:
        if self.family is RF_DETR:
            return (self.config["backbone_config"]["patch_size"],)
        return tuple(self.config.get("feat_strides", [STRIDE]))

    @property
    def side_step(self) -> int:
        """RF-DETR's backbone attends within whole windows of patches."""
        return self.strides[-1] * self.config["backbone_config"].get("num_windows", 1)

    def require_size(self, size: Size) -> None:
        """Refuse a size that the detector cannot take.

        All but DETR join maps of exact sizes, and pick their queries from among the cells.
        """
        if self.family is DETR:
            return
        cells = sum(math.prod(size) // stride**2 for stride in self.strides)
        is_lopsided = self.family is RF_DETR and size[0] != size[1]
        if is_lopsided or cells < self.queries or any(side % self.side_step for side in size):
            raise UserError(
                f"{self.family.title} does not take --size {size[0]}x{size[1]}. Give "
                f"{'a square, with ' * (self.family is RF_DETR)}sides that are multiples of {self.side_step}, and "
                f"at least {self.least_side}x{self.least_side}."
            )

    @property
    def least_side(self) -> int:
        side = math.sqrt(self.queries / sum(stride**-2 for stride in self.strides))
        return self.side_step * (1 if self.family is DETR else math.ceil(side / self.side_step))

    def rows(self, classes: Sequence[str]) -> list[int | None]:
        """Return, for each class that the network scores, the checkpoint's row, or None for a new one.

        `classes` come first. A softmax keeps the checkpoint's other classes behind them, or what was a zebra would
        become the nearest class.
        """
        known = self._known_rows()
        matched = [known.get(_plain(name)) for name in classes]
        return matched + [row for row in range(len(self.labels)) if self.family.has_softmax and row not in matched]

    def known_classes(self) -> tuple[str, ...]:
        return tuple(self.labels[row] for row in self._known_rows().values())

    def _known_rows(self) -> dict[str, int]:
        has_gaps = self.labels[1:2] + self.labels[90:] == ("person", "toothbrush")
        return {_plain(name): row for row, name in enumerate(self.labels) if not (has_gaps and row in COCO_GAPS)}


def harmless(config: dict[str, Any]) -> dict[str, Any]:
    entries = ((name, value) for name, value in config.items() if not LOADING_ENTRIES.search(name))
    return {name: harmless(value) if isinstance(value, dict) else value for name, value in entries}


def _plain(name: str) -> str:
    letters = re.sub(r"[\s_\-]", "", fold_case(name))
    return SYNONYMS.get(letters, letters)
