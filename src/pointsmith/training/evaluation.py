"""Scoring a model, or files that are already classified, against the truth."""

import logging
from collections import Counter, defaultdict
from collections.abc import Callable, Collection, Iterable, Iterator, Mapping, Sequence
from dataclasses import replace
from hashlib import sha256
from itertools import count, tee
from pathlib import Path
from statistics import fmean
from typing import TYPE_CHECKING

import numpy as np

from pointsmith.data.datasets import Dataset, open_dataset
from pointsmith.data.datasets.benchmarks import codes_by_name
from pointsmith.data.examples import Example
from pointsmith.data.fields import Array
from pointsmith.data.labels import LabelRules
from pointsmith.data.options import ReadOptions
from pointsmith.data.sieve import Sieve, is_mark, withheld_in
from pointsmith.errors import PointsmithError
from pointsmith.io import UNLABELLED, Cloud, find_files, is_label_field
from pointsmith.io.output import AnyPath
from pointsmith.io.paths import Inputs
from pointsmith.training.scores import Pairs, Scores, count_pairs, score, with_parts

if TYPE_CHECKING:
    from pointsmith.inference.model import Model
    from pointsmith.inference.prediction import Prediction

log = logging.getLogger(__name__)

Predict = Callable[[Iterable[Example]], Iterator["Prediction"]]
Watch = Callable[[Example, Cloud | None, Array, Array], object]
"""Shown each chunk of an example with its true and predicted codes, as they are scored. A classifier's has no cloud."""

_TOLERANCE = 0.0051  # saving again at a scale of 0.01 moves a point by up to half of that


def evaluate(
    model: "Model | AnyPath",
    truth: Inputs | Dataset,
    *,
    map: Mapping[int, int] | None = None,
    ignore: Iterable[int] = (),
    split: str | None = None,
    protocol: str = "plain",
    reading: ReadOptions | None = None,
    force: bool = False,
    progress: Callable[[float], object] | None = None,
    watch: Watch | None = None,
) -> Scores:
    """Score a model on labelled files, or on a data set's test split. Withheld points are neither shown nor scored.

    Args:
        map: Applies to truth and prediction.
        ignore: Applies to true classes only.
        protocol: `pointcept` tests as that code does for its published scores.
        force: Score even files whose spacing is far from that of the training data.
        progress: Told each share of the work that is finished.
        watch: Shown all that is scored. A report is made from a `view.findings.Findings` given here.
    """
    from pointsmith.inference.model import Model, load  # comparing files needs no PyTorch
    from pointsmith.inference.mosaic import Mosaic

    model, rules = model if isinstance(model, Model) else load(model), LabelRules(map, ignore)
    record = model.record
    record.check_classes()
    data = truth if isinstance(truth, Dataset) else open_dataset(truth, record.labels).for_scoring(split)
    data, views = data.read_with(reading), record.views(protocol, data.benchmark)
    if len(data.examples) == 1:
        data = data.only([data.examples[0].held()])
    # To leave out noise that is scored would tell the model the truth about it.
    sieve = Sieve(tuple(code for code in record.noise_codes if not rules.kept([code])), withheld=True)
    files = [] if views or data.layout else data.examples

    def predict(examples: Iterable[Example]) -> Iterator["Prediction"]:
        report = progress and (lambda share: progress(share / len(data.examples)))
        around = Mosaic(files, files, record.preprocessing, sieve).around
        return model.predict_each(examples, views=views, progress=report, force=force, sieve=sieve, around=around)

    scorer = _score_clouds if model.task == "classification" else _score_points
    scores = replace(scorer(model, data, rules, predict, watch), task=model.task, protocol=protocol)
    if views:  # there, a class that is neither true nor predicted scores 0
        miou = fmean(each.iou or 0 for each in scores.classes.values())
        scores = replace(scores, miou=miou, views=len(views.turns_and_scales))
    if not isinstance(truth, Dataset) and not data.layout and record.preprocessing.in_metres:
        first = data.examples[0]
        if doubt := first.options.doubt_about_units(first, first.open().crs):
            log.info("note: %s", doubt)
    return scores


def _counted(watch: Watch | None, example: Example, chunk: Cloud | None, truth: Array, predicted: Array) -> Pairs:
    if watch:
        watch(example, chunk, truth, predicted)
    return count_pairs(truth, predicted)


def _truth(chunk: Cloud, rules: LabelRules) -> Array:
    return np.where(withheld_in(chunk) | ~np.isfinite(chunk.xyz).all(1), UNLABELLED, rules.truth(chunk))


def require_known_class(data: Dataset, names: Collection[str]) -> None:
    if set(names).isdisjoint(data.class_codes()):
        data.examples[0].read()  # a damaged file of many shapes has no classes to list, and says so here
        raise PointsmithError(
            f"{data.examples[0]} is not in a folder named for one of the model's classes: {', '.join(names)}."
        )


def _score_clouds(model: "Model", data: Dataset, rules: LabelRules, predict: Predict, watch: Watch | None) -> Scores:
    """A cloud's class is known by name. One that the model lacks gets a new code, and its shapes count as misses."""
    codes = {name: code for code, name in model.classes.items()}
    require_known_class(data, codes)
    if unknown := [name for name in data.class_codes() if name not in codes]:
        log.info("note: the model has no class %s, so those shapes count as wrong.", ", ".join(unknown))
    codes |= dict(zip(unknown, count(max(codes.values()) + 1), strict=False))
    truth = rules.applied(np.array([codes[each.category or ""] for each in data.examples]))
    guesses = rules.mapped(np.concatenate([each.labels for each in predict(data.examples)]))
    names = {code: name for name, code in codes.items()}
    shapes = zip(data.examples, truth[:, None], guesses[:, None], strict=True)
    pairs = [_counted(watch, example, None, true, guess) for example, true, guess in shapes]
    return _scored(pairs, {code: names.get(code, "") for code in rules.kept(names)}, rules, data)


def _score_points(model: "Model", data: Dataset, rules: LabelRules, predict: Predict, watch: Watch | None) -> Scores:
    # A benchmark's copies number its classes differently, so there they are matched by name.
    renumber = LabelRules(codes_by_name(model.classes, data.names))
    # Mapping twice would undo a swap of codes.
    merge = LabelRules() if model.record.map == rules.map else rules

    def translate(codes: Iterable[int]) -> list[int]:
        return merge.kept(renumber.kept(codes))

    examples, again = tee(example.held() for example in labelled_examples(data.examples, rules))
    shapes, first_with = [], dict[bytes, tuple[str, bytes]]()
    for prediction, example in zip(predict(examples), again, strict=True):
        pairs: Pairs = Counter()
        end, places, classes = 0, sha256(), sha256()
        for chunk in example.chunks(is_mark):
            labels = prediction.part(slice(end, end := end + len(chunk))).labels
            truth = _truth(chunk, rules)
            pairs += _counted(watch, example, chunk, truth, merge.mapped(renumber.mapped(labels)))
            places.update(chunk.xyz.tobytes())
            classes.update(truth.tobytes())
        shapes.append((prediction.category or "", pairs))
        twin, its_classes = first_with.setdefault(places.digest(), (str(example), classes.digest()))
        if its_classes != classes.digest() and not data.layout:
            raise PointsmithError(twins_message(twin, example))
    names = {code: data.names.get(code) or model.classes.get(code, "") for code in translate(model.classes)}
    names = {code: data.names.get(code, "") for code in rules.kept(data.names)} | names
    scores = _scored([pairs for _, pairs in shapes], names, rules, data)
    parts = {name: set(translate(own)) - set(rules.ignore) for name, own in model.record.categories.items()}
    return with_parts(scores, shapes, parts) if parts else scores


def twins_message(first: object, second: object) -> str:
    return f"{first} and {second} hold the same points with different labels. If one is a prediction, move it away."


def compare(
    predicted: Inputs,
    truth: Inputs,
    *,
    map: Mapping[int, int] | None = None,
    ignore: Iterable[int] = (),
    split: str | None = None,
    reading: ReadOptions | None = None,
    field: str | None = None,
    watch: Watch | None = None,
) -> Scores:
    """Score classified files against the labelled files of the same names.

    Their classes are in `field`, or else in the field that holds the truth's.
    """
    rules, data, reading = LabelRules(map, ignore), open_dataset(truth).for_scoring(split), reading or ReadOptions()
    partners, shapes = _partners(predicted, data.examples), []
    placing, their_field = replace(reading, label_field=None), reading.label_field if field is None else field
    for unread, path in partners.items():
        example = replace(unread, options=ReadOptions(label_field=reading.label_field)).held()
        other = Example.of(path, options=ReadOptions(label_field=their_field)).held()
        if (true := example.count()) != (found := other.count()):
            raise PointsmithError(f"{other} has {found:,} points and {example} has {true:,}: they must be the same.")
        if not _has_truth(example, rules):
            continue
        pairs: Pairs = Counter()
        end, guesses = 0, [other.read()] if example.load else other.chunks(is_label_field)
        for ours, theirs in zip(example.chunks(is_mark), guesses, strict=True):
            if (moved := ~np.isclose(ours.xyz, theirs.xyz, 0, _TOLERANCE, equal_nan=True).all(1)).any():
                raise PointsmithError(
                    f"{other} and {example} hold different points, or the same in another order: "
                    f"point {end + moved.argmax() + 1:,} is not in the same place."
                )
            pairs += _counted(
                watch, unread, placing.apply(ours), _truth(ours, rules), rules.mapped(rules.codes(theirs))
            )
            end += len(ours)
        shapes.append((example.category or "", pairs))
    if not shapes:
        raise _all_ignored(list(partners))
    names = {code: data.names.get(code, "") for code in rules.kept(data.names)}
    scores = _scored([pairs for _, pairs in shapes], names, rules, data)
    if data.task != "part-segmentation":
        return scores
    parts = {name: rules.kept(own) for name, own in data.parts.items()}
    return with_parts(replace(scores, task=data.task), shapes, parts)


def _scored(parts: Iterable[Pairs], names: Mapping[int, str], rules: LabelRules, data: Dataset) -> Scores:
    pairs: Pairs = Counter()
    for part in parts:
        pairs.update(part)
    if not pairs:
        raise PointsmithError(f"there is nothing to score in {data.root}: all of it is unlabelled or ignored.")
    unnamed = {code: f"class {code}" for pair in pairs for code in pair if data.layout}  # those are no ASPRS codes
    return score(pairs, unnamed | dict(names), rules.ignore)


def labelled_examples(examples: Sequence[Example], rules: LabelRules) -> list[Example]:
    """Those that have a point to learn from or to score. A file with no labels at all is refused.

    A public data set's own are taken on trust, which saves reading it twice.
    """
    usable = [example for example in examples if _has_truth(example, rules)]
    if examples and not usable:
        raise _all_ignored(examples)
    return usable


def _has_truth(example: Example, rules: LabelRules) -> bool:
    if example.load:
        return True
    labelled = False
    for chunk in example.chunks(is_label_field):
        labelled |= bool((rules.codes(chunk) != UNLABELLED).any())
        if (rules.truth(chunk) != UNLABELLED).any():
            return True
    if not labelled:
        cause = "every point has class 0" if example.count() else "it has no points"
        raise PointsmithError(f"{example} has no labels: {cause}. Label it or leave it out.")
    return False


def _all_ignored(examples: Sequence[Example]) -> PointsmithError:
    others = f" and {len(examples) - 1} more" if len(examples) > 1 else ""
    return PointsmithError(f"every labelled point of {examples[0]}{others} has a class that --ignore names.")


def _partners(predicted: Inputs, wanted: Sequence[Example]) -> dict[Example, Path]:
    """The prediction of each true file: by its path in the folder, or failing that its name, whatever the suffix."""

    def stem(path: Path) -> Path:
        return Path(str(path.with_suffix("")).casefold().removesuffix(".copc"))

    candidates = find_files(predicted)
    guesses = {found.path.resolve() for found in candidates}
    wanted = [found for found in wanted if found.path.resolve() not in guesses] or wanted  # they may lie in its folder
    by_path, by_name = defaultdict(list), defaultdict(list)
    for path, relative in candidates:
        by_path[stem(relative)].append(path)
        by_name[stem(relative).name].append(path)
    named_alone = len(wanted) == 1 and [str(Path(str(predicted)))] == [str(found.path) for found in candidates]
    partners: dict[Example, Path] = {}
    for example in wanted:
        path, relative = example.path, example.name
        matches = [candidates[0].path] if named_alone else by_path[stem(relative)] or by_name[stem(relative).name]
        matches = [match for match in matches if match.name == path.name] or matches
        if len(matches) != 1:
            found = f"both {matches[0]} and {matches[1]}" if matches else "no file of that name"
            raise PointsmithError(f"cannot pair {path} with a prediction: {predicted} holds {found}.")
        partners[example] = matches[0]
    return partners
