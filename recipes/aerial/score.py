"""Score a model on real surveys, as they are and made harder.

python recipes/aerial/score.py LIDAR_FOLDER [--model aerial] [--held-out]
"""

import argparse
from collections import Counter
from collections.abc import Callable, Sequence
from pathlib import Path

import numpy as np
from surveys import footprint, held_out

import pointsmith as ps
from pointsmith.data.labels import LabelRules
from pointsmith.training.scores import Pairs, Scores, count_pairs, score

IGN = LabelRules({3: 5, 4: 5, 64: 1}, (9, 17, 65, 66, 67))
AHN3 = LabelRules({3: 1, 4: 1, 5: 1}, (9, 26))


def thinned(density: float) -> Callable[[ps.Cloud], ps.Cloud]:
    def change(cloud: ps.Cloud) -> ps.Cloud:
        share = density * footprint(cloud.xyz[:, :2])[0].sum() / len(cloud)
        return cloud.select(np.random.default_rng(0).random(len(cloud)) < share)

    return change


def sloped(cloud: ps.Cloud) -> ps.Cloud:
    xyz = cloud.xyz.copy()
    xyz[:, 2] += np.tan(np.radians(30)) * (xyz[:, :2] - xyz[0, :2]) @ (0.6, 0.8)
    return ps.Cloud(xyz, cloud.fields)


CHANGES: dict[str, Callable[[ps.Cloud], ps.Cloud]] = {
    "as surveyed": lambda cloud: cloud,
    "thinned to 8 points/m2": thinned(8),
    "thinned to 2 points/m2": thinned(2),
    "sheared to a 30 degree slope": sloped,
    "without return numbers": lambda cloud: ps.Cloud(cloud.xyz, {"classification": cloud["classification"]}),
}


def score_clouds(model: ps.Model, clouds: Sequence[ps.Cloud], rules: LabelRules) -> Scores:
    pairs: Pairs = Counter()
    for cloud in clouds:
        pairs += count_pairs(rules.truth(cloud), rules.mapped(model.predict(cloud).labels))
    return score(pairs, {}, rules.ignore)


def report(model: ps.Model, folder: Path, on_held_out: bool) -> None:
    def show(title: str, scores: Scores) -> None:
        ious = "  ".join(f"{code}: {100 * (each.iou or 0):4.1f}" for code, each in scores.classes.items())
        print(f"{title:36} mIoU {100 * scores.miou:4.1f}   {ious}", flush=True)

    clouds = [ps.read(path) for path in sorted(folder.glob(f"ign-lidarhd/{'train' if on_held_out else 'val'}/*.laz"))]
    if on_held_out:
        clouds = [cloud.select(held_out(cloud)) for cloud in clouds if held_out(cloud).sum() > 1000]
    for title, change in CHANGES.items():
        show(f"IGN, {title}", score_clouds(model, [change(cloud) for cloud in clouds], IGN))
    show("IGN, three classes of vegetation", score_clouds(model, clouds, LabelRules({64: 1}, IGN.ignore)))
    if not on_held_out:
        show(
            "AHN3, vegetation counted as class 1",
            score_clouds(model, [ps.read(folder / "ahn3/val/delft_east.laz")], AHN3),
        )


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder", type=Path)
    parser.add_argument("--model", default="aerial")
    parser.add_argument("--held-out", action="store_true", help="score the piece that train.py --hold-out leaves")
    options = parser.parse_args()
    report(ps.load(options.model, "auto"), options.folder, options.held_out)
