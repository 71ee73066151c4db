"""The real surveys that `aerial` learns from, with what is needed to reshape them."""

from dataclasses import dataclass
from pathlib import Path

import numpy as np
from scipy import ndimage
from scipy.spatial import KDTree

import pointsmith as ps
from pointsmith.data.fields import Array, FileFeatures
from pointsmith.data.scans import Points, Scan
from pointsmith.data.strays import find_strays

GRID_SIZE = 0.5
CODES = (1, 2, 3, 4, 5, 6)
# A label is a set of classes. The first six are the classes themselves.
LABEL_SETS = [*({code} for code in CODES), {1, 3}, {1, 4}, {1, 5}, {1, 2}, {1, 2, 6}]
OTHER, GROUND, LOW, MEDIUM, HIGH, BUILDING, LOW_OR_OTHER, _, _, WATER, BRIDGE = range(len(LABEL_SETS))
_LABELS = {1: OTHER, 2: GROUND, 3: LOW, 4: MEDIUM, 5: HIGH, 6: BUILDING, 9: WATER, 17: BRIDGE, 26: BRIDGE, 64: OTHER}
_SYNTHETIC = 66

# Channels that ride along after the three of the returns, until a crop is finished.
HEIGHT, ANCHOR = 3, slice(4, 6)
"""Height above the ground; and for buildings, the way to the middle of the part that moves as one."""

# Each survey's files, and its share of the real crops.
SURVEYS = {
    "ign-lidarhd/train/city_*.laz": 0.30,
    "ign-lidarhd/train/village_south.laz": 0.26,
    "ign-lidarhd/train/bridge.laz": 0.11,
    "ign-lidarhd/train/riverbank.laz": 0.08,
    "ign-lidarhd/train/crop_field.laz": 0.05,
    "ahn3/train/delft_west.laz": 0.20,
}


@dataclass(frozen=True)
class Survey:
    scan: Scan
    density: float
    """Points a square metre."""
    buildings: list[Points]
    """Free-standing ones, each about its own middle at ground level."""


def held_out(cloud: ps.Cloud) -> Array:
    """The piece of the training data that settings are chosen on: a city tile, and the east of the village."""
    x, y = cloud.xyz[:, 0], cloud.xyz[:, 1]
    return ((x >= 770550) & (y >= 6277550)) | ((x > 563815) & (x < 563900))


def returns_of(cloud: ps.Cloud) -> Array:
    features = FileFeatures(["returns"], optional=["returns"])
    return features.encode(np.column_stack(features.read(cloud)))


def vegetation_band(height: Array) -> Array:
    """0, 1 and 2 for low, medium and high, split where IGN splits them."""
    return np.digitize(height, (0.5, 1.5))


def footprint(xy: Array, size: float = 1.0) -> tuple[Array, tuple[Array, ...]]:
    """A raster of where there are points, and each point's place in it."""
    places = tuple(((xy - xy.min(0)) / size).astype(int).T)
    raster = np.zeros([axis.max() + 1 for axis in places], bool)
    raster[places] = True
    return raster, places


def read_survey(folder: Path, pattern: str, hold_out: bool) -> Survey:
    clouds = [ps.read(path) for path in sorted(folder.glob(pattern))]
    clouds = [c.select((c["classification"] != _SYNTHETIC) & ~(held_out(c) & hold_out)) for c in clouds]
    clouds = [cloud.select(find_strays(cloud.xyz, GRID_SIZE) == 0) for cloud in clouds if len(cloud)]
    xyz, returns = np.concatenate([c.xyz for c in clouds]), np.concatenate([returns_of(c) for c in clouds])
    codes = np.concatenate([cloud["classification"] for cloud in clouds])
    xyz -= xyz.min(0)
    labels = np.array([_LABELS.get(code, -1) for code in range(256)], np.int16)[codes]
    ground = xyz[np.isin(labels, (GROUND, WATER))]
    height = xyz[:, 2] - ground[KDTree(ground[:, :2]).query(xyz[:, :2], 4)[1], 2].mean(1)
    if pattern.startswith("ahn3"):  # its class 1 is vegetation or anything else
        unsure = labels == OTHER
        labels[unsure] = LOW_OR_OTHER + vegetation_band(height[unsure])
        labels[unsure & (height > 6) & (returns[:, :2].sum(1) == 2)] = HIGH  # only foliage has middle returns

    points = Points(xyz, np.column_stack([returns, height, np.zeros((len(xyz), 2))]).astype(np.float32), labels)
    built, buildings = np.flatnonzero(labels == BUILDING), []
    if len(built):
        raster, places = footprint(xyz[built, :2])
        blocks = ndimage.label(raster, np.ones((3, 3)))[0][places]
        for block in np.unique(blocks):
            rows = built[blocks == block]
            whole = np.ptp(xyz[rows, :2], axis=0).max() < 30
            # A long block steps up a hill in parts.
            parts = np.unique(xyz[rows, :2] // (np.inf if whole else 14), axis=0, return_inverse=True)[1]
            for part in range(parts.max() + 1):
                xy = xyz[rows[parts == part], :2]
                points.channels[rows[parts == part], ANCHOR] = xy.mean(0) - xy
            if whole and len(rows) > 150:
                house = points.select(rows)
                base = [*house.xyz[:, :2].mean(0), np.median(house.xyz[:, 2] - house.channels[:, HEIGHT])]
                buildings.append(Points(house.xyz - base, house.channels, house.labels))
    return Survey(Scan(points, GRID_SIZE), len(xyz) / footprint(xyz[:, :2])[0].sum(), buildings)
