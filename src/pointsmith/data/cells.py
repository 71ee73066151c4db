"""Grouping points by the cell of a lattice."""

import numpy as np

from pointsmith.data.fields import Array


def cell_keys(coordinates: Array, size: float, origin: Array | None = None) -> Array:
    """A number for each row's cell, which rises with the cell's first coordinate, then its second, and so on."""
    keys, room = np.zeros(len(coordinates), np.int64), 2 ** (62 // coordinates.shape[1])
    for axis, values in enumerate(coordinates.T):
        cells = np.floor((values - (values.min() if origin is None else origin[axis])) / size)
        cells -= cells.min()
        if cells.max() >= room:  # far-flung points; ranks keep their order and fit
            cells = np.unique(cells, return_inverse=True)[1]
        keys = keys * (int(cells.max()) + 1) + cells.astype(np.int64)
    return keys


def group(keys: Array) -> tuple[Array, Array]:
    """The rows in the order of their keys, and where each key's rows start there, then the end."""
    order = np.argsort(keys.astype(np.uint16) if keys.max() < 2**16 else keys, kind="stable")  # 16 bits: radix sort
    return order, np.flatnonzero(np.diff(keys[order], prepend=-1, append=-1))


def ranges(starts: Array, counts: Array) -> Array:
    """`counts[i]` numbers from each `starts[i]`, joined."""
    return np.repeat(starts - (counts.cumsum() - counts), counts) + np.arange(counts.sum())
