import pytest
import torch
from torch.optim import lr_scheduler

from treadle import Schedule


def rates_of(make, steps=20):
    optimizer = torch.optim.SGD([torch.zeros(1, requires_grad=True)], lr=1)
    scheduler, rates = make(optimizer), []
    for _ in range(steps):
        rates.append(optimizer.param_groups[0]["lr"])
        optimizer.step()
        scheduler.step()
    return rates


@pytest.mark.parametrize(
    ("ours", "theirs"),
    [
        (Schedule("cosine", final=0.1), lambda o: lr_scheduler.CosineAnnealingLR(o, 20, eta_min=0.1)),
        (Schedule("poly"), lambda o: lr_scheduler.PolynomialLR(o, 20, power=0.9)),
        (Schedule("step", milestones=(3, 7), decay_factor=0.5), lambda o: lr_scheduler.MultiStepLR(o, [3, 7], 0.5)),
        (Schedule("constant", warmup=5), lambda o: lr_scheduler.LinearLR(o, 0.2, total_iters=4)),
    ],
)
def test_schedules_equal_torchs(ours, theirs):
    assert [ours(step, 20) for step in range(20)] == pytest.approx(rates_of(theirs))


def test_the_decay_starts_from_the_peak_after_warm_up():
    assert [Schedule("cosine", warmup=2)(step, 4) for step in range(4)] == pytest.approx([0.5, 1, 1, 0.5])
