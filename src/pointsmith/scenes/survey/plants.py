"""Trees, shrubs, hedges and crops. A crown is a heap of leafy clumps on branches."""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from pointsmith.scenes.survey.bodies import BOX, CONE, ELLIPSOID, VEGETATION, Footprint, Material
from pointsmith.scenes.survey.clutter import boundary, stand
from pointsmith.scenes.survey.dice import Span, Values
from pointsmith.scenes.survey.roads import Road
from pointsmith.scenes.survey.site import FIELD, FREE, Site

WOOD = Material(VEGETATION, 0.35, cover=0.35)


class Trees(NamedTuple):
    """Arrays with an entry for each tree."""

    x: Values
    y: Values
    z: Values
    height: Values
    radius: Values
    free_path: Values
    cover: Values

    def each(self, parts: Values) -> tuple["Trees", int]:
        """Every tree repeated once for each of its parts, and how many parts that makes."""
        index = np.repeat(np.arange(len(self.x)), np.asarray(parts, int))
        return Trees(*(values[index] for values in self)), len(index)

    def limb(self, yaw: Values, start: Values, end: Values, width: Values) -> Footprint:
        """A footprint that points away from the trunk, between two distances from it."""
        return Footprint(self.x, self.y, 0, 0, yaw).part((start + end) / 2, 0, (end - start) / 2, width)

    def leaves(self, packing: float = 1.0) -> Material:
        return Material(VEGETATION, 0.45, self.cover, self.free_path / packing)


def broadleaf(site: Site, trees: Trees) -> None:
    dice = site.dice
    lumpiness, depth = dice(0.25, 0.45), dice(0.4, 0.85)
    tree, count = trees.each(np.minimum(2 + trees.radius * 1.5 / lumpiness, 3.2 / lumpiness**2))
    size = (0.25 + tree.radius * lumpiness) * dice(0.55, 1.25, count)
    # Clumps crowd towards the top and outside of the crown, where the light is.
    up, out, yaw = 1 - 1.7 * dice(0, 1, count) ** 1.3, dice(0.15, 1.2, count) ** 0.4, dice.angle(count)
    reach = tree.radius * 0.85 * out * np.sqrt(1 - up**2) + 0.05
    half_depth = np.minimum(tree.height * depth / 2, tree.radius * 1.8)
    thickness = np.minimum(size * dice(0.45, 1, count), tree.height / 2)
    z = tree.z + tree.height - thickness - half_depth * (1 - up * out)
    clump = tree.limb(yaw, reach - size, reach + size, size * dice(0.6, 1.1, count))
    site.bodies.add(ELLIPSOID, tree.leaves(), clump, z - thickness, z + thickness, rise=dice(-0.5, 0.3, count))

    stout = (tree.radius > 2) & dice.chance(0.35, count)
    tree, reach, z = Trees(*(values[stout] for values in tree)), reach[stout], z[stout]
    climb = np.minimum(reach * dice(0.4, 1.6, len(z)), (z - tree.z) * 0.7)
    branch = tree.limb(yaw[stout], 0, reach, 0.05 + tree.radius / 70)
    site.bodies.add(BOX, WOOD, branch, z - climb / 2 - 0.15, z - climb / 2 + 0.15, rise=climb / reach)
    _trunks(site, trees, 0.7)


def conifer(site: Site, trees: Trees) -> None:
    dice = site.dice
    depth, bulge, droop = dice(0.45, 0.92), dice(0.55, 1.1), dice(-0.7, 0.15)
    core, top = Footprint(trees.x, trees.y, trees.radius * 0.7, trees.radius * 0.7), trees.z + trees.height
    site.bodies.add(CONE, trees.leaves(), core, top - trees.height * depth, top, taper=(0.04, 0.04))
    tree, count = trees.each(3 + trees.radius * 4)
    down = dice(0.01, 1, count) ** 0.7
    reach, z = tree.radius * down**bulge * dice(0.7, 1.3, count), tree.z + tree.height * (1 - depth * down)
    bough, thickness = tree.limb(dice.angle(count), 0, reach + 0.2, 0.2 + reach * 0.3), 0.2 + reach * 0.15
    site.bodies.add(
        ELLIPSOID,
        tree.leaves(2),
        bough,
        z - thickness,
        z + thickness,
        rise=droop,
    )
    _trunks(site, trees, 0.8)


def palm(site: Site, trees: Trees) -> None:
    dice = site.dice
    tree, count = trees.each(dice.integer(9, 16))
    yaw, lift, half = dice.angle(count), dice(-0.4, 1.1, count), tree.radius / 2
    # Each frond arches: it leaves the trunk at one slope and goes on at a lower one.
    for start, rise, base in ((0, lift, 0), (0.8 * half, lift - 0.9, 0.9 * lift * half)):
        z = tree.z + tree.height + base + rise * half / 2
        frond = tree.limb(yaw, start, start + half * 1.2, 0.15 + half / 5)
        site.bodies.add(ELLIPSOID, tree.leaves(), frond, z - 0.2, z + 0.2, rise=rise)
    _trunks(site, trees, 1)


def _trunks(site: Site, trees: Trees, share: float) -> None:
    x, y, z, height = (values[trees.height > 4] for values in trees[:4])
    girth = 0.08 + height / 90
    site.bodies.add(CONE, WOOD, Footprint(x, y, girth, girth), z - 1, z + height * share, taper=(0.5, 0.5))


class Species(NamedTuple):
    form: Callable[[Site, Trees], None]
    height: Span  # of a stand; its trees vary about that
    spread: Span  # crown radius of a tree 10 m tall
    free_path: Span
    cover: Span = (0.25, 0.75)


BROADLEAF = Species(broadleaf, (7, 28), (2.6, 4.8), (0.15, 1.2))
LEAFLESS = BROADLEAF._replace(free_path=(0.5, 2.5), cover=(0.1, 0.25))
CONIFER = Species(conifer, (8, 45), (1.3, 2.6), (0.15, 1))
PALM = Species(palm, (5, 20), (2.4, 4), (0.1, 0.25))
RAINFOREST = Species(broadleaf, (16, 36), (3, 4.4), (0.2, 0.6), (0.4, 0.8))
EMERGENT = Species(broadleaf, (38, 52), (3.2, 4.6), (0.4, 1))
UNDERSTOREY = Species(broadleaf, (6, 13), (4.5, 6.5), (0.15, 0.45), (0.6, 0.9))
SAPLING = Species(broadleaf, (3, 9), (3, 5.5), (0.12, 0.9))
SHRUB = Species(broadleaf, (0.7, 3.2), (3.5, 6), (0.08, 0.6))


def woods(site: Site, species: Species, canopy: float, share: float = 1.0) -> None:
    """Plant patches that cover a share of the site, with `canopy` square metres of crown to each of land."""
    dice = site.dice
    height, spread = dice.log(*species.height), dice(*species.spread)
    per_m2 = min(canopy / (np.pi * _crown_radius(height, spread) ** 2), 12_000 / (share * site.extent**2))
    x, y = site.scatter(per_m2, site.patches(share, dice.log(12, 70)))
    _plant(site, species, x, y, height * dice(dice(0.35, 0.85), 1.2, len(x)), spread)


def plantation(site: Site, species: Species) -> None:
    """Trees of one age, in rows."""
    dice = site.dice
    height, spread = dice.log(*species.height), dice(*species.spread)
    spacing = max(_crown_radius(height, spread) * dice(1.3, 2.6), 2)
    at = _rows(site, spacing, spacing * dice(1, 1.6))
    _plant(site, species, at.x, at.y, height * dice(0.85, 1.1, len(at.x)), spread)


def avenue(site: Site, road: Road, species: Species) -> None:
    """Trees of one age along both sides of a road."""
    dice = site.dice
    height, spread = dice.log(*species.height), dice(*species.spread)
    along = road.stations(_crown_radius(height, spread) * dice(0.7, 2))
    x, y = road.beside(along, (road.course.width + 1) * (-1) ** np.arange(len(along)), 0, 0)[:2]
    free = site.at(site.use, x, y) == FREE
    _plant(site, species, x[free], y[free], height * dice(0.8, 1.1, free.sum()), spread)


def _crown_radius(height: Values, spread: float) -> Values:
    return spread * (height / 10) ** 0.65


def _plant(site: Site, species: Species, x: Values, y: Values, height: Values, spread: float) -> None:
    dice, count = site.dice, len(x)
    radius = _crown_radius(height, spread) * dice(0.8, 1.2, count)
    free_path = dice.log(*species.free_path) * dice.log(0.6, 1.6, count)
    cover = dice(*species.cover) * dice(0.8, 1.2, count)
    species.form(site, Trees(x, y, site.height(x, y), height, radius, free_path, cover))


def _field(site: Site) -> tuple[Footprint, Values]:
    """A new field, and the mask of the free land that it took."""
    field = site.somewhere(site.dice(15, 70), site.dice(12, 50), site.contour)
    window, outside = site.around(field)
    mask = np.zeros(site.z.shape, bool)
    mask[window] = (outside < 0) & (site.use[window] == FREE)
    site.use[mask] = FIELD
    return field, mask


def _rows(site: Site, step: float, spacing: float) -> Footprint:
    field, mask = _field(site)
    along, across = np.mgrid[-field.length : field.length : step, -field.width : field.width : spacing]
    x, y = field.point(along.ravel(), across.ravel())
    keep = site.at(mask, x, y) & site.dice.chance(0.96, len(x))
    return Footprint(x[keep], y[keep], step / 2, 0, field.yaw)


def vineyard(site: Site) -> None:
    dice = site.dice
    vines = _rows(site, 2.5, dice(1.8, 3.5))._replace(width=dice(0.2, 0.5))
    top = dice(1.1, 2.4) * dice(0.85, 1.1, len(vines.x))
    stand(site, BOX, Material(VEGETATION, 0.45, 0.4, dice.log(0.15, 1)), vines, 0.4, top)


def hedges(site: Site, plots: list[Footprint]) -> None:
    """Trimmed so flat and dense that they pass for walls."""
    dice = site.dice
    for some in (plots[::3], plots[1::3], plots[2::3]):
        pieces = boundary(site, some)._replace(width=dice.log(0.35, 1.6))
        top = dice.log(0.9, 4.5) * dice(1 - dice(0, 0.25), 1, len(pieces.x))
        stand(site, BOX, Material(VEGETATION, 0.45, 0.55, dice.log(0.05, 0.35)), pieces, 0, top, taper=(1, 0.8))


def grass(site: Site, height: float) -> None:
    """Patchy grass, ferns or heather."""
    dice = site.dice
    cover = np.clip(2 * site.patches(dice(0.15, 0.95), dice.log(5, 40)), 0, 1)
    site.herbs += height * cover * np.maximum(1 + 0.4 * site.noise(dice(1, 3)), 0)


def crop(site: Site) -> Footprint:
    """A field, either sown or ploughed."""
    dice = site.dice
    field, mask = _field(site)
    furrows = np.sin(field.local(site.x, site.y)[1][mask] * dice(1.5, 5))
    site.z[mask] += dice.log(0.01, 0.08) * furrows
    height = dice.log(0.2, 2.6) if dice.chance(0.75) else 0
    site.herbs[mask] = height * (1 + dice(0, 0.25) * furrows + 0.08 * site.noise(6)[mask])
    return field
