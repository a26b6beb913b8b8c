"""The options that every job has, and the draft in which they are decided. A job's recipe adds its own."""

import math
from dataclasses import dataclass
from typing import Annotated, Any, ClassVar, Generic, Literal, Self, TypeVar

from pydantic import (
    AfterValidator,
    BeforeValidator,
    Field,
    NonNegativeFloat,
    NonNegativeInt,
    PositiveFloat,
    PositiveInt,
    model_validator,
)

from treadle.config.inference import EvalOptions, PredictOptions
from treadle.config.operation import Operation, SplitOptions
from treadle.config.options import AUTO, Auto, BelowOne, Listed, Location, Options, Share, SizeOption, option

CROP = "The least share of its area that a random crop keeps; 1 for no cropping."
COLOR = "How far brightness, contrast and saturation vary."
OPTIMISER = "nag is SGD with Nesterov momentum. muon is adamw, but for the kernels of the head's hidden layers."
JOINED = "joined"
"""In every job that has one, the network that joins a transformer's tokens with a branch on the pixels."""
OPTIMISER_BY_NETWORK = f"{OPTIMISER} Auto is muon for {JOINED}, and else adamw."

Optimiser = Literal["sgd", "nag", "adam", "adamw", "muon"]
Crop = Annotated[float, Field(gt=0, le=1)]
ScaleRange = Annotated[Listed[tuple[PositiveFloat, PositiveFloat]], AfterValidator(lambda pair: tuple(sorted(pair)))]
# YAML reads a bare on or off as a boolean.
Switch = Annotated[Literal["on", "off"], BeforeValidator(lambda v: ("off", "on")[v] if isinstance(v, bool) else v)]


class ModelOptions(Options):
    title = "Model"
    backbone: Auto[str] = option(
        AUTO,
        "A timm model, by name, as hf-hub:OWNER/NAME or as a folder; or facebook/dinov2-small and its siblings. "
        "Auto takes that of --weights, or else follows the data and the device.",
    )
    network: str = option("", "What the job builds on the backbone.")
    weights: Location | None = option(None, "Start from this Treadle model, run folder or timm weights file.")
    pretrained: bool = option(True, "Download the backbone's pretrained weights, unless --weights is given.")
    size: Auto[SizeOption] = option(AUTO, "The network's input, as N or WxH. Auto follows the images and the device.")
    tune_backbone: Auto[Literal["all", "none"]] = option(
        AUTO,
        "Whether the backbone trains. Auto follows --weights; for DINOv2, the data and the device; and else is all.",
    )
    cache_features: Auto[Switch] = option(
        AUTO, "Compute a frozen backbone's features once. Auto does where that pays and no option needs them afresh."
    )

    @property
    def fine_tunes(self) -> bool:
        return self.pretrained or self.weights is not None


class LengthOptions(Options):
    title = "Length"
    epochs: Auto[PositiveInt] = option(AUTO, "The run's length. Auto follows the size of the dataset.")
    steps: PositiveInt | None = option(None, "The run's length in steps, in place of --epochs.")
    minutes: PositiveFloat | None = option(None, "Time a few steps, and take as many as fit in this many minutes.")
    epoch_steps: Auto[PositiveInt] = option(AUTO, "Steps in an epoch. Auto is one pass over the training data.")
    batch_size: Auto[PositiveInt] = option(AUTO, "Samples in a step, over all processes and accumulation.")
    accumulate: Auto[PositiveInt] = option(AUTO, "Compute each batch in this many pieces. Auto is 1, if that fits.")
    patience: NonNegativeInt = option(0, "Stop after this many evaluations without a new best; 0 for never.")

    @property
    def length(self) -> int:
        """The steps of the whole run, once the options are resolved."""
        return self.steps or self.epochs * self.epoch_steps


class OptimiserOptions(Options):
    title = "Optimiser"
    optimizer: Optimiser = option("adamw", OPTIMISER)
    lr: Auto[NonNegativeFloat] = option(AUTO, "The peak rate. Auto follows the optimiser, backbone and batch.")
    momentum: BelowOne = option(0.9, "For sgd and nag.")
    betas: Listed[tuple[BelowOne, BelowOne]] = option((0.9, 0.999), "For adam, adamw and muon.")
    weight_decay: Auto[NonNegativeFloat] = option(AUTO, "Auto is 0.05 for adamw and muon, 0 for adam and else 0.0005.")
    clip: Auto[NonNegativeFloat] = option(
        AUTO, "The largest norm of the whole gradient; 0 for no clipping. Auto is 0, unless the network needs more."
    )
    head_lr_factor: Auto[NonNegativeFloat] = option(
        AUTO, "The rate of all but the backbone, as a multiple of --lr. Auto follows the job and the backbone."
    )
    layer_decay: Auto[Annotated[float, Field(gt=0, le=1)]] = option(
        AUTO,
        "Each backbone layer's rate as a share of the next one's. Auto is 0.8 for a pretrained transformer, else 1.",
    )
    schedule: Literal["cosine", "step", "poly", "constant"] = option("cosine", "How the rate falls.")
    warmup: Auto[NonNegativeFloat] = option(AUTO, "Epochs of rising rate. Auto is a half, within 10 to 500 steps.")
    milestones: Listed[tuple[PositiveFloat, ...]] = option(
        (0.6, 0.85), "The epochs after which the step schedule decays. Values below 1 are shares of the run."
    )
    decay_factor: Share = option(0.1, "What the step schedule multiplies the rate by at each milestone.")
    final_lr: NonNegativeFloat = option(0.0, "The rate that cosine and poly end at, and that step never passes.")
    ema: Auto[BelowOne] = option(
        AUTO, "Evaluate and save a moving average of the weights with this decay; 0 for none. Auto follows the job."
    )


class NumericOptions(Options):
    title = "Numerics"
    seed: Annotated[int, Field(ge=0, lt=2**32)] = option(0, "Decides the order, augmentation and start.")
    precision: Auto[Literal["bf16", "fp16", "fp32"]] = option(AUTO, "Auto is the fastest that the device has.")
    deterministic: bool = option(False, "Use only reproducible GPU kernels. CPU runs are reproducible anyway.")


class StepOptions(Options):
    title = "Numerics"
    compile: Auto[Switch] = option(AUTO, "torch.compile. Auto uses it on a GPU, when the run is long enough to gain.")
    sync_batchnorm: bool = option(False, "Take BatchNorm's statistics over the batches of all processes.")


class Augmentation(Options):
    """What every job that trains on pictures varies."""

    title = "Augmentation"
    flip: Auto[Literal["none", "horizontal", "vertical", "both"]] = option(
        AUTO, "Auto is horizontal where the data shows that a mirror changes no class, and else none."
    )
    color: Share = option(0.2, COLOR)


class BaseRecipe(Operation, NumericOptions, SplitOptions, ModelOptions):
    """What defines any run, beside its data. A job that is fitted directly needs no more."""

    locations: ClassVar[tuple[str, ...]] = ("val_data", "exclude")
    """Options that say where data is. It may move, because what is there is part of the dataset's fingerprint."""

    parents: ClassVar[tuple[str, ...]] = ("weights",)
    """Options that name models which the run learns from. What trained those cannot validate it."""

    sizing: ClassVar[tuple[str, ...]] = ("size",)
    """Options that set the scale at which the network sees a picture. A run takes them over from its --weights."""

    lent_networks: ClassVar[tuple[str, ...]] = ()
    """The networks that a run takes over from its --weights."""

    usual: ClassVar[dict[str, Any]] = {}
    """The values of `auto` options for which nothing speaks for another."""

    unaugmented: ClassVar[dict[str, Any]] = {}
    """The values at which options leave a picture as it is, as cached features need."""

    @model_validator(mode="after")
    def _check_splits_and_backbone(self) -> Self:
        if self.val_fraction is not None and (self.val_split or self.val_data):
            raise ValueError("--val-fraction holds out training data, so it excludes --val-split and --val-data.")
        if self.tune_backbone == "all" and self.cache_features == "on":
            raise ValueError("--cache-features on needs a backbone that stays as it is: --tune-backbone none.")
        return self


class Recipe(StepOptions, OptimiserOptions, LengthOptions, BaseRecipe):
    """The recipe of a job that learns by gradient steps."""

    usual_batch_size: ClassVar[int] = 64
    """The batch at which the automatic rate is set, and from which it is scaled."""

    def resolve(self, **choices: Any) -> Self:
        """Fill in `auto` options. A run that has its length in steps takes no number of epochs."""
        return super().resolve(**choices | ({"epochs": None} if self.steps else {}))

    @model_validator(mode="after")
    def _check_steps(self) -> Self:
        if sum(map(bool, (self.epochs, self.steps, self.minutes))) > 1:
            raise ValueError("Give only one of --epochs, --steps and --minutes.")
        if self.tune_backbone == "none" and self.layer_decay not in (None, 1):
            raise ValueError("--layer-decay needs a backbone that trains: --tune-backbone all.")
        return self


class TaughtRecipe(Recipe):
    """The recipe of a job that can learn from another model's outputs."""

    title = "Teacher"
    locations = (*Recipe.locations, "teacher", "unlabelled")
    parents = (*Recipe.parents, "teacher")
    teacher: Location | None = option(None, "Learn from the outputs of this run folder or model too.")
    unlabelled: Location | None = option(None, "A folder of more pictures to train on, which --teacher labels.")

    @model_validator(mode="after")
    def _can_be_taught(self) -> Self:
        if self.unlabelled and not self.teacher:
            raise ValueError("--unlabelled needs a --teacher to label its pictures.")
        if self.teacher and self.cache_features == "on":
            raise ValueError("--cache-features on does not work with --teacher. Leave one out.")
        return self


class Cropping(Augmentation):
    crop: Auto[Crop] = option(AUTO, f"{CROP} Auto is 0.6, and 1 on cached features.")
    color: Auto[Share] = option(AUTO, f"{COLOR} Auto is 0.2, and 0 on cached features.")

    @property
    def room(self) -> float:
        """A stored picture's side over the input's, at which the average crop has a pixel for each of the input."""
        return math.sqrt(2 / (1 + self.crop))

    @property
    def central_share(self) -> float:
        """The side of the crop that an old run predicts from: between the whole picture and training's average crop."""
        return round(self.room**-0.5, 2)


class CroppingRecipe(Cropping, Recipe):
    """The recipe of a job with one target for each whole image."""

    usual: ClassVar[dict[str, Any]] = {"crop": 0.6, "color": 0.2}
    unaugmented: ClassVar[dict[str, Any]] = {"crop": 1, "color": 0}


@dataclass(frozen=True)
class JobOptions:
    """The options of one job's commands."""

    summary: str
    train: type[BaseRecipe]
    eval: type[EvalOptions] = EvalOptions
    predict: type[PredictOptions] = PredictOptions


R = TypeVar("R", bound=BaseRecipe)


class Draft(Generic[R]):
    """The `recipe` so far, and the reason for each option that was chosen. A reason reads on from "because"."""

    def __init__(self, asked: R) -> None:
        self.recipe = asked
        self.reasons: dict[str, str] = {}

    def choose(self, reason: str, **choices: Any) -> None:
        """Fill in those of these options that are still `auto`. So the user's value stays, or else the first choice."""
        self.adopt(reason, self.recipe.resolve(**choices))

    def amend(self, reason: str, **values: Any) -> None:
        """Replace these options, whatever they are."""
        self.adopt(reason, self.recipe.replace(**values))

    def adopt(self, reason: str, recipe: R) -> None:
        """Go on with another recipe, and note the reason for each option that differs."""
        self.reasons |= {name: reason for name, value in recipe if value != getattr(self.recipe, name)}
        self.recipe = recipe
