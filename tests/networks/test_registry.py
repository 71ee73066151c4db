"""What every architecture promises. CI runs each family's smallest size through all of it, and the rest in brief."""

import json
from dataclasses import replace

import pytest
import safetensors.torch
import torch
from network_checks import assert_gradients_equal_the_plain_definitions, close, clouds, make, without_dropout
from torch.nn import functional as F

import pointsmith as ps
from pointsmith.layers import fusion
from pointsmith.networks import TASKS, architecture, resolve_arguments

NAMES = [name for name in ps.list_models() if not architecture(name).plugin]
SMALLEST = list({name.partition("-")[0]: name for name in reversed(NAMES)}.values())[::-1]
each_family = pytest.mark.parametrize("name", SMALLEST)
each_size = pytest.mark.parametrize(
    "name", [pytest.param(name, marks=() if name in SMALLEST else pytest.mark.long) for name in NAMES]
)
each_task = pytest.mark.parametrize("task", TASKS)


@each_size
@each_task
@torch.no_grad()
def test_a_clouds_result_depends_on_that_cloud_alone(name, task):
    network, sizes = make(name, task), (600, 1, 2, 15)
    batch = clouds(*sizes)
    together, parts = (
        network(batch),
        zip(batch.pos.split(sizes), batch.x.split(sizes), batch.category[:, None], strict=True),
    )
    assert together.shape == (4 if task == "classification" else 618, 5)
    close(together, torch.cat([network(ps.PointBatch(pos, x, category=category)) for pos, x, category in parts]))
    assert torch.equal(together, network(network.plan(batch)))
    assert isinstance(network.head, torch.nn.Linear)


@each_size
@each_task
@torch.no_grad()
def test_shuffling_changes_nothing_where_that_is_promised(name, task):
    network, batch, shuffle = make(name, task), clouds(300), torch.randperm(300)
    shuffled = network(replace(batch, pos=batch.pos[shuffle], x=batch.x[shuffle]))
    assert shuffled.isfinite().all()
    if architecture(name).traits.order_free:
        close(shuffled, network(batch)[slice(None) if task == "classification" else shuffle])


@each_size
@torch.no_grad()
def test_it_sees_where_neighbours_lie_and_not_only_which_they_are(name):
    """On a survey `x` holds no coordinates, so a network with the graph alone could not tell a wall from a floor."""
    network, batch = without_dropout(make(name)), clouds(300)
    assert not torch.allclose(network(batch), network(replace(batch, pos=batch.pos.flip(1))), atol=0.01)


@each_size
@each_task
def test_a_batch_of_one_trains(name, task):
    network = make(name, task).train()
    for size in (1, 2, 15):
        network.zero_grad()
        network(clouds(size)).square().sum().backward()
        assert all(weight.grad.isfinite().all() for weight in network.parameters())


@each_size
@each_task
@torch.no_grad()
def test_arguments_and_weights_are_all_that_a_file_needs(name, task):
    arguments = resolve_arguments(name, task=task, in_channels=4, num_classes=5)
    network, batch = ps.create_model(name, **arguments).eval(), clouds(60)
    loaded = ps.create_model(name, **json.loads(json.dumps(arguments))).eval()
    loaded(batch)  # nothing derived from the old weights may stay
    loaded.load_state_dict(safetensors.torch.load(safetensors.torch.save(network.state_dict())))
    assert torch.equal(loaded(batch), network(batch))


@each_size
@each_task
def test_it_learns_a_tiny_set(name, task):
    """Lines from slabs, by their shape alone; and which half of one a point is in, by a feature."""
    network, batch = without_dropout(make(name, task)), clouds(*[40] * 4)
    pos = (batch.pos % 1) * torch.tensor([[1, 0.05, 0.05], [1, 1, 0.1]]).repeat(2, 1).repeat_interleave(40, 0)
    batch = network.plan(replace(batch, pos=pos, x=torch.cat([pos * 2 - 1, batch.x[:, :1] / 10], 1)))
    labels = torch.tensor([0, 1, 0, 1]) if task == "classification" else (pos[:, 0] > 0.5).long()
    optimiser = torch.optim.Adam(network.parameters(), 2e-3, fused=True)
    for _ in range(80):
        logits = network(batch)
        if (loss := F.cross_entropy(logits, labels)) < 0.6:
            break
        optimiser.zero_grad()
        loss.backward()
        optimiser.step()
    assert loss < 0.6
    assert (logits.argmax(1) == labels).float().mean() > 0.75


@pytest.mark.parametrize("name", sorted(set(NAMES) - set(SMALLEST)))
def test_the_larger_sizes_run(name):
    network = make(name, "part-segmentation").train()
    network(clouds(40, 2)).square().mean().backward()
    assert all(weight.grad.isfinite().all() for weight in network.parameters())


@each_family
def test_gradients_equal_the_plain_definitions_on_a_ragged_batch(name):
    assert_gradients_equal_the_plain_definitions(make(name), clouds(300, 90, 170))


@each_family
@torch.no_grad()
def test_threads_blocks_and_hooks_change_nothing(name, monkeypatch):
    network, batch, threads = make(name), clouds(700, 300), torch.get_num_threads()
    for weight in network.parameters():
        weight.data.mul_(1.1)  # behind autograd's back, as weight averaging often does
    with ps.ops.plain_definitions():
        expected = network(batch)
    monkeypatch.setitem(fusion._BLOCK, True, 1)
    try:
        torch.set_num_threads(3)
        close(network(batch), expected)
    finally:
        torch.set_num_threads(threads)

    leaves = {module for module in network.modules() if vars(type(module)).get("fusable")}
    called = []
    for module in leaves:
        module.register_forward_hook(lambda module, *_: called.append(module))
    close(network(batch), expected)
    assert set(called) == leaves


@each_family
def test_a_planned_batch_runs_on_another_device_without_reading_from_it(name):
    network = make(name).train()
    planned = network.plan(clouds(200, 15)).to("meta")
    logits = network.to("meta")(planned)
    logits.sum().backward()
    assert (logits.shape, logits.device.type) == ((215, 5), "meta")


@each_family
def test_the_path_for_devices_without_kernels_gives_the_same_gradients(name, monkeypatch):
    network, batch = make(name), clouds(150, 15)
    expected = torch.autograd.grad(network(batch).square().mean(), list(network.parameters()))
    monkeypatch.setattr(torch.Tensor, "is_cpu", False, raising=False)
    close(torch.autograd.grad(network(batch).square().mean(), list(network.parameters())), expected)


@each_family
def test_arrays_and_narrow_floats_are_taken(name):
    network, batch = make(name), clouds(60)
    expected = network(batch).detach()
    close(network(ps.PointBatch(batch.pos.numpy(), batch.x.double().numpy(), [0, 60])), expected)
    with torch.autocast("cpu"):
        logits = network(batch)
        loss = network.train()(batch).float().square().mean()
    assert logits.dtype == torch.bfloat16
    assert (logits - expected).norm() < 0.1 * expected.norm()
    assert all(grad.isfinite().all() for grad in torch.autograd.grad(loss, list(network.parameters())))
    assert network.eval().bfloat16()(batch).isfinite().all()
