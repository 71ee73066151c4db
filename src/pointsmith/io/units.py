"""The horizontal and vertical units of a CRS."""

from typing import NamedTuple

from pyproj import CRS


class Unit(NamedTuple):
    name: str
    #: Metres in one unit, or radians if it is an angle.
    factor: float


def units_of(crs: CRS | None) -> tuple[Unit, Unit] | None:
    """The units of x and y, and of z. A CRS that states only one of them has it serve for both."""
    across: list[Unit] = []
    up: list[Unit] = []
    for axis in [] if crs is None else crs.axis_info:
        unit = Unit(axis.unit_name, axis.unit_conversion_factor)
        (up if axis.direction in ("up", "down") else across).append(unit)
    if crs is not None and crs.is_geographic:
        up.append(Unit("metre", 1.0))  # A height is never an angle.
    return ((across or up)[0], (up or across)[0]) if across or up else None
