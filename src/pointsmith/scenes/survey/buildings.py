"""Buildings, and the settlements that they form."""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from pointsmith.scenes.survey.bodies import BARREL, BOX, BUILDING, CONE, Footprint, Material
from pointsmith.scenes.survey.dice import Span
from pointsmith.scenes.survey.roads import Road
from pointsmith.scenes.survey.site import BUILT, Site

_PROBES = np.mgrid[-1:2, -1:2].reshape(2, -1).astype(float)  # corners, middles of sides, centre


class Block(NamedTuple):
    """One wing of a building, up to its eaves."""

    footprint: Footprint
    material: Material
    eaves: float
    pitch: float


Roof = Callable[[Site, Block], None]


def gable(site: Site, block: Block, hipped: float = 0.0, crest: float = 0.0) -> None:
    """Two slopes, or four if `hipped`, cut off flat over a share `crest` of the width."""
    dice, (footprint, material, eaves, pitch) = site.dice, block
    run = footprint.width * (1 - crest)
    ridge = eaves + min(run * pitch, 7)
    ridge_length = max(footprint.length - hipped * run, 0)
    site.bodies.add(BOX, material, footprint, eaves, ridge, taper=(ridge_length / footprint.length, crest))
    if footprint.width < 3:
        return
    if dice.chance(0.5):
        chimney = footprint.part(dice(-1, 1) * ridge_length, dice(-0.4, 0.4) * run, dice(0.25, 0.7), 0.3)
        site.bodies.add(BOX, material, chimney, eaves, ridge + dice(0, 1))
    if pitch > 0.6 and dice.chance(0.4):
        side = dice.pick((-0.45, 0.45)) * footprint.width
        for along in np.arange(1.2 - ridge_length, ridge_length - 1, dice(2.5, 5)):
            dormer = footprint.part(along, side, 0.9, 0.35 * footprint.width)
            site.bodies.add(BOX, material, dormer, eaves, eaves + 0.65 * (ridge - eaves), taper=(0.7, 1))


def hip(site: Site, block: Block) -> None:
    """On a square footprint, a pyramid."""
    gable(site, block, hipped=site.dice.pick((1, 1, 1, 0.5)))


def mansard(site: Site, block: Block) -> None:
    gable(site, block._replace(pitch=site.dice(1, 2.5)), site.dice.pick((0, 1)), site.dice(0.55, 0.8))


def shed(site: Site, block: Block) -> None:
    footprint = block.footprint.turned()
    rise = min(block.pitch / 2, 1.5 / footprint.length)
    top = block.eaves + rise * footprint.length
    site.bodies.add(BOX, block.material, footprint, top - 0.2, top, rise=site.dice.pick((-1, 1)) * rise)


def barrel(site: Site, block: Block) -> None:
    height = min(block.footprint.width * site.dice(0.25, 0.8), block.eaves - site.height(*block.footprint[:2]), 8)
    site.bodies.add(BARREL, block.material, block.footprint, block.eaves - abs(height), block.eaves + abs(height))


def bays(site: Site, block: Block) -> None:
    """Parallel roofs, as on factories and glasshouses."""
    footprint, roof = block.footprint, site.dice.pick((gable, shed))
    count = int(footprint.width / site.dice(2, 9)) + 1
    for index in range(count):
        across = footprint.width * ((2 * index + 1) / count - 1)
        roof(
            site,
            block._replace(footprint=footprint.part(0, across, footprint.length, footprint.width / count)),
        )


def flat(site: Site, block: Block) -> None:
    """With a parapet, and plant rooms, tanks and ducts."""
    dice, (footprint, material, eaves, _) = site.dice, block
    site.bodies.add(BOX, material, footprint, eaves - 0.3, eaves + 0.05)
    if footprint.width < 2.5:
        return
    if dice.chance(0.6):
        top = eaves + dice.log(0.2, 1.3)
        for edge in (footprint, footprint.turned()):
            for side in (-1, 1):
                site.bodies.add(BOX, material, edge.part(0, side * edge.width, edge.length, 0.17), eaves, top)
    for _ in range(int(dice(0, 1) ** 2 * (2 + footprint.length * footprint.width / 14) + 0.4)):
        along, across = dice(-0.7, 0.7) * footprint.length, dice(-0.7, 0.7) * footprint.width
        largest = min(0.3 * footprint.width, 4)
        unit = footprint.part(along, across, dice.log(0.4, largest), dice.log(0.3, largest))
        site.bodies.add(dice.pick((BOX, BOX, CONE)), material, unit, eaves, eaves + dice.log(0.4, 3))


def spire(site: Site, block: Block) -> None:
    """The round roof of a hut, silo or turret."""
    footprint = block.footprint.grown(0.3 * block.footprint.width)
    top = block.eaves + block.pitch * footprint.width
    site.bodies.add(CONE, block.material, footprint, block.eaves, top, taper=(0, 0))


class Style(NamedTuple):
    """A kind of building. Sizes are whole, in metres."""

    frontage: Span
    depth: Span
    height: Span
    pitch: Span
    roofs: tuple[Roof, ...]
    wings: int  # at most
    gap: Span  # between neighbours
    setback: Span  # from the road


COTTAGES = Style((7, 20), (6, 11), (2.5, 7), (0.3, 1.2), (gable, gable, gable, hip, shed, flat), 2, (1, 18), (1, 9))
VILLAS = Style((11, 24), (8, 15), (2.4, 6), (0.25, 0.8), (hip, hip, hip, gable, gable, flat), 4, (2, 8), (4, 10))
ROWS = Style((5, 18), (8, 15), (5, 19), (0.3, 1.4), (gable, gable, gable, mansard, flat), 2, (0, 0), (0.5, 3))
CUBES = Style((6, 16), (7, 16), (3, 13), (0.1, 0.5), (flat, flat, flat, shed, hip), 2, (0, 2), (0.3, 2))
FLATS = Style((16, 65), (11, 24), (9, 32), (0.2, 0.7), (flat, flat, flat, hip, mansard), 3, (4, 25), (3, 14))
TOWERS = Style((18, 40), (16, 32), (25, 90), (0.2, 0.6), (flat,), 3, (8, 30), (3, 12))
BARNS = Style((14, 50), (8, 24), (3, 8), (0.15, 0.6), (gable, gable, shed, barrel, bays, flat), 1, (4, 25), (4, 16))
HALLS = Style(
    (50, 125),
    (30, 90),
    (5, 15),
    (0.03, 0.25),
    (flat, flat, flat, gable, gable, bays, barrel),
    2,
    (8, 25),
    (5, 20),
)
HUTS = Style((3.5, 10), (3, 7), (2, 4), (0.12, 0.7), (gable, gable, shed, shed, hip, flat), 1, (0.1, 2), (0.3, 2))
SHEDS = Style((2.5, 7), (2.2, 5), (2, 3), (0.1, 0.7), (gable, gable, shed, shed, flat, flat, spire), 0, (1, 9), (1, 5))


def settle(site: Site, roads: list[Road], style: Style, occupancy: float) -> list[Footprint]:
    """Line roads with buildings, on a share of the plots."""
    dice, built = site.dice, []
    for road in roads:
        for side in (-1, 1):
            along, setback = dice(0, 10) - road.course.length, dice(*style.setback)
            while along < road.course.length:
                length, width = dice.log(*style.frontage) / 2, dice.log(*style.depth) / 2
                offset = road.course.width + setback * dice(1, 1.3) + width
                plot = road.beside(along + length, side * offset, length, width)
                if dice.chance(occupancy) and build(site, plot, style):
                    built.append(plot)
                along += 2 * length + dice(*style.gap)
    return built


def infill(site: Site, style: Style, per_m2: float, share: float = 1.0) -> list[Footprint]:
    """Put buildings wherever they fit, on patches that cover a share of the site."""
    dice = site.dice
    disorder = dice.log(0.02, 1)
    plots = [
        Footprint(x, y, dice.log(*style.frontage) / 2, dice.log(*style.depth) / 2, site.contour + dice(0, disorder))
        for x, y in zip(*site.scatter(per_m2, site.patches(share, 50)), strict=True)
    ]
    return [plot for plot in plots if build(site, plot, style)]


def build(site: Site, plot: Footprint, style: Style) -> bool:
    """Raise a building if its plot is free and no cliff."""
    dice = site.dice
    if not (-plot.length < min(plot.x, plot.y) and max(plot.x, plot.y) < site.extent + plot.length):
        return False
    lowest, highest = _ground_under(site, plot)
    if highest - lowest > min(2.4 * max(plot.length, plot.width), 14) or not site.claim(plot.grown(-0.4), BUILT):
        return False
    if plot.width > plot.length and dice.chance(0.7):
        plot = plot.turned()
    floor = site.height(plot.x, plot.y)
    if plot.width > 10 or dice.chance(0.6 if plot.width > 2.5 else 0.2):
        window, outside = site.around(plot, 10)
        apron = np.where(site.use[window] == BUILT, np.where(outside < 0, 0, 99), outside - dice(0.5, 3))
        site.grade(window, apron, floor, dice.log(0.7, 6))

    # Dark slate and wet metal return so little light that they leave holes.
    reflectance = dice.log(0.02, 0.1) if dice.chance(0.05) else dice(0.2, 0.7)
    material = Material(BUILDING, reflectance, relief=dice.log(0.005, 0.15))
    height, pitch, roof = dice.log(*style.height), dice(*style.pitch), dice.pick(style.roofs)
    _raise_block(site, Block(plot, material, floor + height, pitch), roof)
    for _ in range(dice.integer(0, style.wings)):
        length, width = plot.length * dice(0.25, 0.55), plot.width * dice(0.5, 1)
        along, across = (
            dice.pick((-1, 1, dice(-1, 1))) * (plot.length - length),
            dice.pick((-1, 1)) * plot.width,
        )
        wing = plot.part(along, across * dice(0.5, 1), length, width).turned()
        window, outside = site.around(wing)
        site.use[window][outside < -0.4] = BUILT
        if dice.chance(0.6):
            _raise_block(site, Block(wing, material, floor + height, pitch), roof)
        else:
            annexe = Block(wing, material, floor + max(height * dice(0.2, 0.9), 2.2), pitch / 2)
            _raise_block(site, annexe, dice.pick((flat, shed, roof)))
    if height > 2.8 and dice.chance(0.25):  # a veranda or conservatory, which some light gets through
        awning = plot.part(0, dice.pick((-1, 1)) * plot.width, plot.length * dice(0.2, 0.8), dice(1.5, 3.5))
        site.bodies.add(BOX, material._replace(cover=dice.pick((0.5, 1))), awning, floor + 2.5, floor + 2.6)
    if height > 8 and dice.chance(0.5):
        balcony = plot.part(0, dice.pick((-1, 1)) * plot.width, plot.length * dice(0.3, 1), dice(0.8, 2))
        for level in np.arange(floor + 3, floor + height - 2, 3):
            site.bodies.add(BOX, material, balcony, level, level + 0.5)
    return True


def _ground_under(site: Site, footprint: Footprint) -> Span:
    heights = site.height(*footprint.point(_PROBES[0] * footprint.length, _PROBES[1] * footprint.width)).tolist()
    return min(heights), max(heights)


def _raise_block(site: Site, block: Block, roof: Roof) -> None:
    dice, walls = site.dice, block.footprint
    lowest, highest = _ground_under(site, walls)
    eaves = max(block.eaves, highest + 0.5)  # on a steep slope the uphill eaves all but touch the ground
    if walls.width > 4 or dice.chance(0.9):  # the rest are carports and shelters
        facade = Material(BUILDING, dice.log(0.02, 0.3), relief=dice.log(0.1, 1.5))
        site.bodies.add(BOX, facade, walls, lowest - 2, eaves - 0.1)
    overhang = 0 if roof is flat else dice(0.1, 0.8)
    roof(site, block._replace(footprint=walls.grown(overhang), eaves=eaves))
