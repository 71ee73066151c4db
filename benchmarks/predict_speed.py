"""Time `pointsmith predict`, file to file, beside laspy reading and rewriting the same LAZ.

python benchmarks/predict_speed.py TILE.laz [--points 10000000] [--keep 1.0] [--model aerial]

The input is the tile laid side by side, in strips as a flight would cover it, until it has enough points.
"""

import argparse
import math
import os
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import laspy
import numpy as np


def make_input(tile: Path, points: int, keep: float, target: Path) -> None:
    las = laspy.read(tile)
    records = las.points[np.random.default_rng(0).random(len(las.points)) < keep]
    copies = math.ceil(points / len(records))
    across = math.ceil(math.sqrt(copies))
    with laspy.open(target, "w", header=las.header) as writer:
        for number in range(copies):
            copy = records.copy()[: points - number * len(records)]
            copy.X = copy.X + number % across * (np.ptp(records.X) + 1)
            copy.Y = copy.Y + number // across * (np.ptp(records.Y) + 1)
            writer.write_points(copy)


def run(*arguments: object) -> tuple[float, int]:
    """Seconds and peak megabytes of a fresh Python process."""
    started = time.perf_counter()
    process = subprocess.Popen([sys.executable, *map(str, arguments)], stdout=subprocess.DEVNULL)
    _, status, usage = os.wait4(process.pid, 0)
    if status:
        sys.exit(f"failed: {arguments}")
    return time.perf_counter() - started, usage.ru_maxrss // 1024


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("tile", type=Path)
    parser.add_argument("--points", type=int, default=10_000_000)
    parser.add_argument("--keep", type=float, default=1.0, help="thin the tile to this share first")
    parser.add_argument("--model", default="aerial")
    options = parser.parse_args()
    with tempfile.TemporaryDirectory() as folder:
        source, out = Path(folder, "in.laz"), Path(folder, "out.laz")
        make_input(options.tile, options.points, options.keep, source)
        predict = ["-m", "pointsmith", "predict", "-o", out, "--overwrite", "--device", "cpu", "--model", options.model]
        run(*predict, options.tile)  # fill the cache of compiled kernels
        peer = min(
            run("-c", "import laspy, sys; laspy.read(sys.argv[1]).write(sys.argv[2])", source, out) for _ in range(2)
        )
        ours = run(*predict, source)
    print(f"laspy {peer[0]:.1f} s, {peer[1]} MB; pointsmith {ours[0]:.1f} s, {ours[1]} MB")
    print(f"{ours[0] / peer[0]:.1f} times as long")
