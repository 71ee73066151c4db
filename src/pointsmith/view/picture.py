"""A PNG of a classified cloud, seen obliquely from above. NumPy and Pillow only."""

import colorsys
import math
import os
from collections.abc import Mapping

import numpy as np
from numpy.typing import ArrayLike, NDArray
from PIL import Image, ImageDraw, ImageFont

from pointsmith.errors import PointsmithError
from pointsmith.io import ASPRS_NAMES, Cloud, atomic

Colour = tuple[int, int, int]
Points = NDArray[np.float64]

WIDTH, MAX_HEIGHT, BORDER = 1400, 1000, 36
OVERSAMPLING = 1.5
AZIMUTH, ELEVATION = math.radians(28), math.radians(40)
PAPER, INK = (27, 31, 38), (232, 234, 238)  # on a dark page, gaps in the data read as shadows
MAX_LEGEND = 30
COLOURS: dict[int, Colour] = {
    0: (205, 205, 205),
    1: (150, 165, 200),
    2: (222, 196, 152),
    3: (196, 214, 122),
    4: (140, 196, 92),
    5: (78, 164, 88),
    6: (232, 96, 74),
    7: (226, 80, 190),
    9: (92, 160, 230),
    11: (128, 128, 134),
    14: (250, 214, 60),
    17: (164, 124, 210),
    18: (240, 130, 220),
}


def colour_of(code: int) -> Colour:
    """The usual colour of an ASPRS class. Other codes step round the hues by the golden ratio."""
    red, green, blue = (round(255 * value) for value in colorsys.hsv_to_rgb(code * 0.618034 % 1, 0.55, 0.9))
    return COLOURS.get(code, (red, green, blue))


def draw(
    cloud: Cloud,
    labels: ArrayLike,
    path: str | os.PathLike[str],
    *,
    title: str = "",
    names: Mapping[int, str] | None = None,
) -> None:
    """Draw a cloud coloured by `labels`, a class code for each point, above a legend of their `names`."""
    labels = np.asarray(labels)
    if labels.shape != (len(cloud),):
        raise PointsmithError(f"{cloud.name} has {len(cloud):,} points, but the labels have shape {labels.shape}.")
    finite = np.isfinite(cloud.xyz).all(axis=1)
    if not finite.any():
        raise PointsmithError(f"{cloud.name} has no points to draw.")
    codes, classes = np.unique(labels[finite].astype(int), return_inverse=True)
    palette = np.array([colour_of(code) for code in codes.tolist()], np.float32)
    view = _render(cloud.xyz[finite], classes, palette)

    names = ASPRS_NAMES if names is None else names
    legend = _legend({code: names.get(code, f"class {code}") for code in codes[:MAX_LEGEND].tolist()})
    top = BORDER + (44 if title else 0)
    page = Image.new("RGB", (WIDTH, top + view.height + legend.height + BORDER), PAPER)
    page.paste(view, (BORDER, top))
    page.paste(legend, (0, top + view.height + BORDER // 2))
    ImageDraw.Draw(page).text((BORDER, BORDER - 8), title, INK, ImageFont.load_default(28))
    with atomic(path) as temporary:
        page.save(temporary, format="PNG", compress_level=3)


def _without_strays(sample: Points) -> Points:
    """Drop points that lie far outside the box that holds nearly all of them."""
    low, high = np.quantile(sample, [0.01, 0.99], axis=0, method="nearest")
    slack = 0.15 * (high - low).max()
    return sample[((sample >= low - slack) & (sample <= high + slack)).all(axis=1)]


def _spacing(xyz: Points) -> float:
    """The typical gap on the map between points, where they are on the sparse side."""
    side = max(int(math.sqrt(len(xyz) / 30)), 1)
    cell = np.ptp(xyz, axis=0).max() / side or 1.0
    i, j = ((xyz[:, :2] - xyz[:, :2].min(axis=0)) / cell).astype(int).T
    crowds = np.bincount(i * (side + 1) + j)
    return cell / math.sqrt(np.quantile(crowds[crowds > 0], 0.3))


def _render(xyz: Points, classes: NDArray[np.intp], palette: NDArray[np.float32]) -> Image.Image:
    right = np.array([math.cos(AZIMUTH), -math.sin(AZIMUTH), 0])
    ahead = np.array([math.sin(AZIMUTH), math.cos(AZIMUTH), -math.tan(ELEVATION)]) * math.cos(ELEVATION)
    camera = np.stack([right, np.cross(ahead, right), ahead], axis=1)  # to right, down and depth

    stride = len(xyz) // 100_000 + 1
    sample = _without_strays(xyz[::stride])
    spacing, seen = _spacing(sample) / math.sqrt(stride), sample @ camera
    corner, extent = seen.min(axis=0) - 2 * spacing, np.ptp(seen, axis=0) + 4 * spacing
    width = WIDTH - 2 * BORDER
    zoom = min(width / extent[0], MAX_HEIGHT / extent[1])
    height = math.ceil(extent[1] * zoom)
    corner[0] -= (width / zoom - extent[0]) / 2

    zoom *= OVERSAMPLING
    radius = min(max(0.95 * spacing * zoom, 1), 16)
    shape = (round(height * OVERSAMPLING), round(width * OVERSAMPLING))
    depth, nearest = _splat((xyz @ camera - corner) * zoom, classes, radius, shape)
    drawn = np.isfinite(depth)
    pixels = np.full((*shape, 3), PAPER, np.uint8)
    pixels[drawn] = palette[nearest[drawn]] * _light(depth, radius)[drawn, None]
    return Image.fromarray(pixels).resize((width, height), Image.Resampling.LANCZOS)


def _splat(
    points: Points, classes: NDArray[np.intp], radius: float, shape: tuple[int, int]
) -> tuple[NDArray[np.float32], NDArray[np.int64]]:
    """Draw points, given in pixels, as discs: each pixel's depth (infinite if empty) and class."""
    reach, (height, width) = int(radius), shape
    inside = ((points[:, :2] >= reach) & (points[:, :2] < (width - reach, height - reach))).all(axis=1)
    x, y, depth = points[inside].T
    # With the depth in the high bits and the class in the low ones, the least key is the nearest point.
    keys, empty = (depth * 16).astype(np.int64) << 32 | classes[inside], np.iinfo(np.int64).max
    buffer = np.full(height * width, empty)
    np.minimum.at(buffer, y.astype(int) * width + x.astype(int), keys)
    centres = np.flatnonzero(buffer != empty)
    keys = buffer[centres]
    for row in range(-reach, reach + 1):
        half = int(math.sqrt(radius**2 - row**2))
        for column in range(-half, half + 1):
            # Discs lie flat, so that level ground shades evenly.
            tilt = round(-16 * row / math.tan(ELEVATION)) << 32
            np.minimum.at(buffer, centres + (row * width + column), keys + tilt)
    depths = np.where(buffer == empty, np.float32(np.inf), (buffer >> 32).astype(np.float32) / 16)
    return depths.reshape(shape), (buffer & 0xFFFFFFFF).reshape(shape)


def _light(depth: NDArray[np.float32], radius: float) -> NDArray[np.float32]:
    """Eye-dome lighting: a pixel darkens as its neighbours stand out of the level plane through it."""
    depth = np.minimum(depth, 1e9) + np.arange(len(depth), dtype=np.float32)[:, None] / math.tan(ELEVATION)
    shade = np.zeros_like(depth)
    for step in (round(radius / 2) + 1, round(2 * radius) + 4):
        padded = np.pad(depth, step, "edge")
        for row, column, weight in ((0, 1, 1.0), (2, 1, 0.8), (1, 0, 1.4), (1, 2, 0.6)):  # lit from the left
            neighbour = padded[row * step :, column * step :][: depth.shape[0], : depth.shape[1]]
            shade += weight * np.clip((depth - neighbour) / (4 * step), 0, 1)
    return 0.25 + 0.75 * np.exp(-0.3 * shade)


def _legend(names: Mapping[int, str]) -> Image.Image:
    font, line = ImageFont.load_default(20), 32
    legend = Image.new("RGB", (WIDTH, line * len(names)), PAPER)
    pen, x, y = ImageDraw.Draw(legend), BORDER, 0
    for code, name in names.items():
        length = 26 + int(font.getlength(name))
        if x > BORDER and x + length > WIDTH - BORDER:
            x, y = BORDER, y + line
        pen.rounded_rectangle((x, y + 7, x + 17, y + 24), 4, colour_of(code))
        pen.text((x + 26, y + line // 2), name, INK, font, anchor="lm")
        x += length + 30
    return legend.crop((0, 0, WIDTH, y + line))
