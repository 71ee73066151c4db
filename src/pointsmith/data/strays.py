"""Points far above or below a scene: birds, cloud, and the sensor's own errors."""

import numpy as np
from scipy.sparse import coo_array
from scipy.sparse.csgraph import connected_components
from scipy.spatial import KDTree

from pointsmith.data.cells import cell_keys, group
from pointsmith.data.fields import Array

BLOCK = 24  # cells; a gap of twice this always parts a cluster from the scene, and less than this never does
_SHARE = 0.1  # a cluster with this much of the largest one's points is scene, wherever it is
_AROUND = 48  # blocks of the scene that a cluster is compared with
_TRUNKS = 3  # blocks; a wide cluster this much further down may be the ground beneath a closed canopy


def find_clusters(blocks: Array, counts: Array) -> tuple[Array, Array]:
    """For (N, 3) occupied blocks: the cluster of touching blocks that each is in, and whether that is a small one."""
    touching = KDTree(blocks).query_pairs(1, p=np.inf, output_type="ndarray").T
    graph = coo_array((np.ones(touching.shape[1]), tuple(touching)), shape=(len(blocks),) * 2)
    cluster = connected_components(graph, directed=False)[1]
    sizes = np.bincount(cluster, counts)
    return cluster, (sizes < _SHARE * sizes.max())[cluster]


def find_strays(xyz: Array, grid_size: float) -> Array:
    """+1 for strays above the scene, -1 for those below, and 0 for the rest.

    A stray belongs to a small cluster that touches nothing else, and lies well outside the heights of the scene
    near it. So a wire that reaches its pylon is not one, nor is an island, nor the ground beneath a canopy.
    """
    size = BLOCK * grid_size
    lowest = np.array([values.min() for values in xyz.T])
    order, starts = group(cell_keys(xyz, size, lowest))
    blocks, counts = np.floor((xyz[order[starts[:-1]]] - lowest) / size), np.diff(starts)
    cluster, apart = find_clusters(blocks, counts)

    verdicts = np.zeros(len(xyz), np.int8)
    if apart.any():
        scene = blocks[~apart]
        distances, near = KDTree(scene[:, :2]).query(blocks[apart, :2], range(1, min(_AROUND, len(scene)) + 1))
        heights, z = scene[near, 2], blocks[apart, 2]
        slack = 1 + distances[:, 0]  # land may rise or fall across a gap in the data
        wide = np.bincount(cluster)[cluster[apart]] > _SHARE * len(np.unique(scene[:, :2], axis=0))
        sides = np.zeros(len(blocks), np.int8)
        sides[apart] = (z > heights.max(1) + slack).astype(np.int8) - (z < heights.min(1) - slack - _TRUNKS * wide)
        verdicts[order] = np.repeat(sides, counts)
    return verdicts
