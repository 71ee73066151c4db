"""The horizontal and vertical units of a CRS."""

import re
from typing import NamedTuple

from pyproj import CRS


class Unit(NamedTuple):
    name: str
    #: Metres in one unit, or radians if it is an angle.
    factor: float


METRE = Unit("metre", 1.0)
_SPELLINGS = {
    "m|met(re|er)s?": METRE,
    "mm|millimet(re|er)s?": Unit("millimetre", 0.001),
    "cm|centimet(re|er)s?": Unit("centimetre", 0.01),
    "(int|i)?(ft|feet|foot)": Unit("foot", 0.3048),
    "(us(survey)?|s)(ft|feet|foot)|ftus": Unit("US survey foot", 1200 / 3937),
    "in|inch(es)?": Unit("inch", 0.0254),
}


def units_of(crs: CRS | None) -> tuple[Unit, Unit] | None:
    """The units of x and y, and of z. A CRS that states only one of them has it serve for both."""
    across: list[Unit] = []
    up: list[Unit] = []
    for axis in [] if crs is None else crs.axis_info:
        unit = Unit(axis.unit_name, axis.unit_conversion_factor)
        (up if axis.direction in ("up", "down") else across).append(unit)
    if crs is not None and crs.is_geographic:
        up.append(METRE)  # A height is never an angle.
    return ((across or up)[0], (up or across)[0]) if across or up else None


def crs_of_names(x: str, z: str) -> CRS | None:
    """A local CRS for columns such as `Easting (ft)`, unless they are in metres or do not say."""
    across, up = (re.search(r"[(\[](.*)[)\]]", name) for name in (x, z))
    units = [unit_named(found[1] if found else "") or METRE for found in (across or up, up or across)]
    return None if units == [METRE, METRE] else local_crs(*units)


def local_crs(across: Unit, up: Unit) -> CRS:
    """One that states units and nothing else."""
    flat, height = ('UNIT["{}",{!r}]'.format(*unit) for unit in (across, up))
    local, vertical = f'LOCAL_CS["unknown",{flat}]', f'VERT_CS["height",VERT_DATUM["unknown",2005],{height}]'
    return CRS(local if flat == height else f'COMPD_CS["unknown",{local},{vertical}]')


def unit_named(text: str) -> Unit | None:
    """In any letter case, and with any punctuation."""
    letters = re.sub(r"[\W_]", "", text.lower())
    return next((unit for pattern, unit in _SPELLINGS.items() if re.fullmatch(pattern, letters)), None)
