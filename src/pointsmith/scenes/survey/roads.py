"""Roads, cut into the terrain."""

from typing import NamedTuple

import numpy as np

from pointsmith.scenes.survey.bodies import Footprint
from pointsmith.scenes.survey.dice import Values
from pointsmith.scenes.survey.site import PAVED, WATER, Site


class Road(NamedTuple):
    """A sine wave about the long axis of `course`, and as wide as it."""

    course: Footprint
    sway: float
    wavelength: float

    def bend(self, along: Values) -> Values:
        return self.sway * np.sin(along / self.wavelength)

    def beside(self, along: Values, offset: Values, length: Values, width: Values) -> Footprint:
        """A footprint parallel to the road, `offset` to the left of its middle."""
        turn = np.arctan(self.sway / self.wavelength * np.cos(along / self.wavelength))
        centre = Footprint(*self.course.point(along, self.bend(along)), 0, 0, self.course.yaw + turn)
        return centre.part(0, offset, length, width)

    def stations(self, spacing: float) -> Values:
        return np.arange(-self.course.length, self.course.length, spacing)


def streets(site: Site, spacing: float, *, crossed: bool = False) -> list[Road]:
    """Roads along the hillside about `spacing` apart, and others across them if `crossed`."""
    dice, middle, reach = site.dice, site.extent / 2, site.extent * 0.7
    sway, wavelength = dice.log(0.2, 12), dice(22, 60)
    roads = []
    for yaw, gap in [(site.contour, spacing), (site.contour + dice(1.3, 1.8), spacing * dice(1, 2))][: 1 + crossed]:
        nearest = dice(-0.5, 0.5) * min(gap, site.extent)
        for offset in nearest + gap * np.arange(-int(reach / gap + 0.5), int(reach / gap + 0.5) + 1):
            course = Footprint(middle, middle, 0, 0, yaw).part(0, offset, reach, dice.log(1.8, 6))
            roads.append(Road(course, sway, wavelength))
            _pave(site, roads[-1])
    return roads


def _pave(site: Site, road: Road) -> None:
    dice = site.dice
    course = Footprint(*(np.float32(value) for value in road.course))  # keeps the rasters in single precision
    along, across = course.local(site.x, site.y)
    outside = np.abs(across - road.bend(along)) - course.width
    near = outside < 10
    along, outside = along[near], outside[near]

    stations = road.stations(4)
    profile = site.height(*road.beside(stations, 0, 0, 0)[:2])
    profile = np.convolve(np.pad(profile, 3, "edge"), np.ones(7) / 7, "valid")
    kerb = dice.pick((0, 0.13))
    level = np.interp(along, stations, profile) + np.where(outside > 0, kerb, 0.02 * -outside)
    site.grade(near, outside - dice(0, 2), level, dice.log(0.6, 5))
    site.use[near] = np.where((outside < 0) & (site.use[near] != WATER), PAVED, site.use[near])
