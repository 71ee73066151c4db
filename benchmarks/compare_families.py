"""Train every family for the same time on a survey and on shapes, and compare them.

python benchmarks/compare_families.py IGN_FOLDER MODELNET10_FOLDER -o results/ [--minutes 5] [--only ptv3-tiny ...]

IGN_FOLDER holds train/ and val/. Each run is a fresh process, and is saved as it ends, so the same command carries on
after a stop. It leaves table.md and chart.png. A run has one thread, and its minutes are that thread's, so --jobs can
put one on each core. The trained models are kept, and are timed once all the training is over.
"""

import argparse
import json
import os
import resource
import subprocess
import sys
import time
from concurrent.futures import ThreadPoolExecutor
from itertools import product
from pathlib import Path
from types import SimpleNamespace

SCORES = {"survey": ("IGN survey", "mIoU"), "shapes": ("ModelNet10", "accuracy")}
IGN_RULES = {"map": {3: 5, 4: 5, 64: 1}, "ignore": (9, 17, 65, 66, 67)}
PASSES = 4


def small_sizes():
    import pointsmith as ps

    return [name for name in ps.list_models() if name.endswith("-small")]


def saved_as(name, data, options, suffix):
    return options.output / f"{data}-{name}-{options.minutes:g}min{suffix}"


def measure(name, data, options):
    import pointsmith as ps
    from pointsmith.training import front, loop

    front.time = loop.time = SimpleNamespace(monotonic=time.process_time)
    folder, rules = (options.survey, IGN_RULES) if data == "survey" else (options.shapes, {})
    train, test = (folder / "train", folder / "val") if data == "survey" else (folder, folder)
    model = ps.train(train, arch=name, minutes=options.minutes, device="cpu", **rules)
    model.save(saved_as(name, data, options, ".safetensors"))
    scores = ps.evaluate(model, test, **rules)
    return {
        "score": 100 * (scores.miou if data == "survey" else scores.accuracy),
        "peak_mb": resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / 1024,
        "parameters": sum(weight.numel() for weight in model.network.parameters()),
    }


def points_a_second(names, data, options):
    """Each model's best pass on one thread. They take turns, so a slow spell of the machine spares none."""
    import torch

    import pointsmith as ps

    torch.set_num_threads(1)
    paths = sorted(options.survey.glob("val/*.laz") if data == "survey" else options.shapes.glob("*/test/*"))
    clouds = [ps.read(path) for path in paths[:: 1 + len(paths) // 100]]
    models = {name: ps.load(saved_as(name, data, options, ".safetensors"), "cpu") for name in names}
    speeds = dict.fromkeys(names, 0)
    for _, (name, model) in product(range(PASSES), models.items()):
        started = time.process_time()
        for cloud in clouds:
            model.predict(cloud)
        speeds[name] = max(speeds[name], sum(map(len, clouds)) / (time.process_time() - started))
    return speeds


def table(results):
    lines = []
    for data, (title, score) in SCORES.items():
        lines += [
            f"| {title} | {score} | Thousand points a second | Peak memory, MB | Parameters |",
            "| --- " * 5 + "|",
        ]
        for name, row in sorted(results[data].items(), key=lambda item: -item[1]["score"]):
            figures = f"{row['score']:.1f} | {row['points_a_second'] / 1e3:,.0f} | {row['peak_mb']:,.0f}"
            lines.append(f"| `{name}` | {figures} | {row['parameters'] / 1e6:.2f} M |")
        lines.append("")
    return "\n".join(lines)


def chart(results, path):
    from matplotlib.figure import Figure

    figure = Figure(figsize=(8, 10), dpi=100, layout="constrained")
    for axes, (data, (title, score)) in zip(figure.subplots(2), SCORES.items(), strict=True):
        places = {name: (row["points_a_second"] / 1e3, row["score"]) for name, row in results[data].items()}
        axes.scatter(*zip(*places.values(), strict=True), s=16)
        axes.set(title=title, xlabel="Thousand points a second, in prediction", ylabel=score, xscale="log")
        axes.xaxis.set_major_formatter("{x:g}")
        axes.xaxis.set_minor_formatter("{x:g}")
        axes.margins(0.12)
        figure.draw_without_rendering()
        taken = []
        for name, place in sorted(places.items()):
            label = axes.annotate(name.partition("-")[0], place, (0, 4), textcoords="offset points", size=8)
            label.set_horizontalalignment("center")
            if label.get_window_extent().count_overlaps(taken):
                label.xyann = (0, -10)
            taken.append(label.get_window_extent())
    figure.savefig(path)


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("survey", type=Path)
    parser.add_argument("shapes", type=Path)
    parser.add_argument("-o", "--output", type=Path, required=True)
    parser.add_argument("--minutes", type=float, default=5)
    parser.add_argument("--only", nargs="+", help="architectures; by default each family's small size")
    parser.add_argument("--jobs", type=int, default=1, help="runs at a time")
    parser.add_argument("--one", nargs=2, help=argparse.SUPPRESS)
    options = parser.parse_args()
    if options.one:
        print(json.dumps(measure(*options.one, options)))
        return

    options.output.mkdir(parents=True, exist_ok=True)
    results = {data: {} for data in SCORES}

    def run(name, data):
        saved = saved_as(name, data, options, ".json")
        if not saved.exists():
            command, settings = [sys.executable, *sys.argv, "--one", name, data], os.environ | {"OMP_NUM_THREADS": "1"}
            saved.write_text(subprocess.check_output(command, text=True, env=settings))
        results[data][name] = json.loads(saved.read_text())
        print(data, name, results[data][name], flush=True)

    with ThreadPoolExecutor(options.jobs) as pool:
        runs = [pool.submit(run, name, data) for data, name in product(SCORES, options.only or small_sizes())]
    for each in runs:
        each.result()  # a failure stops nothing else, and is raised here
    for data, rows in results.items():
        for name, speed in points_a_second(rows, data, options).items():
            rows[name]["points_a_second"] = speed
    (options.output / "table.md").write_text(table(results))
    chart(results, options.output / "chart.png")


if __name__ == "__main__":
    main()
