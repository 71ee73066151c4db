"""DeepGCN.

Li et al., "DeepGCNs: Can GCNs Go as Deep as CNNs?", ICCV 2019. What lets image networks be deep serves graphs too:
residual connections, and neighbourhoods that are dilated further in each layer.
"""

from collections.abc import Sequence
from functools import partial
from itertools import pairwise
from typing import Literal

import torch
from torch import Tensor, nn

from pointsmith import ops
from pointsmith.layers.batch import PointBatch
from pointsmith.layers.dense import Linear
from pointsmith.layers.fusion import stock
from pointsmith.layers.heads import SHAPENET_CATEGORIES, categories
from pointsmith.layers.norm_last import NormLast
from pointsmith.layers.scales import Neighbours, PointPlanner, Scale, Search
from pointsmith.networks.base import Network, Traits
from pointsmith.networks.registry import register
from pointsmith.ops.dispatch import require

_layer = partial(NormLast, activation=torch.relu)


class Dilation(nn.Module):
    """Every d-th of the k * d nearest or, with probability `p` in training, any k of them.

    Where a cloud has too few points, the nearest stands in.
    """

    def __init__(self, k: int, d: int, p: float) -> None:
        super().__init__()
        self.k, self.d, self.p = k, d, p

    def forward(self, near: Neighbours) -> Tensor:
        if self.training and self.p and torch.rand(()) < self.p:
            index = near.index[:, torch.randperm(self.k * self.d, device=near.index.device)[: self.k]]
        else:
            index = near.index[:, : self.k * self.d : self.d].contiguous()
        return index if near.complete else torch.where(index < 0, near.index[:, :1], index)


class EdgeConvolution(nn.Module):
    """The maximum over j of layer([x_i, x_j - x_i])."""

    def __init__(self, in_channels: int, channels: int) -> None:
        super().__init__()
        self.layer = _layer(2 * in_channels, channels)

    def forward(self, x: Tensor, index: Tensor) -> Tensor:
        linear, norm, k = self.layer.linear, self.layer.norm, index.shape[1]
        if not stock(self.layer, linear, norm):
            return ops.pool(self.layer(torch.cat([x.repeat_interleave(k, 0), ops.gather(x, index, own=-x)], 1)), k)
        centre, offset = linear.weight.chunk(2, 1)
        own = ops.linear(x, centre - offset, linear.bias)
        if norm.measures(index.numel()):
            return ops.pool(norm(ops.gather(ops.linear(x, offset), index, own=own, activation=ops.RELU)), k)
        # The largest result comes from the largest input or, where the norm's scale is negative, from the least.
        sign = torch.where(norm.weight < 0, -1, 1).to(offset.dtype)
        return norm(torch.addcmul(own, ops.gather_reduce(ops.linear(x, offset * sign[:, None]), index), sign).relu_())


class MaxRelative(nn.Module):
    """layer([x_i, the maximum over j of x_j - x_i])"""

    def __init__(self, in_channels: int, channels: int) -> None:
        super().__init__()
        self.layer = _layer(2 * in_channels, channels)

    def forward(self, x: Tensor, index: Tensor) -> Tensor:
        return self.layer(torch.cat([x, ops.gather_reduce(x, index) - x], 1))


class DeepGcn(Network):
    """It reads [pos, x]. The defaults are the paper's for S3DIS. A classifier pools by maximum and by mean.

    Args:
        depth: The graph convolutions. All but the first are residual, and the b-th of those is dilated by b.
        dynamic: Whether residual layers search among their own features, or among the positions as the first does.
        stochastic: How often a layer takes random neighbours in training.
        embedding: The width that is pooled over the cloud.
    """

    def __init__(
        self,
        *,
        in_channels: int,
        num_classes: int,
        task: str = "segmentation",
        num_categories: int = SHAPENET_CATEGORIES,
        k: int = 16,
        depth: int = 28,
        channels: int = 64,
        convolution: Literal["edge", "max-relative"] = "edge",
        dynamic: bool = True,
        stochastic: float = 0.2,
        embedding: int = 1024,
        neck: Sequence[int] = (512, 256),
        dropout: float = 0.3,
    ) -> None:
        super().__init__()
        require(convolution in ("edge", "max-relative"), f"convolution is edge or max-relative, not {convolution!r}.")
        require(k > 0 and depth > 0 and neck, "give at least one neighbour, one layer, and one width for the neck.")
        self.classifies, self.dynamic = task == "classification", dynamic
        self.num_categories = num_categories if task == "part-segmentation" else 0
        self.k, dilations = k, [1, *range(1, depth)]
        self.planner = PointPlanner((Scale(k=k if dynamic else k * dilations[-1]),), sort=True)

        kind = EdgeConvolution if convolution == "edge" else MaxRelative
        self.dilations = nn.ModuleList(Dilation(k, d, stochastic) for d in dilations)
        self.convolutions = nn.ModuleList(kind(channels if b else 3 + in_channels, channels) for b in range(depth))
        self.embedding = _layer(depth * channels, embedding)
        # The first layer on [g, h] is in two parts, so that g's is computed once for each cloud.
        self.cloud = None if self.classifies else Linear(embedding + self.num_categories, neck[0], bias=False)
        self.join = _layer(2 * embedding if self.classifies else depth * channels, neck[0])
        self.neck = nn.Sequential(*(_layer(*widths) for widths in pairwise(neck)), nn.Dropout(dropout))
        self.head = Linear(neck[-1], num_classes)

    def forward_features(self, batch: PointBatch) -> Tensor:
        plan = self.plan(batch).plan
        (level,) = plan.levels
        x, outputs = torch.cat([level.pos.to(self.dtype), batch.x.to(self.dtype).index_select(0, plan.order)], 1), []
        for b, (dilation, convolution) in enumerate(zip(self.dilations, self.convolutions, strict=True)):
            near = level.search(Search(self.k * b), features=x) if b and self.dynamic else level.near
            change = convolution(x, dilation(near))
            outputs.append(x := x + change if b else change)
        h = torch.cat(outputs, 1)

        embedded = self.embedding(h)
        g = ops.pool(embedded, level.clouds)
        if self.cloud is None:
            return self.neck(self.join(torch.cat([g, ops.pool(embedded, level.clouds, "mean")], 1)))
        del embedded
        if self.num_categories:
            g = torch.cat([g, categories(batch, self.num_categories, g)], 1)
        x = self.join(h, ops.unpool(self.cloud(g), level.clouds))
        return self.neck(ops.permute(x, plan.inverse, plan.order))


register(
    "deepgcn-small",
    DeepGcn,
    Traits(reads_positions=True, block=2048, optimiser="muon", learning_rate=1.2e-2),
    k=8,
    depth=7,
    channels=48,
    convolution="max-relative",
    dynamic=False,
    stochastic=0.0,
    embedding=64,
    neck=(64, 64),
    dropout=0.0,
)
register("deepgcn-base", DeepGcn, Traits(reads_positions=True, block=4096, learning_rate=1e-3), default=True)
