"""Scores from one confusion matrix over all files."""

from collections import Counter
from collections.abc import Iterable, Mapping
from dataclasses import asdict, dataclass
from typing import Any

import numpy as np

from pointsmith.data.fields import Array
from pointsmith.io import ASPRS_NAMES, UNLABELLED

Pairs = Counter[tuple[int, int]]
"""The number of points for each true and predicted code."""


def count_pairs(truth: Array, predicted: Array) -> Pairs:
    """Unlabelled points are left out."""
    pairs: Pairs = Counter()
    for code in np.unique(truth[truth != UNLABELLED]).tolist():
        guesses, counts = np.unique(predicted[truth == code], return_counts=True)
        pairs.update({(code, guess): count for guess, count in zip(guesses.tolist(), counts.tolist(), strict=True)})
    return pairs


def class_name(code: int, names: Mapping[int, str]) -> str:
    return names.get(code) or ASPRS_NAMES.get(code, f"class {code}")


@dataclass(frozen=True)
class ClassScore:
    """Shares from 0 to 1. One whose denominator is zero is None."""

    name: str
    points: int
    iou: float | None
    precision: float | None
    recall: float | None


@dataclass(frozen=True)
class Scores:
    miou: float
    """Over the classes that are in the truth or the prediction."""
    accuracy: float
    points: int
    classes: dict[int, ClassScore]
    confusion: list[list[int]]
    """A row for each of `classes`, and a column for each of `predicted`."""
    predicted: list[int]
    """The codes of `classes`, then any ignored ones that were predicted. -1 is no label at all."""

    def to_dict(self) -> dict[str, Any]:
        return asdict(self)


def score(pairs: Pairs, names: Mapping[int, str], ignore: Iterable[int] = ()) -> Scores:
    """`names` are the classes to list even if no point has them. To predict an ignored class is a miss."""
    found = {code for pair in pairs for code in pair}
    codes = sorted((found | set(names)) - {UNLABELLED, *ignore})
    columns = codes + sorted(found - set(codes))
    confusion = np.array([[pairs[truth, guess] for guess in columns] for truth in codes])
    classes = {}
    for index, code in enumerate(codes):
        hits, true, guessed = (
            int(confusion[index, index]),
            int(confusion[index].sum()),
            int(confusion[:, index].sum()),
        )
        shares = [hits / whole if whole else None for whole in (true + guessed - hits, guessed, true)]
        classes[code] = ClassScore(class_name(code, names), true, *shares)
    ious = [each.iou for each in classes.values() if each.iou is not None]
    total = int(confusion.sum())
    return Scores(sum(ious) / len(ious), int(confusion.trace()) / total, total, classes, confusion.tolist(), columns)
