"""The classic texture features that Liu et al. (Sensors 2016, 16, 998) compare theirs with."""

from collections.abc import Callable

import numpy as np
import pywt
from scipy import fft
from skimage.color import rgb2hsv, rgb2lab
from skimage.feature import graycomatrix, graycoprops

from beltgrade.arrays import Floats, Integers, Pixels
from beltgrade.features.pyramid import to_grey

GREY_LEVELS = (8, 32, 64)
GABOR_WAVE_NUMBERS = np.pi / 2 / np.sqrt(2) ** np.arange(5)  # radians a pixel
GABOR_ANGLES = np.pi * np.arange(8) / 8

_GLCM_STATISTICS = (
    "ASM",
    "energy",
    "contrast",
    "dissimilarity",
    "homogeneity",
    "correlation",
    "entropy",
    "mean",
    "variance",
)
_WAVELET_LEVELS = 4  # takes the paper's 128-pixel frames down to 8
_COLOUR_PAIRS = np.triu_indices(3)


def glcm(frame: Pixels) -> Floats:
    """Haralick's statistics of neighbouring pixels, averaged over four directions."""
    finest = max(GREY_LEVELS)
    angles = np.pi * np.arange(4) / 4
    counts = graycomatrix(to_grey(frame) // (256 // finest), [1], angles, finest, symmetric=True)
    values = []
    for levels in GREY_LEVELS:
        merged = counts.reshape(levels, finest // levels, levels, -1, 1, 4).sum(axis=(1, 3))
        values += [graycoprops(merged, name).mean() for name in _GLCM_STATISTICS]
    return np.array(values)


def glrm(frame: Pixels) -> Floats:
    """The eleven usual statistics of runs of one grey level, averaged over four directions."""
    grey = to_grey(frame)
    return np.concatenate(
        [
            np.mean([_run_statistics(runs) for runs in run_matrices(grey, levels)], axis=0)
            for levels in GREY_LEVELS
        ]
    )


def run_matrices(grey: Pixels, levels: int) -> list[Integers]:
    """Counts by [level, run length - 1], along rows, anti-diagonals, columns and diagonals."""
    height, width = grey.shape
    # With a border of an impossible level, each direction is a fixed step through the flat image.
    flat = np.pad(grey // (256 // levels), ((0, 1), (0, 1)), constant_values=levels).ravel()
    longest = max(height, width)
    matrices: list[Integers] = []
    for step in (1, width, width + 1, width + 2):
        padded = np.pad(flat, (0, step + -len(flat) % step), constant_values=levels)
        line = padded.reshape(-1, step).T.ravel()
        starts = np.flatnonzero(np.r_[True, line[1:] != line[:-1]])
        level, length = line[starts].astype(np.intp), np.diff(starts, append=len(line))
        cells = (level * longest + length - 1)[level < levels]
        matrices.append(np.bincount(cells, minlength=levels * longest).reshape(levels, longest))
    return matrices


def _run_statistics(runs: Integers) -> Floats:
    shares = runs / runs.sum()
    level, length = np.arange(1.0, runs.shape[0] + 1), np.arange(1.0, runs.shape[1] + 1)
    # Low, any or high grey level against short, any or long runs; any-by-any is always 1.
    powers = np.array([[-2], [0], [2]])
    emphases = np.delete(level**powers @ shares @ (length**powers).T, 4)
    by_level, by_length = shares.sum(axis=1), shares.sum(axis=0)
    return np.log([*emphases, by_level @ by_level, by_length @ by_length, 1 / (by_length @ length)])


def wavelet(frame: Pixels) -> Floats:
    """Energies of the db4 detail bands and, for colour, their covariances in L*a*b* and HSV."""
    values = [np.log1p(np.mean(band**2)) for band in _detail_bands(to_grey(frame))]
    if frame.ndim == 2:
        # Zeros, so that grey and colour images can share a data set.
        return np.pad(values, (0, 2 * len(values) * len(_COLOUR_PAIRS[0])))
    for channels in (rgb2lab(frame), 100 * rgb2hsv(frame)):
        for band in _detail_bands(channels):
            samples = band.reshape(-1, 3)
            values += list(np.arcsinh(samples.T @ samples / len(samples))[_COLOUR_PAIRS])
    return np.array(values)


def _detail_bands(image: Pixels | Floats) -> list[Floats]:
    coarse, bands = image.astype(np.float32), []
    for _ in range(_WAVELET_LEVELS):
        coarse, details = pywt.dwt2(coarse, "db4", "periodization", axes=(0, 1))
        bands += details
    return bands


def gabor(frame: Pixels) -> Floats:
    """Mean and deviation of the response's magnitude, for five scales by eight orientations.

    Each filter is a small Gaussian patch of the spectrum, so only that patch is transformed back.
    This gives the figures of `skimage.filters.gabor`, which takes many seconds a frame.
    """
    spectrum = fft.fft2(to_grey(frame).astype(np.float32), norm="forward")
    spectrum[0, 0] = 0
    values = []
    for wave_number in GABOR_WAVE_NUMBERS:
        sigma_px = 2 * np.pi / wave_number
        for angle in GABOR_ANGLES:
            rows, row_gain = _pass_band(spectrum.shape[0], wave_number * np.sin(angle), sigma_px)
            columns, gain = _pass_band(spectrum.shape[1], wave_number * np.cos(angle), sigma_px)
            patch = spectrum[np.ix_(rows, columns)] * np.outer(row_gain, gain)
            size = [fft.next_fast_len(side) for side in patch.shape]
            magnitude = np.abs(fft.ifft2(patch, size, norm="forward"))
            values += [magnitude.mean(), magnitude.std()]
    return np.array(values)


def _pass_band(size: int, centre: float, sigma_px: float) -> tuple[Integers, Floats]:
    """The frequency bins within four deviations of the centre, and the filter's gain at each."""
    step = 2 * np.pi / size
    reach = 4 / sigma_px
    bins = np.arange(np.floor((centre - reach) / step), np.ceil((centre + reach) / step) + 1)
    gain = np.exp(-0.5 * (sigma_px * (bins * step - centre)) ** 2)
    return bins.astype(int) % size, gain.astype(np.float32)


TEXTURES: dict[str, Callable[[Pixels], Floats]] = {
    "glcm": glcm,
    "glrm": glrm,
    "wavelet": wavelet,
    "gabor": gabor,
}
