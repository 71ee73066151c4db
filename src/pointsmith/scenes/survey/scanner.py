"""The aircraft and its laser: flight lines, scan patterns, noise, and the labels that a survey would give."""

import math
from collections.abc import Iterator
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from pointsmith.io import Cloud
from pointsmith.scenes.survey.bodies import GROUND, VEGETATION, Footprint
from pointsmith.scenes.survey.rays import Beam, Floats, Records, trace
from pointsmith.scenes.survey.site import Site

MARGIN = 6.0  # land around the tile, so that trees and roofs reach into it
GROUND_BAND = 0.1  # ground filters take in whatever is this close to the terrain, square to its slope
PULSE_RATE = 400e3


class Sweep(NamedTuple):
    """One look at the tile. A flight line gives one, or two if its scanner looks both fore and aft."""

    beam: Beam
    heading: float
    pattern: str
    aspect: float  # the gap between scan lines over the gap between pulses on a line
    share: float  # of the survey's pulses
    coverage: float  # of the tile; below 1 where the edge of the swath crosses it
    misalignment: tuple[float, float, float]


def _plan_flight(site: Site) -> Iterator[Sweep]:
    dice = site.dice
    pattern, aspect = dice.pick(("zigzag", "parallel", "elliptical")), dice.log(0.5, 3.5)
    radius, dead_zone, threshold = dice(0.1, 0.35), 0.5 * 6 ** dice(0, 1) ** 1.5, dice.log(0.012, 0.08)
    max_returns = dice.integer(1, 3) if dice.chance(0.15) else dice.integer(4, 7)
    heading, error, cone = dice.angle(), dice.log(0.004, 0.04), dice(0.12, 0.36)
    shares = dice(0.5, 1, dice.pick((1, 1, 2, 2, 3)))
    for line, share in enumerate(shares / shares.sum()):
        coverage = dice(0.4, 0.9) if line > 0 and dice.chance(0.3) else 1
        heading += dice.pick((np.pi, np.pi, np.pi / 2)) + dice(-0.05, 0.05)
        misalignment = (3 * dice(-error, error), 3 * dice(-error, error), dice(-error, error))
        looks = [(dice(-0.05, 0.05), math.tan(math.radians(30) * dice(-1, 1) * dice(0.5, 1)))]
        if pattern == "elliptical":
            phase = dice(-1.2, 1.2)
            looks = [(way * cone * math.cos(phase), cone * math.sin(phase)) for way in (1, -1)]
        for look in looks:
            lean_x, lean_y = Footprint(0, 0, 0, 0, heading).point(*look)
            beam = Beam(float(lean_x), float(lean_y), radius, dead_zone, threshold, max_returns)
            yield Sweep(beam, heading, pattern, aspect, float(share) / len(looks), coverage, misalignment)


def _fire(site: Site, sweep: Sweep, density: float, tallest: float) -> Floats:
    """The (N, 2) pulses that can reach the tile, in firing order."""
    dice, beam = site.dice, sweep.beam
    tile = np.linspace(MARGIN / site.cell, (site.extent - MARGIN) / site.cell, 24).astype(int)
    x, y, z = site.x[tile], site.y[:, tile], site.z[np.ix_(tile, tile)]
    u, v = (np.array([p - lean * z, p - lean * (z + tallest)]) for p, lean in ((x, beam.lean_x), (y, beam.lean_y)))
    # A hillside that leans away from the scanner catches fewer pulses; keep the density that was asked for.
    slope_x, slope_y = (gradient.mean() for gradient in np.gradient(z, np.ptp(x) / (len(x) - 1) + 1e-3))
    exposure = max(1 - beam.lean_x * slope_x - beam.lean_y * slope_y, 0.4)
    step = math.sqrt(exposure * sweep.coverage / (density * sweep.aspect))

    track = Footprint(0, 0, 0, 0, sweep.heading)
    along, across = track.local(u, v)
    lines = np.arange(along.min() - 3, along.max() + 3, step * sweep.aspect)[:, None]
    shots = np.arange(across.min() - 1, np.quantile(across, sweep.coverage) + 1, step)[None, :]
    back = np.arange(len(lines))[:, None] % 2 == 1
    # The aircraft pitches, so lines bunch and spread; and no two lines start in step.
    lines = lines + dice(0, 0.5) * np.sin(lines / dice(1.2, 6))
    shots = shots + dice(0, step, len(lines))[:, None]
    if sweep.pattern == "zigzag":  # lines pair up towards the edges of the swath
        shots = np.where(back, shots[:, ::-1], shots)
        lines = lines + back * step * sweep.aspect * (dice(-0.7, 0.7) + (shots - across.mean()) / 400)
    elif sweep.pattern == "elliptical":
        lines = lines + ((shots - across.mean()) / np.ptp(across)) ** 2 * dice(-8, 8)
    east, north = (values.ravel() for values in track.point(lines, shots))
    keep = (east > u.min() - 1) & (east < u.max() + 1) & (north > v.min() - 1) & (north < v.max() + 1)
    return np.stack([east[keep], north[keep]], axis=1, dtype=np.float32)


def _classify(echoes: Records, ground_band: Floats) -> NDArray[np.uint8]:
    labels, height = echoes["label"].copy(), echoes["above_ground"].copy()
    labels -= (labels == VEGETATION) * np.add(height < 1.5, height < 0.5, dtype=np.uint8)  # to medium, to low
    labels[height < ground_band] = GROUND
    return labels


def scan(site: Site, density: float) -> Cloud:
    """Survey a site, less its margin, at `density` pulses a square metre."""
    dice, surface, bodies = site.dice, site.surface(), site.bodies.packed()
    tallest = (bodies["z"] + bodies["height"] - site.height(bodies["x"], bodies["y"])).max(initial=3)
    slope_x, slope_y = np.gradient(site.z, site.cell)
    ground_band = GROUND_BAND * np.sqrt(1 + slope_x**2 + slope_y**2)
    range_noise, aim_noise = dice.log(0.01, 0.08 if dice.chance(0.3) else 0.03), dice.log(0.01, 0.12)
    gain, takeoff = dice.log(300, 4e4), dice(1e8, 4e8)

    sweeps: list[dict[str, Any]] = []
    for index, sweep in enumerate(_plan_flight(site)):
        pulses = _fire(site, sweep, density * sweep.share, tallest)
        echoes = trace(dice.rng, pulses, sweep.beam, surface, bodies)
        error = range_noise * dice.rng.standard_normal(len(echoes), np.float32)
        xyz = np.stack([echoes["x"], echoes["y"], echoes["z"]], dtype=float)
        xyz += np.outer((sweep.beam.lean_x, sweep.beam.lean_y, 1), error)
        xyz += np.subtract(sweep.misalignment, (MARGIN, MARGIN, 0))[:, None]
        xyz[:2] += dice(-aim_noise, aim_noise, 2 * len(echoes)).reshape(2, -1)
        keep = np.flatnonzero(((xyz[:2] >= 0) & (xyz[:2] < site.extent - 2 * MARGIN)).all(axis=0))
        echoes = echoes.take(keep)
        sweeps.append(
            {
                "xyz": xyz.take(keep, axis=1).T,
                "classification": _classify(echoes, site.at(ground_band, echoes["x"], echoes["y"])),
                "return_number": echoes["number"],
                "number_of_returns": echoes["count"],
                "intensity": (echoes["strength"] * gain * dice(0.85, 1.15, len(keep))).astype(np.uint16),
                "gps_time": takeoff + 300 * index + echoes["pulse"] / PULSE_RATE,
            }
        )
    fields = {name: np.concatenate([sweep[name] for sweep in sweeps]) for name in sweeps[0]}
    return Cloud(fields.pop("xyz"), fields)
