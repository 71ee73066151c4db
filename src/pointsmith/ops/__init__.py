"""Operations on tensors.

Each has a plain PyTorch definition, which specifies it and runs on any device, and takes a tuned kernel
in its place where there is one.
"""

from pointsmith.ops.attention import Patches, make_patches, patch_attention
from pointsmith.ops.convolution import neighbour_table, submanifold_conv
from pointsmith.ops.curves import CURVES, MAX_DEPTH, curve_codes, curve_order
from pointsmith.ops.dense import Norm, linear, mlp
from pointsmith.ops.dispatch import plain_definitions
from pointsmith.ops.pooling import Runs, find_runs, permute, pool, unpool, voxelise

__all__ = [
    "CURVES",
    "MAX_DEPTH",
    "Norm",
    "Patches",
    "Runs",
    "curve_codes",
    "curve_order",
    "find_runs",
    "linear",
    "make_patches",
    "mlp",
    "neighbour_table",
    "patch_attention",
    "permute",
    "plain_definitions",
    "pool",
    "submanifold_conv",
    "unpool",
    "voxelise",
]
