"""The options of `face`."""

from typing import Annotated, Any, ClassVar, Literal, Self

from pydantic import Field, NonNegativeFloat, PositiveFloat, PositiveInt, model_validator

from treadle.config.inference import EvalOptions
from treadle.config.operation import Hardware
from treadle.config.options import AUTO, Auto, Location, Share, option
from treadle.config.recipe import COLOR, CROP, Crop, CroppingRecipe, JobOptions

MOBILEFACENET = "mobilefacenet"


class FaceRecipe(CroppingRecipe):
    title = "Embeddings"
    usual: ClassVar[dict[str, Any]] = {"crop": 0.7, "color": 0.3}
    network: Literal["embedding", "mobilefacenet"] = option(
        "embedding", "An embedding layer on the backbone, or MobileFaceNet in place of both."
    )
    crop: Auto[Crop] = option(AUTO, f"{CROP} Auto is 0.7, and 1 on cached features.")
    color: Auto[Share] = option(AUTO, f"{COLOR} Auto is 0.3, and 0 on cached features.")
    embedding_size: Auto[PositiveInt] = option(AUTO, "Auto is 512, and 128 for MobileFaceNet.")
    loss: Literal["arcface", "cosface", "sphereface", "center", "ring", "softmax"] = option(
        "arcface", "What to train by."
    )
    margin: Auto[Annotated[float, Field(ge=0, le=1)]] = option(AUTO, "Auto is 0.5 for arcface and 0.35 for cosface.")
    logit_scale: Auto[PositiveFloat] = option(
        AUTO, "For arcface and cosface. Auto is 64, and 32 below 1,000 identities."
    )
    margin_warmup: Share = option(0.2, "The share of the run over which their margin grows from nothing.")
    penalty: NonNegativeFloat = option(0.01, "The weight, lambda, of the center or ring term.")

    @property
    def fine_tunes(self) -> bool:
        return self.weights is not None or (self.pretrained and self.backbone != MOBILEFACENET)

    @model_validator(mode="after")
    def _one_backbone(self) -> Self:
        if self.network == MOBILEFACENET and self.backbone not in (None, MOBILEFACENET):
            raise ValueError("--network mobilefacenet takes the place of --backbone. Leave one out.")
        return self


class FaceEvalOptions(EvalOptions):
    title = "Embeddings"
    pairs: Location | None = option(None, "Verify the pairs in this file, in place of the dataset's pairs.txt.")


class CompareOptions(Hardware):
    title = "Comparison"
    threshold: Auto[Annotated[float, Field(ge=-1, le=1)]] = option(
        AUTO, "The similarity above which two pictures show one identity. Auto is the model's own."
    )


OPTIONS = JobOptions("embeddings that tell individuals apart", FaceRecipe, eval=FaceEvalOptions)
