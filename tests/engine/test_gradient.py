import copy
import math
import multiprocessing
import random

import numpy as np
import pytest
import torch
import torch.nn.functional as F
from torch import nn
from torch.optim.swa_utils import AveragedModel

from tests.support import CrashAt, history, same
from treadle import Extension, History, Loop, Schedule, Supervised, UserError
from treadle.engine.optimizers import OptimizerStep, fused_optimizer, parameter_groups
from treadle.engine.parts import EMA

GENERATOR = torch.Generator().manual_seed(0)
INPUTS, TARGETS = torch.randn(12, 4, generator=GENERATOR), torch.randn(12, 2, generator=GENERATOR)
PAIRS = list(zip(INPUTS, TARGETS, strict=True))


def network(*middle):
    torch.manual_seed(0)
    return nn.Sequential(nn.Linear(4, 8), *middle, nn.Tanh(), nn.Linear(8, 2))


def update_for(model, dataset=PAIRS, loss=F.mse_loss, **settings):
    usual = {"batch_size": 12, "precision": "fp32", "schedule": Schedule("constant"), "device": "cpu"}
    return Supervised(model, dataset, loss, **usual | settings)


def by_hand(model, optimizer, steps, clip=math.inf):
    for _ in range(steps):
        optimizer.zero_grad()
        F.mse_loss(model(INPUTS), TARGETS).backward()
        nn.utils.clip_grad_norm_(model.parameters(), clip)
        optimizer.step()
    return model.state_dict()


@pytest.mark.parametrize("clip", [0, 0.05])
@pytest.mark.parametrize(
    ("kind", "reference"),
    [
        ("sgd", lambda groups: torch.optim.SGD(groups, momentum=0.9)),
        ("nag", lambda groups: torch.optim.SGD(groups, momentum=0.9, nesterov=True)),
        ("adam", torch.optim.Adam),
        ("adamw", torch.optim.AdamW),
    ],
)
def test_steps_equal_a_hand_written_loop(kind, reference, clip):
    ours, theirs = network(), network()
    update = update_for(
        ours, clip=clip, optimizer=lambda _: fused_optimizer(kind, parameter_groups(ours.parameters(), 0.05, 0.1))
    )
    Loop([update], steps=6).run()
    expected = by_hand(theirs, reference(parameter_groups(theirs.parameters(), 0.05, 0.1)), 6, clip or math.inf)
    torch.testing.assert_close(ours.state_dict(), expected, atol=1e-5, rtol=1e-4)


@pytest.mark.parametrize("kind", ["sgd", "adamw"])
@pytest.mark.parametrize(("shape", "layout"), [((5, 4, 3, 2), "channels_last"), ((5, 4, 3, 2, 2), "channels_last_3d")])
def test_channels_last_kernels_get_torchs_update_without_being_copied(kind, shape, layout):
    torch.manual_seed(0)
    theirs = nn.Parameter(torch.randn(shape))
    ours = nn.Parameter(theirs.detach().contiguous(memory_format=getattr(torch, layout)))
    optimizer, reference = (fused_optimizer(kind, parameter_groups([own], 0.05, 0.1)) for own in (ours, theirs))
    step, strides = OptimizerStep(optimizer, Schedule("constant")), ours.stride()
    for gradient in torch.randn(3, *shape):
        ours.grad, theirs.grad = torch.empty_like(ours).copy_(gradient), gradient
        with torch.profiler.profile(record_shapes=True) as profile:
            step.apply(torch.ones(()))
        reference.step()
    assert not [event for event in profile.events() if event.name == "aten::clone" and event.input_shapes[0]]
    assert ours.stride() == strides
    torch.testing.assert_close((ours, optimizer.state[ours]), (theirs, reference.state[theirs]))


def test_any_torch_optimizer_serves():
    ours, theirs = network(), network()
    Loop([update_for(ours, clip=0.05, optimizer=torch.optim.RMSprop)], steps=4).run()
    expected = by_hand(theirs, torch.optim.RMSprop(theirs.parameters()), 4, 0.05)
    torch.testing.assert_close(ours.state_dict(), expected, atol=1e-5, rtol=1e-4)


@pytest.mark.parametrize("precision", ["fp32", "bf16", "fp16"])
def test_clipping_bounds_the_true_gradient_in_every_precision(precision):
    model = network()
    before = nn.utils.parameters_to_vector(model.parameters()).detach()
    update = update_for(model, clip=0.01, precision=precision, optimizer=lambda p: torch.optim.SGD(p, 1, fused=True))
    Loop([update], steps=1).run()
    moved = nn.utils.parameters_to_vector(model.parameters()).detach() - before
    assert float(moved.norm()) == pytest.approx(0.01, rel=1e-3)


def test_the_loss_scale_settles_once_and_survives_epochs_and_resumes():
    def run(*extensions):
        update = update_for(network(), loss=lambda *pair: 100 * F.mse_loss(*pair), precision="fp16")
        Loop([update], epochs=30, out="run", save_every=1, extensions=[History(), *extensions]).run()

    with pytest.raises(ZeroDivisionError):
        run(CrashAt(15))
    run()
    skipped = [record["skipped_steps"] for record in history("run")]
    assert 0 < skipped[10] == skipped[-1] < 10


def test_accumulation_leaves_the_gradient_alone_though_parts_differ_in_size():
    doubles = [(x.double(), y.double()) for x, y in PAIRS]
    whole, parts = network().double(), network().double()
    Loop([update_for(whole, doubles, batch_size=7)], steps=10).run()
    Loop([update_for(parts, doubles, batch_size=7, accumulate=3)], steps=10).run()
    torch.testing.assert_close(whole.state_dict(), parts.state_dict(), atol=1e-12, rtol=0)


@pytest.mark.parametrize("kind", ["sgd", "adamw"])
@pytest.mark.parametrize("bad_step", [0, 2])
def test_a_non_finite_step_changes_nothing_and_is_counted(kind, bad_step):
    def trained(steps, poisoned):
        model, calls = network(nn.BatchNorm1d(8)), iter(range(steps))
        model[0].register_forward_hook(lambda _m, _i, output: output * (math.nan if next(calls) == poisoned else 1))
        update = update_for(
            model,
            PAIRS[:1] * 2,
            optimizer=lambda _: fused_optimizer(kind, parameter_groups(model.parameters(), 0.1, 0)),
        )
        Loop([update], steps=steps).run()
        return model.state_dict(), update.skipped_steps

    (clean, none), (recovered, one) = trained(4, None), trained(5, bad_step)
    assert (none, one) == (0, 1)
    assert same(clean, recovered)


def test_an_infinite_loss_with_finite_gradients_is_skipped_and_stops_the_run_if_it_lasts():
    model = network()
    with pytest.raises(UserError, match="--lr"):
        Loop([update_for(model, loss=lambda *pair: F.mse_loss(*pair) + math.inf)], steps=1000).run()
    assert same(model.state_dict(), network().state_dict())


def test_the_logged_loss_is_the_mean_since_the_previous_record():
    losses = []

    def loss(*pair):
        losses.append(F.mse_loss(*pair))
        return losses[-1]

    Loop([update_for(network(), loss=loss, batch_size=4)], epochs=2, out="run", extensions=[History()]).run()
    expected = torch.stack(losses).view(2, 3).mean(1).tolist()
    assert [record["train/loss"] for record in history("run")] == pytest.approx(expected)


class Noisy:
    def __len__(self):
        return len(PAIRS)

    def __getitem__(self, index):
        return INPUTS[index] + torch.rand(4) + np.random.rand() + random.random(), TARGETS[index]


@pytest.mark.parametrize("workers", [0, 2])
def test_a_dataset_that_uses_global_generators_resumes_exactly(workers):
    def run(out, *extensions, workers=0):
        model = network(nn.BatchNorm1d(8), nn.Dropout(0.5))
        update = update_for(model, Noisy(), batch_size=5, workers=workers)
        Loop([update], epochs=4, out=out, save_every=2, extensions=extensions).run()
        return model.state_dict()

    with pytest.raises(ZeroDivisionError):
        run("broken", CrashAt(5))
    assert same(run("broken", workers=workers), run("whole"))


def test_a_failing_dataset_leaves_no_worker_behind():
    with pytest.raises(TypeError) as failure:  # It keeps the traceback, as an exiting interpreter does.
        Loop([update_for(network(), [None] * 12, workers=2)], steps=3).run()
    assert failure.traceback
    assert not multiprocessing.active_children()


def test_changed_settings_are_refused_by_name():
    Loop([update_for(network())], steps=2, out="run").run()
    with pytest.raises(UserError, match="batch_size was 12 and is now 6"):
        Loop([update_for(network(), batch_size=6)], steps=4, out="run").run()


def test_averaging_equals_torchs():
    model = network(nn.BatchNorm1d(8))

    class Reference(Extension):
        averaged = AveragedModel(
            model, avg_fn=lambda a, p, n: a + (p - a) * (1 - min(0.5, float(n / (9 + n)))), use_buffers=True
        )

        def before_training(self, loop):
            self.averaged.update_parameters(copy.deepcopy(model))

        def after_step(self, loop):
            self.averaged.update_parameters(model)

    averaging = EMA(model, 0.5)
    Loop([update_for(model, lr=0.1), averaging], steps=15, extensions=[Reference()]).run()
    for name, tensor in averaging.model.state_dict().items():
        if tensor.is_floating_point():
            torch.testing.assert_close(tensor, Reference.averaged.module.state_dict()[name])


def test_the_head_has_its_own_rate_and_biases_no_decay():
    model = network()
    groups = parameter_groups(model.parameters(), 0.1, 0.5, model[-1].parameters(), 10)
    settings = {
        name: (g["lr"], g["weight_decay"])
        for name, p in model.named_parameters()
        for g in groups
        if p in set(g["params"])
    }
    assert settings == {"0.weight": (0.1, 0.5), "0.bias": (0.1, 0), "2.weight": (1, 0.5), "2.bias": (1, 0)}
