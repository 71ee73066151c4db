"""Trace parallel laser pulses through terrain and bodies.

Seen from a kilometre up, the pulses of one sweep over a tile are as good as parallel. The pulse (u, v) passes
through (u + lean_x z, v + lean_y z, z), so heights serve as ranges, and a flat grid over (u, v) finds the
bodies that it may meet.
"""

import math
from functools import partial
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from pointsmith.kernels.cpu import jit
from pointsmith.scenes.survey.bodies import BARREL, CONE, ELLIPSOID, GROUND, VEGETATION

Floats = NDArray[np.float32]
Records = NDArray[Any]
ECHO = np.dtype(
    [(name, np.float32) for name in ("x", "y", "z", "above_ground", "strength")]
    + [("pulse", np.int32), ("label", np.uint8), ("number", np.uint8), ("count", np.uint8)],
    align=True,
)
FAR = 1e9
MAX_HITS = 24  # the highest ones; next to no light is left below them
PULSE_LENGTH = 0.35  # hits closer together than this blend into one echo

kernel = partial(jit.kernel, fastmath=True)


class Beam(NamedTuple):
    lean_x: float
    lean_y: float
    radius: float
    dead_zone: float  # the least distance between two returns
    threshold: float  # the weakest echo that counts, as a share of the pulse
    max_returns: int


class Surface(NamedTuple):
    """The terrain, as the beam sees it."""

    z: Floats
    herbs: Floats  # height of grass and crops
    reflectance: Floats
    cell: float
    herb_cover: float  # the share of pulses that they catch


@kernel
def interpolate(raster: Floats, cell: float, x: float, y: float) -> float:
    """Bilinear; the edges go on for ever."""
    last = raster.shape[0] - 1.001
    x, y = min(max(x / cell, 0.0), last), min(max(y / cell, 0.0), last)
    i, j = int(x), int(y)
    near = raster[i, j] + (raster[i, j + 1] - raster[i, j]) * (y - j)
    far = raster[i + 1, j] + (raster[i + 1, j + 1] - raster[i + 1, j]) * (y - j)
    return near + (far - near) * (x - i)


@kernel
def meet_terrain(z: Floats, cell: float, beam: Beam, u: float, v: float, ceiling: float) -> float:
    """Step down by less than the clearance until underground, then close in by false position."""
    caution = 1 / (1 + 2 * (abs(beam.lean_x) + abs(beam.lean_y)))
    high, low, above, below = ceiling, -FAR, 1.0, 0.0
    height = ceiling
    for _ in range(200):
        clearance = height - interpolate(z, cell, u + beam.lean_x * height, v + beam.lean_y * height)
        if abs(clearance) < 0.002:
            break
        if clearance > 0:
            high, above = height, clearance
        else:
            low, below = height, clearance
        height = high - above * caution - 0.1 if low == -FAR else high + (low - high) * above / (above - below)
    return height


@kernel
def _clip(low: float, high: float, offset: float, rate: float) -> tuple[float, float]:
    """Keep the part of an interval where offset + rate t <= 0."""
    if rate > 0:
        return low, min(high, -offset / rate)
    if rate < 0:
        return max(low, -offset / rate), high
    return (low, high) if offset <= 0 else (FAR, -FAR)


@kernel
def chord(body: Any, beam: Beam, u: float, v: float) -> tuple[float, float]:
    """The heights at which a pulse leaves and enters a body. They are out of order if it misses."""
    east, north = u + beam.lean_x * body.z - body.x, v + beam.lean_y * body.z - body.y
    x, dx = east * body.cos + north * body.sin, beam.lean_x * body.cos + beam.lean_y * body.sin
    y, dy = north * body.cos - east * body.sin, beam.lean_y * body.cos - beam.lean_x * body.sin
    z, dz = -body.rise * x / body.height, (1 - body.rise * dx) / body.height
    x, dx, y, dy = x / body.length, dx / body.length, y / body.width, dy / body.width

    low, high = -FAR, FAR
    if body.shape == ELLIPSOID:
        a, b, c = dx * dx + dy * dy + dz * dz, x * dx + y * dy + z * dz, x * x + y * y + z * z - 1
    else:
        low, high = _clip(low, high, z - 1, dz)
        low, high = _clip(low, high, -z - 1, -dz)
        reach, dreach = 1 + (body.taper_x - 1) * (z + 1) / 2, (body.taper_x - 1) * dz / 2
        low, high = _clip(low, high, x - reach, dx - dreach)
        low, high = _clip(low, high, -x - reach, -dx - dreach)
        if body.shape == CONE:
            a, b = dx * dx + dy * dy - dreach * dreach, x * dx + y * dy - reach * dreach
            c = x * x + y * y - reach * reach
        elif body.shape == BARREL:
            a, b, c = dy * dy + dz * dz, y * dy + z * dz, y * y + z * z - 1
        else:
            reach, dreach = 1 + (body.taper_y - 1) * (z + 1) / 2, (body.taper_y - 1) * dz / 2
            low, high = _clip(low, high, y - reach, dy - dreach)
            low, high = _clip(low, high, -y - reach, -dy - dreach)
            return body.z + low, body.z + high
    if b * b < a * c:
        return FAR, -FAR
    root = math.sqrt(b * b - a * c)
    first, second = (-b - root) / a, (-b + root) / a
    if a > 0:
        low, high = max(low, first), min(high, second)
    else:  # steeper than a cone's side: in through the side, out through the base
        high = min(high, second)
    return body.z + low, body.z + high


@kernel
def _cast_shadows(bodies: Records, beam: Beam, boxes: Floats) -> None:
    """For each body, the box (least u, most u, least v, most v) of the pulses that can touch it."""
    for index in range(len(bodies)):
        body = bodies[index]
        for side, lean, centre, along, across in (
            (0, beam.lean_x, body.x, body.cos, body.sin),
            (2, beam.lean_y, body.y, body.sin, body.cos),
        ):
            a, b, c = (along - lean * body.rise) * body.length, across * body.width, lean * body.height
            reach = math.sqrt(a * a + b * b + c * c) if body.shape == ELLIPSOID else abs(a) + abs(b) + abs(c)
            boxes[index, side] = centre - lean * body.z - reach - beam.radius
            boxes[index, side + 1] = centre - lean * body.z + reach + beam.radius


@kernel
def _deal(spans: NDArray[np.int32], ends: NDArray[np.int32], members: NDArray[np.int32]) -> None:
    """Advance the end of each cell that a body spans, and record the body there if there is room."""
    for index in range(len(spans)):
        for i in range(spans[index, 0], spans[index, 1] + 1):
            for j in range(spans[index, 2], spans[index, 3] + 1):
                if len(members):
                    members[ends[i, j]] = index
                ends[i, j] += 1


@kernel
def _record(hits: NDArray[np.float64], count: int, z: float, share: float, label: float, shine: float) -> int:
    """Insert a hit, keeping the highest first."""
    row = count
    while row > 0 and hits[row - 1, 0] < z:
        for column in range(4):
            hits[row, column] = hits[row - 1, column]
        row -= 1
    hits[row, 0], hits[row, 1], hits[row, 2], hits[row, 3] = z, min(share, 1.0), label, shine
    return min(count + 1, MAX_HITS)


@kernel
def _is_leafy(x: float, y: float, z: float) -> bool:
    """A fixed pattern of sprays and holes, so that neighbouring pulses agree on where the leaves are."""
    i, j, k = int(1.3 * x + 0.7 * z + 999), int(1.4 * y - 0.6 * x + 999), int(1.9 * z + 0.5 * y + 999)
    return ((i * 73856093 ^ j * 19349663 ^ k * 83492791) * 40503 >> 12) & 7 < 5


@kernel
def _detect(hits: NDArray[np.float64], count: int, beam: Beam, luck: float, echoes: Records, first: int) -> int:
    """Spend the pulse's light on its hits, and write the echoes that the receiver tells apart."""
    light, end, row, last = 1.0, first, 0, FAR
    while row < count and end - first < beam.max_returns:
        start, label = hits[row, 0], hits[row, 2]
        strength, moment = 0.0, 0.0
        while row < count and hits[row, 0] > start - PULSE_LENGTH:
            back = light * hits[row, 1] * hits[row, 3]
            strength, moment = strength + back, moment + back * hits[row, 0]
            if back > strength / 2 and hits[row, 2] != GROUND:
                label = hits[row, 2]
            light *= 1 - hits[row, 1]
            row += 1
        if strength * luck > beam.threshold and last - start > beam.dead_zone:
            last = moment / strength
            echoes[end].z, echoes[end].strength, echoes[end].label = last, strength, label
            end += 1
    return end


@kernel
def _trace(
    rng: np.random.Generator,
    pulses: Floats,
    cells: NDArray[np.int32],
    starts: NDArray[np.int32],
    members: NDArray[np.int32],
    bodies: Records,
    boxes: Floats,
    surface: Surface,
    ceiling: float,
    beam: Beam,
    nearby: NDArray[np.int32],
    hits: NDArray[np.float64],
    echoes: Records,
) -> int:
    terrain, herbs, reflectance, cell, herb_cover = surface
    zero: Any = np.int64(0)  # not a literal, for which Numba would compile each callee again
    total = zero
    for pulse in range(len(pulses)):
        u, v = np.float64(pulses[pulse, 0]), np.float64(pulses[pulse, 1])
        ground = meet_terrain(terrain, cell, beam, u, v, ceiling)
        x, y = u + beam.lean_x * ground, v + beam.lean_y * ground
        # The beam's axis and one ray on its rim each stop somewhere; they differ at the edge of a roof.
        rim_u, rim_v = u + beam.radius * (2 * rng.random() - 1), v + beam.radius * (2 * rng.random() - 1)
        axis = rim = (ground, float(GROUND), interpolate(reflectance, cell, x, y))
        found = count = zero
        for index in members[starts[cells[pulse]] : starts[cells[pulse] + 1]]:
            nearby[found] = index  # without a branch, which would be mispredicted half of the time
            found += (boxes[index, 0] < u) & (u < boxes[index, 1]) & (boxes[index, 2] < v) & (v < boxes[index, 3])
        light, deepest, darkness = 1.0, FAR, ground
        for index in nearby[:found]:
            body = bodies[index]
            if light < 0.015:  # nothing below the leaves met so far can give an echo
                darkness = deepest
            if body.z + body.height + abs(body.rise) * body.length < darkness:
                continue
            label, shine = np.float64(body.label), np.float64(body.reflectance)
            low, z = chord(body, beam, u, v)
            if body.free_path > 0:
                for _ in range(4 if low < z else 0):
                    z -= body.free_path * rng.standard_exponential()
                    if z < max(low, darkness):
                        break
                    if _is_leafy(u + beam.lean_x * z, v + beam.lean_y * z, z):
                        share = 2 * body.cover * rng.random()
                        count = _record(hits, count, z, share, label, shine)
                        light, deepest = light * max(1 - share, 0.0), min(deepest, z)
            elif body.cover < 1:
                if low < z:
                    count = _record(hits, count, z, 2 * body.cover * rng.random(), label, shine)
            else:
                recess = body.relief * rng.random() ** 2
                if low < z and z - recess > axis[0]:
                    axis = (z - recess, label, shine)
                low, z = chord(body, beam, rim_u, rim_v)
                if low < z and z - recess > rim[0]:
                    rim = (z - recess, label, shine)

        herb = interpolate(herbs, cell, x, y)
        if herb > 0.02 and rng.random() < herb_cover:
            z = ground + 1.1 * herb * math.sqrt(rng.random())
            count = _record(hits, count, z, 1.3 * rng.random(), float(VEGETATION), 0.5)
        if abs(axis[0] - rim[0]) > 1:
            upper, axis = (axis, rim) if axis[0] > rim[0] else (rim, axis)
            count = _record(hits, count, upper[0], 0.1 + 0.8 * rng.random(), upper[1], upper[2])
        count = _record(hits, count, axis[0], 1.0, axis[1], axis[2])

        end = _detect(hits, count, beam, 0.4 + 1.2 * rng.random(), echoes, total)
        for row in range(total, end):
            echo = echoes[row]
            x, y = u + beam.lean_x * echo.z, v + beam.lean_y * echo.z
            echo.x, echo.y, echo.above_ground = x, y, echo.z - interpolate(terrain, cell, x, y)
            echo.pulse, echo.number, echo.count = pulse, row - total + 1, end - total
        total = end
    return total


def trace(rng: np.random.Generator, pulses: Floats, beam: Beam, surface: Surface, bodies: Records) -> Records:
    """The `ECHO` records of (N, 2) pulses, in pulse order and highest first."""
    if not len(pulses):
        return np.empty(0, ECHO)
    corner, extent = float(pulses.min()), float(np.ptp(pulses)) + 1
    side = int(min(extent / 1.5, math.sqrt(len(pulses) / 8))) + 1
    boxes = np.empty((len(bodies), 4), np.float32)
    _cast_shadows(bodies, beam, boxes)
    spans = ((boxes - corner) * (side / extent)).clip(0, side - 1).astype(np.int32)
    places = ((pulses - corner) * (side / extent)).astype(np.int32)

    # A counting sort of bodies into cells: one round to count, one to fill.
    counts = np.zeros((side, side), np.int32)
    _deal(spans, counts, np.empty(0, np.int32))
    starts = np.append(0, counts.cumsum()).astype(np.int32)
    members = np.empty(starts[-1], np.int32)
    _deal(spans, starts[:-1].reshape(side, side).copy(), members)

    cells, ceiling = places[:, 0] * side + places[:, 1], float(surface.z.max()) + 0.01
    scratch = np.empty(counts.max() + 1, np.int32), np.empty((MAX_HITS + 1, 4))
    echoes = np.empty(len(pulses) * beam.max_returns, ECHO)
    total = _trace(rng, pulses, cells, starts, members, bodies, boxes, surface, ceiling, beam, *scratch, echoes)
    return echoes[:total]
