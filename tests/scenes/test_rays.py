"""The tracer, against walking down each pulse in small steps."""

import numpy as np
import pytest

from pointsmith.scenes.survey import terrain
from pointsmith.scenes.survey.bodies import BARREL, BOX, BUILDING, CONE, ELLIPSOID, Footprint, Material
from pointsmith.scenes.survey.dice import Dice
from pointsmith.scenes.survey.rays import Beam, Surface, trace
from pointsmith.scenes.survey.site import Site


def echoes_of(site, pulses, beam):
    bare = Surface(site.z, np.zeros_like(site.z), np.ones_like(site.z), site.cell, 0.0)
    return trace(site.dice.rng, pulses.astype(np.float32), beam, bare, site.bodies.packed())


def contains(body, x, y, z):
    along, across = Footprint(body["x"], body["y"], 0, 0, np.arctan2(body["sin"], body["cos"])).local(x, y)
    x, y, z = (
        along / body["length"],
        across / body["width"],
        (z - body["z"] - body["rise"] * along) / body["height"],
    )
    reach_x, reach_y = (np.interp(z, [-1, 1], [1, body[taper]]) for taper in ("taper_x", "taper_y"))
    return {
        BOX: (abs(z) < 1) & (abs(x) < reach_x) & (abs(y) < reach_y),
        CONE: (abs(z) < 1) & (np.hypot(x, y) < reach_x),
        ELLIPSOID: x**2 + y**2 + z**2 < 1,
        BARREL: (abs(x) < reach_x) & (np.hypot(y, z) < 1),
    }[int(body["shape"])]


@pytest.mark.parametrize("shape", [BOX, CONE, ELLIPSOID, BARREL])
@pytest.mark.parametrize("lean", [(0.0, 0.0), (0.4, -0.3)])
def test_a_pulse_stops_at_the_first_thing_in_its_way(shape, lean):
    site = Site(dice := Dice(shape), 30)
    terrain.hills(site, 0.3)
    site.z -= site.z.mean()
    at = Footprint(dice(5, 25, 8), dice(5, 25, 8), dice(1, 5, 8), dice(1, 4, 8), dice.angle(8))
    form = {"rise": dice(-0.5, 0.5, 8), "taper": (dice(0, 1, 8), dice(0, 1, 8))}
    site.bodies.add(shape, Material(BUILDING), at, dice(0, 3, 8), dice(5, 12, 8), **form)
    pulses = dice(0, 30, 400).reshape(-1, 2)
    echoes = echoes_of(site, pulses, Beam(*lean, 0.0, 1.0, 0.01, 4))

    z = np.arange(20, -20, -0.02)
    x, y = pulses[:, :1] + lean[0] * z, pulses[:, 1:] + lean[1] * z
    in_body = np.any([contains(body, x, y, z) for body in site.bodies.packed()], axis=0)
    first = (in_body | (z < site.height(x.ravel(), y.ravel()).reshape(x.shape))).argmax(axis=1)
    on_body = in_body[np.arange(len(pulses)), first]
    assert on_body.sum() > 10
    # The walk can step over a sliver of a body.
    assert np.mean((abs(echoes["z"] - z[first]) < 0.03) & ((echoes["label"] == BUILDING) == on_body)) >= 0.99


def test_only_the_edge_of_a_roof_splits_a_pulse():
    site = Site(Dice(0), 30)
    site.bodies.add(BOX, Material(BUILDING), Footprint(15, 15, 5, 5), 0, 8)
    pulses = np.stack([np.linspace(15, 25, 2000), np.full(2000, 15)], axis=1)
    echoes = echoes_of(site, pulses, Beam(0.0, 0.0, 0.3, 1.0, 0.01, 4))
    split = echoes[echoes["count"] == 2]
    assert len(split) > 20
    assert split["x"] == pytest.approx(20, abs=0.3)
    assert split["z"] == pytest.approx(np.where(split["number"] == 1, 8, 0), abs=0.01)
