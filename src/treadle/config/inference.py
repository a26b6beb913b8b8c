"""The options of the commands that use a stored model."""

from typing import Any, Literal, Self

from pydantic import NonNegativeFloat, PositiveInt, model_validator

from treadle.config.operation import DataOperation, GpuSwitches, Hardware, ReadingOptions, overwrite_option
from treadle.config.options import AUTO, Auto, Location, option


def threshold_option(things: str, scoring: bool = False) -> Any:
    where = " from precision, recall and F1" * scoring
    return option(AUTO, f"Leave out {things} with a lower score{where}. Auto is the model's own for each class.")


class EvalOptions(DataOperation):
    title = "Evaluation"
    split: Auto[str] = option(AUTO, "The split to score, or all. Auto is the validation data, else everything.")


class PredictOptions(Hardware):
    title = "Prediction"
    out: Location | None = option(None, "Write predictions.jsonl, and drawn pictures and videos, to this folder.")
    format: Literal["coco", "yolo", "csv"] | None = option(
        None, "Write to --out a dataset of objects to correct, or tables for a spreadsheet."
    )
    every: PositiveInt = option(1, "Predict on every Nth frame of a video.")
    wait: NonNegativeFloat = option(30.0, "Seconds for which to try a camera or a stream again, after a gap.")
    overwrite: bool = overwrite_option("Replace files in --out that Treadle did not write.")

    @property
    def tracks(self) -> bool:
        """Whether objects are followed from frame to frame."""
        return False

    @model_validator(mode="after")
    def _has_a_folder(self) -> Self:
        if self.format and not self.out:
            raise ValueError(f"--format {self.format} writes files. Add --out FOLDER.")
        return self


class ExportOptions(ReadingOptions):
    title = "Export"
    out: Auto[Location] = option(AUTO, "The ONNX file. Auto is beside the model, as NAME.onnx or NAME.int8.onnx.")
    overwrite: bool = overwrite_option("Replace a file that Treadle did not write.")
    int8: bool = option(False, "Compute in 8-bit integers: a quarter of the size, and faster. It needs --data.")
    fp16: bool = option(False, "Store the weights in 16 bits: half the size.")
    data: Location | None = option(None, "A dataset to compare the export with the original on. It calibrates --int8.")

    @model_validator(mode="after")
    def _consistent(self) -> Self:
        if self.int8 and self.fp16:
            raise ValueError("--int8 and --fp16 exclude each other. Choose one.")
        if self.int8 and not self.data:
            raise ValueError("--int8 is calibrated on training pictures. Add --data DATA.")
        if self.out and (self.out.suffix.lower() != ".onnx" or self.out.is_dir()):
            raise ValueError(f"--out {self.out} should name a file that ends in .onnx, the one format that is written.")
        return self


class DoctorOptions(GpuSwitches):
    device: str = option("auto", str(Hardware.model_fields["device"].description))


class EmbeddingOptions(PredictOptions):
    title = "Prediction"
    embeddings: bool = option(False, "Add the backbone's pooled features to each prediction, and write embeddings.npy.")


class ExplanationOptions(PredictOptions):
    title = "Prediction"
    explain: bool = option(False, "Draw where the model looked, as NAME.explained.jpg in --out.")

    @model_validator(mode="after")
    def _draws(self) -> Self:
        if self.explain and self.format:
            raise ValueError(f"--explain draws pictures, and --format {self.format} writes none. Leave one out.")
        return self
