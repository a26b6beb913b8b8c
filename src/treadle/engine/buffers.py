"""Undoing what a skipped step's forward pass wrote to BatchNorm's running statistics."""

import torch
from torch import Tensor, nn


class BufferGuard:
    """Copies a model's saved buffers as one flat tensor per type, which takes a few kernels in all."""

    def __init__(self, model: nn.Module) -> None:
        saved = model.state_dict().keys()
        groups: dict[torch.dtype, list[Tensor]] = {}
        for name, buffer in model.named_buffers():
            if name in saved:
                groups.setdefault(buffer.dtype, []).append(buffer)
        self._groups = list(groups.values())

    def tensors(self) -> list[Tensor]:
        return [buffer for group in self._groups for buffer in group]

    def snapshot(self) -> list[Tensor]:
        return [torch.cat([buffer.flatten() for buffer in group]) for group in self._groups]

    def restore(self, snapshot: list[Tensor]) -> None:
        for group, flat in zip(self._groups, snapshot, strict=True):
            pieces = flat.split([buffer.numel() for buffer in group])
            torch._foreach_copy_(group, [piece.view_as(b) for piece, b in zip(pieces, group, strict=True)])

    def restore_unless(self, keep: Tensor, snapshot: list[Tensor]) -> None:
        self.restore([torch.where(keep, new, old) for new, old in zip(self.snapshot(), snapshot, strict=True)])
