"""The options of `segment`."""

from typing import Annotated, Literal

from pydantic import AfterValidator, NonNegativeFloat, NonNegativeInt, PositiveFloat, PositiveInt

from treadle.config.inference import EvalOptions, PredictOptions
from treadle.config.options import AUTO, Auto, Listed, Options, option
from treadle.config.recipe import OPTIMISER_BY_NETWORK, Augmentation, JobOptions, Optimiser, ScaleRange, TaughtRecipe

DecoderName = Literal["joined", "light", "unet", "fpn", "pspnet", "deeplabv3", "deeplabv3plus"]
LIGHT = "light"
"""The decoder of `joined`, without a transformer's earlier tokens."""


def _stride(value: int) -> int:
    if value not in (8, 16, 32):
        raise ValueError("it should be 8, 16 or 32")
    return value


class SegmentRecipe(Augmentation, TaughtRecipe):
    title = "Segmentation"
    usual_batch_size = 16
    sizing = ("size", "base_size")
    network: Auto[DecoderName] = option(
        AUTO, "The decoder on the backbone. Auto is joined on frozen DINOv2, light on a tuned one, and else unet."
    )
    optimizer: Auto[Optimiser] = option(AUTO, OPTIMISER_BY_NETWORK)
    schedule: Literal["cosine", "step", "poly", "constant"] = option("poly", "How the rate falls.")
    output_stride: Auto[Annotated[int, AfterValidator(_stride)]] = option(
        AUTO, "Dilate the backbone to 8 or 16. Auto is 8 for pspnet and deeplabv3, 16 for deeplabv3plus, and else 32."
    )
    aux_weight: Auto[NonNegativeFloat] = option(
        AUTO, "The weight of an auxiliary head's loss; 0 for no such head. Auto is 0.4, and 0 for joined and light."
    )
    loss: Literal["ce", "focal", "dice", "ce+dice", "focal+dice"] = option("ce+dice", "ce is cross-entropy.")
    class_weights: Listed[tuple[Literal["none", "balanced"]] | tuple[NonNegativeFloat, ...]] = option(
        ("balanced",), "For ce and focal: none, balanced (more for rare classes), or a number per class."
    )
    ignore: Auto[NonNegativeInt] = option(
        AUTO, "The id of pixels that count for nothing. Auto is 255, or stops if that looks like a class."
    )
    base_size: Auto[PositiveInt | Literal["native"]] = option(
        AUTO, "The shorter side to scale images to, or native to leave them. Auto follows the images and the device."
    )
    scale: Auto[ScaleRange] = option(
        AUTO,
        "The least and most random scale around --base-size. Auto is 0.75 1.5, and 1 1 on cached DINOv2.",
    )
    turns: bool = option(False, "Turn by random right angles, for aerial and microscope images.")


class Inference(Options):
    title = "Segmentation"
    flip: bool = option(False, "Average with the prediction for the mirrored image.")
    scales: Listed[tuple[PositiveFloat, ...]] = option((1.0,), "Average the predictions at these scales.")
    tile: PositiveInt = option(1024, "Images longer than this, at the model's scale, are cut into tiles.")


class SegmentEvalOptions(Inference, EvalOptions):
    pass


class SegmentPredictOptions(Inference, PredictOptions):
    pass


OPTIONS = JobOptions("a class for every pixel", SegmentRecipe, SegmentEvalOptions, SegmentPredictOptions)
