"""Decoding an image file to the values that it stores, and saying why if that cannot be done."""

import io
import warnings
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from typing import BinaryIO, NamedTuple

import numpy as np
from PIL import Image, ImageOps, UnidentifiedImageError
from PIL.ExifTags import Base as Tag
from PIL.ImageFile import ImageFile

from beltgrade.arrays import Integers
from beltgrade.errors import BeltgradeError
from beltgrade.io.image_files import FORMAT_NAMES, HEAD_BYTES, is_read, kind_of

MIN_SIDE_PX = 16
MAX_PIXELS = 64_000_000

_PILLOW_NAMES = {"PGM": "PPM", "HEIC": "HEIF"}
_JPEG_END = b"\xff\xd9"
# How Pillow's parsers say that a file is sound, and of a variety that they lack.
_UNSUPPORTED = ("unknown pixel mode", "cannot handle", "unsupported", "unknown raw mode")

# Pillow warns of odd metadata, which does not matter here, and of sizes that we refuse anyway.
warnings.filterwarnings("ignore", module=r"PIL\.")


class Samples(NamedTuple):
    """A decoded image, upright, with its values as the file stores them."""

    values: Integers
    alpha: Integers | None = None
    stated_bits: int | None = 8  # None: 16-bit storage, and the file does not say how much is used
    white_is_zero: bool = False


def decode(file: BinaryIO, name: str) -> Samples:
    with _explaining(name):
        image = _open(file, name)
        _check_size(image, name)
        try:
            return _samples(image, file, name)
        except OSError:
            if image.format in ("JPEG", "MPO") and (whole := _without_end_marker(file, name)):
                return whole
            raise


def is_in_colour(file: BinaryIO, name: str) -> bool:
    with _explaining(name):
        image = _open(file, name)
        return not (_is_grey(image) or _is_deep_grey_with_alpha(image))


def _open(file: BinaryIO, name: str) -> ImageFile:
    """Only the decoder that this file needs is imported, since a board has little memory."""
    kind = kind_of(name, file.read(HEAD_BYTES))
    if kind is None:
        raise BeltgradeError(
            f"{name} is damaged or is not a {FORMAT_NAMES} image; replace or remove it"
        )
    if not is_read(kind):
        raise _not_read(name, f"{'an' if kind[0] in 'iOS' else 'a'} {kind} file")
    plugin = _PILLOW_NAMES.get(kind, kind.upper())
    if kind == "HEIC" and plugin not in Image.OPEN:
        import pillow_heif

        pillow_heif.register_heif_opener(thumbnails=False, depth_images=False, aux_images=False)
    elif kind == "TIFF":
        _allow_big_endian_negatives()
    try:
        return Image.open(file, formats=[plugin])
    except UnidentifiedImageError:
        file.seek(0)
        Image.OPEN[plugin][0](file, "")  # raises the parser's own reason, which `open` hides
        raise


def _allow_big_endian_negatives() -> None:
    """Pillow lists 16-bit TIFFs in which zero is white for one byte order only."""
    from PIL.TiffImagePlugin import MM, OPEN_INFO

    OPEN_INFO.setdefault((MM, 0, (1,), 1, (16,), ()), ("I;16B", "I;16B"))


def _samples(image: ImageFile, file: BinaryIO, name: str) -> Samples:
    if image.mode == "F":
        raise BeltgradeError(
            f"{name} has floating-point pixels, whose range is unknown; save it as 8 or 16 bits"
        )
    if image.mode.startswith("I"):
        bits = _stated_bits(image)
        # Pillow inverts such a TIFF itself only up to 8 bits.
        negative = (
            image.format == "TIFF" and image.getexif().get(Tag.PhotometricInterpretation) == 0
        )
        values = _upright(image)
        if values.min() < 0 or values.max() > 0xFFFF:
            raise BeltgradeError(f"{name} has values outside 0-65535; save it as 8 or 16 bits")
        return Samples(values, None, bits, negative)
    if _is_deep_colour(image):
        return _decode_deep_colour(image, file, name)
    grey = _is_grey(image)
    if not image.has_transparency_data:
        return Samples(_upright(image, "L" if grey else "RGB"))
    values = _upright(image, "RGBA")
    return Samples(values[..., 0] if grey else values[..., :3], values[..., 3])


def _without_end_marker(file: BinaryIO, name: str) -> Samples | None:
    """Given an end marker, a decoder makes up whatever is missing. So two different fillings go
    before it, and only a picture that neither of them changes is whole.
    """
    file.seek(0)
    data = file.read()
    with suppress(OSError):
        ended = [io.BytesIO(data + filling * 64 + _JPEG_END) for filling in (b"\0", b"\xb6")]
        one, other = (_samples(_open(each, name), each, name) for each in ended)
        if np.array_equal(one.values, other.values):
            return one
    return None


@contextmanager
def _explaining(name: str) -> Iterator[None]:
    try:
        yield
    except BeltgradeError:
        raise
    except Image.DecompressionBombError as error:
        raise _too_large(name) from error
    except ModuleNotFoundError as error:
        raise _not_read(name, f"a picture that needs the package {error.name}") from error
    except Exception as error:  # Pillow's parsers raise many kinds of error on a damaged file
        cause = " ".join(str(error).split()) or type(error).__name__
        if cause.lower().startswith(_UNSUPPORTED):
            raise _not_read(name, f"a rare variety of its format ({cause})") from error
        raise BeltgradeError(f"{name} is damaged ({cause}); replace or remove it") from error


def _not_read(name: str, kind: str) -> BeltgradeError:
    return BeltgradeError(f"{name} is {kind}, which is not read; save its picture as PNG or JPEG")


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


def _decode_deep_colour(image: ImageFile, file: BinaryIO, name: str) -> Samples:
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
        return Samples(pairs[..., 0], pairs[..., 1], bits)
    # Told that the bytes are in the other order, it keeps the low one instead.
    file.seek(0)
    again = _open(file, name)
    again.tile = [tile._replace(args=_other_byte_order(tile.args)) for tile in tiles]
    values = _upright(image).astype(np.uint16) << 8 | _upright(again)
    return Samples(values[..., :3], values[..., 3] if image.mode == "RGBA" else None, bits)


def _other_byte_order(arguments: tuple[object, ...] | str | None) -> tuple[object, ...]:
    layout, *rest = arguments if isinstance(arguments, tuple) else (arguments,)
    bands, order = str(layout).split(";16")
    return (f"{bands};16{'L' if order == 'B' else 'B'}", *rest)


def _stated_bits(image: ImageFile) -> int | None:
    """The depth that a file with more than 8 bits declares. Call this before it is decoded."""
    if image.format == "HEIF":
        return 16  # its decoder stretches the values
    if image.format == "PPM":
        # Pillow stretches any declared maximum but 65535, which it reads raw, to the full range.
        return None if image.tile[0].codec_name == "raw" else 16
    if image.format == "TIFF":
        tags = image.getexif()
        largest = int(np.max(tags.get(Tag.MaxSampleValue, 0)))
        if 0xFF < largest < 0xFFFF and not largest & (largest + 1):
            return largest.bit_length()
        if np.max(tags.get(Tag.BitsPerSample, 16)) == 12:
            return 12
    return None
