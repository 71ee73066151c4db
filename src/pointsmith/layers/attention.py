"""Attention within patches."""

from typing import Any

import torch
from torch import Tensor, nn

from pointsmith import ops
from pointsmith.layers.dense import LayerNorm, Linear, Residual
from pointsmith.layers.plan import Level
from pointsmith.ops.dispatch import require


class RelativeBias(nn.Module):
    """A learned score for each axis's clamped offset between query and key."""

    def __init__(self, patch_size: int, heads: int) -> None:
        super().__init__()
        # The rounding of 1/3 matters: the authors' weights for patches of 128 reach 15, not 16.
        self.reach = int(2 * (4 * patch_size) ** (1 / 3))
        self.table = nn.Parameter(0.02 * torch.randn(3 * (2 * self.reach + 1), heads))

    def forward(self, grid: Tensor, patches: ops.Patches) -> Tensor:
        scores: Any = 0
        for cells, table in zip(grid[patches.members()].unbind(2), self.table.chunk(3), strict=True):
            offsets = (cells[:, :, None] - cells[:, None]).clamp(-self.reach, self.reach)
            scores = scores + table[offsets + self.reach]
        return scores.permute(0, 3, 1, 2)


class PatchAttention(Residual):
    """x + proj(attention(qkv(LN(x)))), within the patches of one of a level's curves."""

    def __init__(
        self,
        channels: int,
        heads: int,
        drop_path: float,
        *,
        qkv_bias: bool,
        scale: float | None,
        bias: RelativeBias | None,
    ) -> None:
        super().__init__(drop_path)
        require(channels % heads == 0, f"{channels} channels do not divide among {heads} heads.")
        self.heads, self.scale = heads, scale
        self.norm = LayerNorm(channels)
        self.qkv = Linear(channels, 3 * channels, qkv_bias)
        self.bias = bias
        self.proj = Linear(channels, channels)

    def branch(self, x: Tensor, level: Level, curve: int, *, residual: Tensor | None) -> Tensor:  # type: ignore[override]
        patches = level.patches[curve]
        qkv = ops.linear(x, self.qkv.weight, self.qkv.bias, norm=self.norm.operands).unflatten(
            1, (3, self.heads, -1)
        )
        bias = None if self.bias is None else self.bias(level.grid, patches).to(qkv.dtype)
        mixed = ops.patch_attention(qkv, patches, scale=self.scale, bias=bias).flatten(1)
        del qkv  # the largest tensor of a forward pass
        return ops.linear(mixed, self.proj.weight, self.proj.bias, residual=residual)
