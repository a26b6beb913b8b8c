"""A CUDA graph: the operators of one run, which a replay repeats on the same memory with no Python in between."""

from contextlib import contextmanager

import torch
from torch import Tensor
from torch.utils._python_dispatch import _disable_current_modes
from torch.utils._pytree import tree_map_only

from tests.simulator.tags import on_device, tensors_in


class Graph:
    def __init__(self, gpu):
        self._gpu, self._calls, self._originals = gpu, [], {}

    def record(self, operator, args, kwargs):
        """Capturing computes nothing. Here it must, to learn shapes, and `undo` then takes that back."""
        for tensor in filter(on_device, tensors_in([args, kwargs])):
            storage = tensor.untyped_storage()
            if id(storage) not in self._originals:
                self._originals[id(storage)] = storage, storage.clone()
        # A value on the host is baked into the graph.
        held = tree_map_only(Tensor, lambda own: own.detach() if on_device(own) else own.clone(), (args, kwargs))
        result = self._gpu.run(operator, args, kwargs)
        outputs = [tensor.detach() for tensor in tensors_in(result)]
        for storage in (tensor.untyped_storage() for tensor in outputs):
            self._originals.setdefault(id(storage), (storage, None))
        if not operator.is_view and torch.Tag.inplace_view not in operator.tags:
            self._calls.append((operator, *held, outputs))
        return result

    def undo(self):
        with _bare():
            for storage, original in self._originals.values():
                if original is None:
                    storage.fill_(0xFF)  # NaN, until a replay writes there.
                else:
                    storage.copy_(original)
        self._originals.clear()

    def replay(self):
        self._gpu.counts["replay"] += 1
        with _bare(), torch.no_grad():
            for operator, args, kwargs, outputs in self._calls:
                for output, fresh in zip(outputs, tensors_in(self._gpu.run(operator, args, kwargs)), strict=True):
                    if output.data_ptr() != fresh.data_ptr():
                        output.copy_(fresh)


@contextmanager
def _bare():
    with torch._C.DisableTorchFunction(), _disable_current_modes():
        yield
