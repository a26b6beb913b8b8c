import numpy as np
import pytest
import torch
import torch.nn.functional as F
from torch import nn
from torch.func import functional_call

from treadle import Schedule
from treadle.engine.objective import Objective
from treadle.engine.optimizers import OptimizerStep, fused_optimizer, parameter_groups
from treadle.engine.train_step import Execution, TrainStep
from treadle.jobs.search.methods import SecondOrderStep
from treadle.jobs.search.supernet import Decisions, Supernet, SupernetSpec
from treadle.nn.cells.spaces import DARTS

RATE, MOMENTUM, DECAY = 0.3, 0.9, 0.05


class Entropy(Objective):
    def __call__(self, model, batch, counts):
        return {"loss": F.cross_entropy(model(batch["images"]), batch["labels"], reduction="sum") / counts["samples"]}


@pytest.mark.parametrize("space", ["nas-bench-201", "darts"])
def test_the_second_order_gradient_equals_autograd_through_the_unrolled_step(space):
    torch.manual_seed(0)
    preprocessing = {"size": (8, 8), "mean": (0.5,), "std": (0.3,)}
    shape = {"backbone": "cells", "network": "supernet", "space": space, "cells": 3, "channels": 2, "mixed": True}
    model = Supernet(SupernetSpec(**shape, classes=("a", "b", "c"), preprocessing=preprocessing)).double()
    nn.init.normal_(model.logits)
    training, choosing = (
        {"images": torch.rand(4, 3, 8, 8).double(), "labels": torch.randint(3, (4,))} for _ in range(2)
    )
    optimizer = fused_optimizer("sgd", parameter_groups(model.weights(), RATE, DECAY), MOMENTUM)
    inner, outer = (
        OptimizerStep(optimizer, Schedule()),
        OptimizerStep(torch.optim.Adam([model.logits], fused=True), Schedule()),
    )
    for state in optimizer.state.values():
        state["momentum_buffer"].normal_(std=0.05)
    before = {name: tensor.clone() for name, tensor in model.state_dict().items()}

    update = SecondOrderStep(TrainStep(model, Entropy(), outer, Execution()), inner, radius=1e-7)
    both = {f"{side}/{k}": v for side, batch in (("weights", training), ("choice", choosing)) for k, v in batch.items()}
    update.differentiate(both, [model.logits])
    assert all(torch.equal(tensor, before[name]) for name, tensor in model.state_dict().items())
    assert all(weight.grad is None for weight in model.weights())

    def loss(weights, batch):
        return F.cross_entropy(functional_call(model, weights, batch["images"]), batch["labels"])

    weights = {name: weight for name, weight in model.named_parameters() if name != "logits"}
    gradients = torch.autograd.grad(loss(weights, training), list(weights.values()), create_graph=True)
    stepped = {
        name: w - RATE * (MOMENTUM * optimizer.state[w]["momentum_buffer"] + g + DECAY * (w.ndim > 1) * w)
        for (name, w), g in zip(weights.items(), gradients, strict=True)
    }
    (exact,) = torch.autograd.grad(loss(stepped, choosing), model.logits)
    (first_order,) = torch.autograd.grad(loss({k: w.detach() for k, w in stepped.items()}, choosing), model.logits)
    assert (model.logits.grad - exact).norm() < 1e-6 * exact.norm() < 1e-4 * (first_order - exact).norm()


def test_a_node_keeps_its_two_strongest_edges_and_never_none():
    decisions, mixtures = Decisions(DARTS), np.random.default_rng(0).dirichlet(np.ones(8), (2, 14))
    mixtures[:, :, 0] = 9
    cells = decisions.cells(decisions.favourite(decisions.from_mixtures(mixtures), None))
    for cell, rows in zip(cells.values(), mixtures[:, :, 1:], strict=True):
        for edges, own in zip(cell.nodes, np.split(rows, [2, 5, 9]), strict=True):
            strongest = sorted(np.argsort(-own.max(1))[:2])
            assert edges == tuple((DARTS.operations[1 + own[source].argmax()], source) for source in strongest)


@pytest.mark.parametrize(("cap", "skips"), [(None, 8), (2, 2), (0, 0)])
def test_skips_past_the_cap_give_way_to_their_runners_up(cap, skips):
    decisions, mixtures = Decisions(DARTS), np.zeros((2, 14, 8))
    mixtures[:, :, 3], mixtures[:, :, 5] = np.linspace(0.9, 0.5, 14), 0.1
    normal = decisions.cells(decisions.favourite(decisions.from_mixtures(mixtures), cap))["normal"]
    names = [edge.operation for node in normal.nodes for edge in node]
    assert names == ["skip_connect"] * skips + ["sep_conv_5x5"] * (8 - skips)
