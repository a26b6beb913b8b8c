import copy

import pytest
import torch
from torch import nn

from treadle.engine.muon import MOMENTUM, STEP_PER_RATE, hidden_kernels, orthogonalise
from treadle.engine.optimizers import OptimizerStep, Schedule, fused_optimizer, parameter_groups

RATE = 0.01


def network():
    torch.manual_seed(0)
    hidden = (nn.Conv2d(8, 8, 3, bias=False) for _ in range(2))
    return nn.Sequential(nn.Conv2d(3, 8, 1, bias=False), *hidden, nn.Conv2d(8, 2, 1)).to(
        memory_format=torch.channels_last
    )


def stepper(model, kind="muon", **settings):
    orthogonal = hidden_kernels(model.modules()) if kind == "muon" else set()
    groups = parameter_groups(model.parameters(), RATE, 0.05, orthogonal=orthogonal)
    return OptimizerStep(fused_optimizer(kind, groups), Schedule("constant"), **settings)


def take(model, step, seed, factor=1.0):
    loss = model(torch.randn(2, 3, 6, 6, generator=torch.Generator().manual_seed(seed))).square().mean() * factor
    (loss * step.loss_scale).backward()
    gradient = model[1].weight.grad.flatten(1) / step.loss_scale
    step.apply(loss.detach())
    return gradient


@pytest.mark.parametrize("shape", [(16, 72), (72, 16)])
def test_the_direction_is_that_of_the_singular_vectors(shape):
    matrix = torch.randn(shape, generator=torch.Generator().manual_seed(0))
    left, _, right = torch.linalg.svd(matrix, full_matrices=False)
    in_their_basis = left.T @ orthogonalise(matrix[None])[0] @ right.T
    assert torch.allclose(in_their_basis, in_their_basis.diag().diag(), atol=1e-4)
    assert 0.6 < in_their_basis.diag().min() <= in_their_basis.diag().max() < 1.2


def test_hidden_kernels_move_as_in_torchs_muon_and_keep_their_length():
    model = network()
    step, twin = stepper(model, scale_loss=True), nn.Parameter(torch.zeros(8, 72))
    oracle = torch.optim.Muon([twin], momentum=MOMENTUM, weight_decay=0)
    for seed in range(3):
        before, earlier = model[1].weight.detach().flatten(1).clone(), twin.detach().clone()
        twin.grad = take(model, step, seed)
        oracle.step()
        direction = twin.detach() - earlier
        moved = before + direction * STEP_PER_RATE * RATE * before.norm() / direction.norm()
        error = model[1].weight.detach().flatten(1) - moved * before.norm() / moved.norm()
        assert error.norm() < 0.15 * (moved - before).norm(), "torch's works in bf16"
        assert model[1].weight.detach().norm() == pytest.approx(before.norm())


def test_other_weights_move_as_in_adamw():
    ours, theirs = network(), network()
    take(ours, stepper(ours), 0), take(theirs, stepper(theirs, "adamw"), 0)
    assert [torch.equal(ours[layer].weight, theirs[layer].weight) for layer in range(4)] == [True, False, False, True]


def test_a_skipped_step_changes_nothing_and_a_restored_state_goes_on_exactly():
    model, other = network(), network()
    step, restored = stepper(model), stepper(other)
    take(model, step, 0)
    other.load_state_dict(model.state_dict())
    restored.load_state_dict(copy.deepcopy(step.state_dict()))
    take(model, step, 1, factor=torch.nan)
    take(model, step, 2), take(other, restored, 2)
    assert all(map(torch.equal, model.parameters(), other.parameters()))
