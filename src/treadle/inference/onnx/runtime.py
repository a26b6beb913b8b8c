"""Running an `.onnx` file in ONNX Runtime, on the CPU. Nothing here imports torch."""

from collections.abc import Collection, Sequence
from importlib.util import find_spec
from pathlib import Path
from typing import Any

import numpy as np

from treadle.config.options import Options, flag
from treadle.environment import compute_threads
from treadle.errors import UserError, first_line

SUFFIX = ".onnx"
# As protobuf frames them.
METADATA_KEYS = (b"\n\x0eformat_version\x12", b"\n\x03job\x12")


def require_packages(doing: str, *packages: str) -> None:
    if not all(map(find_spec, packages)):
        raise UserError(f"{doing} needs ONNX. Install it with: pip install {' '.join(packages)}")


def require_possible(options: Options, fixed: Collection[str]) -> None:
    """Refuse what only the network itself can do."""
    for name, value in vars(options).items():
        if name in fixed and value != type(options).model_fields[name].default:
            raise UserError(f"An .onnx file cannot follow {flag(name)}. Leave it out, or use the .safetensors file.")
        if name == "device" and value not in ("auto", "cpu"):
            raise UserError(f"Treadle runs an .onnx file on the CPU. Leave out --device {value}.")


def is_exported(path: Path) -> bool:
    """Whether Treadle wrote this file."""
    content = path.read_bytes() if path.is_file() else b""
    return all(key in content for key in METADATA_KEYS)


def path_of_part(path: Path, part: str) -> Path:
    """Where one graph of a model that has several is."""
    return path.with_stem(f"{path.stem}.{part}") if part else path


def path_of_weights(path: Path) -> Path:
    """Where a graph's weights are, if they are too large to be inside it."""
    return path.with_name(f"{path.name}.data")


class Session:
    def __init__(self, path: Path) -> None:
        require_packages(f"Running {path}", "onnxruntime")
        import onnxruntime

        onnxruntime.disable_telemetry_events()
        settings = onnxruntime.SessionOptions()
        settings.log_severity_level, settings.intra_op_num_threads = 4, compute_threads()
        settings.add_session_config_entry("session.force_spinning_stop", "1")  # Between runs, others need the cores.
        try:
            self._session: Any = onnxruntime.InferenceSession(path, settings, providers=["CPUExecutionProvider"])
        except Exception as error:  # Its errors have no base class of their own.
            raise UserError(
                f"ONNX Runtime cannot open {path} ({first_line(error)}). Export the model again, and keep any "
                f"{path_of_weights(path).name} beside it."
            ) from None
        self.inputs: list[str] = [own.name for own in self._session.get_inputs()]
        self.metadata: dict[str, str] = self._session.get_modelmeta().custom_metadata_map

    def __call__(self, inputs: Sequence[np.ndarray]) -> list[np.ndarray]:
        return self._session.run(None, dict(zip(self.inputs, inputs, strict=True)))
