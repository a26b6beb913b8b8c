"""Starting and joining a process group, and ending it with one message."""

import atexit
import logging
import os
import pickle
import signal
import sys
import tempfile
import time
import traceback
from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path
from typing import NoReturn, TypeVar

import torch
import torch.distributed as dist
import torch.multiprocessing

from treadle.engine import distributed
from treadle.engine.devices import choose_device
from treadle.engine.signals import exit_with, on_stop_signal
from treadle.environment import collect_rarely, environment_defaults, keep_freed_memory, short_spins, usable_cores
from treadle.errors import Interrupted, UserError
from treadle.messages import log, silenced

T = TypeVar("T")

SECONDS_TO_REPORT = 3


@dataclass(frozen=True)
class Machines:
    """Several machines that each start their own processes, and meet at the first one's `host:port`.

    Unless they have `separate_disks`, whose contents something else keeps in step, they must share a run folder.
    """

    count: int = 1
    index: int = 0
    address: str = ""
    separate_disks: bool = False


def run_distributed(
    work: Callable[[torch.device], T], device: str, processes: int, machines: Machines | None = None
) -> T:
    """Call `work` on every process, and return what this machine's first one gives.

    Under `torchrun` the processes exist already. Otherwise there is this one, or `processes` new ones.
    """
    machines = machines or Machines()
    if int(os.environ.get("WORLD_SIZE", 1)) > 1:
        return _as_member(work, choose_device(device))
    if processes * machines.count == 1:
        return work(choose_device(device))
    _require_portable(work)
    return _launch(work, device, processes, machines)


def _require_portable(work: object) -> None:
    try:
        pickle.dumps(work)
    except (pickle.PicklingError, AttributeError, TypeError) as error:
        raise UserError(
            f"--processes sends your functions and extensions to other processes, and one cannot go ({error}). "
            "Define it at the top level of a module, and not as a lambda."
        ) from None


def join(device: torch.device, url: str = "env://") -> dist.Store | None:
    """Join the process group that the environment describes, unless there is none or this process is in it."""
    size = int(os.environ.get("WORLD_SIZE", 1))
    if size == 1 or dist.is_initialized():
        return None
    if device.type == "mps":
        raise UserError("Several processes cannot share --device mps. Use one process, or --device cpu.")
    if "TORCHELASTIC_RUN_ID" in os.environ:
        exit_with(os.getppid())
    store, rank, _ = next(dist.rendezvous(url, int(os.environ["RANK"]), size))
    # torchrun keeps its store across restarts.
    store = dist.PrefixStore(f"treadle/{os.environ.get('TORCHELASTIC_RESTART_COUNT', 0)}", store)
    backend = "cpu:gloo,cuda:nccl" if device.type == "cuda" and dist.is_nccl_available() else "gloo"  # As on Windows.
    # The watchdog's polling is not allowed while a graph is being captured.
    with environment_defaults(TORCH_NCCL_ASYNC_ERROR_HANDLING="0"):
        dist.init_process_group(backend, store=store, rank=rank, world_size=size)
    atexit.register(dist.destroy_process_group)
    if not distributed.is_main():
        log.setLevel(logging.ERROR)
    return store


def _as_member(work: Callable[[torch.device], T], device: torch.device) -> T:
    store = join(device)
    try:
        return work(device)
    except Exception:
        if store and not _first_to_fail(store):
            time.sleep(SECONDS_TO_REPORT)  # torchrun ends all as soon as one has exited.
            os._exit(1)
        raise


def _first_to_fail(store: dist.Store) -> bool:
    """Find the failure that came first.

    One failure breaks every other process's connections, and only the first is worth reporting.
    """
    try:
        return store.add("failures", 1) == 1
    except RuntimeError:  # The store went down with its host.
        return True


def _launch(work: Callable[[torch.device], T], device: str, processes: int, machines: Machines) -> T:
    with tempfile.TemporaryDirectory(prefix="treadle-") as name:
        mailbox = Path(name)
        url = f"tcp://{machines.address}" if machines.count > 1 else (mailbox / "rendezvous").as_uri()
        worker = _Worker(work, device, processes, machines, url, mailbox, os.getpid())
        with short_spins():
            context = torch.multiprocessing.start_processes(worker, nprocs=processes, join=False)
        received: list[int] = []

        def forward(number: int) -> None:
            received.append(number)
            if sys.platform != "win32":  # There it would kill them, and the console tells each of Ctrl-C anyway.
                for process in context.processes:
                    process.terminate()

        try:
            with on_stop_signal(forward), silenced("torch.multiprocessing.spawn"):
                while not context.join(grace_period=1):
                    pass
        except torch.multiprocessing.ProcessExitedException:
            if received:
                raise Interrupted(received[0]) from None
            _raise_failure(mailbox, [process.exitcode for process in context.processes])
        finally:
            for process in context.processes:  # Any that is left has met a second signal.
                process.kill()
        outcome = pickle.loads((mailbox / "outcome").read_bytes())
    if isinstance(outcome, Interrupted):
        raise Interrupted(received[0]) if received else outcome
    return outcome


def _raise_failure(mailbox: Path, exit_codes: list[int | None]) -> NoReturn:
    reports = sorted(mailbox.glob("failure-*"))
    failure = pickle.loads(reports[0].read_bytes()) if reports else None
    killed = [(rank, -code) for rank, code in enumerate(exit_codes) if code and code < 0]
    # Survivors report lost connections, which say less than the signal that killed their peer.
    if killed and (failure is None or isinstance(failure, ConnectionError)):
        rank, number = killed[0]
        failure = UserError(
            f"Process {rank} was killed by {signal.Signals(number).name}. If memory ran out, lower --batch-size or "
            "raise --accumulate. The same command continues from the last checkpoint."
        )
    elif failure is None or isinstance(failure, ConnectionError):
        failure = UserError("A process ended unexpectedly. The same command continues from the last checkpoint.")
    raise failure from None


@dataclass(frozen=True)
class _Worker:
    work: Callable[[torch.device], object]
    device: str
    processes: int
    machines: Machines
    url: str
    mailbox: Path
    parent: int

    def __call__(self, local_rank: int) -> None:
        exit_with(self.parent)
        keep_freed_memory()
        collect_rarely()
        os.environ.update(
            RANK=str(self.machines.index * self.processes + local_rank),
            WORLD_SIZE=str(self.machines.count * self.processes),
            LOCAL_RANK=str(local_rank),
            LOCAL_WORLD_SIZE=str(self.processes),
        )
        torch.set_num_threads(min(torch.get_num_threads(), usable_cores()))
        try:
            device = choose_device(self.device)
            join(device, self.url)
            outcome = self.work(device)
        except KeyboardInterrupt as stop:
            outcome = stop if isinstance(stop, Interrupted) else Interrupted(signal.SIGINT)
        except Exception as error:
            report = self.mailbox / f"failure-{time.time_ns()}-{local_rank}"
            with suppress(OSError):
                report.write_bytes(pickle.dumps(_portable(error)))
            os._exit(1)  # An orderly exit could wait for peers that are stuck in a collective.
        if local_rank == 0:
            (self.mailbox / "outcome").write_bytes(pickle.dumps(outcome))


def _portable(error: Exception) -> Exception:
    if isinstance(error, UserError):
        return error
    if isinstance(error, RuntimeError) and "peer" in str(error):
        return ConnectionError()
    return RuntimeError(f"Process {distributed.rank()} failed:\n{traceback.format_exc()}")
