from functools import partial
from pathlib import Path

import pytest
import torch
import yaml

from tests.simulator import simulated
from tests.support import CrashAt, same, train, weights
from treadle import UserError
from treadle.data.sources.store import Mapped
from treadle.engine import distributed
from treadle.engine.launch import run_distributed
from treadle.jobkit.foundation_job import Pooled


def hold(most, patch):
    """The device holds a training pass of so many samples."""
    forward = Pooled.forward

    def limited(network, images):
        if network.training and len(images) > most:
            raise torch.OutOfMemoryError("CUDA out of memory.")
        return forward(network, images)

    patch.setattr(Pooled, "forward", limited)


def pieces(run):
    return yaml.safe_load(Path(run, "recipe.yaml").read_text())["accumulate"]


def test_a_batch_that_does_not_fit_is_halved_and_stays_so(photos, monkeypatch, said):
    with monkeypatch.context() as patch, pytest.raises(ZeroDivisionError):
        hold(3, patch) or train(photos, save_every=2, extensions=[CrashAt(3)])
    assert said.text.count("computed in 4 pieces") == 1
    assert same(weights(train(photos)), weights(train(photos, accumulate=4, out="fixed")))
    assert pieces("run") == 4


@pytest.mark.parametrize(("most", "options"), [(3, {"accumulate": 1}), (1, {})])
def test_pieces_that_are_fixed_or_cannot_shrink_are_an_error(photos, monkeypatch, most, options):
    hold(most, monkeypatch)
    with pytest.raises(UserError, match=r"Out of memory. Lower --batch-size"):
        train(photos, **options)


def second_is_short(photos, _device):
    with pytest.MonkeyPatch.context() as patch:
        hold(2 if distributed.rank() else 8, patch)
        return pieces(train(photos))


@pytest.mark.slow
def test_all_processes_halve_where_one_runs_out(photos):
    assert run_distributed(partial(second_is_short, photos), "cpu", 2) == 2


TRAIN_BYTES, VAL_BYTES = 24 * 40 * 30 * 3, 9 * 32 * 32 * 3


@pytest.mark.parametrize(
    ("free", "options", "uploaded"),
    [
        (2 * (TRAIN_BYTES + VAL_BYTES), {}, TRAIN_BYTES + VAL_BYTES),
        (2 * (TRAIN_BYTES + VAL_BYTES) - 2, {}, TRAIN_BYTES),
        (2 * TRAIN_BYTES - 2, {}, 0),
        (2**33, {"device_cache": False}, 0),
    ],
)
def test_pixels_share_half_of_what_a_step_leaves_free(photos, monkeypatch, free, options, uploaded):
    taken, upload, forward = [], Mapped.upload, Pooled.forward
    monkeypatch.setattr(Mapped, "upload", lambda *given: taken.append(upload(*given)) or taken[-1])
    with simulated("cuda") as gpu:
        monkeypatch.setattr(Pooled, "forward", lambda *given: setattr(gpu, "free", free) or forward(*given))
        train(photos, device="cuda", steps=1, workers=0, **options)
    assert sum(taken) == uploaded
    assert gpu.counts["replay"]
