import json

import pytest
import torch
from safetensors.torch import load_file

from pointsmith import ops

pytestmark = [pytest.mark.reference, pytest.mark.usefixtures("either_path")]


def fixture(shared, name):
    folder = shared / "reference"
    return json.loads((folder / f"{name}.json").read_text()), load_file(folder / f"{name}.safetensors")


def as_ptr(offset):
    return torch.cat([offset.new_zeros(1), offset])


def test_curve_codes(shared):
    record, tensors = fixture(shared, "serialization")
    for depth in record["depths"]:
        grid, cloud = tensors[f"input.depth{depth}.grid_coord"], tensors[f"input.depth{depth}.batch"]
        for curve in record["orders"]:
            codes = cloud << 3 * depth | ops.curve_codes(grid, curve=curve, depth=depth)
            assert torch.equal(codes, tensors[f"output.depth{depth}.{curve}"])


@pytest.mark.parametrize("size", [3, 5])
def test_submanifold_convolution(shared, size):
    _, tensors = fixture(shared, "submanifold_conv")
    table = ops.neighbour_table(tensors["input.grid_coord"], size, as_ptr(tensors["input.offset"]))
    weight = tensors[f"weights.k{size}.weight"].float().flatten(1, 3).permute(1, 2, 0)
    bias = tensors["weights.k3.bias"].float() if size == 3 else None
    out = ops.submanifold_conv(tensors["input.feat"], table, weight, bias)
    torch.testing.assert_close(out, tensors[f"output.k{size}"], atol=1e-5, rtol=0)


def test_patch_padding(shared):
    record, tensors = fixture(shared, "patch_padding")
    for number, case in enumerate(record["cases"]):
        ptr = as_ptr(tensors[f"input.case{number}.offset"])
        bounds = ops.make_patches(torch.arange(ptr[-1]), case["patch_size"], ptr).bounds.tolist()
        slots = [[*range(query, end), *range(key, query)] for key, query, end in bounds]
        starts = torch.tensor([0, *map(len, slots)]).cumsum(0).tolist()
        own = [start + i for start, (_, query, end) in zip(starts, bounds, strict=False) for i in range(end - query)]
        assert [rank for patch in slots for rank in patch] == tensors[f"output.case{number}.slot_to_rank"].tolist()
        assert starts == tensors[f"output.case{number}.patch_bounds"].tolist()
        assert own == tensors[f"output.case{number}.rank_to_slot"].tolist()
