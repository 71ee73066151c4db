"""From a folder of labelled files to a model."""

import logging
import math
import time
from collections.abc import Iterable, Mapping, Sequence
from functools import partial

import torch

from pointsmith.data.labels import LabelRules
from pointsmith.inference.devices import choose_device
from pointsmith.inference.model import Model, load
from pointsmith.inference.record import locate
from pointsmith.io import find_files
from pointsmith.io.output import AnyPath
from pointsmith.io.paths import Inputs
from pointsmith.networks import resolve_name
from pointsmith.ops.dispatch import require
from pointsmith.training import design, discovery, files
from pointsmith.training.checkpoint import Run, RunState
from pointsmith.training.evaluation import evaluate
from pointsmith.training.loop import Progress, Trainer
from pointsmith.training.recipe import Duration
from pointsmith.training.samples import Samples, ScanCrops

log = logging.getLogger(__name__)

DEFAULT_ARCHITECTURE = "ptv3-small"
DEFAULT_MINUTES = 10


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
    sources = [found.path for inputs in (data, val) if inputs for found in find_files(inputs)]
    sources += [] if init is None or isinstance(init, Model) else [locate(init)]
    checkpoint = files.claim_output(output, sources, resume, overwrite)
    paths, val_paths, identity = files.split_files(data, val, rules)

    preprocessing, clouds = design.read_data(paths, val_paths, rules, architecture, parent, grid, features)
    clouds, stray_codes = discovery.without_strays(clouds, preprocessing.grid_size)
    record = design.describe(clouds, preprocessing, architecture, parent, names or {})
    record = record.model_copy(
        update={"stray_codes": design.choose_stray_codes(stray_codes, record, parent), "map": rules.map}
    )
    scans = [design.make_scan(points, record) for points in clouds]
    del clouds
    recipe = design.choose_recipe(record, target, seed, fine_tuning=parent is not None)
    voxels = sum(scan.labelled_voxels for scan in scans)
    steps = epochs and max(epochs, math.ceil(epochs * voxels / (recipe.crops * recipe.crop_voxels)))
    duration = Duration(steps=steps) if steps else Duration(seconds=60 * (minutes or DEFAULT_MINUTES))

    with torch.random.fork_rng(devices=[target] if target.type == "cuda" else []):
        torch.manual_seed(seed)
        network = design.make_network(record, parent)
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
