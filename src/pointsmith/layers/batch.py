"""The one input of every network."""

from collections.abc import Callable
from dataclasses import dataclass, field, fields, is_dataclass, replace
from typing import Any, Self

import torch
from torch import Tensor

from pointsmith.ops.dispatch import checked_ptr, require


@dataclass(frozen=True, eq=False)
class PointBatch:
    """Clouds packed row-wise: cloud b is rows `ptr[b]` to `ptr[b + 1]`. Without `ptr`, it is one cloud."""

    pos: Tensor
    """(N, 3) float32 positions, about a local origin."""
    x: Tensor
    """(N, C) features."""
    ptr: Tensor = None  # type: ignore[assignment]
    grid: Tensor | None = None
    """(N, 3) non-negative integer cells, for callers who have voxelised already."""
    category: Tensor | None = None
    """(B,) each shape's category, for part segmentation."""
    normal: Tensor | None = None
    plan: Any = field(default=None, repr=False)
    """What a network's `plan` worked out from the geometry."""

    def __post_init__(self) -> None:
        for name in ("pos", "x", "ptr", "grid", "category", "normal"):
            if (value := getattr(self, name)) is not None and not isinstance(value, Tensor):
                object.__setattr__(self, name, torch.tensor(value))
        count = len(self.pos)
        for name in ("pos", "grid", "normal"):
            value = getattr(self, name)
            require(value is None or value.shape == (count, 3), f"{name} must have shape ({count}, 3).")
        require(self.x.ndim == 2 and len(self.x) == count, f"x must have shape ({count}, C).")
        require(self.grid is None or not self.grid.is_floating_point(), "grid must hold integers.")
        if self.plan is None or self.ptr is None:  # planning has checked it, and checking again would wait for a GPU
            object.__setattr__(self, "ptr", checked_ptr(self.ptr, self.pos))

    def to(self, device: torch.device | str, non_blocking: bool = False) -> Self:
        """The batch and its plan on another device."""
        return _map_tensors(self, lambda tensor: tensor.to(device, non_blocking=non_blocking))

    def pin_memory(self) -> Self:
        return _map_tensors(self, Tensor.pin_memory)

    def share_memory(self) -> Self:
        """The batch in one block of shared memory. Each block costs a loader a round trip, and a plan has dozens."""
        sizes: list[int] = []

        def note(tensor: Tensor) -> Tensor:
            sizes.append(-(-tensor.nbytes // 64) * 64)
            return tensor

        _map_tensors(self, note)
        block = torch.empty(0, dtype=torch.uint8).set_(torch.UntypedStorage._new_shared(max(1, sum(sizes))))
        places = iter(block[: sum(sizes)].split(sizes))
        return _map_tensors(self, lambda t: next(places)[: t.nbytes].view(t.dtype).view(t.shape).copy_(t))


def _map_tensors(batch: Any, function: Callable[[Tensor], Tensor]) -> Any:
    done: dict[int, Tensor] = {}  # a tensor that stands in two places stays one tensor

    def visit(value: Any) -> Any:
        if isinstance(value, Tensor):
            return done[id(value)] if id(value) in done else done.setdefault(id(value), function(value))
        if isinstance(value, tuple):
            return tuple(map(visit, value))
        if is_dataclass(value) and not isinstance(value, type):
            return replace(value, **{f.name: visit(getattr(value, f.name)) for f in fields(value)})
        return value

    return visit(batch)
