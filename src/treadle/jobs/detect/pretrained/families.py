"""How the library's detectors differ, and how their authors fine-tune them."""

from dataclasses import dataclass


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


WEIGHT_DECAY, CLIP = 1e-4, 0.1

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
    backbone_lr=1.5e-4,
    head_lr=1e-4,
    batch_size=16,
    ema=0.993,
    side=560,
    normalises=True,
    layer_decay=0.8,
    backbone="model.backbone.backbone",
)

FAMILIES = {"rf_detr": RF_DETR, "d_fine": D_FINE, "rt_detr": RT_DETR, "rt_detr_v2": RT_DETR, "detr": DETR}
"""By the `model_type` of a config.json."""
TITLES = tuple(dict.fromkeys(family.title for family in FAMILIES.values()))
