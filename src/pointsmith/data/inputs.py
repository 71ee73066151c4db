"""Making a network's input from points in metres."""

from collections.abc import Sequence

import numpy as np
import torch

from pointsmith.data import height
from pointsmith.data.fields import Array, channel_slices
from pointsmith.data.preprocessing import Preprocessing
from pointsmith.layers.batch import PointBatch
from pointsmith.ops import MAX_DEPTH

# Coordinates come in whole centimetres. Irrational margins keep cell borders off them, where rounding would decide.
_MARGIN = (2**0.5 - 1, 3**0.5 - 1, 5**0.5 - 2)


def input_channels(preprocessing: Preprocessing) -> int:
    return height.CHANNELS + sum(where.stop - where.start for where in channel_slices(preprocessing.features).values())


def make_batch(clouds: Sequence[tuple[Array, Array]], grid_size: float) -> PointBatch:
    """Pack pairs of coordinates and encoded fields, each about its own lowest corner."""
    ptr = np.cumsum([0, *(len(xyz) for xyz, _ in clouds)])
    pos = np.empty((ptr[-1], 3), np.float32)
    x = np.empty((ptr[-1], height.CHANNELS + clouds[0][1].shape[1]), np.float32)
    for (xyz, channels), first, last in zip(clouds, ptr, ptr[1:], strict=False):
        own = pos[first:last]
        for axis, values in enumerate(xyz.T):
            own[:, axis] = ((values - values.min()) / grid_size + _MARGIN[axis]).clip(max=2**MAX_DEPTH - 2)
        x[first:last, : height.CHANNELS] = height.height_features(own)
        x[first:last, height.CHANNELS :] = channels
    cells = torch.from_numpy(pos)
    return PointBatch(cells * grid_size, torch.from_numpy(x), torch.from_numpy(ptr), cells.int())
