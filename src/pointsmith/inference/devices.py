"""Where to compute."""

import torch

from pointsmith.errors import PointsmithError


def choose_device(name: str | torch.device) -> torch.device:
    """`auto` is a CUDA device if there is one, and the CPU otherwise."""
    if name == "auto":
        name = "cuda" if torch.cuda.is_available() else "cpu"
    known = ["cpu", *(["cuda"] if torch.cuda.is_available() else [])]
    known += [f"cuda:{index}" for index in range(torch.cuda.device_count())]
    if str(name) not in known:
        raise PointsmithError(f"there is no device {name} here: choose from auto, {', '.join(known)}.")
    return torch.device(name)
