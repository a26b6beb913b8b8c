"""The network that a run starts with, and the one stored copy of its frozen weights."""

from contextlib import suppress
from pathlib import Path

import safetensors.torch
from torch import nn

from treadle import files
from treadle.engine import distributed
from treadle.engine.checkpoints import Checkpoints
from treadle.engine.frozen import Weights, frozen_state
from treadle.engine.randomness import seeded
from treadle.errors import UserError
from treadle.inference import model_file
from treadle.jobkit.job import AnyJob, AnyPlan
from treadle.nn.network import Network
from treadle.run_folder import BEST, LAST
from treadle.training import weights

FILE = "frozen.safetensors"


def save(run: Path, network: nn.Module) -> None:
    if weights := frozen_state(network):
        tensors = {name: tensor.cpu().contiguous() for name, tensor in weights.items()}
        files.write(Checkpoints(run).folder / FILE, safetensors.torch.save(tensors))


def restore(run: Path, network: nn.Module) -> None:
    if names := list(frozen_state(network)):
        network.load_state_dict(distributed.run_on_main(lambda: _read_frozen_weights(run, names)), strict=False)


def _read_frozen_weights(run: Path, names: list[str]) -> Weights:
    """Read a run's frozen weights.

    The run's models hold them too, which serves a damaged copy, and a run from before there was one.
    """
    stored = Checkpoints(run).folder / FILE
    for path in (stored, run / LAST, run / BEST):
        with suppress(UserError, KeyError):
            weights = model_file.read_weights(path)
            return {name: weights[name] for name in names}
    raise UserError(
        f"{stored} is missing or damaged, and so are the run's models. Restore one, or choose another --out."
    )


def new_network(job: AnyJob, plan: AnyPlan, pretrained: bool, verify: bool = True) -> Network:
    with seeded(plan.recipe.seed):
        network = job.network(plan.spec, pretrained)
    if plan.recipe.tune_backbone == "none":
        network.freeze_backbones(plan.spec.preprocessing)
    for backbone in network.backbones() if verify else ():
        backbone.verify()
    return network


def starting_network(job: AnyJob, plan: AnyPlan, resumes: bool) -> tuple[Network, bool]:
    """Build the network, and whether its head has yet to learn anything.

    A checkpoint will supply a resumed run's weights.
    """
    recipe = plan.recipe
    network = new_network(job, plan, recipe.pretrained and not recipe.weights and not resumes, verify=not resumes)
    if resumes:
        restore(recipe.out, network)
        return network, False
    if recipe.weights:
        return network, not weights.load_into(network, plan.spec, recipe.weights)
    return network, True
