"""The files that a run reads and writes."""

import logging
from pathlib import Path
from typing import Any

from pointsmith.data.labels import LabelRules
from pointsmith.errors import PointsmithError
from pointsmith.io import check_output
from pointsmith.io.formats import is_cloud
from pointsmith.io.output import AnyPath
from pointsmith.io.paths import Inputs
from pointsmith.ops.dispatch import require
from pointsmith.training import discovery
from pointsmith.training.checkpoint import checkpoint_path
from pointsmith.training.evaluation import labelled_files

log = logging.getLogger(__name__)


def split_files(data: Inputs, val: Inputs | None, rules: LabelRules) -> tuple[list[Path], list[Path], dict[str, Any]]:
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


def claim_output(output: AnyPath | None, sources: list[Path], resume: bool, overwrite: bool) -> Path | None:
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
