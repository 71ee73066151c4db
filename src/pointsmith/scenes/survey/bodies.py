"""Everything that stands on the terrain is a union of convex bodies, hard or leafy."""

from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from pointsmith.scenes.survey.dice import Values

OTHER, GROUND, VEGETATION, BUILDING = 1, 2, 5, 6  # ASPRS codes
# Each shape fills the cube [-1, 1]³ before it is placed. A barrel is a cylinder that lies along x.
BOX, CONE, ELLIPSOID, BARREL = range(4)

_GEOMETRY = ("shape", "x", "y", "z", "length", "width", "height", "cos", "sin", "rise", "taper_x", "taper_y")


class Material(NamedTuple):
    label: int
    reflectance: Values = 0.5
    cover: Values = 1.0  # the mean share of the beam that one hit stops
    free_path: Values = 0.0  # metres between hits inside foliage; 0 for a surface
    relief: Values = 0.0  # how far a pulse may go into a hard surface: tiles, window recesses, cracks


BODY = np.dtype([(name, np.float32) for name in _GEOMETRY + Material._fields])


class Footprint(NamedTuple):
    """A rectangle on the map, or many. `length` and `width` are measured from its centre."""

    x: Values
    y: Values
    length: Values
    width: Values
    yaw: Values = 0.0

    def point(self, along: Values, across: Values) -> tuple[Values, Values]:
        cos, sin = np.cos(self.yaw), np.sin(self.yaw)
        return self.x + along * cos - across * sin, self.y + along * sin + across * cos

    def local(self, x: Values, y: Values) -> tuple[Values, Values]:
        """The inverse of `point`."""
        cos, sin = np.cos(self.yaw), np.sin(self.yaw)
        return (x - self.x) * cos + (y - self.y) * sin, (y - self.y) * cos - (x - self.x) * sin

    def part(self, along: Values, across: Values, length: Values, width: Values) -> "Footprint":
        return Footprint(*self.point(along, across), length, width, self.yaw)

    def grown(self, margin: Values) -> "Footprint":
        return Footprint(self.x, self.y, self.length + margin, self.width + margin, self.yaw)

    def turned(self) -> "Footprint":
        """The same rectangle, with its other side as the length."""
        return Footprint(self.x, self.y, self.width, self.length, self.yaw + np.pi / 2)


class Bodies:
    """Collects bodies, singly or in arrays."""

    def __init__(self) -> None:
        self._single: list[tuple[float, ...]] = []
        self._arrays: list[NDArray[np.float32]] = []

    def add(
        self,
        shape: int,
        material: Material,
        footprint: Footprint,
        bottom: Values,
        top: Values,
        *,
        rise: Values = 0.0,
        taper: tuple[Values, Values] = (1.0, 1.0),
    ) -> None:
        """`rise` is a slope along the length. `taper` is the size of a box's or cone's top over its base."""
        x, y, length, width, yaw = footprint
        row = (shape, x, y, (top + bottom) / 2, length, width, (top - bottom) / 2, np.cos(yaw), np.sin(yaw))
        columns = (*row, rise, *taper, *material)
        if isinstance(x, np.ndarray):
            table = np.empty((len(columns), len(x)), np.float32)
            for index, column in enumerate(columns):
                table[index] = column
            self._arrays.append(table.T)
        else:
            self._single.append(columns)

    def packed(self) -> NDArray[Any]:
        """One `BODY` record for each."""
        single = np.array(self._single, np.float32).reshape(-1, len(_GEOMETRY + Material._fields))
        return np.ascontiguousarray(np.concatenate([single, *self._arrays])).view(BODY).ravel()
