"""Choosing a device and its fastest arithmetic, and explaining the errors on it that are the user's to fix."""

import os
import platform
import re
import subprocess
import sys
from collections.abc import Iterator
from contextlib import contextmanager, nullcontext
from functools import cache
from typing import Literal

import torch

from treadle.environment import environment_defaults
from treadle.errors import UserError
from treadle.messages import log

Precision = Literal["bf16", "fp16", "fp32"]

TRAINING_REMEDY = "Lower --batch-size, or keep it and raise --accumulate; a smaller --size helps too."
INFERENCE_REMEDY = "Lower --eval-batch-size."


def choose_device(name: str = "auto") -> torch.device:
    """Return the device called `name`. Processes on one machine take a GPU each."""
    has_mps = torch.backends.mps.is_available()
    if name == "auto":
        alone = int(os.environ.get("WORLD_SIZE", 1)) == 1
        has_cuda = torch.cuda.is_available() and not _missing_kernels(int(os.environ.get("LOCAL_RANK", 0)))
        name = "cuda" if has_cuda else "mps" if has_mps and alone else "cpu"
        if name == "cpu":
            _warn_of_unused_gpu()
    if name == "cpu" or (name == "mps" and has_mps):
        return torch.device(name)
    if not (match := re.fullmatch(r"cuda(?::(\d+))?", name)):
        raise UserError(f"--device {name} is not available. Choose auto, cpu, cuda, cuda:N, or mps on a Mac.")
    index = int(match[1] or 0) + int(os.environ.get("LOCAL_RANK", 0))
    if not torch.cuda.is_available() and (problem := unused_gpu()):
        raise UserError(f"--device {name} is not available. {problem}")
    if index >= torch.cuda.device_count():
        raise UserError(
            f"--device {name} needs GPU {index}, and this machine has {torch.cuda.device_count()} GPUs. "
            "Use --device cpu, or fewer --processes."
        )
    if problem := _missing_kernels(index):
        raise UserError(f"--device {name} is not available. {problem}")
    torch.cuda.set_device(index)
    return torch.device("cuda", index)


def unused_gpu() -> str:
    """Say why torch cannot use this machine's NVIDIA GPU, and the remedy. Nothing if it can, or there is none."""
    hidden = os.environ.get("CUDA_VISIBLE_DEVICES") in ("", "-1")
    if torch.cuda.is_available():
        return _missing_kernels(0)
    if hidden or not (gpus := nvidia_gpus()):
        return ""
    reason = f"cannot start CUDA {torch.version.cuda} on its driver" if torch.version.cuda else "is built for CPUs only"
    return (
        f"This machine has a GPU ({gpus[0]}), but torch {torch.__version__} {reason}. Uninstall torch and "
        "torchvision, and install a CUDA build that suits the driver from https://pytorch.org/get-started/locally."
    )


def _missing_kernels(index: int) -> str:
    """Say that torch's build has no kernels for a GPU, if so.

    Machine code serves later cards of its generation, and PTX is compiled for any later card.
    """
    builds = [found for name in torch.cuda.get_arch_list() if (found := re.match(r"(sm|compute)_(\d+)(\d)", name))]
    if not builds or index >= torch.cuda.device_count():
        return ""
    gpu = torch.cuda.get_device_properties(index)
    for kind, major, minor in ((found[1], int(found[2]), int(found[3])) for found in builds):
        if (major, minor) <= (gpu.major, gpu.minor) and (kind == "compute" or major == gpu.major):
            return ""
    return (
        f"torch {torch.__version__} has no kernels for the {gpu.name} (sm_{gpu.major}{gpu.minor}). Install a build "
        "that has from https://pytorch.org/get-started/locally: for an older card, one for CUDA 12.6."
    )


@contextmanager
def without_spilling(device: torch.device) -> Iterator[None]:
    """Have torch run out of memory when a GPU is full. Windows' driver, in WSL too, would go on slowly in RAM."""
    if device.type != "cuda" or not (sys.platform == "win32" or "microsoft" in platform.release().casefold()):
        yield
        return
    before, (free, total) = torch.cuda.get_per_process_memory_fraction(device), torch.cuda.mem_get_info(device)
    torch.cuda.set_per_process_memory_fraction(min(before, (free + torch.cuda.memory_reserved(device)) / total), device)
    try:
        yield
    finally:
        torch.cuda.set_per_process_memory_fraction(before, device)


def nvidia_gpus() -> list[str]:
    """List the NVIDIA GPUs. Each one's name and driver as the driver tells them, whatever torch was built for."""
    query = ["nvidia-smi", "--query-gpu=name,driver_version", "--format=csv,noheader"]
    try:
        listed = subprocess.run(query, capture_output=True, text=True, check=True, timeout=10).stdout
    except (OSError, ValueError, subprocess.SubprocessError):
        return []
    return [line.strip().replace(", ", ", driver ") for line in listed.strip().splitlines()]


@cache
def _warn_of_unused_gpu() -> None:
    if problem := unused_gpu():
        log.warning(f"Running on the CPU. {problem}")


def in_fastest_layout(tensor: torch.Tensor) -> torch.Tensor:
    """Lay out maps and kernels as channels-last, except on MPS, whose backward passes go wrong with that."""
    layouts = {} if tensor.device.type == "mps" else {4: torch.channels_last, 5: torch.channels_last_3d}
    return tensor.contiguous(memory_format=layouts.get(tensor.ndim, torch.contiguous_format))


def fastest_precision(device: torch.device) -> Precision:
    if device.type == "cuda":
        return "bf16" if torch.cuda.is_bf16_supported(including_emulation=False) else "fp16"
    if device.type == "cpu":
        has = torch.cpu.get_capabilities().get
        # AVX-512 BF16 beats fp32 on AMD's cores, which alone have SSE4a. Intel's need AMX to do so.
        return "bf16" if has("amx_bf16") or (has("avx512_bf16") and has("sse4a")) else "fp32"
    return "fp16"


def autocast(device: torch.device, precision: Precision) -> torch.autocast:
    dtype = torch.float16 if precision == "fp16" else torch.bfloat16
    kind = "cpu" if precision == "fp32" else device.type
    # A captured graph must not keep casts of weights that the optimiser then changes.
    return torch.autocast(kind, dtype, enabled=precision != "fp32", cache_enabled=False)


@contextmanager
def kernels(deterministic: bool) -> Iterator[None]:
    """Select reproducible kernels, or else the fastest ones, and put torch's settings back afterwards."""
    before = torch.are_deterministic_algorithms_enabled(), torch.backends.cudnn.benchmark
    if deterministic:
        torch.use_deterministic_algorithms(True)
    torch.backends.cudnn.benchmark = not deterministic
    try:
        with environment_defaults(CUBLAS_WORKSPACE_CONFIG=":4096:8") if deterministic else nullcontext():
            yield
    finally:
        if deterministic:
            torch.use_deterministic_algorithms(before[0])
        torch.backends.cudnn.benchmark = before[1]


def is_out_of_memory(error: BaseException) -> bool:
    """Say whether an error means that memory ran out.

    Only CUDA has an exception class for this; the other allocators raise a plain RuntimeError.
    """
    worded = isinstance(error, RuntimeError) and re.search("allocate memory|(out of|not enough) memory", str(error))
    return isinstance(error, MemoryError | torch.OutOfMemoryError) or bool(worded)


def at_least_fp32(tensor: torch.Tensor) -> torch.Tensor:
    """Return the tensor in fp32 at least, as losses and statistics need."""
    return tensor.to(torch.promote_types(tensor.dtype, torch.float32))


@contextmanager
def as_user_errors(memory_remedy: str) -> Iterator[None]:
    try:
        yield
    except (RuntimeError, MemoryError, ValueError) as error:
        if is_out_of_memory(error):
            raise UserError(f"Out of memory. {memory_remedy}") from error
        if "more than 1 value per channel" in str(error):
            raise UserError(
                "BatchNorm needs two samples in each part of a batch. Raise --batch-size, or lower --accumulate "
                "or --processes."
            ) from error
        if "deterministic implementation" in str(error):
            raise UserError(
                f"This network needs a GPU kernel that is not reproducible, {str(error).split()[0]}. Leave out "
                "--deterministic, or choose another --backbone."
            ) from error
        if str(error).startswith("DataLoader worker"):
            raise UserError(
                "A process that loads data was killed, most likely for want of memory. Lower --workers, or in Docker "
                "give more with `docker run --shm-size=8g`. The same command continues from the last checkpoint."
            ) from error
        raise
