"""The device as Python code sees it: where tensors say they are, moves, and what may not meet."""

import torch
from torch import Tensor
from torch.overrides import TorchFunctionMode

from tests.simulator.tags import on_device, tag, tag_new, tensors_in

CPU = torch.device("cpu")
# These look at tensors, or at their autograd graph, and compute nothing.
BOOKKEEPING = {"__set__", "_parse_to", "device", "_has_compatible_shallow_copy_type", "untyped_storage", "backward"}
COPIES = {"copy_", "_foreach_copy_", "__setitem__"}
TAKE_HOST_DATA = {"tensor", "as_tensor", "new_tensor"}


class Placement(TorchFunctionMode):
    def __init__(self, gpu, kernels):
        super().__init__()
        self._gpu, self._kernels = gpu, kernels

    def __torch_function__(self, function, types, args=(), kwargs=None):
        name, kwargs = getattr(function, "__name__", ""), kwargs or {}
        if name == "__get__":
            return self._attribute(function, args[0])
        if name in BOOKKEEPING:
            return function(*args, **kwargs)
        if name == "pin_memory":
            return args[0]
        if name in ("to", "cpu", "cuda", "type_as"):
            return self._moved(name, args[0], args[1:], kwargs)
        return self._called(function, name, args, kwargs)

    def _attribute(self, getter, tensor):
        device = self._gpu.device
        answers = {"device": device, "is_cpu": False, f"is_{device.type}": True}
        name = getattr(getter.__self__, "__name__", "")
        return answers[name] if name in answers and on_device(tensor) else getter(tensor)

    def _is_there(self, place):
        return on_device(place) if isinstance(place, Tensor) else torch.device(place).type == self._gpu.device.type

    def _moved(self, name, tensor, args, kwargs):
        named = [name] if name in ("cpu", "cuda") else []
        places = [own for own in (*named, *args, kwargs.get("device")) if isinstance(own, str | torch.device | Tensor)]
        there = self._is_there(places[0]) if places else on_device(tensor)
        args = [CPU if isinstance(own, str | torch.device) else own for own in args]
        kwargs = {key: value for key, value in kwargs.items() if key != "device"}
        result = tensor.to(*args, **kwargs)
        if there != on_device(tensor):
            self._gpu.transfer("upload" if there else "read")
            result = tag(result.clone() if result is tensor else result, there)
        return result

    def _called(self, function, name, args, kwargs):
        inputs = [args[0]] if name == "__deepcopy__" else tensors_in([args, kwargs])
        there = [on_device(tensor) for tensor in inputs]
        wanted = kwargs.get("device")
        results_there = any(there) if wanted is None else self._is_there(wanted)
        if any(there):
            self._check(name, inputs, there)
        if results_there and name in TAKE_HOST_DATA and not (isinstance(args[-1], Tensor) and there[-1]):
            self._gpu.transfer("upload")
        with self._kernels.placing(results_there and wanted is not None):
            result = function(*args, **kwargs if wanted is None else kwargs | {"device": CPU})
        if results_there:
            tag_new(result, inputs)
        elif any(there):
            tag(result, False)
        return result

    def _check(self, name, inputs, there):
        if name in ("numpy", "__array__"):
            raise TypeError(f"can't convert {self._gpu.device} device type tensor to numpy")
        if name == "tolist":
            self._gpu.transfer("read")
        # A tensor of no dimensions may stay on the host, and so may the indices into one on the device.
        if any(tensor.ndim and not own for tensor, own in zip(inputs, there, strict=True)):
            if name not in COPIES and not (name == "__getitem__" and there[0]):
                raise RuntimeError(f"Expected all tensors to be on the same device in {name}")
            self._gpu.transfer("upload" if there[0] else "read")
