"""Features of shape that every cloud has: where a point sits in its cell, and how far above its surroundings.

Absolute height would tie a model to one landscape. These are heights above openings of the lowest surface
(an erosion, then a dilation), which remove what is narrower than a window and leave any slope as it is.
"""

import numpy as np
from scipy.ndimage import maximum_filter, minimum_filter

from pointsmith.kernels.cpu import columns
from pointsmith.kernels.cpu.runtime import Floats, Ints

_WINDOWS = (3, 9, 27, 81)
_COARSE = 3
CHANNELS = len(_WINDOWS) + 12


def height_features(pos: Floats) -> Floats:
    """(N, CHANNELS) features for non-negative positions, measured in cells, with z up."""
    lowest, highest, counts = _columns(pos, 1)
    floor = np.ascontiguousarray(lowest[..., 2])
    openings = [_opening(floor, window) for window in _WINDOWS]
    surfaces = np.stack([floor, *openings, maximum_filter(highest, 3)], axis=-1)
    coarse = _columns(pos, _COARSE)[0]
    planes = _planes(lowest, openings[1], 1), _planes(coarse, _opening(coarse[..., 2], 5), _COARSE)
    out = np.empty((len(pos), CHANNELS), np.float32)
    columns.describe_points(pos, surfaces, counts, *planes, _COARSE, out)
    return out


def _columns(pos: Floats, side: int) -> tuple[Floats, Floats, Ints]:
    shape = (int(pos[:, 0].max()) // side + 1, int(pos[:, 1].max()) // side + 1)
    rasters = (np.full((*shape, 3), np.inf, np.float32), np.full(shape, -np.inf, np.float32), np.zeros(shape, np.int32))
    columns.scan_columns(pos, side, *rasters)
    return rasters


def _opening(floor: Floats, window: int) -> Floats:
    # Windows are centred on occupied columns only, so a lake's shore and a tile's edge look alike.
    eroded = np.where(np.isfinite(floor), minimum_filter(floor, window), -np.inf)
    return maximum_filter(eroded, window)


def _planes(lowest: Floats, opening: Floats, side: int) -> Floats:
    """Planes that follow the lowest points, and give little weight to those that stand above the opening."""
    weights = 1 / (1 + np.square(2 * (lowest[..., 2] - opening)))
    planes = np.empty((*weights.shape, 5), np.float32)
    columns.fit_planes(lowest, weights, side, planes)
    return planes
