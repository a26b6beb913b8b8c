"""The options of `detect`."""

import os
from typing import Annotated

from pydantic import BeforeValidator

from treadle.config.options import AUTO, Auto, option
from treadle.config.recipe import JobOptions
from treadle.jobkit.objects.recipe import NETWORK, ObjectEvalOptions, ObjectPredictOptions, ObjectRecipe

BUILT_IN = ("onestage", "joined", "fasterrcnn", "ssd")
NameOrFolder = Annotated[str, BeforeValidator(lambda v: os.fspath(v) if isinstance(v, os.PathLike) else v)]


class DetectRecipe(ObjectRecipe):
    network: Auto[NameOrFolder] = option(  # type: ignore[assignment]
        AUTO,
        "Treadle's own onestage or joined; torchvision's fasterrcnn or ssd; or a pretrained RF-DETR, D-FINE, "
        f"RT-DETR or DETR, as hf-hub:OWNER/NAME or as a folder. {NETWORK}",
    )

    @property
    def is_built_in(self) -> bool:
        return self.network is None or self.network in BUILT_IN


OPTIONS = JobOptions("objects and their boxes", DetectRecipe, ObjectEvalOptions, ObjectPredictOptions)
