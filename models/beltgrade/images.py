"""Turning image files into 8-bit grey or RGB arrays."""

import io
import os
import warnings
from collections import Counter
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from functools import lru_cache
from pathlib import Path
from typing import BinaryIO, NamedTuple

import numpy as np
from PIL import Image, ImageOps, UnidentifiedImageError
from PIL.ExifTags import Base as Tag
from PIL.ImageFile import ImageFile

from beltgrade.arrays import Integers, Pixels
from beltgrade.errors import BeltgradeError
from beltgrade.io.image_files import FORMAT_NAMES, is_hidden

MIN_SIDE_PX = 16
MAX_PIXELS = 64_000_000

_FORMATS = ("PNG", "JPEG", "TIFF", "BMP", "PPM", "WEBP")
_NEIGHBOURS = 9

# Pillow warns of odd metadata, which does not matter here, and of sizes that we refuse anyway.
warnings.filterwarnings("ignore", module=r"PIL\.")


class _Samples(NamedTuple):
    """A decoded image, upright, with its values as the file stores them."""

    values: Integers
    alpha: Integers | None = None
    stated_bits: int | None = 8  # None: 16-bit storage, and the file does not say how much is used


def read_image(path: str | os.PathLike[str]) -> Pixels:
    """Return the upright image: (height, width) if the file is grey, else (height, width, 3)."""
    path = Path(path)
    samples = _read_samples(path)
    bits = samples.stated_bits or _bits_needed(samples.values)
    if not samples.stated_bits and bits < 16:
        # By its values alone, a dark 12-bit frame is a bright 10-bit one. Its neighbours can tell.
        changed_ns = path.parent.stat().st_mtime_ns
        usual = _usual_bits(path.absolute().parent, changed_ns, path.suffix)
        bits = max(bits, usual.get(samples.values.shape, 0))
    return _to_pixels(samples, bits)


def decode_image(data: bytes, name: str) -> Pixels:
    """As `read_image`, for a file held in memory. `name` is for messages."""
    samples = _decode(io.BytesIO(data), name)
    return _to_pixels(samples, samples.stated_bits or _bits_needed(samples.values))


def has_colour(path: Path) -> bool:
    """Whether `read_image` gives RGB. Only the header is read."""
    with _opened(path) as file, _explaining(str(path)):
        image = Image.open(file, formats=_FORMATS)
        return not (_is_grey(image) or _is_deep_grey_with_alpha(image))


def encode_png(pixels: Pixels) -> bytes:
    buffer = io.BytesIO()
    # Camera noise barely compresses, so higher levels cost a board time and save little.
    Image.fromarray(pixels).save(buffer, "PNG", compress_level=1)
    return buffer.getvalue()


def _read_samples(path: Path) -> _Samples:
    with _opened(path) as file:
        return _decode(file, str(path))


@contextmanager
def _opened(path: Path) -> Iterator[BinaryIO]:
    try:
        with path.open("rb") as file:
            yield file
    except OSError as error:
        raise BeltgradeError(f"cannot read {path}: {error.strerror}") from error


def _decode(file: BinaryIO, name: str) -> _Samples:
    with _explaining(name):
        image = Image.open(file, formats=_FORMATS)
        _check_size(image, name)
        if image.mode == "F":
            raise BeltgradeError(
                f"{name} has floating-point pixels, whose range is unknown; save it as 8 or 16 bits"
            )
        if image.mode.startswith("I"):
            bits = _stated_bits(image)
            values = _upright(image)
            if values.min() < 0 or values.max() > 0xFFFF:
                raise BeltgradeError(f"{name} has values outside 0-65535; save it as 8 or 16 bits")
            return _Samples(values, None, bits)
        if _is_deep_colour(image):
            return _decode_deep_colour(image, file, name)
        grey = _is_grey(image)
        if not image.has_transparency_data:
            return _Samples(_upright(image, "L" if grey else "RGB"))
        values = _upright(image, "RGBA")
        return _Samples(values[..., 0] if grey else values[..., :3], values[..., 3])


@contextmanager
def _explaining(name: str) -> Iterator[None]:
    try:
        yield
    except BeltgradeError:
        raise
    except UnidentifiedImageError as error:
        raise BeltgradeError(
            f"{name} is damaged or is not a {FORMAT_NAMES} image; replace or remove it"
        ) from error
    except Image.DecompressionBombError as error:
        raise _too_large(name) from error
    except Exception as error:  # Pillow's parsers raise many kinds of error on a damaged file
        cause = " ".join(str(error).split()) or type(error).__name__
        raise BeltgradeError(f"{name} is damaged ({cause}); replace or remove it") from error


def _check_size(image: Image.Image, name: str) -> None:
    width, height = image.size
    if width * height > MAX_PIXELS:
        raise _too_large(name)
    if min(width, height) < MIN_SIDE_PX:
        raise BeltgradeError(
            f"{name} is too small at {width}x{height} pixels; "
            f"use images of at least {MIN_SIDE_PX} each way"
        )


def _too_large(name: str) -> BeltgradeError:
    return BeltgradeError(
        f"{name} is too large; crop or shrink it to at most {MAX_PIXELS // 10**6} megapixels"
    )


def _is_grey(image: Image.Image) -> bool:
    if image.mode in ("P", "PA"):
        palette = image.getpalette() or []
        return palette[0::3] == palette[1::3] == palette[2::3]
    return Image.getmodebase(image.mode) == "L"


def _is_deep_grey_with_alpha(image: ImageFile) -> bool:
    """Pillow calls this RGBA."""
    return bool(image.tile) and image.tile[0].args == "LA;16B"


def _upright(image: Image.Image, mode: str | None = None) -> Integers:
    ImageOps.exif_transpose(image, in_place=True)
    return np.array(image if mode in (None, image.mode) else image.convert(mode))


def _is_deep_colour(image: ImageFile) -> bool:
    if image.mode not in ("RGB", "RGBA"):
        return False
    if image.format == "TIFF":
        return bool(np.max(image.getexif().get(Tag.BitsPerSample, 8)) == 16)
    if image.format == "PPM":
        return image.tile[0].codec_name == "ppm" and image.tile[0].args == ("RGB", 0xFFFF)
    return image.format == "PNG" and ";16" in str(image.tile[0].args)


def _decode_deep_colour(image: ImageFile, file: BinaryIO, name: str) -> _Samples:
    """Pillow keeps only the high byte of 16-bit colour, which is 2 bits of a 10-bit frame."""
    if image.format == "TIFF" and image.getexif().get(Tag.PlanarConfiguration) == 2:
        raise BeltgradeError(
            f"{name} stores 16-bit colour as separate planes; save it interleaved, or as PNG"
        )
    if image.format == "PPM":
        image.tile = [tile._replace(codec_name="raw", args="RGB;16B") for tile in image.tile]
    bits, tiles = _stated_bits(image), image.tile
    if _is_deep_grey_with_alpha(image):
        image.tile = [tile._replace(args="RGBA") for tile in tiles]
        pairs = _upright(image).view(">u2")
        return _Samples(pairs[..., 0], pairs[..., 1], bits)
    # Told that the bytes are in the other order, it keeps the low one instead.
    again = Image.open(file, formats=_FORMATS)
    again.tile = [tile._replace(args=_other_byte_order(tile.args)) for tile in tiles]
    values = _upright(image).astype(np.uint16) << 8 | _upright(again)
    return _Samples(values[..., :3], values[..., 3] if image.mode == "RGBA" else None, bits)


def _other_byte_order(arguments: tuple[object, ...] | str | None) -> tuple[object, ...]:
    layout, *rest = arguments if isinstance(arguments, tuple) else (arguments,)
    bands, order = str(layout).split(";16")
    return (f"{bands};16{'L' if order == 'B' else 'B'}", *rest)


def _stated_bits(image: ImageFile) -> int | None:
    """The depth that a file with more than 8 bits declares. Call this before it is decoded."""
    if image.format == "PPM":
        # Pillow stretches any declared maximum but 65535, which it reads raw, to the full range.
        return None if image.tile[0].codec_name == "raw" else 16
    if image.format == "TIFF":
        tags = image.getexif()
        largest = int(np.max(tags.get(Tag.MaxSampleValue, 0)))
        if largest in (0x3FF, 0xFFF, 0x3FFF):
            return largest.bit_length()
        if np.max(tags.get(Tag.BitsPerSample, 16)) == 12:
            return 12
    return None


def _bits_needed(values: Integers) -> int:
    # Only depths that cameras commonly have: each extra one is another step for frames to straddle.
    largest = int(values.max())
    return next(bits for bits in (10, 12, 16) if largest < 1 << bits)


@lru_cache(maxsize=64)
def _usual_bits(folder: Path, changed_ns: int, suffix: str) -> dict[tuple[int, ...], int]:
    """For each image shape, the depth that most of a sample of the folder's files agree on.

    `changed_ns` is only there to expire the cached answer.
    """
    paths: list[Path] = []
    with suppress(OSError):
        paths = sorted(p for p in folder.iterdir() if p.suffix == suffix and not is_hidden(p.name))
    votes: dict[tuple[int, ...], Counter[int]] = {}
    for path in paths[:: max(1, len(paths) // _NEIGHBOURS)]:
        with suppress(BeltgradeError):  # a damaged neighbour is reported when its own turn comes
            values, _, stated_bits = _read_samples(path)
            if not stated_bits:
                votes.setdefault(values.shape, Counter())[_bits_needed(values)] += 1
    return {
        shape: bits
        for shape, counts in votes.items()
        for bits, count in counts.items()
        if count >= 3 and 2 * count > counts.total()
    }


def _to_pixels(samples: _Samples, bits: int) -> Pixels:
    values, alpha = samples.values, samples.alpha
    if bits > 8:
        values = np.minimum(values >> (bits - 8), 255)
    if alpha is not None:
        if alpha.itemsize > 1:
            # Opaque is 65535 to some writers and the camera's own maximum to others.
            alpha = alpha >> (max(bits, _bits_needed(alpha)) - 8)
        # What a transparent pixel hides is arbitrary, so it becomes dark, like a belt.
        weight = alpha.astype(np.uint16)
        values = (values * (weight[..., None] if values.ndim == 3 else weight) + 127) // 255
    return np.ascontiguousarray(values, np.uint8)
