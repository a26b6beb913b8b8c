import copy

import pytest
import torch
import torch.nn.functional as F
from torch import nn
from torch.utils.checkpoint import checkpoint

from treadle import Loop, Schedule, Supervised
from treadle.engine.devices import autocast
from treadle.engine.workarounds import Replacing, faster_convolutions

OURS = "PatchGradientConv2dBackward"


def layer_and_input(shape=(3, 4), **settings):
    torch.manual_seed(0)
    layer = nn.Conv2d(6, 256, 3, **{"padding": 1} | settings).to(memory_format=torch.channels_last)
    return layer, torch.randn(5, 6, *shape, requires_grad=True)


@pytest.mark.parametrize("precision", ["fp32", "bf16"])
@pytest.mark.parametrize(
    ("settings", "is_replaced"),
    [
        ({}, True),
        ({"shape": (1, 1), "bias": False}, True),
        ({"shape": (7, 8), "stride": 2}, True),
        ({"shape": (6, 4), "stride": (2, 1), "padding": (0, 2)}, True),
        ({"padding_mode": "circular", "shape": (2, 2)}, True),
        ({"shape": (5, 5)}, False),
        ({"padding": "same"}, False),
        ({"dilation": 2, "padding": 2}, False),
        ({"groups": 2}, False),
    ],
)
def test_outputs_and_gradients_equal_torchs(settings, is_replaced, precision):
    layer, maps = layer_and_input(**settings)
    with autocast(maps.device, precision):
        theirs = layer(maps)
        with Replacing(faster_convolutions(layer)):
            ours = layer(maps)
    assert (ours.grad_fn.name() == OURS) == is_replaced
    assert torch.equal(ours, theirs)
    above, leaves = torch.randn_like(theirs), (maps, *layer.parameters())
    tolerance = 1e-5 if precision == "fp32" else 1e-2
    found, expected = (torch.autograd.grad(own.relu_(), leaves, above) for own in (ours, theirs))
    for own, reference in zip(found, expected, strict=True):
        # A sum near zero keeps the rounding of its large terms, and processors round at different places.
        torch.testing.assert_close(own, reference, atol=tolerance * reference.abs().max().item(), rtol=0)


def test_a_gradient_penalty_and_recomputed_activations_get_torchs_gradients():
    layer, maps = layer_and_input()

    def gradients(replacements):
        with Replacing(replacements):
            plain, recomputed = layer(maps), checkpoint(layer, maps, use_reentrant=False)
        (slope,) = torch.autograd.grad(plain.tanh().mean(), maps, create_graph=True)
        return torch.autograd.grad(slope.norm() + recomputed.square().mean(), (maps, *layer.parameters()))

    torch.testing.assert_close(gradients(faster_convolutions(layer)), gradients({}))


def test_models_that_cannot_gain_are_left_alone():
    assert not faster_convolutions(nn.Sequential(nn.Conv2d(3, 64, 3), nn.Conv2d(64, 256, 1)))
    assert not faster_convolutions(layer_and_input()[0].requires_grad_(False))


def test_training_uses_it_and_equals_a_hand_written_step():
    ours, maps = layer_and_input()
    theirs, maps, targets, used = copy.deepcopy(ours), maps.detach(), torch.randn(5, 256, 3, 4), []
    ours.register_forward_hook(lambda layer, inputs, output: used.append(output.grad_fn.name()))
    settings = {"batch_size": 5, "precision": "fp32", "schedule": Schedule("constant"), "device": "cpu"}
    pairs = list(zip(maps, targets, strict=True))
    update = Supervised(ours, pairs, F.mse_loss, optimizer=lambda _: torch.optim.SGD(ours.parameters(), 1), **settings)
    Loop([update], steps=1).run()
    F.mse_loss(theirs(maps), targets).backward()
    torch.optim.SGD(theirs.parameters(), 1).step()
    assert used == [OURS]
    torch.testing.assert_close(ours.state_dict(), theirs.state_dict())
