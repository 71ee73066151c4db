"""Which field holds a cloud's labels, and which of its values are labels."""

import numpy as np
from numpy.typing import NDArray

from pointsmith.errors import PointsmithError
from pointsmith.io.cloud import Cloud, listed

UNLABELLED = -1

#: The standard classes of LAS 1.4. Codes 8 and 12 are reserved there, and 64 to 255 are the user's own.
ASPRS_NAMES = {
    0: "never classified",
    1: "unclassified",
    2: "ground",
    3: "low vegetation",
    4: "medium vegetation",
    5: "high vegetation",
    6: "building",
    7: "low noise",
    9: "water",
    10: "rail",
    11: "road surface",
    13: "wire guard",
    14: "wire conductor",
    15: "transmission tower",
    16: "wire connector",
    17: "bridge deck",
    18: "high noise",
    19: "overhead structure",
    20: "ignored ground",
    21: "snow",
    22: "temporal exclusion",
}

_NAMES = ("classification", "label", "class", "labels")


def is_label_field(name: str) -> bool:
    """Whether `labels_of` might use this field. Pass it to `read_chunks` to read only labels."""
    return name.lower() in _NAMES


def label_field(cloud: Cloud) -> str | None:
    """The name of the field that holds the labels."""
    names = filter(is_label_field, cloud.fields)
    return min(names, key=lambda name: (_NAMES.index(name.lower()), not name.islower()), default=None)


def labels_of(cloud: Cloud) -> NDArray[np.int64]:
    """Each point's class code: UNLABELLED for NaN, for negatives and for class 0 of `classification`."""
    field = label_field(cloud)
    if field is None:
        raise PointsmithError(
            f"{cloud.name} has no labels: it needs a field named classification, label or class, "
            f"and has {listed(cloud.fields)}."
        )
    values = cloud[field]
    if values.ndim != 1 or values.dtype.kind not in "biuf":
        raise PointsmithError(f"field {field!r} of {cloud.name} must hold one class code a point.")
    known = values > 0 if field.lower() == "classification" else values >= 0
    with np.errstate(invalid="ignore"):
        labels = values.astype(np.int64)
    if (wrong := known & (labels != values)).any():
        raise PointsmithError(
            f"field {field!r} of {cloud.name} holds {values[wrong][0]}, and class codes are whole numbers."
        )
    return np.where(known, labels, UNLABELLED)
