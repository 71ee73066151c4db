"""What every architecture promises."""

import json
from dataclasses import replace

import pytest
import torch

import pointsmith as ps
from pointsmith.layers import attention

each_network = pytest.mark.parametrize("name", ps.list_models())
each_task = pytest.mark.parametrize("task", ["segmentation", "classification"])


def make(name, task="segmentation", **arguments):
    torch.manual_seed(0)
    return ps.create_model(name, task=task, in_channels=4, num_classes=5, grid_size=0.1, **arguments).eval()


def clouds(*sizes):
    generator = torch.Generator().manual_seed(1)
    pos = torch.cat([torch.rand(size, 3, generator=generator) * (1 + size / 400) + size for size in sizes])
    return ps.PointBatch(pos, torch.randn(len(pos), 4, generator=generator), torch.tensor([0, *sizes]).cumsum(0))


def close(ours, theirs):
    torch.testing.assert_close(ours, theirs, atol=2e-4, rtol=0)


@each_network
@each_task
@torch.no_grad()
def test_a_clouds_result_depends_on_that_cloud_alone(name, task):
    network, batch = make(name, task), clouds(1300, 1, 2, 15)
    together = network(batch)
    parts = [slice(*bounds) for bounds in zip(batch.ptr, batch.ptr[1:], strict=False)]
    close(together, torch.cat([network(ps.PointBatch(batch.pos[part], batch.x[part])) for part in parts]))
    assert together.shape == (1318 if task == "segmentation" else 4, 5)
    assert torch.equal(together, network(network.plan(batch)))


@each_network
@torch.no_grad()
def test_rows_come_back_in_input_order(name):
    network, batch, shuffle = make(name), clouds(500), torch.randperm(500)
    close(network(ps.PointBatch(batch.pos[shuffle], batch.x[shuffle])), network(batch)[shuffle])


@each_network
@each_task
@pytest.mark.parametrize("size", [1, 200])
def test_a_batch_of_one_trains(name, task, size):
    network = make(name, task).train()
    network(clouds(size)).square().sum().backward()
    assert all(weight.grad.isfinite().all() for weight in network.parameters())


def test_gradients_equal_the_plain_definitions_on_a_ragged_batch():
    network, batch, gradients = (
        make("ptv3-tiny", drop_path=0.0, shuffle_curves=False).train(),
        clouds(1000, 3, 250),
        [],
    )
    upstream = torch.randn(1253, 5)
    for plain in (False, True):
        if plain:
            network, batch = network.double(), ps.PointBatch(batch.pos, batch.x.double(), batch.ptr)
        grads = torch.autograd.grad(network(batch), list(network.parameters()), upstream)
        gradients.append(torch.cat([grad.flatten().double() for grad in grads]))
    assert (gradients[0] - gradients[1]).norm() < 1e-3 * gradients[1].norm()


@pytest.mark.parametrize("relative_bias", [False, True])
@torch.no_grad()
def test_attention_taken_in_parts_is_the_same(monkeypatch, relative_bias):
    network, batch = make("ptv3-tiny", relative_bias=relative_bias), clouds(900, 5, 700)
    whole = network(batch)
    monkeypatch.setattr(attention, "_PART", 1)
    monkeypatch.setattr(attention, "_LEAST_ROWS", 1)
    close(network(batch), whole)


@torch.no_grad()
def test_weights_changed_after_a_forward_pass_take_effect():
    network, batch = make("ptv3-tiny"), clouds(900)
    network(batch)
    for weight in network.parameters():
        weight.data.mul_(1.1)  # behind autograd's back, as weight averaging often does
    with ps.ops.plain_definitions():
        expected = network(batch)
    close(network(batch), expected)


@torch.no_grad()
def test_threads_do_not_change_the_result():
    network, batch, threads = make("ptv3-small"), clouds(3000), torch.get_num_threads()
    try:
        torch.set_num_threads(1)
        alone = network(batch)
        torch.set_num_threads(3)
        close(network(batch), alone)
    finally:
        torch.set_num_threads(threads)


def test_a_plan_serves_only_the_geometry_it_was_made_for():
    network, batch = make("ptv3-tiny"), clouds(300)
    with torch.inference_mode():
        planned = network.plan(batch)
    moved = planned.to("cpu").share_memory()
    assert network.plan(moved).plan is moved.plan
    network(planned).sum().backward()
    close(network(replace(planned, pos=batch.pos * 2)), network(replace(batch, pos=batch.pos * 2)))


@torch.no_grad()
def test_arrays_and_other_floats_are_taken():
    network, batch = make("ptv3-tiny"), clouds(300)
    expected = network(batch)
    close(network(ps.PointBatch(batch.pos.numpy(), batch.x.double().numpy(), [0, 300])), expected)
    torch.testing.assert_close(network.bfloat16()(batch).float(), expected, atol=0.05, rtol=0)


@each_network
def test_a_planned_batch_runs_on_another_device_without_reading_from_it(name):
    network = make(name).train()
    planned = network.plan(clouds(1300, 15)).to("meta")
    logits = network.to("meta")(planned)
    logits.sum().backward()
    assert (logits.shape, logits.device.type) == ((1315, 5), "meta")


def test_the_path_for_devices_without_kernels_gives_the_same_gradients(monkeypatch):
    network, batch = make("ptv3-tiny"), clouds(400, 15)
    expected = torch.autograd.grad(network(batch).square().mean(), list(network.parameters()))
    monkeypatch.setattr(torch.Tensor, "is_cpu", False, raising=False)
    close(torch.autograd.grad(network(batch).square().mean(), list(network.parameters())), expected)
    with torch.autocast("cpu"):
        loss = network.train()(batch).float().square().mean()
    assert all(grad.isfinite().all() for grad in torch.autograd.grad(loss, list(network.parameters())))


def test_autocast_runs_forward_and_backward():
    network, batch = make("ptv3-tiny"), clouds(300, 700)
    with torch.autocast("cpu"):
        logits = network(batch)
    logits.float().sum().backward()
    assert logits.dtype == torch.bfloat16
    torch.testing.assert_close(logits.float(), network(batch), atol=0.05, rtol=0)


def test_with_no_decoder_a_point_gets_every_levels_features():
    assert make("ptv3-tiny", dec_depths=(), point_channels=0).forward_features(clouds(50)).shape == (50, 256)


def test_an_empty_cloud_gives_an_empty_result():
    assert make("ptv3-tiny")(clouds(0)).shape == (0, 5)


def test_too_wide_a_cloud_is_refused_with_the_remedy():
    with pytest.raises(ps.PointsmithError, match=r"spans 14000.* 0\.1.*tiles"):
        make("ptv3-tiny")(ps.PointBatch(torch.tensor([[0.0, 0, 0], [14000, 0, 0]]), torch.zeros(2, 4)))


@pytest.mark.parametrize("option", ["pre_norm", "attn_drop"])
def test_unknown_options_are_refused_by_name(option):
    with pytest.raises(ps.PointsmithError, match=option):
        make("ptv3", **{option: 0.1})


@pytest.mark.reference
@pytest.mark.parametrize("release", ["ptv3_scannet", "ptv3_s3dis_rpe", "ptv3_modelnet40"])
def test_the_released_layouts_load(shared, release):
    layout = json.loads((shared / "reference/keys" / f"{release}.json").read_text())
    weights = {key: torch.zeros(shape) for key, shape in layout["state_dict"].items()}
    network = ps.interop.from_pointcept(layout["model"], weights)
    assert sum(weight.numel() for weight in network.parameters()) == layout["parameter_count"]


def test_base_has_the_papers_size():
    network = ps.create_model("ptv3-base", in_channels=6, num_classes=20)
    assert sum(weight.numel() for weight in network.parameters()) == 46_167_572


@torch.no_grad()
def test_a_loader_worker_can_plan():
    network, batch = make("ptv3-tiny"), clouds(400, 30)
    loader = torch.utils.data.DataLoader(
        [batch],
        None,
        num_workers=1,
        multiprocessing_context="fork",
        collate_fn=lambda b: network.plan(b).share_memory(),
    )
    expected, (planned,) = network(batch), loader
    assert planned.x.untyped_storage().data_ptr() == planned.plan.levels[-1].neighbours.untyped_storage().data_ptr()
    assert torch.equal(network(planned), expected)
