"""A network with its preprocessing and classes."""

from collections.abc import Callable, Iterable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing
from dataclasses import dataclass
from functools import partial
from typing import Self

import numpy as np
import safetensors.torch
import torch

from pointsmith.data.fields import Array, FileFeatures
from pointsmith.data.inputs import input_channels, make_batch
from pointsmith.data.strays import find_strays
from pointsmith.errors import PointsmithError
from pointsmith.inference.binning import Bins, inside
from pointsmith.inference.devices import choose_device
from pointsmith.inference.record import MODEL_KEY, ModelRecord, locate, opened
from pointsmith.inference.tiling import plan_passes, plan_tiles
from pointsmith.io import ASPRS_NAMES, UNLABELLED, Cloud, atomic, read_chunks
from pointsmith.io.formats import open_reader
from pointsmith.io.output import AnyPath
from pointsmith.networks import Network, create_model
from pointsmith.networks.weights import load_strictly

_TILES_AT_ONCE = 4  # tiles side by side use threads best, and each takes memory


@dataclass(frozen=True)
class Prediction:
    labels: Array
    """A class code for each point, in input order; -1 where its coordinates are not finite."""


class Model:
    def __init__(self, network: Network, record: ModelRecord) -> None:
        self.network, self.record = network, record

    @property
    def classes(self) -> dict[int, str]:
        """The name of each code that the network writes."""
        return dict(zip(self.record.codes, self.record.names, strict=True))

    @property
    def stray_classes(self) -> dict[int, str]:
        return {code: ASPRS_NAMES.get(code, "noise") for code in self.record.stray_codes if code is not None}

    @property
    def device(self) -> torch.device:
        return next(self.network.parameters()).device

    def to(self, device: str | torch.device) -> Self:
        self.network.to(choose_device(device))
        return self

    def save(self, path: AnyPath, *, half: bool = False) -> None:
        """Write the model file. `half` stores the weight matrices as float16."""
        weights = {
            name: (value.half() if half and value.ndim > 1 else value).cpu().contiguous()
            for name, value in self.network.state_dict().items()
        }
        with atomic(path) as temporary:
            temporary.write_bytes(safetensors.torch.save(weights, {MODEL_KEY: self.record.model_dump_json()}))

    def predict(self, source: Cloud | AnyPath, *, progress: Callable[[int], object] | None = None) -> Prediction:
        """Label every point of a cloud, or of a file without loading it. Its present labels play no part.

        `progress` is told the number of points in each finished tile.
        """
        preprocessing = self.record.preprocessing
        features = preprocessing.file_features()
        chunks: Iterable[Cloud]
        if isinstance(source, Cloud):
            name, count, fields, chunks = source.name, len(source), list(source.fields), [source]
        else:
            reader = open_reader(source)
            name, count, fields, chunks = (
                str(source),
                reader.count,
                reader.fields,
                read_chunks(source, features.wants),
            )

        highest = max(*self.classes, *self.stray_classes, 1)
        was_training = self.network.training
        with closing(Bins(_rows(chunks, features), preprocessing.grid_size)) as bins:
            features.check(name, fields)
            labels = np.full(count, UNLABELLED, np.promote_types(np.int16, np.min_scalar_type(-highest - 1)))
            tiles = plan_tiles(*bins.census(), preprocessing.point_budget)
            self.network.eval()
            try:
                for rows, codes in _side_by_side(partial(self._label_tile, bins, features), tiles):
                    labels[rows] = codes
                    if progress:
                        progress(len(rows))
            finally:
                self.network.train(was_training)
        return Prediction(labels)

    def _label_tile(self, bins: Bins, features: FileFeatures, tile: tuple[Array, Array]) -> tuple[Array, Array]:
        preprocessing, (low, high) = self.record.preprocessing, tile
        rows = bins.within(low - 1, high + 1)
        own = inside(bins.place(rows), low, high)
        sides = find_strays(rows[:, :3], preprocessing.grid_size)
        codes = np.zeros(len(rows), np.int64)
        for side in (0, -1, 1):
            members = np.flatnonzero(sides == side)
            if side and (code := self.record.stray_codes[side > 0]) is not None:
                codes[members] = code
            elif own[members].any():
                part = rows if len(members) == len(rows) else rows.take(members, axis=0)
                for shown, kept in plan_passes(
                    part[:, :3], own[members], preprocessing.grid_size, preprocessing.point_budget
                ):
                    seen = part if len(shown) == len(part) else part.take(shown, axis=0)
                    codes[members[shown[kept]]] = self._classify(seen[:, :3], features.encode(seen[:, 4:]))[kept]
        return rows[own, 3].astype(np.int64), codes[own]

    @torch.inference_mode()
    def _classify(self, xyz: Array, channels: Array) -> Array:
        batch = self.network.plan(make_batch([(xyz, channels)], self.record.preprocessing.grid_size))
        logits = self.network(batch.to(self.device))
        return np.array(self.record.codes)[logits.float().cpu().numpy().argmax(1)]


def load(model: AnyPath, device: str | torch.device = "cpu") -> Model:
    """Open a model file or a built-in model. Nothing in the file is run."""
    path, target = locate(model), choose_device(device)
    with opened(path, MODEL_KEY, "model", "pt") as (header, file):
        record = ModelRecord.model_validate(header)
        if record.arguments["in_channels"] != input_channels(record.preprocessing):
            raise ValueError("its features and in_channels disagree")
        try:
            with torch.random.fork_rng(devices=[]):
                network = create_model(record.architecture, **record.arguments)
        except PointsmithError as error:
            raise PointsmithError(f"{path}: {error}") from None
        weights = {name: file.get_tensor(name) for name in file.keys()}  # noqa: SIM118 (not a dictionary)
        if not all(value.isfinite().all() for value in weights.values()):
            raise ValueError("its weights hold NaN or infinity")
        load_strictly(network, weights, str(path))
    return Model(network.float().eval(), record).to(target)


def _rows(chunks: Iterable[Cloud], features: FileFeatures) -> Iterator[Array]:
    """For each finite point: x, y and z in metres, its place in the input, and its features' fields."""
    end = 0
    for cloud in chunks:
        xyz = cloud.xyz * cloud.metres_per_unit
        rows = np.column_stack([xyz, np.arange(end, end := end + len(cloud)), *features.read(cloud)])
        yield rows if np.isfinite(xyz).all() else rows[np.isfinite(xyz).all(1)]


def _side_by_side(
    label: Callable[[tuple[Array, Array]], tuple[Array, Array]], tiles: Sequence[tuple[Array, Array]]
) -> Iterator[tuple[Array, Array]]:
    """Label tiles a few at a time, with PyTorch's threads shared out among them."""
    threads = torch.get_num_threads()
    workers = min(threads, len(tiles), _TILES_AT_ONCE)
    if workers <= 1:
        yield from map(label, tiles)
        return
    pool = ThreadPoolExecutor(workers, initializer=torch.set_num_threads, initargs=(round(threads / workers),))
    try:
        yield from pool.map(label, tiles)
    finally:
        pool.shutdown(cancel_futures=True)
        torch.set_num_threads(threads)
