"""`predict` where the outputs are not copies of files: a public data set's labels, and a classifier's verdicts."""

from collections.abc import Callable, Iterable
from dataclasses import dataclass, replace
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING

from pointsmith.cli import options
from pointsmith.cli.terminal import percent, printable, progress_bar, report_error
from pointsmith.data.datasets import Dataset
from pointsmith.data.examples import Example
from pointsmith.errors import PointsmithError
from pointsmith.inference import exports
from pointsmith.inference.options import PredictOptions
from pointsmith.inference.outcomes import Outcome
from pointsmith.inference.receipts import Receipts, cloud_digest, file_digest, up_to_date
from pointsmith.inference.record import ModelRecord
from pointsmith.io.output import atomic, check_output, check_outputs, clear_leftovers

if TYPE_CHECKING:
    from pointsmith.inference.model import Model


@dataclass
class Work:
    path: Path
    record: ModelRecord
    asked: PredictOptions
    plugins: list[str] | None
    device: str
    threads: int | None
    split: str | None
    overwrite: bool
    resume: bool

    def label(self, data: Dataset, output: str, submission: bool) -> int:
        folder, asked = Path(output), self.asked
        data = data.split(self.split) if self.split else exports.submitted_split(data) if submission else data
        export = exports.as_submission(data, self.record.classes) if submission else exports.as_clouds(data, folder)
        targets = {example: folder / export.place(example) for example in data.examples}
        first_for: dict[Path, Example] = {}
        for example, target in targets.items():
            if (other := first_for.setdefault(target, example)) is not example:
                raise PointsmithError(f"{other} and {example} would both be written to {target}. Run them apart.")
        extras = {folder / place: text for place, text in export.extras.items()}
        sources = [self.path, *{example.path for example in data.examples}]
        check_outputs([*targets.values(), *extras], sources, overwrite=True)
        receipts = Receipts(folder, file_digest(self.path), asked)
        pending = [example for example, target in targets.items() if not self._stays(example, target, receipts)]
        check_outputs(extras, (), self.overwrite or self.resume)
        clear_leftovers([*targets.values(), *extras, *map(receipts.path, targets.values())])
        views, model = self.record.views(asked.protocol, data.benchmark), self._load()
        with progress_bar("predicting", len(pending)) as bar:

            def label(example: Example) -> None:
                held = example.held()
                shown = replace(held, category=asked.category or example.category, options=asked.reading)
                (prediction,) = model.predict_each(
                    [shown], views=views, progress=bar.advance, force=asked.force, shrink=not submission
                )
                target, origin = targets[example], receipts.origin(cloud_digest(held.read()))
                outcome = Outcome(source=str(example), target=str(target), status="done")
                export.save(held, prediction.labels, target, partial(receipts.write, target, origin, outcome))

            failures = _each(pending, label)
        for path, text in extras.items():
            with atomic(path) as temporary:
                temporary.write_text(text, encoding="utf-8")
        if submission and not failures:  # a benchmark's server takes its own files and no others
            receipts.discard(targets.values())
        print(printable(f"{folder}: wrote {len(pending) - failures:,} of {len(targets):,} files for {data.layout}"))
        return failures

    def name_shapes(self, data: Dataset, output: str | None) -> int:
        examples = (data.split(self.split) if self.split else data).read_with(self.asked.reading).examples
        if table := output and exports.table_path(output):
            check_output(table, [self.path, *{example.path for example in examples}], self.overwrite)
            clear_leftovers([table])
        model, verdicts = self._load(), []

        def name(example: Example) -> None:
            (found,) = model.predict_each([example])
            code, confidence = int(found.labels[0]), round(float(found.confidence[0]), 4)
            verdicts.append(exports.Verdict(str(example), code, found.category or "", confidence))
            print(printable(f"{example}: {found.category} ({percent(confidence)}%)"), flush=True)

        failures = _each(examples, name)
        if table and verdicts:
            exports.write_table(verdicts, table)
        return failures

    def _stays(self, example: Example, target: Path, receipts: Receipts) -> bool:
        return bool(up_to_date(target, receipts, lambda: cloud_digest(example.read()), self.overwrite, self.resume))

    def _load(self) -> "Model":
        """Only once the outputs have been checked, since PyTorch is slow to import."""
        from pointsmith.inference.model import load

        options.use_threads(self.threads)
        options.load_plugins(self.plugins)
        return load(self.path, self.device)


def _each(examples: Iterable[Example], work: Callable[[Example], object]) -> int:
    """A bad one is reported and counted, and the others still run."""
    failures = 0
    for example in examples:
        try:
            work(example)
        except PointsmithError as error:
            report_error(error)
            failures += 1
    return failures
