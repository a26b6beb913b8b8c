import resource
import shutil
import signal
from contextlib import contextmanager
from pathlib import Path

import pytest
import torch

from tests.support import checkpoints, same, train, weights
from treadle import Extension, UserError
from treadle.jobkit.foundation_job import Pooled


@contextmanager
def files_limited_to(size):
    """The system refuses longer files, as it does on a full disk."""
    handler, limits = signal.signal(signal.SIGXFSZ, signal.SIG_IGN), resource.getrlimit(resource.RLIMIT_FSIZE)
    resource.setrlimit(resource.RLIMIT_FSIZE, (size, limits[1]))
    try:
        yield
    finally:
        resource.setrlimit(resource.RLIMIT_FSIZE, limits)
        signal.signal(signal.SIGXFSZ, handler)


@pytest.mark.parametrize(("limit", "victim"), [(500_000, "best.safetensors"), (3_000_000, "step-9.pt")])
def test_a_full_disk_leaves_earlier_files_whole(photos, limit, victim):
    train(photos, schedule="constant")
    with files_limited_to(limit), pytest.raises(UserError, match=f"Cannot write run/.*{victim}.*Free some space"):
        train(photos, schedule="constant", epochs=3)
    assert checkpoints("run") == [6]
    assert weights("run", "best")
    assert not list(Path("run").rglob("*.partial"))
    resumed, whole = (train(photos, schedule="constant", epochs=3, out=out) for out in ("run", "whole"))
    assert same(weights(resumed), weights(whole))


@pytest.mark.parametrize(("option", "message"), [("out", "Cannot write file/inside"), ("cache_dir", "--cache-dir")])
def test_a_folder_that_cannot_be_written(photos, option, message):
    Path("file").touch()
    with pytest.raises(UserError, match=message):
        train(photos, **{option: "file/inside"})


def test_running_out_of_memory_names_the_remedies(photos, monkeypatch):
    monkeypatch.setattr(Pooled, "forward", lambda *_: torch.empty(2**60, dtype=torch.uint8))
    with pytest.raises(UserError, match=r"--batch-size.*--accumulate"):
        train(photos)


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"lr": 1e30, "epochs": 20}, "diverged.*lower --lr"),
        ({"batch_size": 1}, "BatchNorm needs two samples"),
        ({"accumulate": 9}, "cannot be split"),
        ({"backbone": "resnet81"}, "Did you mean resnet"),
        ({"best_by": "top_1"}, "Did you mean top1"),
        ({"device": "cuda:99"}, "needs GPU 99"),
        ({"train_split": "trian"}, "Did you mean train"),
        ({"max_pixels": 1000}, r"blue/0.png is too large, with more than 1,000 pixels"),
    ],
)
def test_mistakes_name_their_remedy(photos, options, message):
    with pytest.raises(UserError, match=message):
        train(photos, **options)


def test_a_run_whose_dataset_was_in_a_deleted_cache_makes_it_again(said):
    class DeletesTheCache(Extension):
        def after_step(self, loop):
            if loop.step == 3 and "Resuming" not in said.text:
                loop.writer.flush()
                shutil.rmtree("cache")

    options = {"steps": 4, "save_every": 2, "cache_dir": "cache", "cache_limit": 0, "workers": 0, "val_fraction": 0.01}
    run = train("digits", **options, overwrite=True, extensions=[DeletesTheCache()])
    assert "Resuming from step 2" in said.text
    assert same(weights(run), weights(train("digits", **options, out="whole")))
