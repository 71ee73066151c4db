"""Per-point layers."""

import torch
from torch import Tensor, nn
from torch.nn import functional as F

from pointsmith import ops


class Linear(nn.Linear):
    def forward(self, input: Tensor) -> Tensor:
        return ops.linear(input, self.weight, self.bias)


class LayerNorm(nn.LayerNorm):
    @property
    def operands(self) -> ops.Norm:
        return ops.Norm(self.weight, self.bias, self.eps)


class BatchNorm(nn.BatchNorm1d):
    """Batch norm that takes its running statistics for a single row, which has none of its own."""

    running_mean: Tensor
    running_var: Tensor

    def __init__(self, channels: int, eps: float = 1e-3, momentum: float = 0.01) -> None:
        super().__init__(channels, eps, momentum)

    def forward(self, input: Tensor) -> Tensor:
        if len(input) > 1:
            return super().forward(input)
        return F.batch_norm(input, self.running_mean, self.running_var, self.weight, self.bias, eps=self.eps)

    def folded(self) -> tuple[Tensor, Tensor]:
        """The scale and shift that it applies in eval mode, for folding into the layer before."""
        scale = self.weight * torch.rsqrt(self.running_var + self.eps)
        return scale, self.bias - self.running_mean * scale


class Dense(nn.Module):
    """Linear, batch norm, GELU."""

    def __init__(self, in_channels: int, out_channels: int) -> None:
        super().__init__()
        self.linear = Linear(in_channels, out_channels)
        self.norm = BatchNorm(out_channels)

    def forward(self, x: Tensor) -> Tensor:
        if self.norm.training:
            return F.gelu(self.norm(self.linear(x)))
        scale, shift = self.norm.folded()
        return ops.linear(x, self.linear.weight * scale[:, None], self.linear.bias * scale + shift, gelu=True)


class Residual(nn.Module):
    """A branch that is added to its input. In training, stochastic depth drops it point by point."""

    def __init__(self, drop_path: float) -> None:
        super().__init__()
        self.drop_path = drop_path

    def branch(self, x: Tensor, *geometry: object, residual: bool) -> Tensor:
        """The branch, with `x` added if `residual`: a kernel can do that on the way."""
        raise NotImplementedError

    def forward(self, x: Tensor, *geometry: object) -> Tensor:
        if not (self.training and self.drop_path):
            return self.branch(x, *geometry, residual=True)
        kept = F.dropout(x.new_ones(len(x), 1), self.drop_path)
        return torch.addcmul(x, self.branch(x, *geometry, residual=False), kept)


class Mlp(Residual):
    """x + fc2(GELU(fc1(LN(x))))"""

    def __init__(self, channels: int, ratio: float, drop_path: float) -> None:
        super().__init__(drop_path)
        self.norm = LayerNorm(channels)
        self.fc1 = Linear(channels, int(channels * ratio))
        self.fc2 = Linear(int(channels * ratio), channels)

    def branch(self, x: Tensor, *geometry: object, residual: bool) -> Tensor:
        layers = (self.fc1.weight, self.fc1.bias, self.fc2.weight, self.fc2.bias)
        return ops.mlp(x, *layers, norm=self.norm.operands, residual=x if residual else None)
