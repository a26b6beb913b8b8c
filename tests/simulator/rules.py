"""The operators that a real device refuses or gets wrong, in any release of torch or macOS that Treadle supports."""

import threading
from functools import cache
from importlib.resources import files

import torch
import yaml

# From the documentation of torch.use_deterministic_algorithms. Bilinear interpolation is not among them, because
# F.interpolate goes another way in that mode.
NOT_DETERMINISTIC = {
    *("avg_pool3d_backward", "_adaptive_avg_pool2d_backward", "_adaptive_avg_pool3d_backward"),
    *("max_pool3d_with_indices_backward", "adaptive_max_pool2d_backward", "max_unpool2d", "max_unpool3d"),
    *("fractional_max_pool2d_backward", "fractional_max_pool3d_backward", "upsample_linear1d_backward"),
    *("reflection_pad1d_backward", "reflection_pad2d_backward", "reflection_pad3d_backward"),
    *("grid_sampler_2d_backward", "grid_sampler_3d_backward", "nll_loss2d_forward", "_ctc_loss_backward", "histc"),
    *("upsample_bicubic2d_backward", "_upsample_bicubic2d_aa_backward", "_upsample_bilinear2d_aa_backward"),
}
# The installed torch lists its own MPS kernels. Earlier releases lack these too.
LATE_ON_MPS = {
    *("grid_sampler_2d_backward", "grid_sampler_3d_backward"),
    *("_upsample_bicubic2d_aa_backward", "_upsample_bilinear2d_aa_backward"),
}
# Where the table has no such kernel, torch.backends.mps registers one from Python.
REGISTERED_ON_MPS = {"native_group_norm_backward"}
# The CPU's own forms of operators that every device has in some form.
CPU_FORMS = ("_scaled_dot_product_flash_attention_for_cpu", "mkldnn_", "_native_multi_head_attention")
# See issues 175189 and 175190 of pytorch/pytorch.
CHANNELS_FIRST_ON_MPS = {
    *("native_batch_norm_backward", "avg_pool2d_backward", "_adaptive_avg_pool2d_backward"),
    "max_pool2d_with_indices_backward",
}


class SilentFaultError(AssertionError):
    """A real device would raise nothing here, and give wrong numbers."""


def needs_values(operator, args):
    """Whether the host must wait for a tensor's values, to get the result or its shape."""
    if operator is torch.ops.aten.index.Tensor:  # Only a mask makes its shape depend on values.
        return any(index is not None and index.dtype == torch.bool for index in args[1])
    return torch.Tag.data_dependent_output in operator.tags or torch.Tag.dynamic_output_shape in operator.tags


def check(gpu, operator, args, inputs):
    name = operator.overloadpacket.__name__
    check_thread(gpu)
    if gpu.device.type == "mps":
        _check_mps(operator, name, args, inputs)
    elif name in NOT_DETERMINISTIC and torch.are_deterministic_algorithms_enabled():
        raise RuntimeError(f"{name}_cuda does not have a deterministic implementation")
    elif gpu.version < (2, 14) and name == "avg_pool2d_backward" and any(args[4]) and _channels_last(args[1]):
        raise SilentFaultError("avg_pool2d's backward pass ignores padding in channels-last (pytorch/pytorch 188344)")


def check_thread(gpu):
    if gpu.device.type == "mps" and threading.current_thread() is not threading.main_thread():
        raise SilentFaultError("A second thread used MPS, which can end the process (pytorch/pytorch 197805)")


def _check_mps(operator, name, args, inputs):
    if any(tensor.dtype == torch.float64 and tensor.ndim for tensor in inputs):
        raise TypeError(f"The MPS framework doesn't support float64, which {name} was given")
    if operator.namespace == "aten" and not name.startswith(CPU_FORMS) and not _is_on_mps(operator, name):
        raise NotImplementedError(f"The operator '{operator}' is not currently implemented for the MPS device")
    if name.startswith("scatter_reduce") and args[0].dtype == torch.int64:
        raise RuntimeError("scatter_reduce is not supported for torch.int64 before macOS 15")
    if name == "_adaptive_avg_pool2d" and any(
        a % b and b % a for a, b in zip(args[0].shape[-2:], args[1], strict=True)
    ):
        raise RuntimeError("Adaptive pool MPS: input sizes must be divisible by output sizes")
    if name in CHANNELS_FIRST_ON_MPS and not args[1].is_contiguous():
        raise SilentFaultError(f"{name} goes wrong on MPS unless its input is contiguous")


def _channels_last(maps):
    return not maps.is_contiguous() and maps.stride(1) == 1


def _is_on_mps(operator, name):
    return name not in LATE_ON_MPS and operator.name().removeprefix("aten::") not in _missing_on_mps()


@cache
def _missing_on_mps():
    """By the table from which torch was built."""
    text = (files("torchgen") / "packaged/ATen/native/native_functions.yaml").read_text()
    entries = {entry["func"].partition("(")[0]: entry for entry in yaml.load(text, yaml.CSafeLoader)}

    def backends(entry):
        delegate = entries.get(entry.get("structured_delegate"), {})
        keys = ", ".join([*entry.get("dispatch", ()), *delegate.get("dispatch", ())])
        return keys.split(", ") if keys else ["Composite"]

    return {
        name
        for name, entry in entries.items()
        if not any(key == "MPS" or key.startswith("Composite") for key in backends(entry))
    } - REGISTERED_ON_MPS
