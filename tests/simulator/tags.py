"""Which tensors are on the simulated device. The tag is the storage's, so views share it."""

from torch import Tensor


def tensors_in(value):
    if isinstance(value, Tensor):
        return [value]
    if isinstance(value, dict):
        value = list(value.values())
    return [tensor for item in value for tensor in tensors_in(item)] if isinstance(value, list | tuple) else []


def on_device(tensor):
    return getattr(tensor.untyped_storage(), "on_device", False)


def tag(tensor, there=True):
    tensor.untyped_storage().on_device = there
    return tensor


def tag_new(result, inputs):
    """Put the results on the device, except those that are inputs or views of them."""
    untagged = [tensor for tensor in tensors_in(result) if not on_device(tensor)]
    given = [tensor.untyped_storage() for tensor in inputs] if untagged else []
    for tensor in untagged:
        if not any(tensor.untyped_storage() is storage for storage in given):
            tag(tensor)
