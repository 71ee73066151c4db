"""Time ptv3-base beside torch-pointcloud's, in turns, in fresh processes.

python benchmarks/ptv3_speed.py PEER_PYTHON CLOUD.laz [--voxels 100000] [--threads 1] [--train]

The peer is $POINTSMITH_SHARED/peers/ptv3_cpu.py, whose header says what PEER_PYTHON's environment needs. Both sides
take their input and their stopwatch from that script, and ours plans its geometry in every pass.
"""

import json
import os
import runpy
import subprocess
import sys
from pathlib import Path

PEER = Path(os.environ["POINTSMITH_SHARED"], "peers", "ptv3_cpu.py")
ROUNDS = 3


def measure_ours() -> dict[str, float]:
    import pointsmith as ps

    peer = runpy.run_path(str(PEER))
    options = peer["arguments"]()
    network = ps.create_model("ptv3-base", in_channels=6, num_classes=20).train(options.train)

    def forward(x, grid):
        return network(ps.PointBatch(grid.float(), x, grid=grid))

    peer["measure"](forward, peer["scene"](options.cloud, 100), options.train)  # load the compiled kernels
    network.zero_grad()
    return peer["measure"](forward, peer["scene"](options.cloud, options.voxels), options.train)


def run(*command: object) -> dict[str, float]:
    result = subprocess.run(list(map(str, command)), capture_output=True, text=True)
    if result.returncode:
        sys.exit(result.stderr)
    return json.loads(result.stdout.splitlines()[-1])


if __name__ == "__main__":
    side, options = sys.argv.pop(1), sys.argv[1:]
    if side == "--ours":
        print(json.dumps(measure_ours()))
    else:
        rounds = [(run(side, PEER, *options), run(sys.executable, __file__, "--ours", *options)) for _ in range(ROUNDS)]
        theirs, ours = (min(results, key=lambda result: result["seconds"]) for results in zip(*rounds, strict=True))
        print(f"peer {theirs}\nours {ours}")
        speed, memory = theirs["seconds"] / ours["seconds"], ours["added_mb"] / theirs["added_mb"]
        print(f"{speed:.2f} times as fast, in {memory:.0%} of the added memory")
