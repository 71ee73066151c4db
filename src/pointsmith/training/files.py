"""The files that a run reads and writes."""

import hashlib
import logging
import time
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from pathlib import Path
from typing import NamedTuple, TypeVar

import numpy as np

from pointsmith.data.copies import Copy
from pointsmith.data.examples import Example
from pointsmith.data.labels import LabelRules
from pointsmith.data.preprocessing import Preprocessing
from pointsmith.data.reading import PointReader
from pointsmith.data.spacing import spacing_range
from pointsmith.errors import PointsmithError
from pointsmith.inference.limits import check_reach
from pointsmith.io import check_output, is_label_field
from pointsmith.io.formats import is_cloud
from pointsmith.io.output import AnyPath, clear_leftovers
from pointsmith.ops.dispatch import require
from pointsmith.training.checkpoint import checkpoint_path
from pointsmith.training.evaluation import labelled_examples, twins_message
from pointsmith.training.history import curves_path
from pointsmith.training.job import Job

T = TypeVar("T")
log = logging.getLogger(__name__)

_REPORT_EVERY = 30  # seconds


class Fingerprint(NamedTuple):
    points: str
    labels: str


def digest(*parts: object) -> str:
    return hashlib.sha256(repr(parts).encode()).hexdigest()


def by_content(example: Example, rules: LabelRules) -> Fingerprint:
    places, labels = hashlib.sha256(), hashlib.sha256()
    for chunk in example.chunks(is_label_field):
        places.update(chunk.xyz.tobytes())
        labels.update(rules.truth(chunk).tobytes())
    return Fingerprint(places.hexdigest(), labels.hexdigest())


def by_place(example: Example, rules: LabelRules) -> Fingerprint:
    """For a public data set, which is too large to read an extra time."""
    return Fingerprint(digest(example.path.resolve(), example.row), digest(rules.map, rules.ignore))


def without_validation(
    examples: Sequence[Example], val: Sequence[Example], prints: Mapping[Example, Fingerprint]
) -> tuple[list[Example], dict[str, str]]:
    """The examples to train on, and what tells them from other data.

    Validation points are never trained on, even if they or a copy of them lie in a training folder.
    """
    held_out = {prints[each].points for each in val}
    kept = [each for each in examples if prints[each].points not in held_out]
    require(kept, f"{examples[0]} is in the validation data too, which leaves nothing to train on. Keep the two apart.")
    if len(kept) < len(examples):
        log.info("left %d validation files out of the training data", len(examples) - len(kept))
    groups = {"training_data": kept, "validation_data": val}
    return kept, {name: digest(*(prints[each] for each in group)) for name, group in groups.items()}


def taken(items: list[T], verb: str) -> Iterator[T]:
    """Empty a list, so that each item's space comes back once it is done with. If that is slow, say how far it is."""
    total, reported = len(items), time.monotonic()
    items.reverse()
    while items:
        if time.monotonic() > reported + _REPORT_EVERY:
            log.info("%s %s of %s files", verb, f"{total - len(items):,}", f"{total:,}")
            reported = time.monotonic()
        yield items.pop()


def copied(job: Job, examples: Iterable[Example], wanted: Callable[[str], bool]) -> list[Copy]:
    """With their labels and the wanted fields. Degrees are refused, and so are points beyond a model's reach."""

    def copy(example: Example) -> Copy:
        made = Copy.made(example, lambda name: wanted(name) or is_label_field(name), job.scratch.keep)
        for chunk in made.chunks(wanted):
            metres = chunk.xyz * chunk.metres_per_unit
            check_reach(example, metres[np.isfinite(metres)])
        return made

    return [each if isinstance(each, Copy) else copy(each) for each in taken(list(examples), "read")]


def labelled_scenes(job: Job, wanted: Callable[[str], bool]) -> tuple[list[Example], list[Copy], dict[str, str]]:
    """`without_validation`, for clouds with labels of their own. Files that cannot be right are refused.

    Each file is decoded once, and a `Copy` takes its place. Those of the validation files come second.
    A public data set's own readers are not called.
    """
    groups = (job.data.examples, job.val.examples)
    plain = {each.path.resolve(): each for group in groups for each in group if not each.load}
    copies = dict(zip(plain, copied(job, plain.values(), wanted), strict=True))
    examples, val = (
        labelled_examples([each if each.load else copies[each.path.resolve()] for each in group], job.rules)
        for group in groups
    )
    prints = {each: (by_place if each.load else by_content)(each, job.rules) for each in {*examples, *val}}
    kept, identity = without_validation(examples, val, prints)
    refuse_twins(kept + val, prints)
    return kept, [each for each in val if isinstance(each, Copy)], identity


def refuse_twins(examples: Iterable[Example], prints: Mapping[Example, Fingerprint]) -> None:
    first_with: dict[str, Example] = {}
    for example in examples:
        twin = first_with.setdefault(prints[example].points, example)
        require(prints[twin] == prints[example], twins_message(twin, example))


def check_fields(val: Iterable[Copy], preprocessing: Preprocessing) -> None:
    """Find a validation file that the model cannot label now, and not after the training."""
    reader = PointReader(preprocessing)
    for copy in val:
        copy.features(reader)


def note_units(examples: Iterable[Example]) -> None:
    plain = (each for each in examples if isinstance(each, Copy) and not each.load)
    if doubts := [doubt for each in plain if (doubt := each.options.doubt_about_units(each, each.parts[0].crs))]:
        log.info("note: %s%s", doubts[0], f" The same goes for {len(doubts) - 1} more." if doubts[1:] else "")


def spacings(job: Job, copies: Iterable[Copy]) -> tuple[float, float] | None:
    """The range for the model's record, which takes in that of the model that is fine-tuned."""
    inherited = (job.parent and job.parent.record.spacing) or ()
    return spacing_range([*inherited, *(copy.spacing() for copy in copies)])


def claim_output(output: AnyPath | None, sources: list[Path], resume: bool, overwrite: bool) -> Path | None:
    """Check that the run may write its output, clear what a killed one left half written, and name its checkpoint."""
    if output is None:
        require(not resume, "to resume, give the output of the run that was stopped.")
        return None
    require(not is_cloud(Path(output)), f"{output} is the name of a point cloud. End a model's name in .safetensors.")
    check_output(output, sources, overwrite or resume)
    check_output(curves_path(Path(output)), sources, overwrite or resume)
    checkpoint = checkpoint_path(Path(output))
    if resume and not checkpoint.exists():
        raise PointsmithError(
            f"there is no {checkpoint} to resume from. To train a finished model further, use --init."
        )
    if checkpoint.exists() and not (resume or overwrite):
        raise PointsmithError(f"{checkpoint} holds an unfinished run. Use --resume, or --overwrite to start again.")
    clear_leftovers([output, checkpoint, *(curves_path(Path(output), suffix) for suffix in (".csv", ".png"))])
    return checkpoint
