"""Scoring a model, or files that are already classified, against the truth, point by point."""

from collections import Counter, defaultdict
from collections.abc import Callable, Iterable, Mapping
from pathlib import Path
from typing import TYPE_CHECKING

import numpy as np

from pointsmith.data.labels import LabelRules
from pointsmith.errors import PointsmithError
from pointsmith.io import UNLABELLED, count_points, find_files, is_label_field, read_chunks
from pointsmith.io.output import AnyPath
from pointsmith.io.paths import Inputs
from pointsmith.training.scores import Pairs, Scores, count_pairs, score

if TYPE_CHECKING:
    from pointsmith.inference.model import Model

_TOLERANCE = 0.0051  # saving again at a scale of 0.01 moves a point by up to half of that


def evaluate(
    model: "Model | AnyPath",
    truth: Inputs,
    *,
    map: Mapping[int, int] | None = None,
    ignore: Iterable[int] = (),
    progress: Callable[[int], object] | None = None,
) -> Scores:
    """Score a model on labelled files. `map` applies to truth and prediction, and `ignore` to true classes only."""
    from pointsmith.inference.model import Model, load  # comparing files needs no PyTorch

    model = model if isinstance(model, Model) else load(model)
    rules = LabelRules(map, ignore)
    # Mapping twice would undo a swap of codes.
    translate = (LabelRules() if model.record.map == rules.map else rules).mapped
    pairs: Pairs = Counter()
    for path in labelled_files(truth, rules):
        labels, end = model.predict(path, progress=progress).labels, 0
        for chunk in read_chunks(path, is_label_field):
            pairs += count_pairs(rules.truth(chunk), translate(labels[end : (end := end + len(chunk))]))
    written = translate(np.array(list(model.classes))).tolist()
    return score(pairs, {code: model.classes.get(code, "") for code in written}, rules.ignore)


def compare(
    predicted: Inputs, truth: Inputs, *, map: Mapping[int, int] | None = None, ignore: Iterable[int] = ()
) -> Scores:
    """Score classified files against the labelled files of the same names."""
    rules = LabelRules(map, ignore)
    partners = _partners(predicted, truth)
    pairs: Pairs = Counter()
    for path in labelled_files(partners, rules):
        other, end = partners[path], 0
        for ours, theirs in zip(read_chunks(path, is_label_field), read_chunks(other, is_label_field), strict=True):
            if (moved := (np.abs(ours.xyz - theirs.xyz) > _TOLERANCE).any(1)).any():
                raise PointsmithError(
                    f"{other} and {path} hold different points, or the same in another order: "
                    f"point {end + moved.argmax() + 1:,} is not in the same place."
                )
            pairs += count_pairs(rules.truth(ours), rules.mapped(rules.codes(theirs)))
            end += len(ours)
    return score(pairs, {}, rules.ignore)


def labelled_files(inputs: Inputs, rules: LabelRules) -> list[Path]:
    """The files that have a point to learn from or to score. One with no labels at all is refused."""
    paths, usable = [found.path for found in find_files(inputs)], []
    for path in paths:
        labelled = False
        for chunk in read_chunks(path, is_label_field):
            labelled |= bool((rules.codes(chunk) != UNLABELLED).any())
            if (rules.truth(chunk) != UNLABELLED).any():
                usable.append(path)
                break
        if not labelled:
            cause = "every point has class 0" if count_points(path) else "it has no points"
            raise PointsmithError(f"{path} has no labels: {cause}. Label it or leave it out.")
    if not usable:
        others = f" and {len(paths) - 1} more" if len(paths) > 1 else ""
        raise PointsmithError(f"every labelled point of {paths[0]}{others} has a class that --ignore names.")
    return usable


def _partners(predicted: Inputs, truth: Inputs) -> dict[Path, Path]:
    """The prediction of each true file: by its path in the folder, or failing that its name, whatever the suffix."""

    def stem(path: Path) -> Path:
        return Path(str(path.with_suffix("")).casefold().removesuffix(".copc"))

    candidates, wanted = find_files(predicted), find_files(truth)
    guesses = {found.path.resolve() for found in candidates}
    wanted = [found for found in wanted if found.path.resolve() not in guesses] or wanted  # they may lie in its folder
    by_path, by_name = defaultdict(list), defaultdict(list)
    for path, relative in candidates:
        by_path[stem(relative)].append(path)
        by_name[stem(relative).name].append(path)
    named_alone = len(wanted) == 1 and [str(Path(str(predicted)))] == [str(found.path) for found in candidates]
    partners: dict[Path, Path] = {}
    for path, relative in wanted:
        matches = [candidates[0].path] if named_alone else by_path[stem(relative)] or by_name[stem(relative).name]
        matches = [match for match in matches if match.name == path.name] or matches
        if len(matches) != 1:
            found = f"both {matches[0]} and {matches[1]}" if matches else "no file of that name"
            raise PointsmithError(f"cannot pair {path} with a prediction: {predicted} holds {found}.")
        if (ours := count_points(path)) != (theirs := count_points(matches[0])):
            raise PointsmithError(f"{matches[0]} has {theirs:,} points and {path} has {ours:,}: they must be the same.")
        partners[path] = matches[0]
    return partners
