"""What a user can say about files that the files themselves do not."""

from collections.abc import Callable
from dataclasses import dataclass

import numpy as np
from pyproj import CRS

from pointsmith.errors import PointsmithError
from pointsmith.io import UNLABELLED, Cloud, is_label_field, label_field
from pointsmith.io.cloud import Array
from pointsmith.io.colour import channels_of
from pointsmith.io.labels import CLASSIFICATION, unlabelled_in
from pointsmith.io.names import COLOUR, NORMAL, standard_names
from pointsmith.io.units import METRE, local_crs, unit_named, units_of

#: For each way up, the axes that become x, y and z, and their signs. These are turns, so nothing is mirrored.
_TURNS = {
    "z": ((0, 1, 2), (1, 1, 1)),
    "-z": ((0, 1, 2), (1, -1, -1)),
    "y": ((0, 2, 1), (1, -1, 1)),
    "-y": ((0, 2, 1), (1, 1, -1)),
    "x": ((1, 2, 0), (1, 1, 1)),
    "-x": ((1, 2, 0), (1, -1, -1)),
}
_LOCAL_METRES = local_crs(METRE, METRE)


@dataclass(frozen=True)
class ReadOptions:
    """How to read files. It shapes what a network sees and what is scored, and never what is written."""

    units: str | None = None
    """`m`, `cm`, `mm`, `ft`, `us-ft` or `in`, in place of the CRS's. `m,ft` gives the heights their own."""
    up: str = "z"
    """The axis that points up: `x`, `y` or `z`, or one of them with a minus."""
    label_field: str | None = None
    colour_depth: int | None = None
    """The bits of a colour channel. By default a file's brightest value decides between 8 and 16."""

    def __post_init__(self) -> None:
        names = [] if self.units is None else self.units.split(",")
        if len(names) > 2 or not all(map(unit_named, names)):
            raise PointsmithError(
                f"there are no units {self.units!r}: choose m, cm, mm, ft, us-ft or in, or two of them, as in m,ft."
            )
        if self.up.lower() not in _TURNS:
            raise PointsmithError(f"there is no axis {self.up!r} to point up: choose from {', '.join(_TURNS)}.")
        if self.colour_depth not in (None, *range(1, 17)):
            raise PointsmithError(f"colour cannot have a depth of {self.colour_depth}: give 1 to 16 bits.")

    def widen(self, wanted: Callable[[str], bool]) -> Callable[[str], bool]:
        """The fields to read, so that `apply` can give the wanted ones."""
        field = self.label_field
        return wanted if field is None else lambda name: wanted(name) or is_label_field(name, field)

    def apply(self, cloud: Cloud) -> Cloud:
        """The cloud, or a chunk, as if its file needed no options: z is up, and its labels have the one usual name."""
        if self == ReadOptions():
            return cloud
        xyz, fields, crs = cloud.xyz, dict(cloud.fields), cloud.crs
        if self.label_field is not None:
            own = str(label_field(cloud, self.label_field))
            fields = {name: values for name, values in fields.items() if name != own and not is_label_field(name)}
            fields["label" if unlabelled_in(own) == UNLABELLED else CLASSIFICATION] = cloud[own]
        if self.colour_depth or self.up.lower() != "z":
            fields = dict(zip(standard_names(list(fields)).values(), fields.values(), strict=True))
            xyz = self._upright(xyz)
            if all(name in fields for name in NORMAL):
                normals = self._upright(np.column_stack([fields[name] for name in NORMAL]))
                fields.update(zip(NORMAL, normals.T, strict=True))
        if self.colour_depth and channels_of(Cloud(xyz, fields)):
            fields |= {name: np.minimum(fields[name] / (2.0**self.colour_depth - 1), 1) for name in COLOUR}
        if self.units is not None:
            xyz, crs = xyz * self._factors, _LOCAL_METRES
        return Cloud(xyz, fields, crs, cloud.name)

    def doubt_about_units(self, name: object, crs: CRS | None) -> str | None:
        """What to tell the user, if a file's units are assumed or overruled."""
        declared = units_of(crs)
        if declared is None:
            return None if self.units else f"{name} declares no units, so they were taken as metres (see --units)."
        if self.units is None or np.allclose([unit.factor for unit in declared], self._factors[1:], 1e-5):
            return None
        own = " and ".join(dict.fromkeys(unit.name for unit in declared))
        return f"{name} declares its units as {own}, and was read in {self.units}, as --units says."

    @property
    def _factors(self) -> Array:
        names = (self.units or "m").split(",")
        return np.array([(unit_named(name) or METRE).factor for name in (names[0], names[0], names[-1])])

    def _upright(self, rows: Array) -> Array:
        axes, signs = _TURNS[self.up.lower()]
        return rows[:, axes] * signs
