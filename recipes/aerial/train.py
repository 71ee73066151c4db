"""Remake `aerial`.

python recipes/aerial/train.py LIDAR_FOLDER -o aerial.safetensors

The folder holds ign-lidarhd/train and ahn3/train, and ign-lidarhd/val for the final score.
A stopped run carries on from its checkpoint.
"""

import argparse
from pathlib import Path

import torch
from crops import AerialCrops
from score import IGN
from surveys import CODES, GRID_SIZE, LABEL_SETS

import pointsmith as ps
from pointsmith.data.preprocessing import SurveyPreprocessing
from pointsmith.inference.devices import choose_device
from pointsmith.inference.record import ModelRecord
from pointsmith.io import ASPRS_NAMES
from pointsmith.networks import architecture, resolve_arguments
from pointsmith.training.checkpoint import Run, RunState, checkpoint_path
from pointsmith.training.kinds.surveys import CropBatches
from pointsmith.training.loop import Trainer
from pointsmith.training.recipe import Duration, Recipe
from pointsmith.training.samples import Samples

ARCHITECTURE = "ptv3-small"
FINER_GRID = 0.37  # for a network that sees one point a voxel, in the ratio that `pointsmith train` uses
RECIPE = Recipe(optimiser="muon", learning_rate=2.5e-3, precision="float32", batch_size=3, crop_voxels=6500)
GPU_RECIPE = RECIPE.model_copy(update={"precision": "mixed", "batch_size": 12, "crop_voxels": 20_000})
STEPS = 12_000
CREDIT = (
    "Trained on simulated surveys, on LiDAR HD (surveyed and classified by IGN, France; Etalab Open Licence 2.0) "
    "and on AHN3 (Actueel Hoogtebestand Nederland; open data)."
)


def make_run(recipe: Recipe, duration: Duration, name: str) -> Run:
    entry = architecture(name)
    all_points = entry.traits.takes_all_points
    preprocessing = SurveyPreprocessing(
        grid_size=GRID_SIZE if all_points else FINER_GRID,
        features=("returns",),
        optional=("returns",),
        one_per_voxel=not all_points,
        block=entry.traits.block,
    )
    sizes = {"in_channels": preprocessing.in_channels, "num_classes": len(CODES)}
    sizes |= {"grid_size": preprocessing.grid_size} if entry.takes("grid_size") else {}
    if name != ARCHITECTURE:
        recipe = recipe.model_copy(update={"learning_rate": entry.traits.learning_rate})
    record = ModelRecord(
        architecture=name,
        arguments=resolve_arguments(name, **sizes),
        preprocessing=preprocessing,
        codes=CODES,
        names=tuple(ASPRS_NAMES[code] for code in CODES),
        stray_codes=(7, 18),
        spacing=(90**-0.5, 1.0),  # 90 points a square metre, to 1
        description="Ground, vegetation and buildings in airborne LiDAR",
        credit=CREDIT,
    )
    torch.manual_seed(recipe.seed)
    network = ps.create_model(record.architecture, **record.arguments)
    return Run(RunState(model=record, recipe=recipe, duration=duration), network)


def make_samples(run: Run, folder: Path, hold_out: bool) -> Samples:
    crops = CropBatches(AerialCrops(folder, hold_out), run.state.model.preprocessing)
    label_sets = torch.tensor([[code in allowed for code in CODES] for allowed in LABEL_SETS])
    return Samples(crops, label_sets, run.network.planner, run.state.recipe)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder", type=Path)
    parser.add_argument("-o", "--output", type=Path, required=True)
    parser.add_argument("--steps", type=int, default=STEPS)
    parser.add_argument("--minutes", type=float, help="in place of --steps")
    parser.add_argument("--arch", default=ARCHITECTURE)
    parser.add_argument("--hold-out", action="store_true", help="leave out the piece that settings are chosen on")
    options = parser.parse_args()

    device = choose_device("auto")
    duration = Duration(seconds=60 * options.minutes) if options.minutes else Duration(steps=options.steps)
    run = make_run(RECIPE if device.type == "cpu" else GPU_RECIPE, duration, options.arch)
    checkpoint = checkpoint_path(options.output)
    if checkpoint.exists():
        run.restore(checkpoint)
        run.state.duration = duration

    def show(share: float, loss: float) -> None:
        if run.state.step % 100 == 0:
            print(f"{share:4.0%}  step {run.state.step}  loss {loss:.3f}", flush=True)

    samples = make_samples(run, options.folder, options.hold_out)
    Trainer(run, samples, device, checkpoint=checkpoint, progress=show).fit()
    ps.Model(run.network, run.state.model).save(options.output, half=True)
    if not options.hold_out:  # score the weights as they are stored, rounded to float16
        model = ps.load(options.output)
        scores = ps.evaluate(model, options.folder / "ign-lidarhd/val", map=IGN.map, ignore=IGN.ignore)
        model.record = model.record.model_copy(update={"scores": {"IGN LiDAR HD, held out": scores.to_dict()}})
        model.save(options.output, half=True)
    checkpoint.unlink()
    print(f"wrote {options.output} after {run.state.step:,} steps")


if __name__ == "__main__":
    main()
