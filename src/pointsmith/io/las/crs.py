"""A LAS file's CRS, from WKT or from GeoTIFF keys.

Units travel in the CRS. Keys that give units and no projection that we know make a local CRS in those units.
"""

from contextlib import suppress
from functools import cache
from typing import Any

import numpy as np
from pyproj import CRS
from pyproj.crs import CompoundCRS, CoordinateOperation, Datum, GeographicCRS, ProjectedCRS
from pyproj.database import get_units_map
from pyproj.exceptions import CRSError

from pointsmith.io.las.header import USES_WKT, Header, Key, Record
from pointsmith.io.units import METRE, Unit, local_crs, units_of

_USER = b"LASF_Projection"
WKT: Key = (_USER, 2112)
KEYS, DOUBLES, TEXTS = (_USER, 34735), (_USER, 34736), (_USER, 34737)

# GeoTIFF's numbers for its keys.
MODEL, GEOGRAPHIC, DATUM = 1024, 2048, 2050
PROJECTED, PROJECTION, METHOD, LINEAR_UNIT, LINEAR_UNIT_SIZE = 3072, 3074, 3075, 3076, 3077
VERTICAL, VERTICAL_UNIT = 4096, 4099
_METHODS = {1: "tmerc", 8: "lcc", 9: "lcc", 10: "laea", 11: "aea", 16: "sterea", 18: "cass", 22: "poly"}
#: Writers disagree on which of the natural origin, false origin and centre keys a method uses.
_PARAMETERS = {
    "lat_1": (3078, 3081),
    "lat_2": (3079,),
    "lon_0": (3080, 3084, 3088),
    "lat_0": (3081, 3085, 3089),
    "x_0": (3082, 3086, 3090),
    "y_0": (3083, 3087, 3091),
    "k_0": (3092, 3093),
}

GeoKeys = dict[int, float]


def read_crs(header: Header) -> CRS | None:
    """Records that make no sense count as absent."""
    return _valid_wkt(header) or _from_keys(_keys(header))


def write_wkt(header: Header, crs: CRS) -> None:
    try:
        text = crs.to_wkt("WKT1_GDAL", output_axis_rule=True)  # The dialect that LAS 1.4 specifies.
    except CRSError:
        text = crs.to_wkt()
    header.put(Record(*WKT, text.encode() + b"\0", b"OGC coordinate system WKT"))


def switch_to_wkt(header: Header) -> bool:
    """Replace GeoTIFF keys by WKT, as formats 6 and up require. False if that would lose the CRS."""
    keys = _keys(header)
    if keys and _valid_wkt(header) is None:
        crs = _from_keys(keys)
        if crs is None or _horizontal(keys) is None:
            return False
        write_wkt(header, crs)
    header.drop(lambda key: key in (KEYS, DOUBLES, TEXTS))
    header.block["encoding"] |= USES_WKT
    return True


def _valid_wkt(header: Header) -> CRS | None:
    """The WKT, unless the header points to GeoTIFF keys and they say at least as much."""
    wkt, keys = _from_wkt(header), _keys(header)
    if wkt is None or header.block["encoding"] & USES_WKT or not _epsg(keys.get(PROJECTED)):
        return wkt
    keyed = _from_keys(keys)
    return None if keyed and len(keyed.axis_info) >= len(wkt.axis_info) else wkt


def _from_wkt(header: Header) -> CRS | None:
    with suppress(CRSError):
        return CRS.from_wkt(header.find(WKT).partition(b"\0")[0].decode(errors="replace"))
    return None


def _keys(header: Header) -> GeoKeys:
    directory, doubles = header.find(KEYS), header.find(DOUBLES)
    rows = np.frombuffer(directory, "<u2", len(directory) // 8 * 4).reshape(-1, 4)[1:].tolist()
    numbers = np.frombuffer(doubles, "<f8", len(doubles) // 8).tolist()
    keys = {key: value for key, place, _, value in rows if place == 0 and value}
    return keys | {key: numbers[at] for key, place, _, at in rows if place == DOUBLES[1] and at < len(numbers)}


def _from_keys(keys: GeoKeys) -> CRS | None:
    across, up = _linear_unit(keys), _units().get(keys.get(VERTICAL_UNIT, 0))
    flat, height = _horizontal(keys), _epsg(keys.get(VERTICAL))
    height = height if height and height.is_vertical else None
    if flat is None:
        if not (across or up or height):
            return None
        flat = _in_unit(local_crs(METRE, METRE), across or up)
    if height is None:
        units = units_of(flat)
        if up is None or (units and np.isclose(up.factor, units[1].factor, rtol=1e-9)):
            return flat
        height = CRS('VERT_CS["unknown height",VERT_DATUM["unknown",2005],UNIT["metre",1],AXIS["Up",UP]]')
    height = _in_unit(height, up)
    with suppress(CRSError):  # A CRS with three axes already takes no other.
        return CRS(CompoundCRS(f"{flat.name} + {height.name}", [flat, height]))
    return flat


def _horizontal(keys: GeoKeys) -> CRS | None:
    unit = _linear_unit(keys)
    if crs := _epsg(keys.get(PROJECTED)):
        return _in_unit(crs, unit) if crs.is_projected and not crs.is_compound else crs
    base = _epsg(keys.get(GEOGRAPHIC))
    with suppress(CRSError):
        base = base or GeographicCRS("unknown", Datum.from_epsg(int(keys.get(DATUM, 0))))
    # Model 1 is projected, 2 geographic and 3 geocentric.
    model = keys.get(MODEL, 1 if keys.keys() & {PROJECTED, PROJECTION, METHOD} or not base else 2)
    if model == 2:
        return base or CRS("+proj=longlat +ellps=WGS84")
    if model == 3:
        return base if base and base.is_geocentric else CRS("+proj=geocent +ellps=WGS84")
    with suppress(CRSError):
        if base and (conversion := _conversion(keys, unit or METRE)):
            return _in_unit(CRS(ProjectedCRS(conversion, f"{base.name} / user-defined", geodetic_crs=base)), unit)
    return None


def _conversion(keys: GeoKeys, unit: Unit) -> CoordinateOperation | None:
    """The projection of a user-defined CRS: an EPSG code, or a method and its parameters."""
    if keys.get(PROJECTION, 32767) != 32767:
        return CoordinateOperation.from_epsg(int(keys[PROJECTION]))
    if keys.get(METHOD) not in _METHODS:
        return None
    values = {name: keys[key] for name, options in _PARAMETERS.items() for key in options[::-1] if key in keys}
    values |= {name: values[name] * unit.factor for name in ("x_0", "y_0") if name in values}
    return CRS(proj=_METHODS[int(keys[METHOD])], **values).coordinate_operation


def _epsg(code: float | None) -> CRS | None:
    with suppress(CRSError):
        return CRS.from_epsg(int(code)) if code and code < 32767 else None
    return None


def _linear_unit(keys: GeoKeys) -> Unit | None:
    size = keys.get(LINEAR_UNIT_SIZE, 0)
    return _units().get(keys.get(LINEAR_UNIT, 0)) or (Unit(f"{size} m", size) if 0 < size < np.inf else None)


@cache
def _units() -> dict[float, Unit]:
    known = get_units_map("EPSG", "linear").values()
    return {int(unit.code): Unit(unit.name, unit.conv_factor) for unit in known}


def _in_unit(crs: CRS, unit: Unit | None) -> CRS:
    """A unit key overrides the unit of an EPSG code: US surveys often pair NAVD88 in metres with feet."""
    if unit is None or np.isclose(unit.factor, crs.axis_info[0].unit_conversion_factor, rtol=1e-9):
        return crs
    spec: dict[str, Any] = crs.to_json_dict()
    spec.pop("id", None)
    spec["coordinate_system"].pop("id", None)
    for axis in spec["coordinate_system"]["axis"]:
        axis["unit"] = {"type": "LinearUnit", "name": unit.name, "conversion_factor": unit.factor}
    return CRS.from_json_dict(spec)
