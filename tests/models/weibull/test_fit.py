import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy import stats

from beltgrade.features.block import WHOLE, Tiling
from beltgrade.features.extractor import Extractor
from beltgrade.features.presets import preset
from beltgrade.features.pyramid import Pyramid
from beltgrade.features.spec import FeatureSpec
from beltgrade.features.weibull import TEMPLATES, DirectionalWeibull, Weibull, kernels, reference
from beltgrade.features.weibull.bank import FilterBank
from beltgrade.images import read_image
from benchmarks.weibull_accuracy import misses
from tests.models.helpers import texture


@pytest.mark.parametrize("lam", [0.5, 1.0, 2.0])
def test_the_reference_agrees_with_gennorm(lam):
    values = stats.gennorm.rvs(lam, 3, 40, size=4000, random_state=0)
    ours = reference.fit(values)
    theirs = stats.gennorm.fit(values)
    assert ours.gennorm[0] == pytest.approx(theirs[0], rel=0.01)
    assert ours.gennorm[2] == pytest.approx(theirs[2], rel=0.03)
    assert ours.mu == pytest.approx(theirs[1], abs=0.05 * theirs[2])
    expected = stats.gennorm.logpdf(values, *ours.gennorm).mean()
    assert reference.log_likelihood(values, ours) == pytest.approx(expected, abs=1e-4)


def test_the_reference_does_not_stick_at_the_end_of_lambdas_range():
    values = stats.gennorm.rvs(0.15, size=4000, random_state=0)
    assert reference.fit(values, mu=0).lam == pytest.approx(0.15, rel=0.03)


@given(
    height=st.integers(1, 70),
    width=st.integers(1, 300),
    scale_px=st.sampled_from([0.5, 1, 1.5, 2, 3.1, 8]),
    template=st.sampled_from(TEMPLATES),
    angle_rad=st.floats(0, 6.28),
    centre=st.floats(-3, 3),
    threads=st.integers(1, 3),
)
def test_the_kernel_sums_what_scipy_filters_give(
    height, width, scale_px, template, angle_rad, centre, threads
):
    image = np.random.default_rng(width).integers(0, 256, (height, width), np.uint8)
    box = [height // 3, height, width // 4, width]
    bank = FilterBank(scale_px, [(template, np.array([angle_rad]))])
    sums = bank.sums(image, np.array([box]), np.array([[centre]]), threads)[0, 0]

    x = reference.response(image, template, scale_px, angle_rad)[box[0] :, box[2] :] - centre
    a = np.maximum(np.abs(x), kernels.FLOOR)
    assert sums[kernels.COUNT] == x.size
    powers = [np.sum(a**p) for p in (0.5, 1, 2, 4)]
    assert sums[kernels.ROOT : kernels.FOURTH + 1] == pytest.approx(powers, rel=0.01)
    assert sums[kernels.LOG] / x.size == pytest.approx(np.log(a).mean(), abs=0.045)
    assert sums[kernels.SIGNED] / x.size == pytest.approx(np.mean(x / a), abs=0.01)


def assert_within_tolerance(greys):
    rng = np.random.default_rng(0)
    beta, lam, lost = np.array([row for grey in greys for row in misses(grey, rng, 30)]).T
    assert max(np.median(beta), np.median(lam)) <= 0.01
    assert max(np.quantile(beta, 0.95), np.quantile(lam, 0.95)) <= 0.05
    assert np.quantile(lost, 0.9) <= 0.01


def test_the_tuned_fit_is_near_maximum_likelihood():
    assert_within_tolerance([texture(grain_px, 0, (128, 256)) for grain_px in (3, 6)])


def test_the_tuned_fit_is_near_maximum_likelihood_on_photos(shared):
    photos = [shared / "data/rice-bulk" / name / "0007.jpg" for name in ("basmati", "ir64")]
    assert_within_tolerance([read_image(photo)[:252, :252] for photo in photos])


def test_mu_follows_a_lighting_gradient():
    noise = np.random.default_rng(0).normal(0, 1.5, (96, 96))
    ramp = (40 + 0.6 * np.arange(96)[:, None] + noise).round().astype(np.uint8)
    block = DirectionalWeibull(template="T1", scale_px=1.5, grid=1)
    mu = DirectionalWeibull.plan([block])(Pyramid(ramp), WHOLE)[0].reshape(60, 3)[:, 0]
    medians = [np.median(reference.response(ramp, "T1", 1.5, a)) for a in block.angles_rad[::6]]
    assert mu[::6] == pytest.approx(medians, abs=0.1 * max(medians))


def test_pooled_values_describe_all_directions_together():
    image, block = texture(4, 0, (128, 256)), Weibull(template="T5", scale_px=1)
    values = Weibull.plan([block])(Pyramid(image), WHOLE)[0][0]
    x = np.concatenate([reference.response(image, "T5", 1, a).ravel() for a in block.measured_rad])
    exact = reference.fit(x, mu=0)
    kurtosis, skew = np.mean(x**4) / np.mean(x**2) ** 2, np.sum(x * abs(x)) / np.sum(x**2)
    assert values[:2] == pytest.approx(np.log([exact.beta, exact.lam]), abs=0.02)
    assert values[2:] == pytest.approx(
        [np.log(np.mean(x**2)) / 2, np.log(kurtosis), skew], abs=1e-3
    )


def test_the_paper_preset_has_27000_values():
    assert Extractor(preset("paper")).vector(texture(3, 0)).shape == (27_000,)


@pytest.mark.parametrize("name", ["bulk", "paper"])
def test_threads_do_not_change_the_vector(name):
    frame = texture(3, 0, (101, 333))
    one, three = (Extractor(preset(name), threads).vector(frame) for threads in (1, 3))
    assert three == pytest.approx(one, rel=1e-3, abs=1e-3)


@pytest.mark.parametrize("name", ["bulk", "paper"])
@pytest.mark.parametrize("level", [0, 128, 255])
def test_flat_frames_give_finite_values(name, level):
    assert np.isfinite(Extractor(preset(name)).describe(np.full((70, 70), level, np.uint8))).all()


def test_every_pixel_counts():
    extractor, frame = Extractor(preset()), np.full((37, 270), 100, np.uint8)
    flat = extractor.vector(frame)
    for y, x in [(0, 0), (36, 269), (31, 255), (32, 256), (17, 131)]:
        speck = frame.copy()
        speck[y, x] = 255
        changed = extractor.vector(speck) != flat
        assert all(changed[span].any() for span in extractor.spec.spans)


def test_a_tile_is_described_like_a_frame_of_its_own():
    left, right = texture(2, 0, (128, 128)), texture(6, 0, (128, 128))
    blocks = [Weibull(template="T1", scale_px=1)]
    tiles = Weibull.plan(blocks)(Pyramid(np.hstack([left, right])), Tiling(1, 2))[0][1:]
    alone = [Extractor(FeatureSpec(blocks=blocks)).vector(half) for half in (left, right)]
    assert tiles == pytest.approx(np.array(alone), abs=0.06)


def test_weibull_fits_responses_better_than_a_gaussian():
    x = reference.response(texture(5, 0, (128, 256)), "T4", 1, 0.3).ravel()
    comparison = reference.compare_with_gaussian(x, reference.fit(x))
    weibull, gaussian = map(comparison.goodness, (comparison.weibull, comparison.gaussian))
    assert weibull.chi_square < gaussian.chi_square / 2
    assert weibull.kld < gaussian.kld / 2
    filled = comparison.observed > 0
    expected = stats.entropy(comparison.weibull[filled], comparison.observed[filled])
    assert weibull.kld == pytest.approx(expected)
