"""The options of `detect`."""

import os
from typing import Annotated

from pydantic import BeforeValidator

from treadle.config.options import option
from treadle.config.recipe import JobOptions
from treadle.jobkit.objects.recipe import ObjectEvalOptions, ObjectPredictOptions, ObjectRecipe

BUILT_IN = ("onestage", "fasterrcnn", "ssd")
NameOrFolder = Annotated[str, BeforeValidator(lambda v: os.fspath(v) if isinstance(v, os.PathLike) else v)]


class DetectRecipe(ObjectRecipe):
    network: NameOrFolder = option(
        "onestage",
        "Treadle's own onestage; torchvision's fasterrcnn or ssd; or a pretrained RF-DETR, D-FINE, RT-DETR or DETR, "
        "as hf-hub:OWNER/NAME or as a folder.",
    )


OPTIONS = JobOptions("objects and their boxes", DetectRecipe, ObjectEvalOptions, ObjectPredictOptions)
