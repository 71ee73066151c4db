import numpy as np
import pytest
from scipy.spatial import KDTree

from pointsmith import PointsmithError
from pointsmith.scenes.survey import LANDSCAPES, plants, simulate_survey
from pointsmith.scenes.survey.dice import Dice
from pointsmith.scenes.survey.scanner import scan
from pointsmith.scenes.survey.site import Site


def pulses(cloud):
    return np.count_nonzero(cloud["return_number"] == 1)


def test_a_seed_decides_the_survey():
    first, again, other = (simulate_survey(seed, size=40) for seed in (1, 1, 2))
    assert np.array_equal(first.xyz, again.xyz)
    assert all(np.array_equal(first[name], again[name]) for name in first.fields)
    assert not np.array_equal(first.xyz[:100], other.xyz[:100])


@pytest.mark.parametrize("landscape", LANDSCAPES)
def test_every_landscape_fills_its_tile_in_flight_order(landscape):
    cloud = simulate_survey(3, size=60, density=4, landscape=landscape)
    assert np.isfinite(cloud.xyz).all()
    assert cloud.xyz[:, :2].min(axis=0) == pytest.approx([0, 0], abs=0.5)
    assert cloud.xyz[:, :2].max(axis=0) == pytest.approx([60, 60], abs=0.5)
    assert pulses(cloud) / 60**2 == pytest.approx(4, rel=0.3)  # water and dark roofs return nothing
    assert {2} <= set(cloud["classification"].tolist()) <= {1, 2, 3, 4, 5, 6}
    assert (np.diff(cloud["gps_time"]) >= 0).all()


@pytest.mark.parametrize("density", [1, 10, 100])
def test_density_is_what_was_asked_for(density):
    cloud = simulate_survey(0, size=40, density=density, landscape="village")
    assert pulses(cloud) / 40**2 == pytest.approx(density, rel=0.1)


@pytest.mark.parametrize("seed", range(3))
def test_returns_of_a_pulse_are_numbered_downwards(seed):
    cloud = simulate_survey(seed, size=50, density=5, landscape="forest")
    number, count = cloud["return_number"].astype(int), cloud["number_of_returns"].astype(int)
    assert ((number >= 1) & (number <= count) & (count <= 7)).all()
    same_pulse = np.diff(cloud["gps_time"]) == 0
    assert (np.diff(number)[same_pulse] >= 1).all()
    assert (np.diff(count)[same_pulse] == 0).all()
    assert (np.diff(cloud.xyz[:, 2])[same_pulse] < -0.2).all()


def test_vegetation_is_split_by_height_above_the_terrain():
    site = Site(Dice(0), 50)
    site.z += 100
    plants.woods(site, plants.SHRUB, 0.5)
    plants.woods(site, plants.BROADLEAF, 0.3)
    cloud = scan(site, 20)
    for code, low, high in ((2, 0, 0.1), (3, 0.1, 0.5), (4, 0.5, 1.5), (5, 1.5, 40)):
        least, most = np.quantile(cloud.xyz[cloud["classification"] == code, 2] - 100, [0.05, 0.95])
        assert low - 0.15 < least < most < high + 0.15


@pytest.mark.parametrize("seed", range(5))
def test_a_village_has_every_class_and_roofs_above_its_ground(seed):
    cloud = simulate_survey(seed, density=4, landscape="village")
    labels = cloud["classification"]
    assert (np.bincount(labels)[[1, 2, 5, 6]] > 0.005 * len(cloud)).all()
    ground, buildings = cloud.xyz[labels == 2], cloud.xyz[labels == 6]
    _, nearest = KDTree(ground[:, :2]).query(buildings[:, :2])
    assert 3 < np.median(buildings[:, 2] - ground[nearest, 2]) < 12


def test_few_pulses_reach_the_floor_of_a_rainforest():
    clouds = [simulate_survey(seed, size=50, density=3, landscape="rainforest") for seed in range(7)]
    assert 0.005 < np.median([(cloud["classification"] == 2).sum() / pulses(cloud) for cloud in clouds]) < 0.06


@pytest.mark.parametrize("seed", range(5))
def test_a_tile_may_be_too_small_for_any_pulse(seed):
    assert len(simulate_survey(seed, size=0.5, density=0.001)) <= 7


@pytest.mark.parametrize("arguments", [{"seed": -1}, {"landscape": "moon"}, {"size": 0}, {"density": float("nan")}])
def test_bad_arguments_are_refused(arguments):
    with pytest.raises(PointsmithError):
        simulate_survey(**{"seed": 0} | arguments)
