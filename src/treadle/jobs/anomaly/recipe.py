"""The options of `anomaly`."""

from typing import Annotated, Literal

from pydantic import Field, PositiveFloat

from treadle.config.inference import EvalOptions, PredictOptions
from treadle.config.options import AUTO, Auto, Names, Options, SizeOption, option
from treadle.config.recipe import BaseRecipe, JobOptions


class AnomalyRecipe(BaseRecipe):
    title = "Anomalies"
    network: Literal["bank"] = option("bank", "Each patch's distance from the nearest in a bank of good ones.")
    size: Auto[SizeOption] = option(
        AUTO, "A picture keeps its shape, and is scaled to the area of N or WxH. Auto grows with large pictures."
    )
    tune_backbone: Literal["none"] = option("none", "The backbone never trains.")
    good: Names = option((), "The classes that are good. By default, those called good, ok or normal.")
    false_alarms: Annotated[float, Field(gt=0, lt=1)] = option(
        0.05, "The share of good pictures that may be called anomalous."
    )


class Alarm(Options):
    title = "Anomalies"
    threshold: PositiveFloat = option(1.0, "A picture with a higher score is anomalous. 1 keeps to --false-alarms.")


class AnomalyEvalOptions(Alarm, EvalOptions):
    pass


class AnomalyPredictOptions(Alarm, PredictOptions):
    pass


OPTIONS = JobOptions(
    "whether and where a part is faulty, from good pictures alone",
    AnomalyRecipe,
    AnomalyEvalOptions,
    AnomalyPredictOptions,
)
