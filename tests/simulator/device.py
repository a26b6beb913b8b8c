"""The simulated device's state, and its stand-ins for `torch.cuda` and `torch.mps`."""

import threading
from collections import Counter
from contextlib import contextmanager, nullcontext
from types import SimpleNamespace

import pytest
import torch
import torch._dynamo  # A dispatch mode imports it, and it must see torch as it is.
from torch.torch_version import TorchVersion

from tests.simulator import rules
from tests.simulator.graph import Graph
from tests.simulator.kernels import Kernels
from tests.simulator.placement import Placement
from tests.simulator.tags import on_device

OLDEST_TORCH = "2.11.0"


class Gpu:
    """`counts` has how often there was a read, an upload, a capture and a replay. Tests set what memory it reports."""

    def __init__(self, kind, version):
        self.device, self.version = torch.device(kind, 0), TorchVersion(version)
        self.counts, self.capturing, self.generator = Counter(), None, torch.Generator()
        self.free, self.reserved = 2**33, 2**30

    def transfer(self, kind):
        rules.check_thread(self)
        if self.capturing:
            raise RuntimeError(f"CUDA error: operation not permitted when stream is capturing: {kind}")
        self.counts[kind] += 1

    def run(self, operator, args, kwargs):
        """Random operators draw from the device's own generator."""
        if torch.Tag.nondeterministic_seeded not in operator.tags:
            return operator(*args, **kwargs)
        with torch.random.fork_rng(devices=[]):
            torch.set_rng_state(self.generator.get_state())
            result = operator(*args, **kwargs)
            self.generator.set_state(torch.get_rng_state())
        return result

    @contextmanager
    def capture(self, graph, **_):
        self.counts["capture"] += 1
        self.capturing, state = graph, self.generator.get_state()
        try:
            yield
        finally:
            self.capturing = None
            self.generator.set_state(state)
            graph.undo()

    @contextmanager
    def modes(self):
        with Kernels(self) as kernels, Placement(self, kernels):
            yield


@contextmanager
def simulated(kind, version=OLDEST_TORCH):
    """A machine with one device of this `kind`, whose kernels have the faults of that `version` of torch."""
    gpu, run_thread, group = Gpu(kind, version), threading.Thread.run, torch._C._group_tensors_by_device_and_dtype

    def run_in_modes(thread):
        with gpu.modes():
            run_thread(thread)

    def grouped(lists, with_indices):
        return {
            (gpu.device if on_device(members[0][0][0]) else device, dtype): members
            for (device, dtype), members in group(lists, with_indices).items()
        }

    with pytest.MonkeyPatch.context() as patch:
        for name, stand_in in (_cuda(gpu) if kind == "cuda" else _mps(gpu)).items():
            patch.setattr(getattr(torch, kind), name, stand_in)
        patch.setattr(torch.cuda, "is_available", lambda: kind == "cuda")
        patch.setattr(torch.cuda, "is_current_stream_capturing", lambda: False)
        patch.setattr(torch.backends.mps, "is_available", lambda: kind == "mps")
        patch.setattr(torch.accelerator, "current_accelerator", _nothing)
        patch.setattr(torch.accelerator, "synchronize", _nothing)
        patch.setattr(torch, "__version__", gpu.version)
        patch.setattr(torch._C, "_group_tensors_by_device_and_dtype", grouped)
        patch.setattr(threading.Thread, "run", run_in_modes)
        with gpu.modes():
            yield gpu


def real_or_simulated(kind):
    """This machine's own device where it has one, which gives None for a `Gpu`."""
    is_real = torch.cuda.is_available() if kind == "cuda" else torch.backends.mps.is_available()
    return nullcontext() if is_real else simulated(kind)


def _nothing(*_, **__):
    pass


def _either(gpu):
    return {
        "get_rng_state": lambda device=None: gpu.generator.get_state(),
        "set_rng_state": lambda state, device=None: gpu.generator.set_state(state),
        "empty_cache": _nothing,
        "synchronize": _nothing,
    }


def _mps(gpu):
    return _either(gpu) | {"manual_seed": gpu.generator.manual_seed}


def _cuda(gpu):
    stream = SimpleNamespace(device=gpu.device, wait_stream=_nothing)
    generator = SimpleNamespace(
        manual_seed=gpu.generator.manual_seed,
        clone_state=gpu.generator.get_state,
        graphsafe_set_state=gpu.generator.set_state,
    )
    return _either(gpu) | {
        "_lazy_init": _nothing,
        "set_device": _nothing,
        "device_count": lambda: 1,
        "get_arch_list": lambda: ["sm_75", "sm_80", "sm_90", "compute_90"],
        "get_device_properties": lambda _: SimpleNamespace(name="Simulated", total_memory=2**33, major=8, minor=0),
        "is_bf16_supported": lambda **_: True,
        "mem_get_info": lambda device=None: (gpu.free, gpu.free + gpu.reserved),
        "memory_reserved": lambda device=None: gpu.reserved,
        "default_generators": (generator,),
        "Stream": lambda: stream,
        "current_stream": lambda device=None: stream,
        "stream": lambda _: nullcontext(),
        "CUDAGraph": lambda: Graph(gpu),
        "graph": gpu.capture,
    }
