"""What a finished run concludes about its best model, as it is kept in the run folder."""

from pathlib import Path
from typing import Self

from pydantic import BaseModel, ConfigDict
from pydantic_core import from_json

from treadle import files
from treadle.errors import require_known_format
from treadle.report.estimate import Estimate
from treadle.run_folder import VERDICT, Record

FORMAT_VERSION = 2


class Verdict(BaseModel):
    """`metrics` are those of the model that it is about, and `warnings` say what those hide.

    `test` has its main metric on the dataset's test split, where the run scored that.
    """

    model_config = ConfigDict(frozen=True, defer_build=True, ser_json_inf_nan="constants")

    format_version: int = FORMAT_VERSION
    metrics: dict[str, int | float | None] = {}
    estimate: Estimate | None = None
    warnings: list[str] = []
    test: dict[str, int | float] = {}

    def write(self, run: Path) -> None:
        files.write(run / VERDICT, self.model_dump_json())

    @classmethod
    def read(cls, run: Path, metrics: Record) -> Self:
        """Empty unless there is a readable one about the model with these `metrics`: the run may have gone on."""
        try:
            content = from_json((run / VERDICT).read_bytes())
            require_known_format(content["format_version"], FORMAT_VERSION, run / VERDICT)
            verdict = cls.model_validate(content)
        except (OSError, ValueError, KeyError, TypeError):
            return cls()
        return verdict if verdict.metrics == metrics else cls()
