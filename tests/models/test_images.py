import io
import struct
import tempfile
import zlib
from pathlib import Path

import cv2
import numpy as np
import pillow_heif
import pytest
import tifffile
from hypothesis import given
from hypothesis import strategies as st
from PIL import Image

from beltgrade.errors import BeltgradeError
from beltgrade.images import decode_image, encode_png, has_colour, of_one_depth, read_image
from beltgrade.io.image_files import find_images

pytestmark = pytest.mark.filterwarnings("ignore:::PIL[.]")

RGB = np.random.default_rng(0).integers(0, 256, (21, 35, 3), np.uint8)
GREY = RGB[..., 0]


def saved(image, form="PNG", **options):
    buffer = io.BytesIO()
    image = image if isinstance(image, Image.Image) else Image.fromarray(image)
    image.save(buffer, form, **options)
    return buffer.getvalue()


def tiff(values, **options):
    buffer = io.BytesIO()
    tifffile.imwrite(buffer, values, **options)
    return buffer.getvalue()


def png(width, height, depth, colour_type, rows):
    def chunk(kind, body):
        return (
            struct.pack(">I", len(body)) + kind + body + struct.pack(">I", zlib.crc32(kind + body))
        )

    header = struct.pack(">IIBBBBB", width, height, depth, colour_type, 0, 0, 0)
    pixels = zlib.compress(b"".join(b"\0" + row.tobytes() for row in rows))
    return (
        b"\x89PNG\r\n\x1a\n" + chunk(b"IHDR", header) + chunk(b"IDAT", pixels) + chunk(b"IEND", b"")
    )


def deepen(pixels, bits):
    return np.round(pixels * ((2**bits - 1) / 255)).astype(np.uint16)


def same(data, expected):
    pixels = decode_image(data, "image")
    assert pixels.flags.c_contiguous and pixels.flags.writeable
    np.testing.assert_array_equal(pixels, expected, strict=True)
    with tempfile.NamedTemporaryFile(buffering=0) as file:
        file.write(data)
        assert has_colour(Path(file.name)) == (expected.ndim == 3)


@pytest.mark.parametrize("form", ["PNG", "TIFF", "BMP", "PPM"])
@pytest.mark.parametrize("pixels", [GREY, RGB], ids=["grey", "colour"])
def test_lossless_formats(form, pixels):
    same(saved(pixels, form), pixels)


def test_webp_and_our_own_png():
    same(saved(RGB, "WEBP", lossless=True), RGB)
    same(encode_png(RGB), RGB)
    same(encode_png(GREY[:, ::2]), GREY[:, ::2])


@pytest.mark.parametrize("form", ["JPEG", "TIFF"])
def test_cmyk(form):
    image = Image.new("RGB", (32, 16), (200, 90, 30)).convert("CMYK")
    assert np.abs(decode_image(saved(image, form), "x") - np.array([200, 90, 30])).max() <= 2


def test_palettes_and_one_bit_images():
    image = Image.fromarray(RGB).quantize(16)
    same(saved(image), np.reshape(image.getpalette(), (-1, 3)).astype(np.uint8)[np.array(image)])
    same(saved(Image.fromarray(GREY).convert("P")), GREY)
    same(saved(GREY > 99), np.uint8(255) * (GREY > 99))


@pytest.mark.parametrize("pixels", [GREY, RGB], ids=["grey", "colour"])
def test_transparent_pixels_are_dark_and_opaque_ones_unchanged(pixels):
    alpha = np.full(GREY.shape, 255, np.uint8)
    alpha[:5], alpha[5:9] = 0, 51
    expected = pixels.copy()
    expected[:5], expected[5:9] = 0, np.round(pixels[5:9] / 5)
    both = np.dstack([pixels, alpha])
    same(saved(both), expected)
    for bits in (12, 16):
        rows = deepen(both, bits).astype(">u2")
        same(png(35, 21, 16, 4 if pixels.ndim == 2 else 6, rows), expected)


@pytest.mark.parametrize("bits", [10, 12, 16])
@pytest.mark.parametrize("pixels", [GREY, RGB], ids=["grey", "colour"])
@pytest.mark.parametrize("writer", [".png", ".tif", ".pnm", "<", ">", "zlib", "big zlib", "tiled"])
def test_sixteen_bit_storage(bits, pixels, writer):
    values = deepen(pixels, bits)
    if writer.startswith("."):
        data = cv2.imencode(writer, values[..., ::-1] if values.ndim == 3 else values)[1].tobytes()
    else:
        data = tiff(
            values,
            byteorder=">" if writer in (">", "big zlib") else "<",
            compression="zlib" if "zlib" in writer else None,
            tile=(16, 16) if writer == "tiled" else None,
        )
    same(data, pixels)


def test_a_stated_depth_beats_the_guess():
    dark = GREY // 8
    values = deepen(dark, 12)
    same(b"P5 35 21 4095\n" + values.astype(">u2").tobytes(), dark)
    same(tiff(values, extratags=[(281, "H", 1, 4095)]), dark)


@pytest.mark.parametrize(("bits", "dimming"), [(12, 8), (16, 20), (16, 100)])
def test_a_dark_frame_is_scaled_like_the_rest_of_its_folder(tmp_path, bits, dimming):
    for number in range(5):
        Image.fromarray(deepen(GREY, bits)).save(tmp_path / f"{number}.png")
    (tmp_path / "damaged.png").write_bytes(b"")
    Image.fromarray(deepen(GREY // dimming, bits)).save(tmp_path / "dark.png")
    np.testing.assert_array_equal(read_image(tmp_path / "dark.png"), GREY // dimming)


def test_a_set_has_one_depth_even_if_a_whole_class_is_dark(tmp_path):
    paths = [tmp_path / name / f"{n}.png" for name in ("dark", "light") for n in range(4)]
    for path in paths:
        path.parent.mkdir(exist_ok=True)
        Image.fromarray(deepen(GREY // 8 if path in paths[:4] else GREY, 12)).save(path)
    dark = [read_image(of_one_depth(paths)[0]), read_image(paths[0], bits=12)]
    np.testing.assert_array_equal(
        [*dark, read_image(of_one_depth(paths[:1], 12)[0])], [GREY // 8] * 3
    )


@pytest.mark.parametrize("order", "<>")
@pytest.mark.parametrize("bits", [8, 12, 16])
def test_a_tiff_in_which_zero_is_white(order, bits):
    values = 255 - GREY if bits == 8 else deepen(255 - GREY, bits)
    same(tiff(values, photometric="miniswhite", byteorder=order), GREY)


@pytest.mark.parametrize("options", [{}, {"progressive": True}, {"restart_marker_rows": 1}])
def test_a_jpeg_without_its_end_marker(options):
    data = saved(RGB, "JPEG", **options)
    same(data[:-2], decode_image(data, "x"))


@pytest.mark.parametrize("form", ["HEIF", "AVIF"])
def test_a_phones_photo_is_turned_upright_once(form):
    upright, exif, file = np.zeros((64, 96, 3), np.uint8), Image.Exif(), io.BytesIO()
    upright[:32, :32], exif[274] = 255, 6
    stored = Image.fromarray(np.rot90(upright))
    if form == "HEIF":
        pillow_heif.from_pillow(stored).save(file, exif=exif.tobytes(), quality=95)
    else:
        stored.save(file, form, exif=exif, quality=95)
    assert np.array_equal(decode_image(file.getvalue(), "x") > 128, upright > 128)


def test_a_picture_is_found_whatever_its_extension(tmp_path):
    wanted = {
        "IMG_1": "JPEG",
        "a.jpg ": "JPEG",
        "b.jpg_large": "JPEG",
        "c.pnm": "PPM",
        "d.dib": "BMP",
    }
    for name, form in (wanted | {"e.jpg.part": "JPEG", "f.NEF": "TIFF"}).items():
        (tmp_path / name).write_bytes(saved(RGB, form))
    (tmp_path / "README").write_text("BMW parts, photographed on Monday")
    assert find_images([tmp_path]) == [tmp_path / name for name in wanted]


def test_a_folder_of_mixed_depths_leaves_each_to_itself(tmp_path):
    for number, bits in enumerate([10, 12, 16] * 3):
        Image.fromarray(deepen(GREY, bits)).save(tmp_path / f"{number}.png")
    for path in find_images([tmp_path]):
        np.testing.assert_array_equal(read_image(path), GREY)


@pytest.mark.parametrize("form", ["PNG", "TIFF", "WEBP", "JPEG"])
@pytest.mark.parametrize(("orientation", "turns"), [(3, 2), (6, 1), (8, 3)])
def test_exif_rotation(form, orientation, turns):
    upright = np.zeros((32, 48, 3), np.uint8)
    upright[:16, :16] = 255
    exif = Image.Exif()
    exif[274] = orientation
    data = saved(np.rot90(upright, turns), form, exif=exif, lossless=True)
    assert np.abs(decode_image(data, "x").astype(int) - upright).max() <= 2


def test_sixteen_bit_colour_is_turned_upright_too():
    same(tiff(deepen(np.rot90(RGB), 12), extratags=[(274, "H", 1, 6)]), RGB)


@pytest.mark.parametrize(
    ("data", "message"),
    [
        (b"", "damaged or is not"),
        (b"<html>404</html>", "damaged or is not"),
        (saved(RGB, "GIF"), "is a GIF file, which is not read"),
        (saved(RGB, "JPEG2000"), "is a JPEG 2000 file, which is not read"),
        (b"\0\0\0\x18ftypmp42", "is a video file, which is not read"),
        (tiff(GREY.astype(np.float64)), "rare variety of its format .* not read"),
        (saved(RGB, "JPEG")[:-12], "is damaged"),
        (saved(RGB, "JPEG", progressive=True)[:-12], "is damaged"),
        (saved(RGB)[:900], "is damaged"),
        (saved(RGB, "JPEG")[:900], "is damaged"),
        (saved(GREY[:15]), "too small at 35x15"),
        (png(9000, 9000, 8, 0, []), "at most 64 megapixels"),
        (png(10_000, 10_000, 8, 0, []), "at most 64 megapixels"),
        (png(10**5, 10**5, 8, 0, []), "at most 64 megapixels"),
        (tiff(deepen(RGB, 12).T, photometric="rgb", planarconfig="separate"), "separate planes"),
        (tiff(GREY.astype(np.float32)), "floating-point"),
        (tiff(GREY.astype(np.int32) << 20), "outside 0-65535"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_bad_images_get_one_line(data, message):
    with pytest.raises(BeltgradeError, match=f"^x.png .*{message}.*$"):
        decode_image(data, "x.png")


@pytest.mark.parametrize("form", ["PNG", "JPEG", "TIFF", "BMP", "PPM", "WEBP"])
@given(place=st.integers(0, 200), value=st.integers(0, 255))
def test_a_damaged_byte_gives_an_image_or_one_line(form, place, value):
    data = bytearray(saved(RGB, form))
    data[place] = value
    try:
        assert decode_image(bytes(data), "x").dtype == np.uint8
    except BeltgradeError as error:
        assert str(error).startswith("x ") and "\n" not in str(error)


def test_searching_skips_what_systems_leave_behind(tmp_path):
    wanted = ["a/B.JPG", "a/deep/grão 米.tif", "c.png"]
    strays = [".DS_Store", "Thumbs.db", "a/._B.JPG", ".trash/d.png", "__MACOSX/c.png", "notes.txt"]
    for name in wanted + strays:
        (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
        (tmp_path / name).touch()
    (tmp_path / "a" / "loop").symlink_to(tmp_path)
    assert find_images([tmp_path, tmp_path / "c.png"]) == [tmp_path / name for name in wanted]


def test_missing_paths_and_empty_folders(tmp_path):
    with pytest.raises(BeltgradeError, match="holds no images"):
        find_images([tmp_path])
    with pytest.raises(BeltgradeError, match="does not exist"):
        find_images([tmp_path / "gone"])
    with pytest.raises(BeltgradeError, match=r"cannot read .*gone: No such file"):
        read_image(tmp_path / "gone")
