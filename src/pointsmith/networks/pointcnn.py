"""PointCNN.

Li et al., "PointCNN: Convolution on X-Transformed Points", NeurIPS 2018. A matrix X, learned from where a point's
neighbours lie, weighs and reorders their features so that an ordinary convolution can read them.
"""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import partial
from itertools import pairwise

import torch
from torch import Tensor, nn

from pointsmith import ops
from pointsmith.layers.batch import PointBatch
from pointsmith.layers.dense import BatchNorm, Linear
from pointsmith.layers.fusion import in_blocks
from pointsmith.layers.heads import SHAPENET_CATEGORIES, categories
from pointsmith.layers.norm_last import NormLast
from pointsmith.layers.scales import Neighbours, PointPlan, PointPlanner, Scale, Search
from pointsmith.networks.base import Network, Traits
from pointsmith.networks.registry import register
from pointsmith.ops.dispatch import require

Layer = tuple[int, int, int | None, int]
"""The paper's K, D, number of queries and C. With None, every point is a query."""
Link = tuple[int, int, int, int]
"""K, D, the level of the neighbours, and the level of the queries."""

_SHAPES: list[Layer] = [(8, 1, None, 48), (12, 2, 384, 96), (16, 2, 128, 192), (16, 3, 128, 384)]
_PARTS: list[Layer] = [(8, 1, None, 256), (12, 2, 768, 256), (16, 2, 384, 512), (16, 6, 128, 1024)]
_DECODER: list[Link] = [(16, 6, 3, 3), (16, 6, 3, 2), (12, 6, 2, 1), (8, 6, 1, 0), (8, 4, 0, 0)]
_dense = partial(NormLast, activation=ops.elu, bias=False)


@dataclass(frozen=True)
class LinkedPlan(PointPlan):
    graphs: tuple[Neighbours, ...] = ()


@dataclass(frozen=True)
class LinkedPlanner(PointPlanner):
    """For each link, every D-th of the K * D nearest. Where a cloud has too few points, the nearest stands in."""

    links: tuple[Link, ...] = ()

    def make(self, batch: PointBatch, source: tuple[Tensor | None, ...]) -> LinkedPlan:
        levels, graphs = super().make(batch, source).levels, []
        for k, dilation, points, queries in self.links:
            near = levels[points].search(Search(k * dilation), levels[queries])
            graphs.append(replace(near, index=near.index[:, ::dilation].contiguous()).filled())
        return LinkedPlan(self, source, levels, graphs=tuple(graphs))


def _depthwise(sums: int, k: int, channels: int) -> nn.Parameter:
    return nn.Parameter(torch.randn(sums, k, channels) / k**0.5)


class XConv(nn.Module):
    """A separable convolution on X [lifted offsets, features], where the K x K matrix X follows from the offsets."""

    def __init__(self, in_channels: int, channels: int, k: int, lifted: int, multiplier: int) -> None:
        super().__init__()
        self.lift = nn.Sequential(_dense(3, lifted), _dense(lifted, lifted))
        self.matrix = _dense(3 * k, k * k)
        self.first, self.first_norm = _depthwise(k, k, k), BatchNorm(k * k)
        self.second, self.second_norm = _depthwise(k, k, k), BatchNorm(k * k)
        self.depthwise = _depthwise(multiplier, k, lifted + in_channels)
        self.pointwise = _dense(multiplier * (lifted + in_channels), channels)
        # A random X scrambles the features, and no shortcut carries them past it. So it starts near the identity,
        # and the first sum starts with the nearest point.
        with torch.no_grad():
            self.second_norm.weight.fill_(0.1)
            self.second_norm.bias.copy_(torch.eye(k).flatten())
            self.depthwise.mul_(0.5)[0, 0] += 1

    def forward(self, x: Tensor, near: Neighbours) -> Tensor:
        count, k = near.index.shape

        def convolve(rows: slice) -> Tensor:
            offsets = near.offsets(rows).to(self.depthwise.dtype)
            parts = [(self.lift(offsets), None), (x, near.index[rows])][: 1 + bool(x.shape[1])]
            matrix = self.matrix(offsets.view(-1, 3 * k)).view(-1, k, k)
            # Column c of one matrix makes row c of the next. `outer_sum` takes X transposed.
            matrix = self.first_norm(ops.elu(ops.slot_conv(matrix, self.first).flatten(1))).view(-1, k, k).mT
            matrix = self.second_norm(ops.slot_conv(matrix, self.second).flatten(1)).view(-1, k, k)
            # Channels do not mix until the last step, so the two parts are joined only then.
            weights = self.depthwise.split([part.shape[1] for part, _ in parts], 2)
            sums = [
                ops.slot_conv(ops.outer_sum(part, index, matrix).unflatten(1, (k, -1)), weight)
                for (part, index), weight in zip(parts, weights, strict=True)
            ]
            return self.pointwise(torch.cat(sums, 2).flatten(1))

        return in_blocks(self, convolve, x, count, k * (k + self.depthwise.shape[2]))


class PointCnn(Network):
    """Arguments left as None are the paper's: for ModelNet40, or else for ShapeNetPart.

    Args:
        encoder: Its layers, each of which makes a level. Their queries are farthest points.
        stride: After the first layer, at most one point in so many is a query.
        decoder: Its links, from the last level to the first.
        global_position: Whether the last level is told where its points are. By default, in shapes and not in scenes.
    """

    def __init__(
        self,
        *,
        in_channels: int,
        num_classes: int,
        task: str = "segmentation",
        num_categories: int = SHAPENET_CATEGORIES,
        encoder: Sequence[Layer] | None = None,
        stride: int = 1,
        decoder: Sequence[Link] | None = None,
        global_position: bool | None = None,
        neck: Sequence[int] | None = None,
        dropout: float | None = None,
    ) -> None:
        super().__init__()
        self.classifies = task == "classification"
        self.num_categories = num_categories if task == "part-segmentation" else 0
        encoder = encoder or (_SHAPES if self.classifies else _PARTS)
        decoder = () if self.classifies else decoder or _DECODER
        self.targets = [target for *_, target in decoder]
        joined = [link[2] for link in decoder] == [len(encoder) - 1, *self.targets][:-1]
        require(
            self.classifies or (joined and self.targets[-1] == 0 and encoder[0][2] is None),
            "the decoder must lead from the encoder's last level to its first, which must keep every point.",
        )
        # The planner's level 0 is the input.
        scales = [Scale(count, stride if level else 1) for level, (_, _, count, _) in enumerate(encoder)]
        links = [(k, d, level, level + 1) for level, (k, d, _, _) in enumerate(encoder)]
        links += [(k, d, origin + 1, target + 1) for k, d, origin, target in decoder]
        self.planner = LinkedPlanner((Scale(), *scales), links=tuple(links))

        widths = [channels for *_, channels in encoder]
        half = widths[0] // 2
        self.stem = _dense(in_channels, half) if in_channels else nn.Identity()
        first = (half, half // 2) if in_channels else (0, half)
        self.encoder = nn.ModuleList([XConv(first[0], widths[0], encoder[0][0], first[1], 4)])
        for (k, *_), (finer, width) in zip(encoder[1:], pairwise(widths), strict=True):
            self.encoder.append(XConv(finer, width, k, finer // 4, -(-width // finer)))
        placed = widths[-1] // 4 * (task != "segmentation" if global_position is None else global_position)
        self.position = nn.Sequential(_dense(3, placed), _dense(placed, placed)) if placed else None

        skips = [*widths[:-1], placed + widths[-1]]
        self.decoder, self.fuse, width = nn.ModuleList(), nn.ModuleList(), skips[-1]
        for k, _, origin, target in decoder:
            self.decoder.append(XConv(width, widths[target], k, widths[origin] // 4, 1))
            self.fuse.append(_dense(widths[target] + skips[target], width := widths[target]))
        neck = neck or ((384, 192) if self.classifies else (256, 256))
        self.neck = nn.Sequential(*(_dense(*sizes) for sizes in pairwise([width + self.num_categories, *neck])))
        self.neck.append(nn.Dropout((0.8 if self.classifies else 0.5) if dropout is None else dropout))
        self.head = Linear(neck[-1], num_classes)

    def forward_features(self, batch: PointBatch) -> Tensor:
        plan = self.plan(batch).plan
        graphs, x, skips = iter(plan.graphs), self.stem(batch.x.to(self.dtype)), []
        for layer in self.encoder:
            skips.append(x := layer(x, next(graphs)))
        if self.position is not None:
            skips[-1] = x = torch.cat([self.position(plan.levels[-1].pos.to(self.dtype)), x], 1)
        if self.classifies:  # the head is linear, so this averages the queries' logits
            return ops.pool(self.neck(x), plan.levels[-1].clouds, "mean")

        for layer, fuse, target in zip(self.decoder, self.fuse, self.targets, strict=True):
            x = fuse(torch.cat([layer(x, next(graphs)), skips[target]], 1))
        if self.num_categories:
            x = torch.cat([x, ops.unpool(categories(batch, self.num_categories, x), plan.levels[0].clouds)], 1)
        return self.neck(x)


register(
    "pointcnn-small",
    PointCnn,
    Traits(order_free=False, optimiser="muon", learning_rate=1.2e-2),
    encoder=[(8, 1, None, 32), (8, 2, None, 32), (12, 2, None, 64), (12, 2, None, 128)],
    stride=4,
    decoder=[(8, 1, 3, 2), (8, 1, 2, 1), (4, 1, 1, 0)],
    neck=(64,),
    dropout=0.0,
)
register("pointcnn-base", PointCnn, Traits(reads_positions=True, order_free=False, block=2048), default=True)
