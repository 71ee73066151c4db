"""The first pass over a file: its points, sorted into square bins on disk, whatever order they came in."""

from collections.abc import Iterable
from tempfile import SpooledTemporaryFile, gettempdir
from threading import Lock

import numpy as np

from pointsmith.data.cells import cell_keys, group
from pointsmith.data.fields import Array
from pointsmith.data.strays import BLOCK, find_clusters
from pointsmith.errors import PointsmithError

_IN_MEMORY = 128 * 2**20


class Bins:
    """Rows of float64 that start with x, y and z, in bins as wide as `BLOCK` cells.

    The lattice starts at the scene's lowest corner, so it moves with the scene and not with a stray point.
    """

    def __init__(self, chunks: Iterable[Array], grid_size: float) -> None:
        self._file, self._lock = SpooledTemporaryFile(_IN_MEMORY), Lock()  # noqa: SIM115 (see `close`)
        self.size = size = BLOCK * grid_size
        spans, blocks, end = [], [], 0
        for chunk in filter(len, chunks):
            self._width = chunk.shape[1]
            blocks.append(_occupied_blocks(chunk[:, :3], size))
            spans.append((end, end := end + len(chunk)))
            self._write(spans[-1][0], chunk)
        self.origin = _corner_of_scene(np.concatenate(blocks)) if blocks else np.zeros(2)
        self.origin -= size * (2**0.5 - 1) / 10  # keeps borders off round coordinates

        runs = [np.empty((0, 4), np.int64)]
        for first, last in spans:
            chunk = self._read([(first, last)])
            order, starts = group(cell_keys(chunk[:, :2], size, self.origin))
            self._write(first, chunk := chunk.take(order, axis=0))
            runs.append(np.column_stack([self.place(chunk[starts[:-1]]), first + starts[:-1], first + starts[1:]]))
        self._runs = np.concatenate(runs)

    def place(self, rows: Array) -> Array:
        """The (N, 2) bin of each row."""
        return np.floor((rows[:, :2] - self.origin) / self.size).clip(-(2**53), 2**53).astype(np.int64)

    def census(self) -> tuple[Array, Array]:
        """The occupied bins, and the number of points in each."""
        places, index = np.unique(self._runs[:, :2], axis=0, return_inverse=True)
        return places, np.bincount(index, self._runs[:, 3] - self._runs[:, 2]).astype(np.int64)

    def within(self, low: Array, high: Array) -> Array:
        """The rows of a rectangle of bins, bounds included."""
        first, last = self._runs[inside(self._runs, low, high), 2:].T
        breaks = first[1:] != last[:-1]
        return self._read(list(zip(first[np.append(True, breaks)], last[np.append(breaks, True)], strict=True)))

    def close(self) -> None:
        self._file.close()

    def _write(self, row: int, rows: Array) -> None:
        try:
            self._file.seek(row * self._width * 8)
            self._file.write(rows.data)
        except OSError as error:
            raise PointsmithError(
                f"cannot write scratch data to {gettempdir()}: {error.strerror}. Set TMPDIR."
            ) from None

    def _read(self, spans: list[tuple[int, int]]) -> Array:
        rows, end = np.empty((sum(last - first for first, last in spans), self._width)), 0
        with self._lock:
            for first, last in spans:
                self._file.seek(first * self._width * 8)
                self._file.readinto(rows[end : (end := end + last - first)].data)
        return rows


def _occupied_blocks(xyz: Array, size: float) -> Array:
    """A row for each: its place on each axis, its number of points, and their lowest x and y."""
    order, starts = group(cell_keys(xyz, size, np.zeros(3)))
    corners = [np.minimum.reduceat(xyz[:, axis][order], starts[:-1]) for axis in range(2)]
    return np.column_stack([np.floor(xyz[order[starts[:-1]]] / size), np.diff(starts), *corners])


def _corner_of_scene(blocks: Array) -> Array:
    places, index = np.unique(blocks[:, :3], axis=0, return_inverse=True)
    apart = find_clusters(places, np.bincount(index, blocks[:, 3]))[1]
    return blocks[~apart[index], 4:].min(0)


def inside(places: Array, low: Array, high: Array) -> Array:
    x, y = places[:, 0], places[:, 1]
    return (x >= low[0]) & (x <= high[0]) & (y >= low[1]) & (y <= high[1])
