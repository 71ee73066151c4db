import copy

import pytest
import torch

import pointsmith as ps
from pointsmith.scenes.survey import simulate_survey

pytestmark = [pytest.mark.gpu, pytest.mark.skipif(not torch.cuda.is_available(), reason="needs a CUDA device")]


@pytest.mark.parametrize("name", ps.list_models())
def test_logits_and_gradients_equal_the_cpus(name):
    torch.manual_seed(0)
    network = ps.create_model(name, in_channels=4, num_classes=5, grid_size=0.05).eval()
    batch = ps.PointBatch(torch.rand(3040, 3), torch.randn(3040, 4), torch.tensor([0, 3000, 3040]))
    results = []
    for device, copied in (("cpu", network), ("cuda", copy.deepcopy(network).cuda())):
        logits = copied(batch.to(device))
        logits.square().mean().backward()
        results.append([logits.detach().cpu(), torch.cat([p.grad.flatten().cpu() for p in copied.parameters()])])
    for ours, theirs in zip(*results, strict=True):
        assert (ours - theirs).norm() < 1e-3 * ours.norm()


def test_a_model_trained_on_a_gpu_labels_alike_on_a_cpu(tmp_path):
    cloud = simulate_survey(6, size=40, density=8, landscape="village")
    ps.write(cloud, tmp_path / "tile.laz")
    model = ps.train(tmp_path / "tile.laz", arch="ptv3-tiny", minutes=0.2, device="cuda")
    labels = model.predict(cloud).labels
    assert (labels == cloud["classification"]).mean() > 0.85
    assert (labels == model.to("cpu").predict(cloud).labels).mean() > 0.999
