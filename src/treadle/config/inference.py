"""The options of the commands that use a stored model."""

from treadle.config.operation import DataOperation, Hardware
from treadle.config.options import AUTO, Auto, Location, Options, option


class EvalOptions(DataOperation):
    title = "Evaluation"
    split: Auto[str] = option(AUTO, "The split to score, or all. Auto is the validation data, else everything.")


class PredictOptions(Hardware):
    title = "Prediction"
    out: Location | None = option(None, "Write predictions.jsonl, and the job's pictures, to this folder.")


class ExportOptions(Options):
    title = "Export"

    out: Auto[Location] = option(AUTO, "The ONNX file. Auto is the model's own path, ending in .onnx.")
