"""Classifying many files, in a job that can be stopped at any moment and run again."""

from collections.abc import Callable, Generator
from contextlib import closing, suppress
from functools import partial
from os import PathLike
from pathlib import Path
from typing import TYPE_CHECKING, Any

from pointsmith.data.datasets import open_dataset
from pointsmith.errors import PointsmithError
from pointsmith.inference.files import Task
from pointsmith.inference.options import PredictOptions
from pointsmith.inference.outcomes import SUMMARY, Outcome, is_summary, write_summary
from pointsmith.inference.receipts import Receipts, digest, file_digest, up_to_date
from pointsmith.inference.record import locate, read_record
from pointsmith.io import pair_outputs
from pointsmith.io.output import AnyPath, check_outputs, clear_leftovers
from pointsmith.io.paths import Inputs

if TYPE_CHECKING:
    from pointsmith.inference.model import Model
    from pointsmith.inference.mosaic import Mosaic

Progress = Callable[[float], object]
_Work = Generator[tuple[Task, Outcome], None, None]


def predict(
    model: "Model | AnyPath",
    inputs: Inputs,
    output: AnyPath,
    *,
    overwrite: bool = False,
    resume: bool = False,
    device: str | None = None,
    ray: str | None = None,
    progress: Progress | None = None,
    **options: Any,
) -> list[Outcome]:
    """Write copies of files with new classes, as `pointsmith predict` does. `options` are those of `PredictOptions`.

    A bad file does not stop the others: its error is raised once they are written.
    """
    job = Job(model, inputs, output, PredictOptions(**options), overwrite=overwrite, resume=resume)
    outcomes = job.run(device=device, ray=ray, progress=progress)
    if errors := [each.error for each in outcomes if each.error]:
        raise PointsmithError(errors[0] + f" {len(errors) - 1:,} more failed: see {job.summary}." * (len(errors) > 1))
    return outcomes


class Job:
    """Making one settles what there is to do, and refuses what would be lost. That changes nothing, and is quick."""

    def __init__(
        self,
        model: "Model | AnyPath",
        inputs: Inputs,
        output: AnyPath,
        options: PredictOptions,
        *,
        split: str | None = None,
        overwrite: bool = False,
        resume: bool = False,
    ) -> None:
        self._model = locate(model) if isinstance(model, str | PathLike) else model
        self.record = read_record(self._model) if isinstance(self._model, Path) else self._model.record
        options.check(self.record)
        if self.record.task == "classification":
            raise PointsmithError("a classifier gives a class for each file, not a copy of it. Use model.predict.")
        pairs, folder = pair_outputs(inputs, output, overwrite=True), Path(output)
        protected = [self._model] if isinstance(self._model, Path) else []
        check_outputs([target for _, target in pairs], protected, overwrite=True)
        self.options, self.summary, receipts = options, None, None
        if pairs[0][1] != folder:
            self.summary = folder / SUMMARY
            if clash := [source for source, target in pairs if str(target).casefold() == str(self.summary).casefold()]:
                raise PointsmithError(f"{clash[0]} would be written to {self.summary}, the job's own. Rename it.")
            protected += [source for source, _ in pairs]
            check_outputs([self.summary], protected, overwrite or is_summary(self.summary))
            own = file_digest(self._model) if isinstance(self._model, Path) else digest(self._model.to_bytes())
            receipts = Receipts(folder, own, options)
        if split:
            chosen = {example.path for example in open_dataset(inputs).split(split).examples}
            pairs = [pair for pair in pairs if pair[0] in chosen]
        self.tasks = [Task(*pair, options, receipts) for pair in pairs]
        self.outcomes = {task.source: _standing(task, overwrite, resume) for task in self.tasks}
        self.pending = [task for task in self.tasks if not self.outcomes[task.source].finished]

    def load(self, device: str | None) -> "Model":
        """Only once the outputs have been checked, since PyTorch is slow to import."""
        from pointsmith.inference.model import load

        if isinstance(self._model, Path):
            return load(self._model, device or "auto")
        return self._model.to(device) if device else self._model

    def run(
        self,
        *,
        device: str | None = None,
        ray: str | None = None,
        threads: int | None = None,
        progress: Progress | None = None,
        report: Callable[[Outcome], object] | None = None,
    ) -> list[Outcome]:
        """`threads` are those of each of Ray's workers. `report` is told of each file as it ends."""
        work = self._on_ray(ray, device, threads, progress) if ray else self._here(device, progress)
        self._clear_leftovers()
        try:
            with closing(work):
                for task, outcome in work if self.pending else ():
                    if report:
                        report(outcome)
                    self.outcomes[task.source] = outcome
        except BaseException:
            if any(self.outcomes[task.source].status != "not run" for task in self.pending):
                with suppress(PointsmithError):
                    self._leave_summary()
            raise
        finally:
            self._clear_leftovers()  # of workers that were lost
        self._leave_summary()
        return list(self.outcomes.values())

    def _here(self, device: str | None, progress: Progress | None) -> _Work:
        model, around = self.load(device), self._mosaic().around
        report = progress and (lambda share: progress(share / len(self.pending)))
        for task in self.pending:
            yield task, task.run(model, around, report)

    def _on_ray(self, address: str, device: str | None, threads: int | None, progress: Progress | None) -> _Work:
        from pointsmith.inference import cluster

        model = self.load("cpu" if isinstance(self._model, Path) else None)
        with cluster.connected(address):
            for ended in cluster.run(model, self.pending, self._mosaic(), device or "auto", threads or 1):
                yield ended
                if progress:
                    progress(1 / len(self.pending))

    def _mosaic(self) -> "Mosaic":
        from pointsmith.inference.mosaic import Mosaic

        files, borrowers = ([task.example for task in tasks] for tasks in (self.tasks, self.pending))
        tiled = self.options.protocol == "plain"
        return Mosaic(files if tiled else [], borrowers, self.record.preprocessing, self.options.sieve(self.record))

    def _clear_leftovers(self) -> None:
        receipts = [task.receipts.path(task.target) for task in self.tasks if task.receipts]
        clear_leftovers([*(task.target for task in self.tasks), *receipts, *filter(None, [self.summary])])

    def _leave_summary(self) -> None:
        if self.summary:
            write_summary(list(self.outcomes.values()), self.summary)


def _standing(task: Task, overwrite: bool, resume: bool) -> Outcome:
    """`skipped` if the output is up to date, and `not run` if it may be written."""
    receipt = up_to_date(task.target, task.receipts, partial(file_digest, task.source), overwrite, resume)
    if not receipt:
        return task.outcome()
    names = {"source": str(task.source), "target": str(task.target)}
    return receipt.outcome.model_copy(update={"status": "skipped", **names})
