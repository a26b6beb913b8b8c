"""The options of `search`."""

import re
from typing import Annotated, Any, Literal, Self

from pydantic import (
    BeforeValidator,
    Field,
    NonNegativeFloat,
    NonNegativeInt,
    PositiveFloat,
    PositiveInt,
    model_validator,
)

from treadle.config.options import AUTO, Auto, BelowOne, option
from treadle.config.recipe import JobOptions
from treadle.jobkit.classification.recipe import ClassificationEvalOptions, ClassificationRecipe, PicturePredictOptions


def _expand_suffix(value: Any) -> Any:
    match = re.fullmatch(r"([\d.]+)\s*([kKmMgG])", str(value))
    return float(match[1]) * 1000 ** (1 + "kmg".index(match[2].lower())) if match else value


Amount = Annotated[PositiveFloat, BeforeValidator(_expand_suffix)]


class SearchRecipe(ClassificationRecipe):
    title = "Search"
    backbone: Literal["cells"] = option("cells", "A search builds its own.")
    network: Literal["supernet"] = option("supernet", "A search builds its own.")
    pretrained: Literal[False] = option(False, "A search starts from nothing.")
    tune_backbone: Literal["all"] = option("all", "A search trains all of its network.")
    optimizer: Literal["sgd", "nag", "adam", "adamw"] = option("sgd", "For the supernet's weights.")
    clip: NonNegativeFloat = option(5.0, "The largest norm of the weights' gradient; 0 for no clipping.")
    label_smoothing: BelowOne = option(0.0, "The share of each target that is spread over all classes.")

    method: Literal["darts", "spos", "sng", "ddpnas", "random"] = option("darts", "How to search.")
    space: Literal["darts", "nas-bench-201"] = option("darts", "What to search among.")
    cells: Auto[Annotated[int, Field(ge=3, le=200)]] = option(AUTO, "The supernet's depth. Auto follows the device.")
    channels: Auto[PositiveInt] = option(AUTO, "Its width at the first cell. Auto follows the device.")
    choice_fraction: Annotated[float, Field(gt=0, lt=1)] = option(
        0.5, "The share of the training split that chooses the architecture. The rest trains the weights."
    )
    max_skips: NonNegativeInt | None = option(None, "The most skip connections in the normal cell.")
    second_order: bool = option(False, "darts: differentiate through a virtual step of the weights.")
    arch_lr: Auto[NonNegativeFloat] = option(AUTO, "darts: Adam's rate. Auto is 3e-4, and more in a short search.")
    arch_weight_decay: NonNegativeFloat = option(1e-3, "darts: the decay of the architecture's logits.")
    candidates: Auto[PositiveInt] = option(
        AUTO, "Other methods: about how many networks to score. Auto follows the device."
    )
    max_flops: Amount | None = option(None, "spos and random: the most multiply-adds for one image, such as 40M.")
    max_params: Amount | None = option(None, "spos and random: the most parameters, such as 300k.")

    @model_validator(mode="after")
    def _suits_the_method(self) -> Self:
        if self.second_order and (self.method, self.optimizer) != ("darts", "sgd"):
            raise ValueError("--second-order needs --method darts and --optimizer sgd.")
        if self.second_order and self.precision not in (None, "fp32"):
            raise ValueError("--second-order takes a finite difference, which needs --precision fp32.")
        if (self.max_flops or self.max_params) and self.method not in ("spos", "random"):
            raise ValueError("--max-flops and --max-params need --method spos or random.")
        if self.ema or self.patience:
            raise ValueError("A search keeps its latest choice, so --ema and --patience do not apply.")
        return self


OPTIONS = JobOptions(
    "find a network for a classification dataset", SearchRecipe, ClassificationEvalOptions, PicturePredictOptions
)
