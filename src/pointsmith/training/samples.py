"""What the network learns from at each step."""

from collections.abc import Callable
from typing import Self

import numpy as np
import torch
from torch import Tensor
from torch.utils.data import Dataset, get_worker_info

from pointsmith.data.augment import Rng, augment, hills, thin
from pointsmith.data.inputs import make_batch
from pointsmith.data.preprocessing import Preprocessing
from pointsmith.data.scans import BalancedCentres, Points, Scan
from pointsmith.layers.batch import PointBatch
from pointsmith.training.recipe import Recipe

_LANDSCAPE_GRID = 0.15  # metres
_POINTS_PER_VOXEL = 6  # beyond this a crop is thinned: more points cost time and teach little


class Sample:
    """Not a dataclass, so that Fabric passes it through whole and leaves its geometry in float32."""

    def __init__(self, batch: PointBatch, allowed: Tensor) -> None:
        self.batch, self.allowed = batch, allowed

    def to(self, device: torch.device) -> Self:
        return type(self)(self.batch.to(device, non_blocking=True), self.allowed.to(device, non_blocking=True))

    def pin_memory(self) -> Self:
        return type(self)(self.batch.pin_memory(), self.allowed.pin_memory())


class ScanCrops:
    """Class-balanced crops of the user's files."""

    def __init__(self, scans: list[Scan], voxels: int, preprocessing: Preprocessing) -> None:
        # Bending suits a landscape, not a room or an object, and would leave normals wrong.
        self.bends = preprocessing.grid_size >= _LANDSCAPE_GRID and "normals" not in preprocessing.features
        self.centres, self.voxels = BalancedCentres(scans), voxels

    def __call__(self, rng: Rng) -> Points:
        scan, centre = self.centres.draw(rng)
        crop = scan.crop(centre, self.voxels)
        if self.bends and rng.random() < 0.5:  # or whatever rises from flat training land would pass for a roof
            crop.xyz[:, 2] += hills(rng)(crop.xyz[:, :2])
        share = rng.uniform(0.3, 1) if rng.random() < 0.3 else 1
        cap = 1 if rng.random() < 0.1 else _POINTS_PER_VOXEL * self.voxels / len(crop)  # but see the true density too
        return thin(crop, min(share, cap), rng)


class Samples(Dataset[Sample]):
    """A step's sample depends on the seed and the step alone, so a resumed run sees what an unbroken one does.

    Args:
        draw: Makes a crop, whose labels are rows of `label_sets`, or -1.
        label_sets: (labels, classes) booleans: the classes that each label allows.
    """

    def __init__(
        self,
        draw: Callable[[Rng], Points],
        label_sets: Tensor,
        preprocessing: Preprocessing,
        planner: Callable[[PointBatch], PointBatch],
        recipe: Recipe,
    ) -> None:
        self.draw, self.preprocessing, self.planner, self.recipe = draw, preprocessing, planner, recipe
        self.label_sets = torch.cat([label_sets, torch.zeros_like(label_sets[:1])])

    def __getitem__(self, step: int) -> Sample:
        rng = np.random.default_rng([self.recipe.seed, step])
        crops = []
        for _ in range(self.recipe.crops):
            crop = self.draw(rng)
            crops.append(augment(thin(crop, self.preprocessing.point_budget / len(crop), rng), self.preprocessing, rng))
        batch = make_batch([(crop.xyz, crop.channels) for crop in crops], self.preprocessing.grid_size)
        labels = np.concatenate([crop.labels for crop in crops])
        allowed, batch = torch.from_numpy(self.label_sets.numpy().take(labels, axis=0)), self.planner(batch)
        return Sample(batch.share_memory() if get_worker_info() else batch, allowed)
