"""Proving, without a GPU, that a step could be captured."""

from collections import defaultdict
from contextlib import contextmanager

import pytest
import torch
from torch.overrides import TorchFunctionMode
from torch.utils._python_dispatch import TorchDispatchMode

from treadle.engine.train_step import TrainStep


class NoValuesRead(TorchDispatchMode):
    """Fails on any operator whose result, or its shape, needs a tensor's values on the host."""

    def __torch_dispatch__(self, operator, types, args=(), kwargs=None):
        if operator is torch.ops.aten.index.Tensor:  # Only a mask makes its shape depend on values.
            assert all(index is None or index.dtype != torch.bool for index in args[1])
        else:
            assert not {torch.Tag.data_dependent_output, torch.Tag.dynamic_output_shape} & {*operator.tags}, operator
        assert operator is not torch.ops.aten.lift_fresh.default, "a copy from the host cannot be captured"
        return operator(*args, **kwargs or {})


class NoConversions(TorchFunctionMode):
    """Fails on the ways out of a tensor that pass no operator."""

    def __torch_function__(self, function, types, args=(), kwargs=None):
        assert function.__name__ not in ("tolist", "numpy", "cpu", "__array__"), function
        return function(*args, **kwargs or {})


@contextmanager
def steps_must_stay_on_the_device():
    """Fails unless steps are taken, all on batches of one shape, and none reads a value."""
    compute, shapes = TrainStep.__call__, defaultdict(list)

    def watching(step, batch):
        shapes[step].append({name: tensor.shape for name, tensor in batch.items()})
        if len(shapes[step]) == 1:  # Lazily made state comes from the host, before capture.
            return compute(step, batch)
        with NoValuesRead(), NoConversions():
            return compute(step, batch)

    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(TrainStep, "__call__", watching)
        yield
    assert any(len(seen) > 1 for seen in shapes.values())
    assert all(seen == seen[:1] * len(seen) for seen in shapes.values())
