"""Simulated airborne LiDAR surveys, labelled with ASPRS codes.

A recipe in `landscapes` shapes a `Site` and fills it with convex bodies; `scanner` flies over it.
"""

import math

from pointsmith.errors import PointsmithError
from pointsmith.io import Cloud
from pointsmith.scenes.survey.dice import Dice
from pointsmith.scenes.survey.landscapes import LANDSCAPES
from pointsmith.scenes.survey.scanner import MARGIN, scan
from pointsmith.scenes.survey.site import Site

__all__ = ["LANDSCAPES", "simulate_survey"]


def simulate_survey(
    seed: int, *, size: float = 100.0, density: float | None = None, landscape: str | None = None
) -> Cloud:
    """Simulate a square tile, in flight-line order. The same arguments give the same cloud.

    Args:
        seed: Decides the land, what stands on it and the sensor.
        size: The tile's side in metres; x and y run from 0 to this.
        density: Pulses a square metre, each giving up to seven points. Drawn from 1.5 to 40 if None.
        landscape: A key of `LANDSCAPES`. Drawn if None.

    Classes are 2 ground, 3 to 5 vegetation (split at 0.5 and 1.5 m), 6 building and 1 anything else.
    """
    if seed < 0:
        raise PointsmithError(f"the seed must be 0 or more, not {seed}.")
    dice = Dice(seed)
    # Both are always drawn, so that another density gives the same land.
    any_landscape, any_density = dice.pick(list(LANDSCAPES)), dice.log(1.5, 40)
    landscape = any_landscape if landscape is None else landscape
    density = any_density if density is None else density
    if landscape not in LANDSCAPES:
        raise PointsmithError(f"there is no landscape {landscape!r}: choose from {', '.join(LANDSCAPES)}.")
    if not (0 < size < math.inf and 0 < density < math.inf):
        raise PointsmithError(f"size and density must be positive numbers, not {size} and {density}.")
    site = Site(dice, float(size) + 2 * MARGIN)
    LANDSCAPES[landscape](site)
    return scan(site, density)
