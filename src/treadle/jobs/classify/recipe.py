"""The options of `classify`."""

from typing import Annotated, Self

from pydantic import BeforeValidator, Field, NonNegativeFloat, PositiveInt, model_validator

from treadle.config.options import AUTO, Auto, BelowOne, Options, option
from treadle.config.recipe import JobOptions, TaughtRecipe
from treadle.jobkit.classification.recipe import ClassificationEvalOptions, ClassificationRecipe, PicturePredictOptions

LINEAR = "linear"
CELLS = "cells"
"""What stands for the backbone of a network that is made of searched cells."""


class CellOptions(Options):
    title = "Networks from a search"
    cells: Auto[Annotated[int, Field(ge=3, le=200)]] = option(AUTO, "The depth. Auto is the search's, or else 20.")
    channels: Auto[PositiveInt] = option(AUTO, "The width at the first cell. Auto is the search's, or else 36.")
    aux_weight: Auto[NonNegativeFloat] = option(
        AUTO, "The weight of an auxiliary head's loss. Auto is 0.4; 0 for no head."
    )
    drop_path: Auto[BelowOne] = option(AUTO, "The rate of dropped edges, reached at the end of the run. Auto is 0.1.")


class ClassifyRecipe(TaughtRecipe, CellOptions, ClassificationRecipe):
    title = "Classification"
    network: Annotated[str, BeforeValidator(str)] = option(
        LINEAR, "A linear layer on the backbone; or, in place of both, an architecture.json or a DARTS genotype."
    )
    dropout: BelowOne = option(0.0, "Dropout before the linear layer.")

    @property
    def fine_tunes(self) -> bool:
        return self.weights is not None or (self.pretrained and self.network == LINEAR)

    @model_validator(mode="after")
    def _suits_the_network(self) -> Self:
        if self.network == LINEAR and any(getattr(self, name) for name in CellOptions.model_fields):
            raise ValueError("--cells, --channels, --aux-weight and --drop-path need a searched --network.")
        return self


OPTIONS = JobOptions("which class a picture shows", ClassifyRecipe, ClassificationEvalOptions, PicturePredictOptions)
