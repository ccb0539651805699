"""The finder and the blocks that stored models hold, which measure one part at a time."""

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from hypothesis.extra.numpy import arrays
from scipy import ndimage
from skimage import measure

from beltgrade.features.descriptors import PartShape, PartSurface
from beltgrade.features.descriptors.contours import area, trace_contours
from beltgrade.features.extractor import Extractor
from beltgrade.features.parts import PartFinder
from beltgrade.features.parts.regions import Regions
from beltgrade.features.spec import FeatureSpec
from beltgrade.images import read_image
from beltgrade.training import train_frames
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

find = PartFinder().find
GEOMETRY, FORM = PartShape(aspect="geometry"), PartShape(aspect="form")
NOTHING = np.zeros((120, 160))
MASKS = arrays(bool, st.tuples(st.integers(1, 12), st.integers(1, 12)), fill=st.nothing())


def stored_spec(colour=False):
    aspects = ["tone", "markings"] + ["tint"] * colour
    blocks = GEOMETRY, FORM, *(PartSurface(aspect=aspect) for aspect in aspects)
    return FeatureSpec(blocks=blocks, part=PartFinder())


@given(MASKS)
def test_regions_match_scipy(mask):
    regions, (labels, _) = Regions.of(mask), ndimage.label(mask)
    boxes = [[y.start, x.start, y.stop, x.stop] for y, x in ndimage.find_objects(labels)]
    np.testing.assert_array_equal(regions.labels + 1, labels)
    assert regions.areas.tolist() == np.bincount(labels.ravel())[1:].tolist()
    assert regions.boxes.tolist() == boxes


@pytest.mark.parametrize("seed", range(3))
def test_contours_match_scikit_image(seed):
    cover = np.pad(texture((30, 40), seed), 1)
    expected = [c[:-1, 1] + 1j * c[:-1, 0] for c in measure.find_contours(cover, 127.5)]
    sizes = [sorted(abs(area(c)) for c in curves) for curves in (trace_contours(cover), expected)]
    np.testing.assert_allclose(*sizes, atol=1e-9)


@pytest.mark.parametrize(
    "colours",
    [
        {"part": 60, "belt": 190},
        {"part": 200, "belt": 15},
        {"part": 120, "belt": 0},
        {"part": 150, "belt": 400},
        {"part": 160, "belt": 190},
        {"part": (190, 190, 190), "belt": (20, 60, 160)},
        {"part": (150, 110, 100), "belt": (100, 135, 100)},  # the same grey
    ],
    ids=str,
)
def test_a_part_is_measured_on_any_plain_belt(colours):
    part = find(photograph(silhouette(WASHER, at=(50.3, 101.6)), **colours))
    assert not part.cut_off
    assert part.centre_px == pytest.approx((50.3, 101.6), abs=0.3)
    assert part.box_px == pytest.approx((27, 78, 75, 126), abs=1)
    assert {type(side) for side in part.box_px} == {int}
    material, filled, longest, narrowest, girth = np.exp(describe(GEOMETRY, part.view())[0, :5])
    expected = np.pi * (24**2 - 11**2), np.pi * 24**2, 48, 48, np.pi * 48
    assert (material**2, filled**2, longest, narrowest, girth) == pytest.approx(expected, rel=0.06)


def pool_of_light():
    y, x = np.indices(NOTHING.shape)
    return np.exp(-((y - 50) ** 2 + (x - 70) ** 2) / (2 * 20**2))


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
        photograph(pool_of_light(), part=220, belt=150),
        photograph(pool_of_light(), part=110, belt=180),
        photograph(silhouette([regular(20, 3)])),
        with_rails(photograph(NOTHING)),
    ],
    ids="black white vignetted dark noisy colour gradient ribbed lamp shadow dust rails".split(),  # noqa: SIM905
)
def test_a_frame_without_a_part_is_empty(frame):
    assert find(frame) is None


@pytest.mark.parametrize("at", [(60, 5), (60, 150), (10, 80), (115, 80), (3, 3)])
def test_a_part_over_the_edge_is_cut_off(at):
    assert find(photograph(silhouette(NUT, at))).cut_off


def test_a_part_touching_a_rail_is_still_a_part():
    part = find(with_rails(photograph(silhouette(WASHER, at=(26, 60)))))
    assert part.cut_off
    assert part.centre_px == pytest.approx((26, 60), abs=1.5)


def test_a_part_wider_than_the_frame_is_not_a_rail():
    cover = np.zeros((64, 400))
    cover[:, :70] = 1
    assert find(photograph(cover)).cut_off


def test_a_whole_part_is_preferred_to_one_that_is_leaving():
    cover = silhouette(NUT, at=(70, 110)) + silhouette(BOLT, at=(40, 15))
    assert find(photograph(cover)).centre_px == pytest.approx((70, 110), abs=0.5)


def test_a_part_is_found_in_a_large_frame_at_full_detail():
    cover = np.pad(silhouette(NUT), [(700, 268), (300, 996)])
    large, small = (find(photograph(each)) for each in (cover, silhouette(NUT)))
    assert large.centre_px == pytest.approx((760, 380), abs=0.3)
    sizes = [describe(GEOMETRY, part.view())[0, :8] for part in (large, small)]
    np.testing.assert_allclose(*sizes, atol=0.04)


def test_a_soft_shadow_is_left_out_and_a_pale_half_is_kept():
    cover = silhouette(BAR)
    shadow = ndimage.gaussian_filter(np.roll(cover, 7, axis=0), 5)
    two_tone = np.where(np.arange(160) < 80, 30, 115)
    view = find(photograph(cover, part=two_tone, belt=190 - 40 * shadow)).view()
    assert view.mask.sum() == pytest.approx(70 * 20, rel=0.08)


def test_the_view_lies_level_with_its_heavy_end_left():
    for turn_deg in (0, 50, 130, 200, 290):
        mask = find(photograph(silhouette(BOLT, turn_deg=turn_deg))).view().mask
        widths = mask.sum(axis=0)[mask.any(axis=0)]
        assert (len(widths), widths[5], widths[-5]) == pytest.approx((66, 36, 16), abs=2)


def test_moving_or_turning_a_part_changes_its_vector_less_than_changing_the_part():
    extractor, rng = Extractor(stored_spec()), np.random.default_rng(0)

    def vector(outlines):
        cover = silhouette(outlines, rng.uniform((45, 45), (75, 115)), rng.uniform(0, 360))
        return extractor.vector(photograph(cover, seed=rng.integers(1000)))

    vectors = np.array([[vector(each) for _ in range(5)] for each in (NUT, WASHER, BAR, BOLT)])
    assert np.ptp(vectors[..., :6], axis=1).max() < 0.04  # sizes, as logarithms
    means = vectors.mean(axis=1)
    within = np.linalg.norm(vectors - means[:, None], axis=2).max(axis=1)
    between = np.linalg.norm(means - means[:, None], axis=2) + np.diag([np.inf] * 4)
    assert (within < between.min(axis=1) / 2).all()


def test_form_sees_corners_holes_and_a_hole_off_centre():
    def form(*outlines):
        return describe(FORM, find(photograph(silhouette(outlines, turn_deg=17))).view())[0]

    for sides in (3, 4, 5, 6):
        assert form(regular(sides, 30))[7:16].argmax() == sides - 3
    disc, hole = regular(90, 30), regular(30, 5)
    assert np.expm1(form(disc, hole - 12, hole + 12)[5]) == pytest.approx(2)
    assert form(disc, hole)[6] < 0.03 < 0.3 < form(disc, hole + 6)[6]


def test_the_frames_edge_is_not_taken_for_the_parts():
    disc = [regular(180, 40)]
    whole, cut = (find(photograph(silhouette(disc, at))).view() for at in ((60, 80), (60, 0)))
    # A half disc has corners, and half the depth.
    np.testing.assert_allclose(
        describe(GEOMETRY, cut)[0, -1], describe(GEOMETRY, whole)[0, -1], atol=0.4
    )
    assert cut.depth_px.max() == pytest.approx(whole.depth_px.max(), rel=0.12)


def test_depth_is_close_to_the_exact_distance():
    view = find(photograph(silhouette(BOLT))).view()
    np.testing.assert_allclose(view.depth_px, ndimage.distance_transform_edt(view.mask), rtol=0.083)


def test_markings_match_scipy_filters():
    view = find(photograph(silhouette([regular(5, 45)]), part=texture((120, 160)) // 3)).view()
    finer, core = np.log(view.grey() + 16.0), view.depth_px > 2
    weighted, strengths = np.array([finer * view.mask, view.mask]), []
    for scale in range(5):
        taps = np.zeros(4 * 2**scale + 1)
        taps[:: 2**scale] = np.array([1, 4, 6, 4, 1]) / 16
        for axis in (1, 2):
            weighted = ndimage.convolve1d(weighted, taps, axis, mode="constant")
        coarser = weighted[0] / (weighted[1] + 1e-9)
        strengths.append(np.sqrt(np.mean((finer - coarser)[core] ** 2)) + 1e-4)
        finer = coarser
    values = describe(PartSurface(aspect="markings"), view)[0]
    np.testing.assert_allclose(np.exp(values[:5]), strengths, rtol=1e-3)


def test_tint_sees_a_stain_and_ignores_the_belt_in_its_own_values():
    cover, stain = silhouette([regular(90, 35)]), silhouette([regular(30, 8)], at=(50, 90))
    clean = np.full((120, 160, 3), (150, 140, 90))

    def tint(part, belt):
        view = find(photograph(cover, part, belt, noise=0.5)).view()
        return describe(PartSurface(aspect="tint"), view)[0, :10]

    usual = tint(clean, (220, 220, 220))
    assert np.abs(tint(clean, (20, 40, 120)) - usual).max() < 0.01
    assert np.abs(tint(clean + stain[..., None] * (39, -20, 1), (220,) * 3) - usual).max() > 0.2


def test_other_views_are_repeatable_and_some_are_cut():
    frame = photograph(silhouette(BOLT, turn_deg=30), part=(90, 60, 30), belt=(200, 200, 200))
    extractor = Extractor(stored_spec(colour=True))
    rows = extractor.describe(frame)
    np.testing.assert_array_equal(rows, extractor.describe(frame))
    np.testing.assert_array_equal(rows[0], extractor.vector(frame))
    areas = np.exp(2 * (rows[1:, 0] - rows[0, 0]))
    assert areas[:4] == pytest.approx(1, abs=0.12)
    assert ((areas[4:] > 0.15) & (areas[4:] < 0.98)).all()


@given(st.integers(16, 70), st.integers(16, 70), st.integers(0, 999), st.booleans())
def test_clutter_gives_a_finite_description_or_none(height, width, seed, colour):
    frame = np.full((height, width, 3), 200, np.uint8)
    frame[texture((height, width), seed) > 130 + seed % 100] = (seed % 150, 40, 90)
    rows = Extractor(stored_spec(colour)).describe(frame if colour else frame[..., 1])
    assert rows is None or np.isfinite(rows).all()


@pytest.mark.parametrize(("name", "every"), [("fasteners", 2), ("coffee", 5)])
def test_every_real_part_is_found_and_few_are_cut_off(shared, name, every):
    paths = sorted((shared / "data" / name).glob("*/*"))[::every]
    parts = [find(read_image(path)) for path in paths]
    assert len(parts) > 200
    assert None not in parts
    assert np.mean([part.cut_off for part in parts]) < 0.05


def test_real_belt_beside_a_part_is_empty(shared):
    for path in sorted((shared / "data" / "fasteners").glob("washer/*"))[::4]:
        frame = read_image(path)
        other_side = frame[:, 200:] if find(frame).centre_px[1] < 160 else frame[:, :120]
        assert (find(other_side) is None) == (other_side[8:, 4:-4].min() > 70), path


def pill(flaw, rng):
    """A yellow oval tablet on a blue belt, anywhere and at any angle."""
    place = {"at": rng.uniform((45, 45), (75, 115)), "turn_deg": rng.uniform(0, 360)}
    rim = regular(60, rng.uniform(29, 31))
    cover = silhouette([rim.real + 0.6j * rim.imag], **place)
    mark = rng.uniform(-8, 8) + 1j * rng.uniform(-8, 8) + regular(12, 3)
    colour = np.full((120, 160, 3), (220.0, 200, 120))
    if flaw == "chipped":
        cover *= 1 - silhouette([30 * rng.choice([1, -1, 0.6j]) + regular(5, 7)], **place)
    elif flaw == "specked":
        colour -= silhouette([mark], **place)[..., None] * 70
    elif flaw == "discoloured":
        colour += (20, -12, 0)
    return photograph(
        cover, colour * rng.uniform(0.95, 1.05), (30, 60, 110), seed=rng.integers(999)
    )


def test_the_preset_learns_flaws_of_outline_surface_and_colour_from_a_few_labels():
    rng, flaws = np.random.default_rng(0), ["good", "chipped", "specked", "discoloured"]
    model = train_frames([pill(flaw, rng) for flaw in flaws * 6], flaws * 6, preset="parts")
    assert [model.grade(pill(flaw, rng)).label for flaw in flaws * 6] == flaws * 6
