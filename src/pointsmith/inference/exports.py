"""Predictions that are not copies of their input: a table of classes, a data set's clouds, and benchmark files."""

import json
import logging
import os
from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import NamedTuple

import numpy as np

from pointsmith.data.datasets import Dataset
from pointsmith.data.datasets.base import SPLITS
from pointsmith.data.datasets.benchmarks import NUSCENES, SCANNET, SCANNET200, SEMANTICKITTI, Benchmark, codes_by_name
from pointsmith.data.examples import Example
from pointsmith.data.fields import Array
from pointsmith.data.labels import LabelRules
from pointsmith.errors import PointsmithError
from pointsmith.io import UNLABELLED, atomic, write
from pointsmith.io.formats import is_cloud
from pointsmith.io.output import AnyPath, Seal
from pointsmith.io.spreadsheets import write_csv

log = logging.getLogger(__name__)


class Verdict(NamedTuple):
    file: str
    code: int
    name: str
    confidence: float


def table_path(output: AnyPath) -> Path:
    path = Path(output)
    if os.path.isdir(path) or not path.suffix:  # noqa: PTH112 (never raises)
        return path / "classes.csv"
    if path.suffix.lower() not in (".csv", ".json"):
        raise PointsmithError(
            f"cannot write {output}: a classifier gives a class for each file. Name a .csv or a .json."
        )
    return path


def write_table(verdicts: Iterable[Verdict], path: Path) -> None:
    if path.suffix.lower() == ".json":
        with atomic(path) as temporary:
            temporary.write_text(json.dumps([verdict._asdict() for verdict in verdicts], indent=1), encoding="utf-8")
    else:
        write_csv([Verdict._fields, *verdicts], path)


@dataclass(frozen=True)
class Export:
    """A file for each of a data set's examples."""

    place: Callable[[Example], Path]
    save: Callable[[Example, Array, Path, Seal], None]
    extras: Mapping[Path, str]
    """Further files, and their text."""


def as_clouds(data: Dataset, folder: Path) -> Export:
    if is_cloud(folder) and not folder.is_dir():
        raise PointsmithError(f"{folder} names one file, and {data.root} is a data set. Give a folder.")

    def save(example: Example, labels: Array, path: Path, seal: Seal) -> None:
        write(example.read().with_fields(label=labels), path, seal=seal)

    return Export(lambda example: example.name.with_suffix(".ply"), save, {})


def submitted_split(data: Dataset) -> Dataset:
    """The test split, or else the nearest to it that there is."""
    name = next((split for split in reversed(SPLITS) if any(each.split == split for each in data.examples)), "test")
    if name != "test":
        log.info("note: %s has no test split, so these files are for %s.", data.root, name)
    return data.split(name)


def as_submission(data: Dataset, classes: Mapping[int, str]) -> Export:
    """What the benchmark's server takes, in its own codes."""
    benchmark = data.benchmark
    if benchmark is None or benchmark not in _FORMS:
        raise PointsmithError(
            f"{data.root} is not ScanNet, SemanticKITTI or nuScenes with its v1.0 tables, so it has no submission."
        )
    if (codes := codes_by_name(classes, benchmark.classes)) is None:
        raise PointsmithError(f"the model's classes are not {benchmark.title}'s, so it cannot make a submission.")
    place, encode = _FORMS[benchmark]
    renumber = LabelRules(codes)

    def save(_: Example, labels: Array, path: Path, seal: Seal) -> None:
        # Every point needs a class, even one without coordinates.
        official = np.where(labels == UNLABELLED, min(benchmark.classes), renumber.mapped(labels))
        with atomic(path) as temporary:
            temporary.write_bytes(encode(official))
            seal(temporary)

    sensors = {f"use_{kind}": kind == "lidar" for kind in ("camera", "lidar", "radar", "map", "external")}
    splits = {each.split for each in data.examples} if benchmark is NUSCENES else ()
    return Export(place, save, {Path(f"{split}/submission.json"): json.dumps({"meta": sensors}) for split in splits})


_SCANNET_FORM = (lambda each: Path(f"{each.name.stem}.txt"), lambda codes: b"%d\n" * len(codes) % (*codes.tolist(),))
_FORMS: dict[Benchmark, tuple[Callable[[Example], Path], Callable[[Array], bytes]]] = {
    SCANNET: _SCANNET_FORM,
    SCANNET200: _SCANNET_FORM,
    SEMANTICKITTI: (
        lambda each: Path("sequences", each.name.parent, "predictions", f"{each.name.stem}.label"),
        lambda codes: codes.astype("<u4").tobytes(),
    ),
    NUSCENES: (
        lambda each: Path(f"lidarseg/{each.split}/{each.name.stem}_lidarseg.bin"),
        lambda codes: codes.astype(np.uint8).tobytes(),
    ),
}
