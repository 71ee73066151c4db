"""Each point's height above the surfaces around it. Positions are non-negative, in cells."""

import numpy as np

from pointsmith.kernels.cpu.jit import helper, kernel
from pointsmith.kernels.cpu.runtime import Floats, Ints


@kernel
def scan_columns(pos: Floats, side: int, lowest: Floats, highest: Floats, counts: Ints) -> None:
    """The lowest point, the highest z and the number of points in each column of `side` cells."""
    for row in range(len(pos)):
        x, y, z = pos[row, 0], pos[row, 1], pos[row, 2]
        i, j = np.uint32(x) // np.uint32(side), np.uint32(y) // np.uint32(side)
        if (z, x, y) < (lowest[i, j, 2], lowest[i, j, 0], lowest[i, j, 1]):  # ties must not depend on order
            lowest[i, j, 0], lowest[i, j, 1], lowest[i, j, 2] = x, y, z
        highest[i, j] = max(highest[i, j], z)
        counts[i, j] += 1


@kernel
def fit_planes(lowest: Floats, weights: Floats, side: int, planes: Floats) -> None:
    """For each occupied column, a plane through the lowest points of the 3 x 3 around it: x, y, z, two slopes."""
    ridge = 0.01 * side * side  # too few points give a level plane
    for i in range(lowest.shape[0]):
        for j in range(lowest.shape[1]):
            if weights[i, j] == 0:
                continue
            n = sx = sy = sz = xx = xy = yy = xz = yz = 0.0
            for a in range(max(i - 1, 0), min(i + 2, lowest.shape[0])):
                for b in range(max(j - 1, 0), min(j + 2, lowest.shape[1])):
                    w = weights[a, b]
                    if w > 0:
                        x, y = lowest[a, b, 0] - lowest[i, j, 0], lowest[a, b, 1] - lowest[i, j, 1]
                        z = lowest[a, b, 2] - lowest[i, j, 2]
                        n, sx, sy, sz = n + w, sx + w * x, sy + w * y, sz + w * z
                        xx, xy, yy = xx + w * x * x, xy + w * x * y, yy + w * y * y
                        xz, yz = xz + w * x * z, yz + w * y * z
            x, y, z = sx / n, sy / n, sz / n
            xx, xy, yy = xx / n - x * x + ridge, xy / n - x * y, yy / n - y * y + ridge
            xz, yz, determinant = xz / n - x * z, yz / n - y * z, xx * yy - xy * xy
            plane = planes[i, j]
            plane[0], plane[1], plane[2] = lowest[i, j, 0] + x, lowest[i, j, 1] + y, lowest[i, j, 2] + z
            plane[3], plane[4] = (xz * yy - yz * xy) / determinant, (yz * xx - xz * xy) / determinant


@helper
def _above_plane(pos: Floats, row: int, planes: Floats, side: int, out: Floats, at: int) -> None:
    i, j = np.uint32(pos[row, 0]) // np.uint32(side), np.uint32(pos[row, 1]) // np.uint32(side)
    rise = (pos[row, 0] - planes[i, j, 0]) * planes[i, j, 3] + (pos[row, 1] - planes[i, j, 1]) * planes[i, j, 4]
    out[row, at] = pos[row, 2] - planes[i, j, 2] - rise
    out[row, at + 1], out[row, at + 2] = planes[i, j, 3], planes[i, j, 4]


@kernel
def describe_points(
    pos: Floats, surfaces: Floats, counts: Ints, fine: Floats, coarse: Floats, side: int, out: Floats
) -> None:
    """Fill each row: height above each surface, height and slopes of two planes, crowding, place in the cell."""
    planes = surfaces.shape[2]
    for row in range(len(pos)):
        i, j = np.uint32(pos[row, 0]), np.uint32(pos[row, 1])
        for s in range(planes):
            out[row, s] = pos[row, 2] - surfaces[i, j, s]
        _above_plane(pos, row, fine, np.intp(1), out, planes)
        _above_plane(pos, row, coarse, side, out, planes + 3)
        out[row, planes + 6] = counts[i, j] - 1
        for axis in range(3):
            out[row, planes + 7 + axis] = 0
    # Close to a fourth root, so that a kerb and a tower block both register.
    flat = out.reshape(-1)
    for at in range(len(flat)):
        root = flat[at] / np.sqrt(abs(flat[at]) + np.float32(0.1))
        flat[at] = root / np.sqrt(abs(root) + np.float32(1))
    for row in range(len(pos)):
        for axis in range(3):
            out[row, planes + 7 + axis] = 2 * (pos[row, axis] - np.floor(pos[row, axis])) - 1
