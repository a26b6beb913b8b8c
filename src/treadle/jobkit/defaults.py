"""What `auto` means for the options that all jobs resolve alike. Defaults follow the data and the device."""

import math
from typing import Any

import torch
from torch import nn

from treadle.config.recipe import Recipe
from treadle.data.listing import Samples
from treadle.engine.devices import Precision, fastest_precision
from treadle.errors import UserError
from treadle.jobkit.foundation import Budget, Pooling, is_foundation, shaped, shorter_side
from treadle.jobkit.job import R
from treadle.nn import catalog
from treadle.nn.backbone import MapBackbone
from treadle.nn.network import Network

# Weights times input pixels times samples: ResNet-50 at 224 px over five million samples. On a fast GPU that is
# about a quarter of an hour, of which compiling saves more than the minute that it takes.
WORK_THAT_REPAYS_COMPILING = 6e18
STRIDE = 32
LAYER_DECAY = 0.8
GENTLER = 10
MOST_KERNEL_GROWTH = 10
HEAD_EPOCHS, HEAD_RATE = 10, 1e-4
# Input pixels over a whole run: about eight minutes of ResNet-18 on two cores.
CPU_PIXEL_BUDGET = 6.5e8
SMALLEST_CPU_SIDE = 96
DENSE_STEPS = 3000
FEWEST_DENSE_EPOCHS = {"cpu": 5, "mps": 10, "cuda": 24}
MOST_DENSE_EPOCHS = 100
DENSE_EVALUATIONS = 8


def useful_side(recipe: Recipe, samples: Samples[Any]) -> int:
    """Pretrained filters expect large objects, so tiny pictures gain from being enlarged."""
    return math.ceil(shorter_side(samples) * (4 if recipe.fine_tunes else 1) / STRIDE) * STRIDE


def resolve_pooled_training(recipe: R, train: Samples[Any], device: torch.device, square: bool = False) -> R:
    """The size, batch and length of a job with one target for each whole image."""
    if is_foundation(recipe):
        recipe = Pooling(train, Budget.usual(device), square=square).resolve(recipe)
    recipe = resolve_head_training(recipe)
    # Small datasets need more passes, for enough steps.
    epochs = min(30, max(10, round(1000 / math.sqrt(len(train))))) * (1 if recipe.fine_tunes else 2)
    config = catalog.describe(recipe.backbone)
    side, step = config.side, config.side_step
    if not config.fixed_input_size:
        affordable = int(math.sqrt(CPU_PIXEL_BUDGET / (epochs * len(train)))) // step * step
        side = min(
            side, useful_side(recipe, train), max(SMALLEST_CPU_SIDE, affordable) if device.type == "cpu" else side
        )
        side = max(side // step * step if step != STRIDE else side, config.least_side)
    many = device.type == "cuda" and len(train) >= 20_000
    batch_size = 128 if many else 64 if len(train) >= 1000 else 32 if len(train) >= 200 else 16
    size = (side, side) if square or config.fixed_input_size else shaped(side, train, step, config.least_side)
    return recipe.resolve(size=size, epochs=epochs, batch_size=batch_size)


def resolve_head_training(recipe: R) -> R:
    """On cached features the head starts from its fit, so the steps only refine it."""
    if recipe.cache_features != "on":
        return recipe
    # That takes seconds, and more of --minutes would add nothing.
    recipe = recipe.model_copy(update={"minutes": None}).resolve(epochs=HEAD_EPOCHS, lr=HEAD_RATE)
    # Their epochs differ by little but noise, so choosing among them would only flatter the score.
    return recipe.resolve(eval_every=None if recipe.patience else recipe.epochs)


def resolve_dense_training(recipe: R, samples: int, affordable: float, device: torch.device) -> R:
    """The batch and length of a job with a target all over each image. The device can afford so many samples."""
    recipe = recipe.resolve(batch_size=16 if device.type == "cuda" and samples >= 1000 else 8)
    steps = min(DENSE_STEPS, samples * MOST_DENSE_EPOCHS / recipe.batch_size, affordable / recipe.batch_size)
    epoch_steps = recipe.epoch_steps or math.ceil(samples / recipe.batch_size)
    epochs = max(FEWEST_DENSE_EPOCHS[device.type], round(steps / epoch_steps))
    recipe = recipe.resolve(epochs=epochs, epoch_steps=epoch_steps)
    return recipe.resolve(
        eval_every=1 if recipe.patience else math.ceil(recipe.length / epoch_steps / DENSE_EVALUATIONS)
    )


def resolve_training(recipe: R, samples: int, network: Network, device: torch.device) -> R:
    """Fill in what is still `auto` once the job has planned the run and built its network."""
    recipe = recipe.resolve(epoch_steps=math.ceil(samples / recipe.batch_size))
    work = sum(p.numel() for p in network.parameters()) * math.prod(recipe.size) * recipe.length * recipe.batch_size
    compiles = device.type == "cuda" and not recipe.deterministic and work > WORK_THAT_REPAYS_COMPILING
    tunes_transformer = recipe.fine_tunes and any(
        own.is_transformer and not own.is_frozen for own in network.backbones()
    )
    if recipe.lr is None and _tunes_gently(recipe, network) and _has_batch_norm(network):
        recipe = recipe.prefer(head_lr_factor=recipe.head_lr_factor * GENTLER)  # A new decoder keeps its own rate.
    recipe = recipe.resolve(
        lr=_rate(recipe, network),
        weight_decay={"adamw": 0.05, "adam": 0.0}.get(recipe.optimizer, 5e-4),
        warmup=round(_warmup_steps(recipe) / recipe.epoch_steps, 6),
        eval_every=1,
        precision=precision(recipe, device),
        tune_backbone="all",
        cache_features="off",
        layer_decay=LAYER_DECAY if tunes_transformer else 1,
        accumulate=1,
        compile="on" if compiles else "off",
    )
    if recipe.final_lr > recipe.lr:
        raise UserError(f"--final-lr {recipe.final_lr} is above --lr {recipe.lr}. Lower it.")
    return recipe


def with_rate_for_kernels(recipe: R, network: Network) -> R:
    """A faster backbone where it gives maps, and pretraining left its kernels large. The head keeps its rate.

    Adam's steps have one size whatever a weight's, and BatchNorm undoes the kernels' scale. So kernels that are eight
    times the usual size, as in timm's A1 ResNets, would learn an eighth as fast. That suits pooled features, which
    are what the backbone was trained for, but maps have to learn where things are.
    """
    trained = [own for own in network.backbones() if isinstance(own, MapBackbone) and not own.is_frozen]
    if not (recipe.fine_tunes and recipe.optimizer in ("adam", "adamw") and trained):
        return recipe
    growth = min(own.kernel_growth() if _has_batch_norm(own) else 1 for own in trained)
    if (factor := min(round(growth), MOST_KERNEL_GROWTH)) <= 1:
        return recipe
    rates = {"lr": (recipe.lr or _rate(recipe, network)) * factor, "head_lr_factor": recipe.head_lr_factor / factor}
    return recipe.model_copy(update={name: float(f"{rate:.3g}") for name, rate in rates.items()})


def precision(recipe: Recipe, device: torch.device) -> Precision:
    # oneDNN's bf16 convolution goes wrong where it strides over a map of one pixel.
    shrinks_to_a_pixel = device.type == "cpu" and min(recipe.size) <= STRIDE // 2
    return recipe.precision or ("fp32" if shrinks_to_a_pixel else fastest_precision(device))


def _tunes_gently(recipe: Recipe, network: Network) -> bool:
    """Transformers and ConvNeXts have no BatchNorm to absorb large steps, and lose their pretraining to them."""
    trained = [own for own in network.backbones() if not own.is_frozen] if network.backbones() else [network]
    return recipe.fine_tunes and bool(trained) and not any(map(_has_batch_norm, trained))


def _has_batch_norm(network: nn.Module) -> bool:
    return any(isinstance(module, nn.modules.batchnorm._BatchNorm) for module in network.modules())


def _rate(recipe: Recipe, network: Network) -> float:
    share_of_usual_batch = recipe.batch_size / recipe.usual_batch_size
    if recipe.optimizer in ("sgd", "nag"):
        rate = (0.02 if recipe.fine_tunes else 0.05) * share_of_usual_batch
    else:
        rate = (1e-3 if recipe.fine_tunes else 2e-3) * math.sqrt(share_of_usual_batch)
    if _tunes_gently(recipe, network):
        rate /= GENTLER
    elif not recipe.fine_tunes and not _has_batch_norm(network):
        rate /= 4
    return float(f"{rate:.2g}")


def _warmup_steps(recipe: Recipe) -> float:
    steps = min(max(recipe.epoch_steps / 2, 10), 500)
    # A constant rate does not depend on the run's length, so that an extended run equals a longer one.
    return steps if recipe.schedule == "constant" else min(steps, recipe.length / 4)
