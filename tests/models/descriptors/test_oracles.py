"""Each descriptor against scikit-image where it has one, and against its formula in plain loops."""

import math
from itertools import pairwise

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from hypothesis.extra.numpy import arrays
from scipy import ndimage, signal
from skimage.feature import graycomatrix, hog, local_binary_pattern
from skimage.filters import gabor_kernel

from beltgrade.errors import BeltgradeError
from beltgrade.features.block import Tiling
from beltgrade.features.descriptors import ColourStatistics, GaborLbp, Glcm, Hog, Lqp, Pattern
from beltgrade.features.descriptors.gabor import FREQUENCIES, gabor_powers
from beltgrade.features.pyramid import Pyramid
from tests.models.descriptors.helpers import describe, texture

IMAGE = texture((48, 64))
RING = [(0, 1), (-1, 1), (-1, 0), (-1, -1), (0, -1), (1, -1), (1, 0), (1, 1)]


def number(digits, base=2):
    return sum(digit * base**j for j, digit in enumerate(digits))


def loop(n, start, stride, steps):
    corners = [n[(start + stride * j) % 8] for j in range(steps + 1)]
    return number(a >= b for a, b in pairwise(corners))


def weber(n, c):
    excitation = math.atan(3 * (sum(n) - 8 * c) / (c + 5))
    angle = math.atan2(n[4] - n[0], n[6] - n[2]) % math.tau
    return 8 * int(8 * excitation / math.pi + 4 + 1e-9) + int(8 * angle / math.tau + 0.5) % 8


# For each pattern, its length and the bins that a pixel with neighbours n and centre c adds to.
FORMULAS = {
    "lbp": (256, lambda n, c: [number(v >= c for v in n)]),
    "ltp": (
        512,
        lambda n, c: [number(v - c >= 5 for v in n), 256 + number(v - c <= -5 for v in n)],
    ),
    "mts": (16, lambda n, c: [number(n[j] >= c for j in (3, 2, 1, 0))]),
    "stu+": (81, lambda n, c: [number((1 + np.sign(v - c) for v in n[0::2]), 3)]),
    "stux": (81, lambda n, c: [number((1 + np.sign(v - c) for v in n[1::2]), 3)]),
    "bgc1": (255, lambda n, c: [loop(n, 0, 1, 8) - 1]),
    "bgc2": (225, lambda n, c: [15 * loop(n, 0, 2, 4) + loop(n, 1, 2, 4) - 16]),
    "bgc3": (255, lambda n, c: [loop(n, 0, 3, 8) - 1]),
    "wld": (64, lambda n, c: [weber(n, c)]),
}


def count_by_formula(pattern, image):
    length, formula = FORMULAS[pattern]
    counts, rows = np.zeros(length, int), image.tolist()
    for y in range(1, len(rows) - 1):
        for x in range(1, len(rows[0]) - 1):
            counts[formula([rows[y + dy][x + dx] for dy, dx in RING], rows[y][x])] += 1
    return counts


def assert_counts(values, counts):
    """The values stand for exactly these counts."""
    counts = np.ravel(counts)
    np.testing.assert_array_equal(np.round(values.astype(float) ** 2 * counts.sum()), counts)


def square_lbp(image):
    """scikit-image samples a circle; two radii together hit the eight neighbours exactly."""
    axial, diagonal = (local_binary_pattern(image, 8, r).astype(int) for r in (1, math.sqrt(2)))
    return axial & 0x55 | diagonal & 0xAA


@pytest.mark.parametrize("pattern", FORMULAS)
def test_patterns_match_their_formulas(pattern):
    assert_counts(describe(Pattern(pattern=pattern), IMAGE)[0], count_by_formula(pattern, IMAGE))


@given(
    arrays(
        np.uint8,
        st.tuples(st.integers(3, 6), st.integers(3, 70)),
        elements=st.sampled_from([0, 1, 4, 5, 6, 100, 104, 105, 249, 250, 251, 255]),
    )
)
def test_ties_and_the_ends_of_the_range_follow_the_formulas(image):
    blocks = [Pattern(pattern=pattern) for pattern in FORMULAS]
    for block, rows in zip(blocks, Pattern.plan(blocks)(Pyramid(image), Tiling()), strict=True):
        assert_counts(rows[0], count_by_formula(block.pattern, image))


@pytest.mark.parametrize(
    ("pattern", "bins"),
    {
        "lbp": [0b11100011],
        "ltp": [0b11100001, 256 + 0b00011000],
        "mts": [0b1100],
        "stu+": [2 + 0 * 3 + 0 * 9 + 2 * 27],
        "stux": [1 + 0 * 3 + 2 * 9 + 2 * 27],
        "bgc1": [0b10000111 - 1],
        "bgc2": [15 * 0b1011 + 0b1001 - 16],
        "bgc3": [0b10101101 - 1],
        "wld": [8 * 6 + 7],
    }.items(),
)
def test_a_patch_worked_by_hand(pattern, bins):
    patch = np.array([[10, 48, 50], [20, 50, 60], [70, 80, 90]], np.uint8)
    assert np.flatnonzero(describe(Pattern(pattern=pattern), patch)).tolist() == bins


def test_lbp_matches_scikit_image_in_every_cell_of_every_tile():
    image = texture((61, 83))
    codes = square_lbp(image)
    coded = np.pad(np.ones((59, 81), bool), 1)

    def cells(down, across):
        ys, xs = np.arange(down + 1) * 61 // down, np.arange(across + 1) * 83 // across
        spans = [np.s_[a:b, c:d] for a, b in pairwise(ys) for c, d in pairwise(xs)]
        counts = [np.bincount(codes[span][coded[span]], minlength=256) for span in spans]
        return np.reshape(counts, (down, across, 256))

    assert_counts(describe(Pattern(pattern="lbp", grid=8), image)[0], cells(8, 8))
    whole, *tiles = describe(Pattern(pattern="lbp", grid=4), image, Tiling(2, 3))
    assert_counts(whole, cells(4, 4))
    for (row, column), tile in zip(np.ndindex(2, 3), tiles, strict=True):
        assert_counts(tile, cells(8, 12)[4 * row : 4 * row + 4, 4 * column : 4 * column + 4])


def test_a_level_is_described_like_its_image_and_a_mask_picks_the_pixels():
    frame = Pyramid(IMAGE, mask=np.indices(IMAGE.shape).sum(axis=0) > 50)
    codes = square_lbp(frame.grey(1))[1:-1, 1:-1][frame.mask[::2, ::2][1:-1, 1:-1]]
    values = describe(Pattern(pattern="lbp", level=1), frame)[0]
    assert_counts(values, np.bincount(codes, minlength=256))


def test_merging_leaves_as_many_bins_as_burnside_counts():
    lengths = {p: Pattern(pattern=p, merged=True).length for p in ("lbp", "ltp", "stu+", "bgc1")}
    assert lengths == {"lbp": 51, "ltp": 102, "stu+": 21, "bgc1": 70 - 1}


def test_glcm_matches_scikit_image():
    matrices = graycomatrix(IMAGE // 16, [1], np.arange(4) * np.pi / 4, 16)[:, :, 0]
    folded = [(m + np.tril(m, -1).T)[np.triu_indices(16)] for m in matrices.transpose(2, 0, 1)]
    assert_counts(describe(Glcm(), IMAGE)[0], folded)


@pytest.mark.parametrize("grid", [4, 8])
def test_hog_matches_scikit_image(grid):
    expected = hog(IMAGE, pixels_per_cell=(48 // grid, 64 // grid), cells_per_block=(2, 2))
    np.testing.assert_allclose(describe(Hog(grid=grid), IMAGE)[0] * (grid - 1), expected, atol=1e-5)


def test_ungridded_hog_matches_scikit_image():
    expected = hog(IMAGE, pixels_per_cell=IMAGE.shape, cells_per_block=(1, 1), block_norm="L1-sqrt")
    np.testing.assert_allclose(describe(Hog(), IMAGE)[0], expected, atol=1e-5)


def gabor_magnitude(image, frequency, direction):
    # scikit-image crops its kernel by angle, so take a wide one and crop it to 3 sigma.
    sigma, reach = 1 / frequency, math.ceil(3 / frequency - 1e-9)
    wide = gabor_kernel(frequency, direction * np.pi / 8, sigma_x=sigma, sigma_y=sigma, n_stds=5)
    spare = len(wide) // 2 - reach
    padded = np.pad(image, reach, mode="symmetric").astype(float)
    return np.abs(signal.fftconvolve(padded, wide[spare:-spare, spare:-spare], mode="valid"))


def test_gabor_lbp_matches_scikit_image_kernels():
    uniform = [c for c in range(256) if sum(a != b for a, b in pairwise(f"{c:08b}" * 2)) <= 4]
    expected = []
    for frequency in FREQUENCIES:
        powers = {direction: power.copy() for direction, power in gabor_powers(IMAGE, frequency)}
        for direction in range(8):
            magnitude = gabor_magnitude(IMAGE, frequency, direction)
            np.testing.assert_allclose(np.sqrt(powers[direction]), magnitude, atol=1e-4)
            codes = number(np.roll(magnitude, (-y, -x), (0, 1)) >= magnitude for y, x in RING)
            counts = np.bincount(codes[1:-1, 1:-1].ravel(), minlength=256)
            expected += [*counts[uniform], counts.sum() - counts[uniform].sum()]
    shares = describe(GaborLbp(), IMAGE)[0] ** 2
    assert len(shares) == 40 * 59
    assert np.abs(shares - np.divide(expected, sum(expected))).sum() < 2e-3


def disc_patterns(image):
    """(upper or lower, pixels, 16) flags."""
    offsets = RING + [(2 * y, 2 * x) for y, x in RING]
    rises = [np.roll(image, (-y, -x), (0, 1)) - image.astype(int) for y, x in offsets]
    rises = np.stack(rises, axis=2)[2:-2, 2:-2].reshape(-1, 16)
    return np.array([rises >= 5, rises <= -5])


def distances_to_words(block, patterns):
    words = np.array([int(digit, 16) for digit in block.codebook]).reshape(100, 16)
    return ((15 * patterns[..., None, :] - words) ** 2).sum(axis=-1)


def test_lqp_counts_each_pixels_nearest_word():
    block = Lqp().learn([Pyramid(texture((48, 64), seed=1))])
    upper, lower = distances_to_words(block, disc_patterns(IMAGE)).argmin(axis=2)
    assert_counts(describe(block, IMAGE)[0], np.bincount(np.r_[upper, 100 + lower], minlength=200))


def test_lqp_learns_as_good_a_codebook_as_scikit_learn():
    from sklearn.cluster import KMeans

    patterns = disc_patterns(IMAGE).reshape(-1, 16)
    ours = distances_to_words(Lqp().learn([Pyramid(IMAGE)]), patterns).min(axis=1).sum()
    assert ours < 1.1 * KMeans(100, n_init=1, random_state=0).fit(15.0 * patterns).inertia_


def test_lqp_says_so_if_it_has_not_learned():
    with pytest.raises(BeltgradeError, match="no codebook"):
        describe(Lqp(), IMAGE)


def test_colour_statistics_match_sorted_pixels():
    frame = texture((40, 50, 3))
    red, green, blue = frame.reshape(-1, 3).T.astype(int)
    channels = Pyramid(frame).grey().ravel(), (red - green) // 2, (red + green - 2 * blue) // 4
    expected = []
    for channel, offset in zip(channels, (0, 128, 128), strict=True):
        slices = np.split(np.sort(channel), [20, 100, 500, 1000, 1500, 1900, 1980])
        mean = channel.mean()
        expected += [mean + offset, channel.std(), *(each.mean() - mean for each in slices)]
    np.testing.assert_allclose(describe(ColourStatistics(), frame)[0] * 255, expected, atol=1e-4)


def test_colour_statistics_see_a_stain_that_grey_hides():
    clean = np.dstack([ndimage.gaussian_filter(IMAGE, 2) // 2 + 64] * 3)
    stained = clean.copy()
    stained[:6, :6] = clean[:6, :6] + np.array([39, -20, 1])
    np.testing.assert_array_equal(Pyramid(stained).grey(), Pyramid(clean).grey())
    change = describe(ColourStatistics(), stained) - describe(ColourStatistics(), clean)
    assert np.abs(change).max() > 0.1
