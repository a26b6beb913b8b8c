"""Running an `.onnx` file in ONNX Runtime, on the CPU. Nothing here imports torch."""

from collections.abc import Collection, Mapping, Sequence
from functools import partial
from importlib.util import find_spec
from pathlib import Path
from typing import Any

import numpy as np

from treadle.config.options import Options, flag
from treadle.environment import compute_threads
from treadle.errors import UserError, first_line
from treadle.jobkit.prediction import Compute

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
    """Return whether Treadle wrote this file."""
    content = path.read_bytes() if path.is_file() else b""
    return all(key in content for key in METADATA_KEYS)


def path_of_part(path: Path, part: str) -> Path:
    """Return where one graph of a model that has several is."""
    return path.with_stem(f"{path.stem}.{part}") if part else path


def path_of_weights(path: Path) -> Path:
    """Return where a graph's weights are, if they are too large to be inside it."""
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
        self.inputs: list[str] = [graph_input.name for graph_input in self._session.get_inputs()]
        self.metadata: dict[str, str] = self._session.get_modelmeta().custom_metadata_map

    @property
    def fixed_size(self) -> tuple[int, int] | None:
        """The width and height of the first input, unless they may vary."""
        height, width = self._session.get_inputs()[0].shape[-2:]
        return (width, height) if isinstance(width, int) else None

    def __call__(self, inputs: Sequence[np.ndarray]) -> list[np.ndarray]:
        return self._session.run(None, dict(zip(self.inputs, inputs, strict=True)))


def open_parts(path: Path, session: Session, parts: Sequence[str]) -> dict[str, Session]:
    """Open each graph of a model, given the `session` of any one of its files."""
    whole = path.with_stem(path.stem.rpartition(".")[0] or "_") if any(parts) else path
    paths = {part: path_of_part(whole, part) for part in parts}
    if not all(file.is_file() for file in paths.values()):
        names = " and ".join(f"NAME.{part}.onnx" for part in parts)
        raise UserError(f"{path} is one part of a model. Keep its files together, as {names}.")
    return {part: session if file == path else Session(file) for part, file in paths.items()}


def compute_with(sessions: Mapping[str, Session]) -> Compute:
    def run(session: Session, *inputs: Any) -> list[np.ndarray]:
        return session(list(map(as_graph_input, inputs)))

    parts = {part: partial(run, session) for part, session in sessions.items()}
    return Compute(parts, next(iter(sessions.values())).fixed_size)


def as_graph_input(values: Any) -> np.ndarray:
    array = np.asarray(values)
    if array.dtype == np.uint8:
        return np.moveaxis(array, -1, -3).astype(np.float32, order="C") / 255
    return np.ascontiguousarray(array)
