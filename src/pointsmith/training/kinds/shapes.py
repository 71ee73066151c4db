"""Shapes, to classify or to find the parts of: held in memory, and learned from in shuffled epochs."""

import logging
from collections.abc import Sequence
from dataclasses import replace
from hashlib import sha256

import numpy as np

from pointsmith.data.augment import Rng
from pointsmith.data.examples import Example
from pointsmith.data.fields import STANDARD, Array
from pointsmith.data.labels import codes_among
from pointsmith.data.preprocessing import ShapePreprocessing
from pointsmith.data.reading import PointReader, read_surface
from pointsmith.data.scans import Points
from pointsmith.data.shapes import UNKNOWN_CATEGORY, Shapes, as_shape, shape_batch
from pointsmith.data.transforms import augmented
from pointsmith.inference.record import ModelRecord
from pointsmith.layers.batch import PointBatch
from pointsmith.ops.dispatch import require
from pointsmith.training import design, discovery, files
from pointsmith.training.job import Course, Job, output_numbers
from pointsmith.training.recipe import Recipe
from pointsmith.training.samples import Moment, in_turn

log = logging.getLogger(__name__)

_POOL = 2  # times as many points of a shape are kept as are shown, so that epochs differ
_FEWEST = 128  # points in a subset
_UNTOLD = 0.2  # of shapes come without their category, so that the model learns to find it
_DEFAULTS = {
    "batch_size": 32,
    "subsets": ((0.45, 0.25), (0.75, 0.5)),
    "augmentation": {"stretch": (0.8, 1.25), "shift": 0.1},
    # The norms must follow the data to its full density, and so never settle.
    "norm_momentum": 0.1,
    "settle": 1,
}
_FOR_CLASSES = {"label_smoothing": 0.2, "lovasz": False}


def prepare(job: Job) -> Course:
    preprocessing = design.inherited(job) or _draft(job)
    preprocessing = preprocessing.model_copy(update={"points": job.settings.points or preprocessing.points})
    shapes, prints = _read(job, preprocessing)
    examples, identity = files.without_validation(job.data.examples, job.val.examples, prints)
    if not job.per_cloud:  # a public data set's own are taken on trust
        for data in (job.data, job.val):
            files.refuse_twins(() if data.layout else data.examples, prints)
    kept = [shapes[example] for example in examples]
    if preprocessing.optional:  # normals, which count only if every file has them
        whole = all(shape.channels.any() for shape in shapes.values())
        preprocessing = preprocessing.model_copy(update={"features": preprocessing.optional * whole, "optional": ()})
        kept = kept if whole else [replace(shape, channels=shape.channels[:, :0]) for shape in kept]

    log.info("data: %s shapes", f"{len(kept):,}")
    parts = {} if job.per_cloud else _parts(job, examples, kept)
    codes = sorted(set(job.class_codes.values()) | {code for own in parts.values() for code in own})
    record = design.describe(job, preprocessing, codes, parts)
    log.info("%s: %s", *(("categories", ", ".join(parts)) if parts else ("classes", ", ".join(record.names))))
    return Course(
        record,
        ShapeBatches(Shapes(kept), examples, record, preprocessing),
        _DEFAULTS | (_FOR_CLASSES if job.per_cloud else {}),
        lambda recipe: len(examples) / recipe.batch_size,
        identity,
    )


def _read(
    job: Job, preprocessing: ShapePreprocessing
) -> tuple[dict[Example, Points], dict[Example, files.Fingerprint]]:
    """The validation shapes too, to find a bad one now and to know their copies."""
    reader, most, shapes, prints = PointReader(preprocessing), _POOL * preprocessing.points, {}, {}
    rng = np.random.default_rng(0)
    for example in (*job.data.examples, *job.val.examples):
        cloud = read_surface(example, most) if job.per_cloud else example.read()
        truth = job.truth(example, cloud)
        shape = as_shape(reader.points(cloud, truth), example, rng)
        shapes[example] = shape.first(most)
        prints[example] = files.Fingerprint(*(sha256(each.tobytes()).hexdigest() for each in (cloud.xyz, truth)))
    return shapes, prints


def _draft(job: Job) -> ShapePreprocessing:
    asked = None if job.settings.features is None else discovery.named_features(job.settings.features)
    require(set(asked or ()) <= set(STANDARD), f"the features of shapes are of {', '.join(STANDARD)}; or none.")
    draft = ShapePreprocessing(
        features=("normals",) if asked is None else asked,
        optional=("normals",) if asked is None else (),
        positions=not job.traits.reads_positions,
    )
    return draft.model_copy(update={"grid_size": job.settings.grid or draft.grid_size})


def _parts(job: Job, examples: Sequence[Example], shapes: Sequence[Points]) -> dict[str, tuple[int, ...]]:
    """Each category's part codes: those in its shapes, and any others that the data set says it has."""
    parts = {}
    for category in sorted({example.category or "" for example in examples}):
        own = (shape.labels for example, shape in zip(examples, shapes, strict=True) if example.category == category)
        found, listed = codes_among(own), job.rules.kept(job.data.parts.get(category, ()))
        require(found, f"no shape of the category {category} has a labelled point. Label one or leave them out.")
        parts[category] = tuple(listed if set(found) <= set(listed) else found)
    return parts


class ShapeBatches:
    def __init__(
        self, shapes: Shapes, examples: Sequence[Example], record: ModelRecord, preprocessing: ShapePreprocessing
    ) -> None:
        self.shapes, self.record, self.preprocessing = shapes, record, preprocessing
        self.shapes.points = replace(shapes.points, labels=output_numbers(shapes.points.labels, record))
        numbers = {name: number for number, name in enumerate(record.categories)}
        self.categories = np.array([numbers[each.category or ""] for each in examples]) if numbers else None

    def __call__(self, recipe: Recipe, moment: Moment, rng: Rng) -> tuple[PointBatch, Array]:
        which, full = in_turn(len(self.shapes), recipe, moment), self.preprocessing.points
        share = next((share for until, share in recipe.subsets if moment.progress <= until), 1)
        points, counts = self.shapes.subsets(which, max(round(share * full), min(full, _FEWEST)), rng)
        points, counts = augmented(points, counts, recipe.augmentation, self.preprocessing.slices, rng)
        if self.categories is None:
            return shape_batch(points, counts, self.preprocessing), points.labels[counts.cumsum() - 1]
        untold = rng.random(len(which)) < _UNTOLD * (len(self.record.categories) > 1)
        categories = np.where(untold, UNKNOWN_CATEGORY, self.categories[which])
        return shape_batch(points, counts, self.preprocessing, categories), points.labels
