"""Fitting on made-up vectors, where the truth and the noise are known."""

import numpy as np
import pytest

from beltgrade.errors import BeltgradeError
from beltgrade.features.descriptors import Curvature
from beltgrade.features.spec import FeatureSpec
from beltgrade.io.networks import parse_backbone
from beltgrade.quantity.fitting import Bags, fit_quantity
from beltgrade.quantity.names import quantities_in, quantity_name
from beltgrade.quantity.wording import describe_quantity
from tests.models.helpers import small_network

SPEC = FeatureSpec(blocks=(Curvature(),))


class Mill:
    """The quantity moves vectors along a quiet direction among loud ones. The lab errs too."""

    def __init__(self, seed, shape=lambda value: value, length=16):
        self.rng, self.shape = np.random.default_rng(seed), shape
        turn = np.linalg.qr(self.rng.normal(size=(length, length)))[0]
        self.mixing = np.geomspace(0.05, 1, length)[:, None] * turn

    def bags(self, count, frames, lab_error=1.0):
        """(Descriptions, lab results, groups), with an entry for each frame."""
        truth = self.rng.uniform(0, 40, count)
        tiles = 4 * self.rng.normal(size=(count * frames, 16, len(self.mixing)))
        tiles[..., :4] += self.shape(truth).repeat(frames)[:, None, None] / 6
        rows = np.concatenate([tiles.mean(axis=1, keepdims=True), tiles], axis=1) @ self.mixing
        results = truth + self.rng.normal(0, lab_error, count)
        return rows, results.repeat(frames), [str(bag) for bag in np.arange(count).repeat(frames)]

    def fit(self, count=12, frames=10, lab_error=1.0, **options):
        rows, results, groups = self.bags(count, frames, lab_error)
        return fit_quantity("x", SPEC, list(rows), Bags.of(results, groups), **options)

    def error(self, quantity):
        rows, results, _ = self.bags(30, 20, lab_error=0)
        return np.abs((quantity.estimate(rows[:, 0]) - results).reshape(30, 20).mean(1)).mean()


@pytest.mark.parametrize(("count", "frames", "lab_error"), [(12, 10, 1), (30, 4, 3)])
def test_intervals_hold_nine_times_in_ten_for_a_frame_and_for_a_bag(count, frames, lab_error):
    held = []
    for seed in range(15):
        mill = Mill(seed)
        quantity = mill.fit(count, frames, lab_error)
        rows, results, _ = mill.bags(30, 25, lab_error)
        estimates, margin = quantity.estimate(rows[:, 0]), np.vectorize(quantity.precision.margin)
        means = estimates.reshape(30, 25).mean(axis=1)
        each = np.abs(estimates - results) <= margin(estimates)
        held.append((each.mean(), np.mean(np.abs(means - results[::25]) <= margin(means, 25))))
    assert np.mean(held, axis=0) == pytest.approx(0.9, abs=0.05)


def test_a_curve_is_fitted_only_where_a_line_will_not_do():
    assert len(Mill(0).fit(40, 5).curve.values) == 2
    mill = Mill(0, shape=lambda value: 150 * np.sqrt(value / 40))
    assert mill.error(mill.fit(40, 5, lab_error=0.2)) < 1  # the best line misses by about 2


def test_a_pool_helps_few_frames_and_one_of_other_noise_does_no_harm():
    errors = []
    for seed in range(10):
        mill, other = Mill(seed), Mill(seed + 100)
        rows, results, groups = mill.bags(8, 1)
        pools = (), list(mill.bags(100, 1)[0]), list(5 * other.bags(100, 1)[0])
        few = [one[:4] for one in rows]
        fits = (fit_quantity("x", SPEC, few, Bags.of(results, groups), pool) for pool in pools)
        errors.append([Mill(seed).error(quantity) for quantity in fits])
    alone, helped, misled = np.mean(errors, axis=0)
    assert helped < alone
    assert misled < 1.1 * alone


@pytest.mark.parametrize("telling", [0, 1])
def test_a_backbone_counts_only_as_far_as_it_tells(telling):
    spec = SPEC.with_backbone(parse_backbone(small_network().SerializeToString(), "a network"))
    mill = Mill(0, shape=lambda value: value * (1 - telling))
    rows, results, groups = mill.bags(42, 10)
    values = mill.rng.normal(size=(420, 1, 8)) + telling * results[:, None, None] / 8
    rows = np.concatenate([rows, values.repeat(17, axis=1)], axis=2)
    quantity = fit_quantity("x", spec, list(rows[:120]), Bags.of(results[:120], groups[:120]))
    misses = quantity.estimate(rows[120:, 0]) - results[120:]
    assert np.abs(misses.reshape(30, 10).mean(axis=1)).mean() < 1.8


def test_pictures_that_show_nothing_are_said_to():
    quantity = Mill(0, shape=np.zeros_like).fit()
    assert "no better than guessing" in describe_quantity(quantity)
    assert quantity.precision.margin(20, 1000) > 12
    flat = fit_quantity("x", SPEC, [np.zeros((17, 16))] * 4, Bags.of([1, 2, 3, 6], None))
    assert flat.estimate(np.ones((1, 16))) == pytest.approx(3)


def test_frames_without_a_group_that_share_a_value_are_one_bag():
    bags = Bags.of([1, 1, 2, 2, 3, 4], ["a", "b", "c", "d", "lot", "lot"])
    assert (bags.of_frame.tolist(), bags.groups.tolist()) == ([0, 0, 1, 1, 2, 3], [0, 1, 2, 2])


@pytest.mark.parametrize(
    ("values", "cause"),
    [
        ([], "has 0"),
        ([1, 2, 3, 3], "has 3"),
        ([5] * 4, "different"),
        ([1, 2, 3, 1e300], "ordinary"),
    ],
)
def test_too_little_to_learn_from_is_refused(values, cause):
    groups = list("aabbccdd") if len(set(values)) == 1 else None
    with pytest.raises(BeltgradeError, match=cause):
        Bags.of(np.repeat(values, 2), groups).check("x")


@pytest.mark.parametrize(
    ("heading", "name"),
    [
        ("% broken", "broken_percent"),
        ("Broken (\N{FULLWIDTH PERCENT SIGN})", "broken_percent"),
        ("Feuchte g/kg", "feuchte_g_kg"),
        ("length_mm", "lab_length_mm"),
        ("% " + "very " * 20, "very_" * 8 + "percent"),
    ],
)
def test_a_heading_gives_a_name_that_a_limit_can_use(heading, name):
    assert quantity_name(heading) == quantity_name(name) == name
    assert quantities_in({name: 1, f"{name}_low": 0, f"{name}_high": 2, "count": 3}) == [name]
