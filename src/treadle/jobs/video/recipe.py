"""The options of `video`."""

from typing import Annotated, Literal, Self, get_args

from pydantic import Field, PositiveInt, model_validator

from treadle.config.options import AUTO, Auto, BelowOne, Location, Options, option
from treadle.config.recipe import CroppingRecipe, JobOptions
from treadle.jobkit.classification.recipe import ClassificationEvalOptions, ClassificationPredictOptions

VideoNetworkName = Literal[
    "motion", "tsn", "i3d", "c3d", "r3d_18", "mc3_18", "r2plus1d_18", "s3d", "mvit_v1_b", "mvit_v2_s", "swin3d_t",
    "swin3d_s", "swin3d_b",
]  # fmt: skip
LateFusion = Literal["mean", "max", "first", "second"]
Fusion = Literal["joint", LateFusion]
ON_A_BACKBONE = (None, "motion", "tsn", "i3d")
OWN_BACKBONES = tuple(name for name in get_args(VideoNetworkName) if name not in ON_A_BACKBONE)


class VideoRecipe(CroppingRecipe):
    title = "Video"
    usual_batch_size = 32
    locations = (*CroppingRecipe.locations, "second_stream")

    network: Auto[VideoNetworkName] = option(
        AUTO,
        "Auto is motion on DINOv2, i3d on a ResNet, and else tsn, as with several --segments. "
        "The rest need no backbone.",
    )
    segments: Auto[PositiveInt] = option(
        AUTO, "Parts of a clip that are each sampled. Auto is 8 for motion and tsn, else 1."
    )
    frames: Auto[PositiveInt] = option(
        AUTO,
        "Frames from each segment, which tsn stacks as channels. Auto is 1 for motion and tsn, 32 for i3d on a GPU, "
        "else 16.",
    )
    frame_stride: Auto[PositiveInt] = option(
        AUTO,
        "The step between them. Auto is 1 for motion and tsn, else it spans up to 64 frames where clips have them.",
    )
    second_stream: Location | None = option(None, "A parallel tree of clips, or of flow_x and flow_y frames.")
    fusion: Auto[Fusion] = option(AUTO, "One joint network for both streams, or two and how to use them. Auto is mean.")
    label_smoothing: BelowOne = option(0.1, "The share of each target that is spread over all classes.")
    dropout: BelowOne = option(0.0, "Dropout before the linear layer.")

    @property
    def fine_tunes(self) -> bool:
        return self.weights is not None or (self.pretrained and self.network != "c3d")

    @model_validator(mode="after")
    def _suits_the_network(self) -> Self:
        if self.network not in ON_A_BACKBONE and self.backbone not in (None, self.network):
            raise ValueError(f"--network {self.network} takes the place of --backbone. Leave one out.")
        if self.fusion and not self.second_stream:
            raise ValueError("--fusion needs a --second-stream.")
        return self


class ViewOptions(Options):
    title = "Video"

    clips: PositiveInt = option(1, "Average over this many samplings of each video.")
    crops: Annotated[int, Field(ge=1, le=10)] = option(
        1, "Crops to average over, for a model that sees only part of each frame."
    )
    fusion: Auto[LateFusion] = option(AUTO, "How to use a model's two networks. Auto is as it was trained.")
    second_stream: Location | None = option(None, "The second stream's tree, or for predict its one clip.")


class VideoEvalOptions(ViewOptions, ClassificationEvalOptions):
    pass


class VideoPredictOptions(ViewOptions, ClassificationPredictOptions):
    pass


OPTIONS = JobOptions("which class a clip shows", VideoRecipe, VideoEvalOptions, VideoPredictOptions)
