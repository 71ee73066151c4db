"""Parametric continuous convolution.

Wang et al., "Deep Parametric Continuous Convolutional Neural Networks", CVPR 2018. A small MLP of the offset is the
kernel, and every layer works on all the points. It has not been checked against the authors' code.
"""

from collections.abc import Sequence
from itertools import pairwise

import torch
from torch import Tensor, nn
from torch.nn import functional as F

from pointsmith import ops
from pointsmith.layers.batch import PointBatch
from pointsmith.layers.dense import BatchNorm, Linear
from pointsmith.layers.fusion import in_blocks
from pointsmith.layers.heads import SHAPENET_CATEGORIES, categories
from pointsmith.layers.scales import PointPlanner, Scale
from pointsmith.networks.base import Network, Traits
from pointsmith.networks.registry import register
from pointsmith.ops import RELU
from pointsmith.ops.dispatch import require


class ContinuousConv(nn.Module):
    """y_i[o] = sum over k neighbours j of g(p_i - p_j)[o] (x_j W)[o] / k, where g is linear, ReLU, linear.

    g's last layer moves outside the sum and joins W, so an edge costs only the hidden units.
    """

    def __init__(self, in_channels: int, channels: int, hidden: int) -> None:
        super().__init__()
        self.hidden, self.kernel = nn.Linear(3, hidden), nn.Linear(hidden, channels)
        self.mix = nn.Linear(in_channels, channels, bias=False)

    def forward(self, x: Tensor, index: Tensor, offsets: Tensor) -> Tensor:
        """`offsets` is (N, k, 3)."""
        # One more hidden unit, which is always 1, carries the last bias.
        hidden = F.pad(self.hidden.weight, (0, 0, 0, 1)), F.pad(self.hidden.bias, (0, 1), value=1)
        kernel = torch.column_stack([self.kernel.weight, self.kernel.bias]) / index.shape[1]
        weight = (kernel[:, :, None] * self.mix.weight[:, None]).flatten(1)

        def convolve(rows: slice) -> Tensor:
            units = ops.linear(offsets[rows].flatten(0, 1), *hidden, activation=RELU)
            return ops.linear(ops.outer_sum(x, index[rows], units.unflatten(0, index[rows].shape)), weight)

        return in_blocks(self, convolve, x, len(x), kernel.shape[1] * (index.shape[1] + x.shape[1]))


class Block(nn.Module):
    """ReLU(x + BN(conv(x))), with a linear layer on the shortcut where the width changes."""

    def __init__(self, in_channels: int, channels: int, hidden: int) -> None:
        super().__init__()
        self.conv, self.norm = ContinuousConv(in_channels, channels, hidden), BatchNorm(channels)
        self.shortcut = nn.Identity() if in_channels == channels else Linear(in_channels, channels, bias=False)

    def forward(self, x: Tensor, index: Tensor, offsets: Tensor) -> Tensor:
        return F.relu(self.shortcut(x) + self.norm(self.conv(x, index, offsets)), True)


class Pcnn(Network):
    """The head reads [a point's feature, its cloud's maximum], or for a shape that maximum alone.

    Args:
        grid_size: The spacing of the points, and the unit of the offsets.
        channels: Each layer's width.
        hidden: The hidden units of each kernel. One under a multiple of 8 is fastest.
    """

    def __init__(
        self,
        *,
        in_channels: int,
        num_classes: int,
        task: str = "segmentation",
        num_categories: int = SHAPENET_CATEGORIES,
        grid_size: float = 0.05,
        channels: Sequence[int] = (32, 32, 32, 32, 32, 32, 32, 128),
        k: int = 16,
        hidden: int = 15,
    ) -> None:
        super().__init__()
        require(channels and min(grid_size, k, hidden) > 0, "give channels, and a positive grid_size, k and hidden.")
        self.classifies, self.grid_size = task == "classification", grid_size
        self.num_categories = num_categories if task == "part-segmentation" else 0
        self.planner = PointPlanner((Scale(k=k),))
        self.blocks = nn.ModuleList(Block(*widths, hidden) for widths in pairwise([in_channels, *channels]))
        self.head = Linear(channels[-1] * (1 if self.classifies else 2) + self.num_categories, num_classes)

    def forward_features(self, batch: PointBatch) -> Tensor:
        (level,) = self.plan(batch).plan.levels
        x, index = batch.x.to(self.dtype), level.near.index
        offsets = (level.near.offsets() / -self.grid_size).to(self.dtype).unflatten(0, index.shape)
        for block in self.blocks:
            x = block(x, index, offsets)
        whole = ops.pool(x, level.clouds)
        if self.num_categories:
            whole = torch.cat([whole, categories(batch, self.num_categories, whole)], 1)
        return whole if self.classifies else torch.cat([x, ops.unpool(whole, level.clouds)], 1)


register(
    "pcnn-small",
    Pcnn,
    Traits(block=2048, optimiser="muon", learning_rate=2e-2),
    channels=(32, 32, 32, 32, 64),
    hidden=7,
)
register("pcnn-base", Pcnn, Traits(block=4096), default=True)
