"""The neighbour table of a submanifold convolution.

A voxel's neighbours are children of its parent's neighbours. So a table follows from that of the grid half as
fine by look-ups alone, with no hashing and no search.
"""

from functools import cache

import numpy as np

from pointsmith.kernels.cpu.jit import kernel
from pointsmith.kernels.cpu.runtime import Ints, in_parallel

_BLOCK = 2048


@kernel
def _coarsen(cells: Ints, parents: Ints, octants: Ints, coarse: Ints, children: Ints) -> int:
    """`cells` and `coarse` are x, y, z and cloud. Row 0 of `children` stands for a missing parent."""
    count = 0
    children[0] = -1
    for row in range(len(cells)):
        x, y, z, cloud = cells[row, 0], cells[row, 1], cells[row, 2], cells[row, 3]
        parent, last = (x >> 1, y >> 1, z >> 1, cloud), max(count - 1, 0)
        if not count or parent != (coarse[last, 0], coarse[last, 1], coarse[last, 2], coarse[last, 3]):
            coarse[count, 0], coarse[count, 1], coarse[count, 2], coarse[count, 3] = parent
            count += 1
            for octant in range(8):
                children[count, octant] = -1
        parents[row], octants[row] = count - 1, (x & 1) << 2 | (y & 1) << 1 | z & 1
        children[count, octants[row]] = row
    return count


@kernel
def _refine(
    first: int, last: int, parents: Ints, octants: Ints, children: Ints, coarse: Ints, routes: Ints, table: Ints
) -> None:
    for start in range(first, last, _BLOCK):
        for tap in range(len(table)):
            for row in range(np.uintp(start), np.uintp(min(start + _BLOCK, last))):
                uncle = coarse[routes[tap, octants[row], 0], parents[row]]
                table[tap, row] = children[np.uintp(uncle + 1), routes[tap, octants[row], 1]]


@cache
def _routes(radius: int) -> Ints:
    """(taps, 8, 2): from each octant, the parent's tap that a neighbour lies under, and its octant there."""
    reach = (radius + 1) // 2
    offsets, octants = (np.indices((side,) * 3).reshape(3, -1) for side in (2 * radius + 1, 2))
    places = offsets[:, :, None] - radius + octants[:, None]
    taps = np.ravel_multi_index((places >> 1) + reach, (2 * reach + 1,) * 3)
    return np.stack([taps, np.ravel_multi_index(places & 1, (2, 2, 2))], axis=-1).astype(np.uint32)


def neighbour_table(cells: Ints, radius: int) -> Ints:
    """(taps, voxels) rows, or -1, for int32 rows of x, y, z and cloud: distinct, and in Z order within a cloud."""
    count = len(cells)
    table = np.empty(((2 * radius + 1) ** 3, count), np.int32)
    if not radius or np.diff(cells[:, 3]).all():  # no voxel has a neighbour but itself
        table.fill(-1)
        table[len(table) // 2] = np.arange(count)
        return table
    parents, octants = np.empty(count, np.uint32), np.empty(count, np.uint8)
    coarse, children = np.empty_like(cells), np.empty((count + 1, 8), np.int32)
    coarse_table = neighbour_table(coarse[: _coarsen(cells, parents, octants, coarse, children)], (radius + 1) // 2)
    in_parallel(_refine, count, 4 * _BLOCK, parents, octants, children, coarse_table, _routes(radius), table)
    return table
