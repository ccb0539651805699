"""Finding every object of a frame, cutting those that touch apart, and measuring them."""

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy import ndimage
from skimage import measure

from beltgrade.errors import CrowdedError
from beltgrade.features.descriptors import ObjectBlock, Pattern
from beltgrade.features.extractor import Extractor
from beltgrade.features.objects import ObjectFinder
from beltgrade.features.objects.background import reduced_planes
from beltgrade.features.presets import preset
from beltgrade.features.spec import FeatureSpec
from tests.models.descriptors.helpers import (
    BAR,
    BOLT,
    NUT,
    WASHER,
    describe,
    photograph,
    regular,
    silhouette,
    texture,
)

find = ObjectFinder(seams=True).find
NOTHING = np.zeros((120, 160))
BEAN = (regular(60, 24).real + 0.65j * regular(60, 24).imag,)


def glow(at=(50, 70), sigma=20):
    y, x = np.indices(NOTHING.shape)
    return np.exp(-((y - at[0]) ** 2 + (x - at[1]) ** 2) / (2 * sigma**2))


def middles(found):
    return sorted(((found.boxes_px[:, :2] + found.boxes_px[:, 2:]) / 2).tolist())


@pytest.mark.parametrize("step", [1, 2, 3])
@pytest.mark.parametrize("shape", [(25, 31), (25, 31, 3)])
def test_reducing_matches_scikit_image(shape, step):
    frame = np.atleast_3d(texture(shape))
    expected = measure.block_reduce(frame, (step, step, 1), np.mean)[: 25 // step, : 31 // step]
    planes = reduced_planes(texture(shape), step)
    np.testing.assert_allclose(planes.transpose(1, 2, 0), expected, atol=0.501)


@pytest.mark.parametrize("step", [1, 2])
@pytest.mark.parametrize(
    "colours",
    [
        {"part": 60, "belt": 190},
        {"part": 200, "belt": 15},
        {"part": 12, "belt": 32, "noise": 1},
        {"part": 150, "belt": 400},
        {"part": 160, "belt": 190},
        {"part": 40, "belt": 130 + 60 * glow((60, 90), 35)},
        {"part": (190, 190, 190), "belt": (20, 60, 160)},
        {"part": (150, 110, 100), "belt": (100, 135, 100)},  # the same grey
        {"part": (60, 60, 60), "belt": 140 + glow((55, 80), 40)[..., None] * (50, 35, 0)},
    ],
    ids="light dark dim clipped pale lamp blue same-grey tinted-lamp".split(),  # noqa: SIM905
)
def test_an_object_is_measured_on_any_belt(colours, step):
    frame = photograph(silhouette(WASHER, at=(50.3, 101.6)), **colours)
    found = ObjectFinder(step=step, seams=True).find(frame)
    assert found.cut_off.tolist() == [False]
    assert found.boxes_px[0] == pytest.approx((78, 27, 126, 75), abs=step + 1)
    assert found.views.sizes_px[0, :2] == pytest.approx((48, 48), abs=1.25 * step)
    assert found.views.sizes_px[0, 2] == pytest.approx(np.pi * (24**2 - 11**2), rel=0.1)


def with_rails(frame):
    frame[:4], frame[-2:], frame[:, 0] = 10, 250, 90
    return frame


@pytest.mark.parametrize(
    "frame",
    [
        np.zeros((16, 16), np.uint8),
        np.full((128, 2048, 3), 255, np.uint8),
        photograph(NOTHING, vignetting=0.6),
        photograph(NOTHING, belt=21, noise=8),
        photograph(NOTHING, belt=128, noise=30),
        photograph(NOTHING, part=(0, 0, 0), belt=(40, 90, 160), noise=6),
        photograph(NOTHING, belt=np.linspace(40, 240, 160)),
        photograph(NOTHING, belt=150 + 12 * np.sin(np.arange(160))),
        photograph(glow(), part=220, belt=150),
        photograph(glow(), part=110, belt=180),
        photograph(silhouette([regular(20, 3)])),
        with_rails(photograph(NOTHING)),
    ],
    ids="black white vignetted dark noisy colour gradient ribbed lamp shadow dust rails".split(),  # noqa: SIM905
)
def test_bare_belt_holds_no_objects(frame):
    assert len(find(frame)) == 0


@pytest.mark.parametrize("at", [(60, 5), (60, 150), (10, 80), (115, 80), (3, 3)])
def test_an_object_over_the_edge_is_cut_off(at):
    assert find(photograph(silhouette(NUT, at))).cut_off.tolist() == [True]


@pytest.mark.parametrize("shape", [BOLT, NUT, WASHER, BAR], ids=["bolt", "nut", "washer", "bar"])
def test_one_part_is_never_cut(shape):
    assert {len(find(photograph(silhouette(shape, turn_deg=t)))) for t in range(0, 180, 20)} == {1}


@pytest.mark.parametrize(("shape", "apart"), [(BEAN, 47), (WASHER, 47), (NUT, 51)])
def test_objects_that_touch_are_separated(shape, apart):
    cover = np.maximum.reduce([silhouette(shape, (60, 80 + k * apart)) for k in (-1, 0, 1)])
    found = find(photograph(cover))
    expected = [(80.5 + k * apart, 60.5) for k in (-1, 0, 1)]
    np.testing.assert_allclose(middles(found), expected, atol=2)


def test_creased_beans_are_separated_but_not_split():
    places = (60, 56), (60, 103)
    cover = np.maximum(*(silhouette(BEAN, at) for at in places))
    crease = np.where(np.abs(np.arange(120) - 60) < 2, 130, 60)[:, None]
    found = find(photograph(cover, part=crease))
    np.testing.assert_allclose(middles(found), [(56.5, 60.5), (103.5, 60.5)], atol=2)


def test_a_faint_object_is_found_beside_a_bold_one():
    bold, faint = silhouette(BEAN, (60, 56)), silhouette(BEAN, (60, 103))
    found = find(photograph(np.maximum(bold, faint), part=np.where(bold > 0, 240, 55), belt=25))
    np.testing.assert_allclose(middles(found), [(56.5, 60.5), (103.5, 60.5)], atol=3)


def test_faint_objects_that_touch_are_not_taken_for_the_belts_texture():
    y, x = np.indices((120, 320))
    places = [(40 + 27 * k, 50 + 20 * (k % 2)) for k in range(9)]
    cover = np.maximum.reduce([np.hypot(x - px, y - py) < 17 for px, py in places])
    found = find(photograph(cover.astype(float), part=21, belt=32, noise=1))
    np.testing.assert_allclose(middles(found), places, atol=3)


def test_a_shadow_that_crosses_the_whole_belt_is_belt():
    y, x = np.indices((240, 320))
    cover = np.maximum(*(np.hypot(x - px, y - 120) < 20 for px in (60, 250)))
    light = 0.775 + 0.225 * np.tanh((x - 160 + (y - 120) / 3) / 15)
    found = find(photograph(cover.astype(float), part=30 * light, belt=200 * light))
    np.testing.assert_allclose(middles(found), [(60, 120), (250, 120)], atol=2)


def test_a_soft_shadow_is_left_out_and_a_pale_half_is_kept():
    cover = silhouette(BAR)
    shadow = ndimage.gaussian_filter(np.roll(cover, 7, axis=0), 5)
    two_tone = np.where(np.arange(160) < 80, 30, 115)
    found = find(photograph(cover, part=two_tone, belt=190 - 40 * shadow))
    assert found.views.sizes_px[:, 2] == pytest.approx([70 * 20], rel=0.08)


def test_sizes_do_not_depend_on_the_angle():
    for turn_deg in range(0, 360, 50):
        sizes = find(photograph(silhouette(BEAN, turn_deg=turn_deg))).views.sizes_px[0]
        assert sizes == pytest.approx((48, 31.2, np.pi * 24 * 15.6), rel=0.02)


def test_form_sees_corners_holes_and_a_hole_off_centre():
    def form(*outlines):
        view = find(photograph(silhouette(outlines, turn_deg=17))).views.view(0)
        return describe(ObjectBlock(aspect="form"), view)[0]

    for sides in (3, 4, 5, 6):
        assert form(regular(sides, 30))[7:14].argmax() == sides - 3
    disc, hole = regular(90, 30), regular(30, 5)
    assert np.expm1(form(disc, hole - 12, hole + 12)[5]) == pytest.approx(2)
    assert form(disc, hole)[6] < 0.03 < 0.3 < form(disc, hole + 6)[6]


def test_tone_and_markings_match_numpy_and_scipy():
    view = find(photograph(silhouette([regular(5, 45)]), texture((120, 160)) // 3)).views.view(0)
    finer, strengths = np.log(view.grey() + 16.0), []
    core = ndimage.distance_transform_edt(view.mask) > 1.5
    tone = describe(ObjectBlock(aspect="tone"), view)[0]
    assert (tone[0], np.exp(tone[2])) == pytest.approx(
        (finer[core].mean(), finer[core].std()), 0.02
    )
    quartiles = np.quantile(finer[core], (0.25, 0.5, 0.75))
    np.testing.assert_allclose(tone[0] + tone[5:8], quartiles, atol=0.02)
    for scale in range(4):
        taps, weighted = np.zeros(2 * 2**scale + 1), np.array([finer * view.mask, view.mask])
        taps[:: 2**scale] = 1, 2, 1
        for axis in (1, 2):
            weighted = ndimage.convolve1d(weighted, taps, axis, mode="constant")
        coarser = weighted[0] / (weighted[1] + 1e-9)
        strengths.append(np.sqrt(np.mean((finer - coarser)[core] ** 2)))
        finer = coarser
    markings = describe(ObjectBlock(aspect="markings"), view)[0]
    np.testing.assert_allclose(np.exp(markings[::8]), strengths, rtol=0.01)


def test_an_object_is_described_alike_in_a_batch_alone_and_beside_other_blocks():
    cover = silhouette(NUT, (35, 40)) + silhouette(BOLT, (85, 105), 20)
    frame = photograph(cover, part=(90, 60, 30), belt=(200, 200, 200))
    spec = preset("parts", colour=True)
    extractor = Extractor(spec)
    vectors, found = extractor.measure_objects(frame).vectors, extractor.objects(frame)
    assert len(vectors) == 2
    for index, vector in enumerate(vectors):
        np.testing.assert_allclose(extractor.describe_object(found, index)[0], vector, atol=0.02)
    mixed = FeatureSpec(blocks=(Pattern(pattern="mts"), *spec.blocks), part=spec.part)
    np.testing.assert_array_equal(Extractor(mixed).measure_objects(frame).vectors[:, 16:], vectors)


def test_too_many_objects_and_a_hidden_belt_are_refused():
    def dots(rows):
        return np.tile(np.pad(np.full((10, 10), 200, np.uint8), 19, constant_values=20), (rows, 40))

    assert len(find(dots(25))) == 1000
    with pytest.raises(CrowdedError, match="more than 1,000 objects"):
        find(dots(26))
    with pytest.raises(CrowdedError, match="no bare belt"):
        ObjectFinder(max_noise=45).find(texture((120, 160)))


@given(st.integers(16, 90), st.integers(16, 90), st.integers(0, 999), st.integers(1, 3))
def test_clutter_gives_finite_descriptions_of_boxes_in_the_frame(height, width, seed, step):
    frame = np.full((height, width, 3), 200, np.uint8)
    frame[texture((height, width), seed) > 130 + seed % 100] = (seed % 150, 40, 90)
    finder = ObjectFinder(step=step, min_area_px=4 + seed % 40, seams=True)
    extractor = Extractor(FeatureSpec(blocks=preset("parts", seed % 2).blocks, part=finder))
    found = extractor.objects(frame if seed % 2 else frame[..., 1])
    assert ((found.boxes_px >= 0) & (found.boxes_px <= (width, height) * 2)).all()
    for index in range(len(found)):
        assert np.isfinite(extractor.describe_object(found, index)).all()
