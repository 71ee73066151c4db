"""Classifying one file into a copy of itself: the same code on one machine and on many."""

from collections import Counter
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING, Any

import numpy as np

from pointsmith.data.examples import Example
from pointsmith.data.fields import Array
from pointsmith.data.scans import Points
from pointsmith.data.sieve import present_codes
from pointsmith.errors import PointsmithError
from pointsmith.inference.options import CONFIDENCE, PredictOptions
from pointsmith.inference.outcomes import LOW_CONFIDENCE, Outcome
from pointsmith.inference.receipts import Receipts, file_digest
from pointsmith.inference.record import ModelRecord
from pointsmith.io import UNLABELLED, Cloud, check_relabel, is_label_field, label_field, relabel

if TYPE_CHECKING:
    from pointsmith.inference.model import Model
    from pointsmith.inference.prediction import Prediction


@dataclass(frozen=True)
class Task:
    source: Path
    target: Path
    options: PredictOptions
    receipts: Receipts | None = None

    @property
    def example(self) -> Example:
        return Example.of(self.source, self.options.category, self.options.reading)

    def outcome(self, **facts: Any) -> Outcome:
        return Outcome(source=str(self.source), target=str(self.target), **facts)

    def run(
        self,
        model: "Model",
        around: Callable[[Example], Points | None] | None = None,
        progress: Callable[[float], object] | None = None,
    ) -> Outcome:
        """Write the target, replacing any file there. A fault in the source, or a full disk, is in the outcome."""
        try:
            copy, options, record = Copy(self, model.record), self.options, model.record
            origin = self.receipts.origin(file_digest(self.source)) if self.receipts else {}
            (prediction,) = model.predict_each(
                [copy.example],
                views=record.views(options.protocol),
                progress=progress,
                sieve=options.sieve(record),
                force=options.force,
                shrink=True,
                around=around,
            )
            return copy.write(prediction, origin)
        except PointsmithError as error:
            return self.outcome(status="failed", error=str(error))
        except MemoryError:
            return self.outcome(status="failed", error=f"{self.source}: out of memory. Free some, and run again.")


class Copy:
    """A task's output. Making one checks that it can be written, before anything is computed."""

    def __init__(self, task: Task, record: ModelRecord) -> None:
        self.task, self.record, self.example = task, record, task.example.held()
        options, reader = task.options, self.example.open()
        first, labels = next(reader.chunks(None, 1)), options.reading.label_field
        own = labels and label_field(first, labels)
        self.field = options.field if options.field is not None else own
        named = self.field and first.field_named(self.field)
        #: The present classes are in another field than the one that is written.
        self.apart = options.field is not None and not (named and is_label_field(named, labels))
        self.codes = list(options.only or record.written_codes)
        self.more = {CONFIDENCE: np.float32} if options.confidence else {}
        self.notes = check_relabel(reader, task.target, self.codes, field=self.field, more=self.more)
        if record.preprocessing.in_metres and (doubt := options.reading.doubt_about_units(task.source, reader.crs)):
            self.notes.append(doubt)

    def write(self, prediction: "Prediction", origin: dict[str, str]) -> Outcome:
        task, options, record = self.task, self.task.options, self.record
        totals, classes, kept = Counter[str](), Counter[int](), Counter[int]()
        outcome = task.outcome(status="done", notes=self.notes, category=prediction.category)

        def choose(rows: slice, present: Array, chunk: Cloud) -> tuple[Array, Mapping[str, Array]]:
            present = present_codes(chunk, options.reading.label_field) if self.apart else present
            part, unknown = prediction.part(rows), options.unknown(present, record)
            labelled = part.confidence > 0
            written = labelled & ~unknown & options.allows(present, part.labels)
            chosen = np.where(written, part.labels, present)
            nowhere = np.count_nonzero(~np.isfinite(chunk.xyz[~labelled]).all(1)) if not labelled.all() else 0
            totals.update(
                points=len(chunk),
                labelled=int(labelled.sum()),
                nowhere=int(nowhere),
                changed=int((chosen != present).sum()),
                doubtful=int((labelled & (part.confidence < LOW_CONFIDENCE)).sum()),
            )
            classes.update(code_counts(chosen))
            kept.update(code_counts(present[labelled & unknown]))
            return chosen, {CONFIDENCE: np.where(written, part.confidence, 0)}

        def seal(finished: Path) -> None:
            outcome.points, outcome.changed = totals["points"], totals["changed"]
            outcome.classes, outcome.kept = dict(classes), dict(kept)
            outcome.left_out = totals["points"] - totals["labelled"] - totals["nowhere"]
            outcome.low_confidence = totals["doubtful"] / max(totals["labelled"], 1)
            if nowhere := totals["nowhere"]:
                outcome.notes.append(f"{nowhere:,} points of {task.source} have no finite position, and got no class.")
            if task.receipts:
                task.receipts.write(task.target, origin, outcome, finished)

        relabel(self.example.open(), task.target, self.codes, choose, field=self.field, more=self.more, seal=seal)
        return outcome


def code_counts(codes: Array) -> dict[int, int]:
    found, counts = np.unique(codes[codes != UNLABELLED], return_counts=True)
    return dict(zip(found.tolist(), counts.tolist(), strict=True))
