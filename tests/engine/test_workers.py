import errno
import os
import signal

import pytest
import torch
from torch.utils.data import default_collate

from treadle import UserError
from treadle.engine.batch_loader import prefetch
from treadle.engine.devices import as_user_errors


def draw(step):
    return {"large": torch.full((2**15,), step), "small": torch.tensor([step]), "half": torch.ones(2).bfloat16()}


def collating(step):
    return default_collate([draw(step)])


def fill_shared_memory(monkeypatch):
    def refuse(*_):
        raise RuntimeError("unable to allocate shared memory(shm) for file </torch_1>: No space left on device (28)")

    for name in ("_share_fd_cpu_", "_share_filename_cpu_", "_new_using_fd_cpu", "_new_using_filename_cpu"):
        monkeypatch.setattr(torch.UntypedStorage, name, refuse)


def leave_none_for_locks(monkeypatch):
    def refuse(*_):
        raise OSError(errno.ENOSPC, "No space left on device")

    monkeypatch.setattr("_multiprocessing.SemLock", refuse)


@pytest.mark.filterwarnings("ignore::pytest.PytestUnraisableExceptionWarning")
@pytest.mark.parametrize(
    ("source", "fault"),
    [(draw, None), (draw, fill_shared_memory), (collating, fill_shared_memory), (draw, leave_none_for_locks)],
)
def test_every_batch_arrives_however_little_shared_memory_there_is(source, fault, monkeypatch, said):
    if fault:
        fault(monkeypatch)
    torch.testing.assert_close(list(prefetch(source, range(5), 2, pin=False)), list(map(source, range(5))))
    assert said.text.count("--shm-size") == bool(fault)


def test_a_killed_worker_is_one_line():
    with pytest.raises(UserError, match=r"--workers.*--shm-size"), as_user_errors(""):
        list(prefetch(lambda _: os.kill(os.getpid(), signal.SIGKILL), range(2), 1, pin=False))
