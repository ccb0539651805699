"""Frames with known content, and a short way to run one block."""

import numpy as np
from scipy import ndimage
from skimage.draw import polygon2mask

from beltgrade.features.block import WHOLE
from beltgrade.features.pyramid import Pyramid

_FINE = 4  # parts are drawn this much finer, then averaged, as a sensor would


def describe(block, frame, tiling=WHOLE):
    frame = frame if isinstance(frame, Pyramid) else Pyramid(frame)
    return block.plan([block])(frame, tiling)[0]


def texture(shape, seed=0):
    """Blobs with fine grain, clipped so that both ends of the range and many ties occur."""
    rng = np.random.default_rng(seed)
    blobs = ndimage.gaussian_filter(rng.normal(size=shape), 2, axes=(0, 1))
    grey = 128 + 75 * blobs / blobs.std() + rng.normal(0, 3, shape)
    return grey.clip(0, 255).astype(np.uint8)


def regular(sides, radius_px):
    return radius_px * np.exp(2j * np.pi * np.arange(sides) / sides)


NUT = (regular(6, 26), regular(90, 11))
WASHER = (regular(90, 24), regular(90, 11))
BAR = (np.array([-35 - 10j, 35 - 10j, 35 + 10j, -35 + 10j]),)
BOLT = (
    np.array([-30 - 18j, -16 - 18j, -16 - 8j, 36 - 8j, 36 + 8j, -16 + 8j, -16 + 18j, -30 + 18j]),
)


def silhouette(outlines, at=(60, 80), turn_deg=0, shape=(120, 160)):
    """The share of each pixel inside the first outline and outside the others."""
    inside = np.zeros((shape[0] * _FINE, shape[1] * _FINE), bool)
    for outline in outlines:
        points = outline * np.exp(1j * np.radians(turn_deg)) + complex(at[1], at[0])
        corners = (np.stack([points.imag, points.real], axis=1) + 0.5) * _FINE - 0.5
        left_top = np.maximum(corners.min(axis=0).astype(int), 0)
        area = inside[left_top[0] :, left_top[1] :]
        area ^= polygon2mask(area.shape, corners - left_top)
    return inside.reshape(shape[0], _FINE, shape[1], _FINE).mean(axis=(1, 3))


def photograph(cover, part=60, belt=190, noise=1.5, vignetting=0.25, seed=0):
    """Light a silhouette unevenly. Colours are grey levels, RGB triples or whole images."""
    y, x = np.meshgrid(*(np.linspace(-1, 1, side) for side in cover.shape), indexing="ij")
    light = 1 - vignetting * ((y - 0.2) ** 2 + x**2) / 2
    if np.shape(part)[-1:] == (3,):
        cover, light = cover[..., None], light[..., None]
    frame = light * (cover * np.asarray(part) + (1 - cover) * np.asarray(belt))
    frame = frame + np.random.default_rng(seed).normal(0, noise, frame.shape)
    return frame.round().clip(0, 255).astype(np.uint8)
