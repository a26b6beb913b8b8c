"""The one copy of a run's frozen weights, which lies beside the checkpoints that leave them out."""

from contextlib import suppress
from pathlib import Path

import safetensors.torch
from torch import nn

from treadle import files
from treadle.engine import distributed
from treadle.engine.checkpoints import Checkpoints
from treadle.engine.frozen import Weights, frozen_state
from treadle.errors import UserError
from treadle.inference import model_file
from treadle.run_folder import BEST, LAST

FILE = "frozen.safetensors"


def save(run: Path, network: nn.Module) -> None:
    if weights := frozen_state(network):
        tensors = {name: tensor.cpu().contiguous() for name, tensor in weights.items()}
        files.write(Checkpoints(run).folder / FILE, safetensors.torch.save(tensors))


def restore(run: Path, network: nn.Module) -> None:
    if names := list(frozen_state(network)):
        network.load_state_dict(distributed.run_on_main(lambda: _stored(run, names)), strict=False)


def _stored(run: Path, names: list[str]) -> Weights:
    """The run's models hold them too, which serves a damaged copy, and a run from before there was one."""
    stored = Checkpoints(run).folder / FILE
    for path in (stored, run / LAST, run / BEST):
        with suppress(UserError, KeyError):
            weights = model_file.read_weights(path)
            return {name: weights[name] for name in names}
    raise UserError(
        f"{stored} is missing or damaged, and so are the run's models. Restore one, or choose another --out."
    )
