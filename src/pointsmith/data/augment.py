"""Random changes to a crop that leave its labels true."""

from collections.abc import Iterable
from dataclasses import replace

import numpy as np

from pointsmith.data.fields import Array, channel_slices
from pointsmith.data.preprocessing import Preprocessing
from pointsmith.data.scans import Points

Rng = np.random.Generator


def augment(points: Points, preprocessing: Preprocessing, rng: Rng) -> Points:
    """Turn, mirror, scale, tilt and jitter the points, and vary their features as another day's survey would."""
    matrix = rotation(rng) * rng.uniform(0.9, 1.1)
    matrix[:2, 2] = rng.normal(0, 0.04, 2)
    noise = rng.standard_normal(points.xyz.shape, np.float32) * rng.uniform(0, 0.02 * preprocessing.grid_size)
    channels = points.channels.copy()
    for name, where in channel_slices(preprocessing.features).items():
        if name == "normals":
            turned = transformed(channels[:, where], np.linalg.inv(matrix).T)
            channels[:, where] = turned / np.linalg.norm(turned, axis=1, keepdims=True).clip(1e-12)
        elif name in ("colour", "intensity"):
            shifts = rng.normal(0, 0.1) + rng.normal(0, 0.03, where.stop - where.start)
            channels[:, where] = channels[:, where] * rng.uniform(0.8, 1.2) + shifts
        if name in preprocessing.optional and rng.random() < 0.2:
            channels[:, where] = 0
    return replace(points, xyz=transformed(points.xyz, matrix) + noise, channels=channels)


def rotation(rng: Rng) -> Array:
    """About z, and mirrored half the time. It multiplies row vectors."""
    angle, hand = rng.uniform(0, 2 * np.pi), rng.choice((-1, 1))
    return np.array([[np.cos(angle), np.sin(angle), 0], [-hand * np.sin(angle), hand * np.cos(angle), 0], [0, 0, 1]])


def transformed(rows: Array, matrix: Iterable[Array]) -> Array:
    # Not a matrix product: BLAS would wake a second pool of threads beside PyTorch's.
    x, y, z = rows.T
    return np.column_stack([a * x + b * y + c * z for a, b, c in np.asarray(matrix, np.float32).T])


def thin(points: Points, share: float, rng: Rng) -> Points:
    """Keep about this share of the points, and always one."""
    if share >= 1:
        return points
    draws = rng.random(len(points), np.float32)
    return points.select(draws <= max(share, draws.min()))
