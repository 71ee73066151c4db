"""Things that are neither ground, plant nor building."""

import numpy as np

from pointsmith.scenes.survey.bodies import BOX, CONE, ELLIPSOID, OTHER, Footprint, Material
from pointsmith.scenes.survey.dice import Values
from pointsmith.scenes.survey.roads import Road
from pointsmith.scenes.survey.site import BUILT, PAVED, Site


def stand(
    site: Site, shape: int, material: Material, at: Footprint, bottom: Values, top: Values, **form: Values
) -> None:
    """Add bodies that follow the slope, with heights above the ground. None go in buildings or water."""
    back, front = (site.height(*at.point(end * at.length, 0)) for end in (-1, 1))
    rise = (front - back) / (2 * at.length)
    fits = (site.at(site.use, at.x, at.y) < BUILT) & (np.abs(rise) < 0.7)

    def kept(values: Values) -> Values:
        return values[fits] if np.ndim(values) else values

    z = (back + front) / 2
    at, material = Footprint(*map(kept, at)), Material(*map(kept, material))
    site.bodies.add(shape, material, at, kept(z + bottom), kept(z + top), rise=kept(rise), **form)


def cars(site: Site, bays: Footprint) -> None:
    """Cars, and a few vans, at the middle of each bay."""
    dice, count = site.dice, len(bays.x)
    van = dice.chance(0.15, count)
    body = bays.part(0, 0, dice(1.9, 2.4, count) + 0.5 * van, dice(0.83, 0.95, count))
    cabin = body.part(-0.35, 0, body.length * np.where(van, 0.85, dice(0.6, 0.8, count)), body.width)
    paint, waist = Material(OTHER, dice.log(0.04, 0.7, count), relief=0.12), dice(0.8, 1.05, count)
    stand(site, BOX, paint, body, 0.25, waist, taper=(0.94, 0.94))
    stand(site, BOX, paint, cabin, waist, waist + dice(0.45, 0.7, count) + 0.8 * van, taper=(0.65, 0.8))


def traffic(site: Site, roads: list[Road], busyness: float) -> None:
    """Cars along both kerbs, lamp posts, and sometimes overhead wires."""
    dice = site.dice
    for road in roads:
        along = road.stations(5.8)
        along = along[dice.chance(busyness * dice(0.3, 1), len(along))]
        cars(site, road.beside(along, np.sign(dice(-1, 1, len(along))) * (road.course.width - 0.9), 0, 0))
        if dice.chance(0.6):
            poles = road.beside(road.stations(dice(22, 45)), road.course.width + 0.7, 0.13, 0.13)
            height = dice(5, 11)
            stand(site, CONE, Material(OTHER), poles, 0, height)
            stand(site, BOX, Material(OTHER, cover=0.5), poles.part(0, -0.4, 0.15, 0.9), height - 0.2, height)
            if dice.chance(0.5):
                _wires(site, poles, height, dice(0.2, 0.6), dice.integer(1, 3))


def power_line(site: Site) -> None:
    """High-voltage wires that cross the site from pylons beyond it."""
    ends = site.somewhere(0, 0).part(np.array([-1.0, 1.0]) * site.extent, 0, 0, 0)
    _wires(site, ends, site.dice(20, 40), site.dice(1.5, 5), site.dice.integer(2, 5))


def _wires(site: Site, poles: Footprint, height: float, spacing: float, count: int) -> None:
    pieces = 12
    steps = np.arange(pieces * (len(poles.x) - 1) + 1) / pieces
    x, y, z = (np.interp(steps, np.arange(len(poles.x)), v) for v in (*poles[:2], site.height(*poles[:2])))
    z += height * (1 - site.dice(0.2, 1) * (steps % 1) * (1 - steps % 1))
    dx, dy, dz = np.diff([x, y, z])
    run, middle = np.hypot(dx, dy), z[:-1] + dz / 2
    # A wire is drawn as wide as the beam that finds it.
    wire = Footprint(x[:-1] + dx / 2, y[:-1] + dy / 2, run / 2, site.dice(0.03, 0.12), np.arctan2(dy, dx))
    for index in range(count):
        strand = wire.part(0, (index - (count - 1) / 2) * spacing, wire.length, wire.width)
        site.bodies.add(BOX, Material(OTHER, cover=0.2), strand, middle - 0.02, middle + 0.02, rise=dz / run)


def car_park(site: Site, *, lorries: bool = False) -> None:
    dice = site.dice
    lot = site.somewhere(dice(8, 25), dice(7, 18), site.contour)
    if not site.claim(lot, PAVED):
        return
    rows, columns = np.mgrid[3 - lot.length : lot.length - 2 : 15 if lorries else 7.5, 1 - lot.width : lot.width : 3]
    taken = dice.chance(dice(0.2, 0.9), rows.size)
    bays = lot.part(rows.ravel()[taken], columns.ravel()[taken], dice(3, 6.5), 1.22)
    if lorries:
        stand(site, BOX, Material(OTHER), bays, 0.5, dice(2.5, 4, len(bays.x)))
    else:
        cars(site, bays)


def boundary(site: Site, plots: list[Footprint]) -> Footprint:
    """Short pieces of the borders around plots, broken by gates, where they do not cross a road."""
    dice, pieces = site.dice, []
    for plot in plots:
        garden = plot.grown(dice(2, 8))
        for edge in (garden, garden.turned()):
            count = int(edge.length / 1.5) + 1
            along = edge.length * ((2 * np.arange(count) + 1) / count - 1)
            for side in (-1, 1)[dice.integer(0, 1) :]:
                x, y = edge.point(along, side * edge.width)
                pieces.append([x, y, np.full(count, edge.length / count), np.full(count, edge.yaw)])
    x, y, length, yaw = np.concatenate([np.empty((4, 0)), *pieces], axis=1)
    keep = (site.at(site.use, x, y) < PAVED) & dice.chance(0.92, len(x))
    return Footprint(x[keep], y[keep], length[keep], 0.0, yaw[keep])


def fences(site: Site, plots: list[Footprint]) -> None:
    """Garden walls around some plots, and open fences around the rest."""
    dice, split = site.dice, site.dice.integer(0, len(plots))
    for some, cover, width in ((plots[:split], 1, dice(0.05, 0.2)), (plots[split:], 0.3, 0.05)):
        stand(
            site,
            BOX,
            Material(OTHER, cover=cover),
            boundary(site, some)._replace(width=width),
            -0.5,
            dice(0.8, 2.1),
        )


def odds_and_ends(site: Site, plots: list[Footprint], per_plot: float) -> None:
    """Cars on drives, then bins, tables, parasols, piles and people."""
    if not plots:
        return
    dice = site.dice
    table: Values = np.array(plots)
    for shape in (None, BOX, CONE, ELLIPSOID):
        count = int(len(plots) * per_plot * dice(0.2, 1))
        plot = Footprint(*table[dice.rng.integers(len(plots), size=count)].T)
        across = np.sign(dice(-1, 1, count)) * (plot.width + dice(1.5, 6, count))
        spot = plot.part(
            dice(-1.3, 1.3, count) * plot.length,
            across,
            dice.log(0.25, 1.4, count),
            dice.log(0.25, 0.9, count),
        )
        if shape is None:
            cars(site, spot.turned())
        else:
            stand(
                site,
                shape,
                Material(OTHER, relief=dice(0, 0.6, count)),
                spot,
                -0.2,
                dice.log(0.4, 2.2, count),
            )
