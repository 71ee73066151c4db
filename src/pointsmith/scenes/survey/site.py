"""The piece of land that a landscape is built on."""

import numpy as np
from numpy.typing import NDArray
from PIL import Image

from pointsmith.scenes.survey.bodies import Bodies, Footprint
from pointsmith.scenes.survey.dice import Dice, Values
from pointsmith.scenes.survey.rays import Floats, Surface, interpolate, kernel

FREE, FIELD, PAVED, BUILT, WATER = range(5)
Window = tuple[slice, slice]


class Site:
    """Square rasters, indexed [x, y] from 0 to `extent` metres, and the bodies that stand on them."""

    def __init__(self, dice: Dice, extent: float) -> None:
        self.dice, self.extent = dice, extent
        self.cell = min(max(extent / 256, 0.3), 1.0)
        self.side = int(extent / self.cell) + 2
        axis = np.arange(self.side, dtype=np.float32) * self.cell
        self.x, self.y = axis[:, None], axis[None, :]
        self.z = np.zeros((self.side, self.side), np.float32)
        self.herbs = np.zeros_like(self.z)
        self.herb_cover = dice(0.3, 0.95)
        self.use = np.full(self.z.shape, FREE, np.uint8)
        self.contour = dice.angle()  # the heading along the hillside, which roads and rows follow
        self.bodies = Bodies()

    def noise(self, wavelength: float, octaves: int = 1, *, ridged: bool = False) -> Floats:
        """A smooth random raster of about unit spread. Ridged noise has sharp crests."""
        total = np.zeros_like(self.z)
        for octave in range(octaves):
            knots = self.extent / max(wavelength / 2**octave, self.cell)
            coarse = Image.fromarray(self.dice.rng.standard_normal((int(knots) + 5,) * 2, np.float32))
            x, y = self.dice(1, 2), self.dice(1, 2)
            layer = np.asarray(coarse.resize(total.shape, Image.Resampling.BICUBIC, (x, y, x + knots, y + knots)))
            total += (1 - 1.6 * np.abs(layer) if ridged else layer) * 0.45**octave
        return total

    def patches(self, share: float, wavelength: float) -> Floats:
        """A raster that is positive on `share` of the site, and grows towards the middle of each patch."""
        noise = self.noise(wavelength, 2)
        return noise - float(np.quantile(noise[::4, ::4], 1 - share)) if share < 1 else np.abs(noise) + 1

    def height(self, x: Values, y: Values) -> Values:
        if not isinstance(x, np.ndarray):
            return interpolate(self.z, self.cell, float(x), float(y))
        heights = np.empty(len(x))
        _interpolate_all(self.z, self.cell, x.astype(float), y.astype(float), heights)
        return heights

    def at(self, raster: NDArray[np.generic], x: Values, y: Values) -> Values:
        """The nearest cell's value."""
        i, j = (np.minimum(np.maximum(value / self.cell + 0.5, 0), self.side - 1).astype(int) for value in (x, y))
        return raster[i, j]

    def scatter(self, per_m2: float, where: Floats | None = None) -> tuple[Values, Values]:
        """Random places on free land, and only where a raster is positive if one is given."""
        count = int(self.dice.rng.poisson(per_m2 * self.extent**2))
        x, y = self.dice(0, self.extent, count), self.dice(0, self.extent, count)
        keep = self.at(self.use, x, y) == FREE
        if where is not None:
            keep &= self.at(where, x, y) > 0
        return x[keep], y[keep]

    def somewhere(self, length: float, width: float, yaw: float | None = None) -> Footprint:
        x, y = self.dice(0, self.extent), self.dice(0, self.extent)
        return Footprint(x, y, length, width, self.dice.angle() if yaw is None else yaw)

    def around(self, footprint: Footprint, reach: float = 0.0) -> tuple[Window, Floats]:
        """The cells near a footprint, and how far outside it each one is."""
        radius = (footprint.length**2 + footprint.width**2) ** 0.5 + reach
        rows, columns = (
            slice(max(int((centre - radius) / self.cell), 0), max(int((centre + radius) / self.cell) + 2, 0))
            for centre in (footprint.x, footprint.y)
        )
        along, across = footprint.local(self.x[rows], self.y[:, columns])
        return (rows, columns), np.maximum(np.abs(along) - footprint.length, np.abs(across) - footprint.width)

    def claim(self, footprint: Footprint, use: int) -> bool:
        """Take a footprint's land, if it is on the site and all free."""
        window, outside = self.around(footprint)
        inside = outside < 0
        if not inside.any() or self.use[window][inside].any():
            return False
        self.use[window][inside] = use
        return True

    def grade(self, window: Window | NDArray[np.bool_], outside: Floats, level: Values, slope: float) -> None:
        """Cut and fill to a level, with banks of a given slope where `outside` is positive."""
        # Banks steepen as they go, so that they meet even the steepest hillside.
        outside = np.maximum(outside, 0)
        slack = outside * slope + np.maximum(outside - 3, 0) ** 3
        self.z[window] = np.minimum(np.maximum(self.z[window], level - slack), level + slack)

    def surface(self) -> Surface:
        free = self.use <= FIELD
        soil = self.dice(0.3, 0.6) + 0.05 * self.noise(6)
        # Water mirrors the beam away, which leaves a void.
        reflectance = np.where(free, soil, self.dice(0.15, 0.4)) * (self.use != WATER)
        return Surface(self.z, self.herbs * free, reflectance.astype(np.float32), self.cell, self.herb_cover)


@kernel
def _interpolate_all(raster: Floats, cell: float, x: Values, y: Values, out: Values) -> None:
    for index in range(len(x)):
        out[index] = interpolate(raster, cell, x[index], y[index])
