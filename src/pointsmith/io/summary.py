"""What a file holds, found in one streaming pass."""

from collections import Counter
from typing import Any

import numpy as np
from pyproj import CRS

from pointsmith.io.formats import CHUNK_SIZE, open_reader
from pointsmith.io.labels import is_label_field, label_field
from pointsmith.io.output import AnyPath
from pointsmith.io.units import units_of


def describe(path: AnyPath) -> dict[str, Any]:
    """A summary that is ready for JSON. Bounds come from the points, because headers go stale."""
    reader = open_reader(path)
    low, high = np.full(3, np.inf), np.full(3, -np.inf)
    classes: Counter[int] = Counter()
    for chunk in reader.chunks(is_label_field, CHUNK_SIZE):
        low = np.fmin(low, [np.fmin.reduce(axis, initial=np.inf) for axis in chunk.xyz.T])
        high = np.fmax(high, [np.fmax.reduce(axis, initial=-np.inf) for axis in chunk.xyz.T])
        if field := label_field(chunk):
            codes, counts = np.unique(chunk[field], return_counts=True)
            classes.update(dict(zip(codes.tolist(), counts.tolist(), strict=True)))
    units = units_of(reader.crs)
    return {
        "format": reader.format,
        "points": reader.count,
        "min": low.tolist() if reader.count else None,
        "max": high.tolist() if reader.count else None,
        "fields": reader.fields,
        "crs": None if reader.crs is None else _title(reader.crs),
        "units": None if units is None else {"horizontal": units[0].name, "vertical": units[1].name},
        "classes": {str(code): classes[code] for code in sorted(classes)},
    }


def _title(crs: CRS) -> str:
    """Such as 'RGF93 v1 / Lambert-93 (EPSG:2154)'."""
    parts = [part.source_crs if part.is_bound else part for part in crs.sub_crs_list or [crs]]
    # The codes that the CRS states: searching PROJ's database for a match can take seconds.
    ids = [part.to_json_dict().get("id") for part in parts if part is not None]
    codes = " + ".join(f"{id_['authority']}:{id_['code']}" for id_ in ids if id_)
    return f"{crs.name} ({codes})" if codes else crs.name
