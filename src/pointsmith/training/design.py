"""From the data and the options to a model that is ready to train."""

import logging
from collections.abc import Mapping, Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np
import torch

from pointsmith.data.inputs import input_channels
from pointsmith.data.labels import LabelRules
from pointsmith.data.preprocessing import Preprocessing
from pointsmith.data.scans import Points, Scan
from pointsmith.errors import PointsmithError
from pointsmith.inference.model import Model
from pointsmith.inference.record import ModelRecord
from pointsmith.io import UNLABELLED
from pointsmith.networks import Network, create_model, resolve_arguments
from pointsmith.ops.dispatch import require
from pointsmith.training import discovery
from pointsmith.training.recipe import Recipe
from pointsmith.training.scores import class_name, score

log = logging.getLogger(__name__)

MAX_CODE = 255  # the highest that LAS can hold


def read_data(
    paths: list[Path],
    val_paths: list[Path],
    rules: LabelRules,
    architecture: str,
    parent: Model | None,
    grid: float | None,
    features: Sequence[str] | None,
) -> tuple[Preprocessing, list[Points]]:
    chosen = None if features is None else discovery.named_features(features)
    if parent:
        draft = parent.record.preprocessing
        same = chosen is None or set(chosen) == set(draft.features)
        require(same, f"fine-tuning keeps the model's features, which are: {', '.join(draft.features) or 'none'}.")
    else:
        chosen = discovery.varying_features(paths + val_paths) if chosen is None else chosen
        draft = Preprocessing(grid_size=1, features=chosen, scales=discovery.field_scales(paths, chosen))
    for path in val_paths:  # find a bad one now, not after the training
        discovery.read_points(path, draft.file_features(), rules)
    clouds = [discovery.read_points(path, draft.file_features(), rules) for path in paths]
    if grid is None and not parent:
        # A network with a level of points can afford coarser voxels.
        pointwise = resolve_arguments(architecture, in_channels=1, num_classes=1).get("point_channels")
        grid = discovery.choose_grid(clouds, 2.5 if pointwise else 1.4)
    return draft.model_copy(update={"grid_size": grid or draft.grid_size}), clouds


def describe(
    clouds: list[Points],
    preprocessing: Preprocessing,
    architecture: str,
    parent: Model | None,
    names: Mapping[int, str],
) -> ModelRecord:
    """Find the classes, and log what the model will be."""
    codes = sorted({code for points in clouds for code in np.unique(points.labels).tolist()} - {UNLABELLED})
    require(len(codes) > 1, f"the training files hold only the classes {codes}, and a model needs at least two.")
    require(codes[-1] <= MAX_CODE, f"class {codes[-1]} could not be written: --map it to a code up to {MAX_CODE}.")
    if unknown := sorted(set(names) - set(codes)):
        raise PointsmithError(f"there is no class {unknown[0]} to name: the training files hold {codes}.")
    named = {code: class_name(code, {**(parent.classes if parent else {}), **names}) for code in codes}
    sizes: dict[str, Any] = {
        "in_channels": input_channels(preprocessing),
        "num_classes": len(codes),
        "grid_size": preprocessing.grid_size,
    }
    log.info("data: %s points in %d files", f"{sum(len(points) for points in clouds):,}", len(clouds))
    log.info("network: %s", architecture)
    log.info("grid size: %g m", preprocessing.grid_size)
    log.info("features: %s", ", ".join(("height", *preprocessing.features)))
    log.info("classes, with the best possible IoU at this grid if a voxel had one label:")
    for code, each in score(discovery.voxel_majorities(clouds, preprocessing), named).classes.items():
        log.info("%5d  %-20s %13s points  %5.1f", code, each.name, f"{each.points:,}", 100 * (each.iou or 0))
    return ModelRecord(
        architecture=architecture,
        arguments=resolve_arguments(architecture, **(parent.record.arguments if parent else {}) | sizes),
        preprocessing=preprocessing,
        codes=tuple(codes),
        names=tuple(named.values()),
        credit=parent.record.credit if parent else "",
    )


def choose_stray_codes(found: list[int | None], record: ModelRecord, parent: Model | None) -> tuple[int | None, ...]:
    """The data's own codes for strays, or the parent's: any that means noise, or means nothing else in the scene."""
    names = dict(zip(record.codes, record.names, strict=True))
    inherited = parent.record.stray_codes if parent else (None, None)
    return tuple(
        next((code for code in options if code is not None and "noise" in names.get(code, "noise").lower()), None)
        for options in zip(found, inherited, strict=True)
    )


def make_scan(points: Points, record: ModelRecord) -> Scan:
    """With the network's output numbers as labels."""
    labels = np.where(points.labels == UNLABELLED, -1, np.searchsorted(record.codes, points.labels))
    return Scan(replace(points, labels=labels.astype(np.int16)), record.preprocessing.grid_size)


def choose_recipe(record: ModelRecord, device: torch.device, seed: int, *, fine_tuning: bool) -> Recipe:
    recipe = Recipe(seed=seed) if device.type == "cpu" else Recipe(seed=seed, crops=6, crop_voxels=16_000)
    # Wide layers need smaller steps, and so do weights that are good already.
    rate = recipe.learning_rate * min(1, 128 / max(record.arguments["channels"])) / (4 if fine_tuning else 1)
    return recipe.model_copy(update={"learning_rate": rate})


def make_network(record: ModelRecord, parent: Model | None) -> Network:
    """Fresh weights or the parent's. Its head keeps the rows of the codes that both models have."""
    network = create_model(record.architecture, **record.arguments)
    if parent:
        weights = dict(parent.network.state_dict())
        for name, fresh in network.head.state_dict(prefix="head.").items():
            for row, code in enumerate(record.codes):
                if code in parent.record.codes:
                    fresh[row] = weights[name][parent.record.codes.index(code)]
            weights[name] = fresh
        network.load_state_dict(weights)
    return network
