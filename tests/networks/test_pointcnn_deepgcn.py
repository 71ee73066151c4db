"""Families with no fixture, against their formulas evaluated one point and one neighbour at a time in float64."""

import copy
from itertools import product

import pytest
import torch
from network_checks import close, clouds, make, without_dropout
from torch.nn import functional as F

import pointsmith as ps
from pointsmith.networks.deepgcn import Dilation
from pointsmith.networks.pointcnn import XConv

each_mode = pytest.mark.parametrize("training", [False, True])
SIZES = (31, 9)  # the second has too few points for its widest neighbourhoods


def unsettled(network, training):
    """Norms that are far from the identity, with some scales negative; and a float64 copy."""
    for module in network.modules():
        if isinstance(module, torch.nn.BatchNorm1d):
            module.eps = 0.01
            for values in (module.weight, module.bias, module.running_mean):
                values.data.normal_(std=0.7)
            module.running_var.uniform_(0.5, 2)
    return without_dropout(network).train(training), copy.deepcopy(network).double()


def norm(module, x):
    rows = x.flatten(0, -2)
    own = rows.mean(0), rows.var(0, correction=0)
    mean, variance = own if module.training else (module.running_mean, module.running_var)
    return (x - mean) / (variance + module.eps).sqrt() * module.weight + module.bias


def layers(modules, x, activation):
    for module in modules:
        x = norm(module.norm, activation(F.linear(x, module.linear.weight, module.linear.bias)))
    return x


def dilated(points, point_clouds, queries, query_clouds, k, d):
    lists = []
    for query, cloud in zip(queries.tolist(), query_clouds.tolist(), strict=True):
        squares = (points - points.new_tensor(query)).square().sum(1).tolist()
        ranked = sorted((j for j, own in enumerate(point_clouds.tolist()) if own == cloud), key=squares.__getitem__)
        lists.append([ranked[rank if rank < len(ranked) else 0] for rank in range(0, k * d, d)])
    return lists


def x_conv(module, features, points, queries, k, d):
    lists = dilated(*points, *queries, k, d)
    offsets = torch.stack([points[0][near] - query for near, query in zip(lists, queries[0], strict=True)])
    f = torch.cat([layers(module.lift, offsets, F.elu), torch.stack([features[near] for near in lists])], 2)
    x = layers([module.matrix], offsets.flatten(1), F.elu).view(-1, k, k)
    for a, after, activation in (module.first, module.first_norm, F.elu), (module.second, module.second_norm, None):
        mixed = torch.zeros_like(x)
        for c, m, w in product(range(k), repeat=3):
            mixed[:, c, m] += x[:, w, c] * a[m, w, c]
        x = norm(after, (activation(mixed) if activation else mixed).mT.flatten(1)).view(-1, k, k).mT
    sums = f.new_zeros(len(f), len(module.depthwise), f.shape[2])
    for mu, row, j in product(range(len(module.depthwise)), range(k), range(k)):
        sums[:, mu] += module.depthwise[mu, row] * x[:, row, j, None] * f[:, j]
    return layers([module.pointwise], sums.flatten(1), F.elu)


@each_mode
@pytest.mark.parametrize("task", ["classification", "part-segmentation"])
@torch.no_grad()
def test_pointcnn_follows_its_formula(task, training):
    encoder, decoder = [(4, 1, None, 32), (4, 3, 12, 64)], [(4, 2, 1, 1), (4, 2, 1, 0), (4, 3, 0, 0)]
    network, exact = unsettled(make("pointcnn", task, encoder=encoder, decoder=decoder, neck=(16,)), training)
    batch = clouds(*SIZES)
    cloud, picked = torch.repeat_interleave(batch.ptr.diff()), ps.ops.farthest_points(batch.pos, (12, 9), ptr=batch.ptr)
    levels = [(batch.pos.double(), cloud), (batch.pos[picked].double(), cloud[picked])]

    fine = x_conv(exact.encoder[0], layers([exact.stem], batch.x.double(), F.elu), levels[0], levels[0], 4, 1)
    x = torch.cat([layers(exact.position, levels[1][0], F.elu), x_conv(exact.encoder[1], fine, *levels, 4, 3)], 1)
    if task != "classification":
        skips = fine, x
        for layer, fuse, (k, d, origin, target) in zip(exact.decoder, exact.fuse, decoder, strict=True):
            x = x_conv(layer, x, levels[origin], levels[target], k, d)
            x = layers([fuse], torch.cat([x, skips[target]], 1), F.elu)
        x = torch.cat([x, F.one_hot(batch.category, 16)[cloud]], 1)
    logits = F.linear(layers(exact.neck[:-1], x, F.elu), exact.head.weight, exact.head.bias)
    if task == "classification":
        logits = torch.stack([own.mean(0) for own in logits.split([12, 9])])
    close(network(batch), logits.float())


@each_mode
@pytest.mark.parametrize(("convolution", "dynamic"), [("edge", True), ("edge", False), ("max-relative", True)])
@torch.no_grad()
def test_deepgcn_follows_its_formula(convolution, dynamic, training):
    sizes = {"k": 4, "depth": 4, "channels": 16, "embedding": 32, "neck": (32, 16)}
    network, exact = unsettled(make("deepgcn", convolution=convolution, dynamic=dynamic, **sizes), training)
    batch = clouds(*SIZES)
    pos, cloud = batch.pos.double(), torch.repeat_interleave(batch.ptr.diff())

    x, outputs = torch.cat([pos, batch.x], 1), []
    for b, module in enumerate(exact.convolutions):
        space = x if b and dynamic else pos
        lists = dilated(space, cloud, space, cloud, 4, max(1, b))
        edges = torch.stack([torch.stack([torch.cat([x[i], x[j] - x[i]]) for j in row]) for i, row in enumerate(lists)])
        edges = edges if convolution == "edge" else edges.amax(1, keepdim=True)
        change = layers([module.layer], edges, F.relu).amax(1)
        outputs.append(x := x + change if b else change)
    h = torch.cat(outputs, 1)
    g = torch.stack([own.amax(0) for own in layers([exact.embedding], h, F.relu).split(SIZES)])
    weight = torch.cat([exact.cloud.weight, exact.join.linear.weight], 1)
    x = norm(exact.join.norm, F.linear(torch.cat([g[cloud], h], 1), weight, exact.join.linear.bias).relu())
    close(network(batch), F.linear(layers(exact.neck[:-1], x, F.relu), exact.head.weight, exact.head.bias).float())


def test_stochastic_dilation_draws_ranks_in_training_only():
    torch.manual_seed(0)
    near = make("deepgcn-small").plan(clouds(60)).plan.levels[0].near
    dilation, regular = Dilation(4, 3, 0.2), near.index[:, :12:3]
    drawn = [index for index in (dilation(near) for _ in range(200)) if not torch.equal(index, regular)]
    assert 20 < len(drawn) < 60
    assert all(len(set(index[0].tolist()) & set(near.index[0, :12].tolist())) == 4 for index in drawn)
    assert all(torch.equal(dilation.eval()(near), regular) for _ in range(30))


@torch.no_grad()
def test_an_untrained_x_conv_passes_on_a_points_own_features():
    torch.manual_seed(0)
    near, x = make("pointcnn-small").plan(clouds(2000)).plan.graphs[0], torch.randn(2000, 8)
    out = XConv(8, 32, k=8, lifted=4, multiplier=1)(x, near)
    assert (x - out @ torch.linalg.lstsq(out, x).solution).var() < 0.5


def test_pointcnns_classifier_has_its_published_size_and_needs_only_coordinates():
    network = ps.create_model("pointcnn", task="classification", in_channels=0, num_classes=40)
    assert round(sum(weight.numel() for weight in network.parameters()) / 1e6, 1) == 0.6
    assert network(ps.PointBatch(torch.rand(50, 3), torch.empty(50, 0), [0, 20, 50])).shape == (2, 40)
