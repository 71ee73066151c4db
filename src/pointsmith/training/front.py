"""From a folder of labelled files to a model."""

import logging
import math
import time
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
import torch

from pointsmith.data.inputs import input_channels
from pointsmith.data.labels import LabelRules
from pointsmith.data.preprocessing import Preprocessing
from pointsmith.data.scans import Points, Scan
from pointsmith.errors import PointsmithError
from pointsmith.inference.devices import choose_device
from pointsmith.inference.model import Model, load
from pointsmith.inference.record import ModelRecord, locate
from pointsmith.io import UNLABELLED, check_output
from pointsmith.io.formats import is_cloud
from pointsmith.io.output import AnyPath
from pointsmith.io.paths import Inputs
from pointsmith.networks import Network, create_model, resolve_arguments, resolve_name
from pointsmith.ops.dispatch import require
from pointsmith.training import discovery
from pointsmith.training.checkpoint import Run, RunState, checkpoint_path
from pointsmith.training.evaluation import evaluate, labelled_files
from pointsmith.training.loop import Progress, Trainer
from pointsmith.training.recipe import Duration, Recipe
from pointsmith.training.samples import Samples, ScanCrops
from pointsmith.training.scores import class_name, score

log = logging.getLogger(__name__)

DEFAULT_ARCHITECTURE = "ptv3-small"
DEFAULT_MINUTES = 10
MAX_CODE = 255  # the highest that LAS can hold


def train(
    data: Inputs,
    *,
    val: Inputs | None = None,
    output: AnyPath | None = None,
    arch: str | None = None,
    init: Model | AnyPath | None = None,
    minutes: float | None = None,
    epochs: int | None = None,
    grid: float | None = None,
    features: Sequence[str] | None = None,
    names: Mapping[int, str] | None = None,
    map: Mapping[int, int] | None = None,
    ignore: Iterable[int] = (),
    seed: int = 0,
    device: str | torch.device = "auto",
    resume: bool = False,
    overwrite: bool = False,
    progress: Progress | None = None,
) -> Model:
    """Train a model on labelled files, folders or globs. The options are those of `pointsmith train`.

    What is found from the data is logged to the `pointsmith` logger. With `output`, the model is saved there, and
    a checkpoint beside it until then.
    """
    started = time.monotonic()
    require(not (arch and init), "give an architecture or a model to start from, not both.")
    require(minutes is None or epochs is None, "give minutes or epochs, not both.")
    for name, value in {"minutes": minutes, "epochs": epochs, "grid": grid}.items():
        require(value is None or 0 < value < math.inf, f"{name} must be more than 0, not {value}.")
    require(seed >= 0, f"the seed must not be negative, and is {seed}.")
    target, rules = choose_device(device), LabelRules(map, ignore)
    parent = init if init is None or isinstance(init, Model) else load(init, target)
    architecture = parent.record.architecture if parent else resolve_name(arch or DEFAULT_ARCHITECTURE)
    paths, val_paths, identity = _split(data, val, rules)
    sources = [*paths, *val_paths, *([] if init is None or isinstance(init, Model) else [locate(init)])]
    checkpoint = _claim(output, sources, resume, overwrite)

    preprocessing, clouds = _read(paths, val_paths, rules, architecture, parent, grid, features)
    clouds, stray_codes = discovery.without_strays(clouds, preprocessing.grid_size)
    record = _describe(clouds, preprocessing, architecture, parent, names or {})
    record = record.model_copy(update={"stray_codes": _stray_codes(stray_codes, record, parent), "map": rules.map})
    scans = [_scan(points, record) for points in clouds]
    del clouds
    recipe = _recipe(record, target, seed, fine_tuning=parent is not None)
    voxels = sum(scan.labelled_voxels for scan in scans)
    steps = epochs and max(epochs, math.ceil(epochs * voxels / (recipe.crops * recipe.crop_voxels)))
    duration = Duration(steps=steps) if steps else Duration(seconds=60 * (minutes or DEFAULT_MINUTES))

    with torch.random.fork_rng(devices=[target] if target.type == "cuda" else []):
        torch.manual_seed(seed)
        network = _network(record, parent)
        run = Run(RunState(model=record, recipe=recipe, duration=duration, data=identity), network)
        score_on_val = partial(evaluate, truth=val_paths, map=rules.map, ignore=rules.ignore)
        if resume and checkpoint:
            run.restore(checkpoint)
            run.state.duration = duration if minutes or epochs else run.state.duration
            log.info("resuming at step %s", f"{run.state.step:,}")
        else:
            if parent and val_paths:
                run.state.start = score_on_val(parent)
                if (parent.record.codes, parent.record.preprocessing) == (record.codes, preprocessing):
                    run.offer(run.state.start)
            # Reading counts towards the minutes, but may not take more than a part of them.
            if duration.seconds:
                run.state.duration = Duration(
                    seconds=max(duration.seconds - (time.monotonic() - started), duration.seconds / 2)
                )
        draw = ScanCrops(scans, run.state.recipe.crop_voxels, preprocessing)
        samples = Samples(
            draw, torch.eye(len(record.codes), dtype=torch.bool), preprocessing, network.planner, run.state.recipe
        )
        validate = partial(score_on_val, Model(network, record)) if val_paths else None
        Trainer(run, samples, target, validate=validate, checkpoint=checkpoint, progress=progress).fit()

    kept = {"start": run.state.start, "validation": run.state.best}
    scores = {name: each.to_dict() for name, each in kept.items() if each}
    model = Model(network, record.model_copy(update={"scores": scores}))
    if output is not None and checkpoint:
        model.save(output)
        checkpoint.unlink(missing_ok=True)
    return model


def _split(data: Inputs, val: Inputs | None, rules: LabelRules) -> tuple[list[Path], list[Path], dict[str, Any]]:
    """The training files, the validation files, and what tells them from other data.

    Validation points are never trained on, even if they or a copy of them lie in a training folder.
    """
    paths, val_paths = labelled_files(data, rules), labelled_files(val, rules) if val else []
    prints = {path: discovery.fingerprint(path, rules) for path in {*paths, *val_paths}}
    held_out = {prints[path][0] for path in val_paths}
    kept = [path for path in paths if prints[path][0] not in held_out]
    require(kept, f"{paths[0]} is in the validation data too, which leaves nothing to train on. Keep the two apart.")
    if len(kept) < len(paths):
        log.info("left %d validation files out of the training data", len(paths) - len(kept))
    first_with: dict[str, Path] = {}
    for path in kept + val_paths:
        twin = first_with.setdefault(prints[path][0], path)
        require(
            prints[twin] == prints[path],
            f"{twin} and {path} hold the same points with different labels. If one is a prediction, move it away.",
        )
    identity = {"training_data": [prints[p] for p in kept], "validation_data": [prints[p] for p in val_paths]}
    return kept, val_paths, identity


def _claim(output: AnyPath | None, sources: list[Path], resume: bool, overwrite: bool) -> Path | None:
    """Check that the run may write its output, and name its checkpoint."""
    if output is None:
        require(not resume, "to resume, give the output of the run that was stopped.")
        return None
    require(not is_cloud(Path(output)), f"{output} is the name of a point cloud. End a model's name in .safetensors.")
    check_output(output, sources, overwrite or resume)
    checkpoint = checkpoint_path(Path(output))
    if resume and not checkpoint.exists():
        raise PointsmithError(
            f"there is no {checkpoint} to resume from. To train a finished model further, use --init."
        )
    if checkpoint.exists() and not (resume or overwrite):
        raise PointsmithError(f"{checkpoint} holds an unfinished run. Use --resume, or --overwrite to start again.")
    return checkpoint


def _read(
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


def _describe(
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


def _stray_codes(found: list[int | None], record: ModelRecord, parent: Model | None) -> tuple[int | None, ...]:
    """The data's own codes for strays, or the parent's: any that means noise, or means nothing else in the scene."""
    names = dict(zip(record.codes, record.names, strict=True))
    inherited = parent.record.stray_codes if parent else (None, None)
    return tuple(
        next((code for code in options if code is not None and "noise" in names.get(code, "noise").lower()), None)
        for options in zip(found, inherited, strict=True)
    )


def _scan(points: Points, record: ModelRecord) -> Scan:
    """With the network's output numbers as labels."""
    labels = np.where(points.labels == UNLABELLED, -1, np.searchsorted(record.codes, points.labels))
    return Scan(replace(points, labels=labels.astype(np.int16)), record.preprocessing.grid_size)


def _recipe(record: ModelRecord, device: torch.device, seed: int, *, fine_tuning: bool) -> Recipe:
    recipe = Recipe(seed=seed) if device.type == "cpu" else Recipe(seed=seed, crops=6, crop_voxels=16_000)
    # Wide layers need smaller steps, and so do weights that are good already.
    rate = recipe.learning_rate * min(1, 128 / max(record.arguments["channels"])) / (4 if fine_tuning else 1)
    return recipe.model_copy(update={"learning_rate": rate})


def _network(record: ModelRecord, parent: Model | None) -> Network:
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
