"""The neighbour table of a submanifold convolution.

Voxels in Z order come in runs that share a 2 x 2 x 2 block. Each run copies the blocks around it into
a small dense cube and reads its neighbours off that, so there is one hash look-up a block, not a tap.
"""

import numpy as np

from pointsmith.kernels.cpu.runtime import Ints, helper, in_parallel, kernel


@helper
def _key(cloud: int, x: int, y: int, z: int) -> int:
    """Block coordinates have 15 bits. They wrap in 16, so a block beyond the edge matches none."""
    return cloud << 48 | (x & 0xFFFF) << 32 | (y & 0xFFFF) << 16 | z & 0xFFFF


@helper
def _slot(keys: Ints, key: int) -> int:
    """Where a key is, or would go."""
    mask = len(keys) - 1
    slot = ((key ^ key >> 29) * 0x2545F4914F6CDD1D) >> 36 & mask
    while keys[slot] != key and keys[slot] != -1:
        slot = (slot + 1) & mask
    return slot


@kernel
def _index_blocks(grid: Ints, clouds: Ints, keys: Ints, blocks: Ints, children: Ints, starts: Ints) -> None:
    block, previous = 0, -1
    for row in range(len(grid)):
        x, y, z = np.int64(grid[row, 0]), np.int64(grid[row, 1]), np.int64(grid[row, 2])
        key = _key(clouds[row], x >> 1, y >> 1, z >> 1)
        if key != previous:
            block, previous, slot = block + 1, key, _slot(keys, key)
            keys[slot], blocks[slot], starts[block - 1] = key, block, row
        children[block, (x & 1) << 2 | (y & 1) << 1 | z & 1] = row
    starts[block] = len(grid)


@kernel
def _fill(
    first: int,
    last: int,
    grid: Ints,
    clouds: Ints,
    keys: Ints,
    blocks: Ints,
    children: Ints,
    starts: Ints,
    radius: int,
    table: Ints,
) -> None:
    reach = (radius + 1) // 2
    side = 4 * reach + 2
    cube = np.empty((side, side, side), np.int32)
    for block in range(first, last):
        head = starts[block]
        x, y, z = (grid[head, 0] >> 1) - reach, (grid[head, 1] >> 1) - reach, (grid[head, 2] >> 1) - reach
        for i in range(side // 2):
            for j in range(side // 2):
                for k in range(side // 2):
                    found = blocks[_slot(keys, _key(clouds[head], x + i, y + j, z + k))]
                    for child in range(8):
                        cube[2 * i + (child >> 2), 2 * j + (child >> 1 & 1), 2 * k + (child & 1)] = children[
                            found, child
                        ]
        for row in range(head, starts[block + 1]):
            a, b, c = (
                grid[row, 0] - 2 * x - radius,
                grid[row, 1] - 2 * y - radius,
                grid[row, 2] - 2 * z - radius,
            )
            tap = 0
            for i in range(2 * radius + 1):
                for j in range(2 * radius + 1):
                    for k in range(2 * radius + 1):
                        table[tap, np.uintp(row)] = cube[np.uintp(a + i), np.uintp(b + j), np.uintp(c + k)]
                        tap += 1


def neighbour_table(grid: Ints, clouds: Ints, kernel_size: int) -> Ints:
    """(taps, voxels) rows, or -1. Each cloud's voxels are distinct and in Z order."""
    coarse = grid >> 1
    changes = (coarse[1:] != coarse[:-1]).view(np.uint8)
    count = 1 + np.count_nonzero(changes[:, 0] | changes[:, 1] | changes[:, 2] | (clouds[1:] != clouds[:-1]))
    keys = np.full(1 << int(4 * count).bit_length(), -1, np.int64)
    # Block 0 is empty, and stands for every block that is not there.
    blocks, children = np.zeros(len(keys), np.int32), np.full((count + 1, 8), -1, np.int32)
    index = (grid, clouds, keys, blocks, children, np.zeros(count + 1, np.int64))
    table = np.empty((kernel_size**3, len(grid)), np.int32)
    if len(grid):
        _index_blocks(*index)
        in_parallel(_fill, int(count), 1024, *index, kernel_size // 2, table)
    return table
