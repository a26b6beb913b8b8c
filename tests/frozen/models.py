"""Stored models without their bulk: real metadata, names and shapes, and weights that follow from a formula."""

import math
import zlib

import numpy as np
from safetensors.numpy import save_file

import treadle


def scattered(name, shape):
    """Values from -1 to 1. A hash, because NumPy's generators may change between its versions."""
    hashed = (np.arange(math.prod(shape), dtype=np.uint64) + zlib.crc32(name.encode())) * 2654435761 % 2**32
    return (hashed * hashed % 65521 / 32760 - 1).reshape(shape)


def tensor(name, kind, shape):
    values = scattered(name, shape)
    if len(shape) > 1:
        values *= math.sqrt(3 / math.prod(shape[1:]))
    else:
        values = values / 4 + name.endswith(("weight", "running_var"))
    return np.asarray(values, kind) if kind.startswith("float") else np.zeros(shape, kind)


def numbers_in(value):
    if isinstance(value, dict | list | tuple):
        return [
            number for part in (value.values() if isinstance(value, dict) else value) for number in numbers_in(part)
        ]
    return [value] if isinstance(value, float) else []


def predicted(entry, path):
    """Write the model that `entry` outlines, and give the first and last numbers of its prediction."""
    save_file({name: tensor(name, *form) for name, form in entry["tensors"].items()}, path, entry["metadata"])
    frames = (127 + 127 * scattered("frames", (entry["frames"], 64, 64, 3))).astype(np.uint8)
    (prediction,) = treadle.load(path, device="cpu").predict(list(frames), **entry["options"])
    numbers = numbers_in(prediction.plain())
    return numbers[:4] + numbers[-4:]
