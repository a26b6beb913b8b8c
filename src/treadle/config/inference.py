"""The options of the commands that use a stored model."""

from treadle.config.operation import DataOperation, GpuSwitches, Hardware, overwrite_option
from treadle.config.options import AUTO, Auto, Location, Options, option


class EvalOptions(DataOperation):
    title = "Evaluation"
    split: Auto[str] = option(AUTO, "The split to score, or all. Auto is the validation data, else everything.")


class PredictOptions(Hardware):
    title = "Prediction"
    out: Location | None = option(None, "Write predictions.jsonl, and the job's pictures, to this folder.")
    overwrite: bool = overwrite_option("Replace files in --out that Treadle did not write.")


class ExportOptions(Options):
    title = "Export"

    out: Auto[Location] = option(AUTO, "The ONNX file. Auto is the model's own path, ending in .onnx.")
    overwrite: bool = overwrite_option("Replace a file that Treadle did not write.")


class DoctorOptions(GpuSwitches):
    device: str = option("auto", str(Hardware.model_fields["device"].description))
