"""The device below autograd, where every operator of both passes goes by."""

from contextlib import contextmanager

import torch
from torch.utils._python_dispatch import TorchDispatchMode

from tests.simulator import rules
from tests.simulator.tags import on_device, tag_new, tensors_in


class Kernels(TorchDispatchMode):
    def __init__(self, gpu):
        super().__init__()
        self._gpu, self._placing = gpu, False

    @contextmanager
    def placing(self, there):
        """While a call that named the device runs, what is made from nothing is made there."""
        before, self._placing = self._placing, there
        try:
            yield
        finally:
            self._placing = before

    def __torch_dispatch__(self, operator, types, args=(), kwargs=None):
        gpu, kwargs = self._gpu, kwargs or {}
        with torch._C.DisableTorchFunction():
            inputs = tensors_in([args, kwargs])
            if not (self._placing or any(map(on_device, inputs))):
                return operator(*args, **kwargs)
            rules.check(gpu, operator, args, inputs)
            if rules.needs_values(operator, args):
                gpu.transfer("read")
            result = gpu.capturing.record(operator, args, kwargs) if gpu.capturing else gpu.run(operator, args, kwargs)
            tag_new(result, inputs)
            return result
