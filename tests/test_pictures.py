import io
import struct
import zlib

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from PIL import Image

from cwatr import PictureError
from cwatr.runtime.pictures.folders import expand
from cwatr.runtime.pictures.reading import read_frame, read_upright

COLOURS = np.array([[[250, 10, 10], [10, 250, 10]], [[10, 10, 250], [250, 250, 10]]], np.uint8)
QUARTERS = Image.fromarray(COLOURS).resize((96, 64), Image.Resampling.NEAREST)
# How a camera stores the upright picture for each EXIF orientation.
STORED = {
    1: lambda a: a,
    2: np.fliplr,
    3: lambda a: np.rot90(a, 2),
    4: np.flipud,
    5: lambda a: a.swapaxes(0, 1),
    6: np.rot90,
    7: lambda a: np.rot90(a, 2).swapaxes(0, 1),
    8: lambda a: np.rot90(a, -1),
}


def encoded(image, format_, **options):
    file = io.BytesIO()
    image.save(file, format_, **options)
    return file.getvalue()


def assert_quarters(picture, size=QUARTERS.size):
    frame = read_frame(picture, 8)
    assert frame.size == size
    np.testing.assert_allclose(frame.pixels[1::5, 1::5], COLOURS, atol=25)


@pytest.mark.parametrize("format_", ["JPEG", "PNG", "WEBP", "TIFF", "HEIF", "AVIF"])
@pytest.mark.parametrize("orientation", STORED)
def test_exif_orientation_is_applied_once(format_, orientation):
    exif = Image.Exif()
    exif[0x0112] = orientation
    stored = Image.fromarray(STORED[orientation](np.asarray(QUARTERS)))
    data = encoded(stored, format_, exif=exif.tobytes())
    assert_quarters(data)
    assert_quarters(Image.open(io.BytesIO(data)))


@pytest.mark.parametrize(
    ("mode", "format_"),
    [
        ("CMYK", "JPEG"),
        ("CMYK", "TIFF"),
        ("P", "PNG"),
        ("P", "GIF"),
        ("RGBA", "PNG"),
        ("RGB", "BMP"),
    ],
)
def test_colour_modes(mode, format_):
    assert_quarters(encoded(QUARTERS.convert(mode), format_))


def test_reduced_jpeg_keeps_its_full_size():
    assert_quarters(encoded(QUARTERS.resize((4001, 3001), 0), "JPEG"), size=(4001, 3001))


@pytest.mark.parametrize("bits", [10, 12, 16])
@pytest.mark.parametrize("format_", ["PNG", "TIFF"])
def test_deep_grey_is_neither_clipped_nor_black(bits, format_):
    ramp = np.tile(np.linspace(0, 1, 64), (4, 1))
    deep = Image.fromarray(np.rint(ramp * (2**bits - 1)).astype(np.uint16))
    pixels = np.asarray(read_upright(encoded(deep, format_))[0])
    np.testing.assert_allclose(pixels[..., 1], ramp * 255, atol=1)


@pytest.mark.parametrize("mode", ["RGBA", "LA"])
def test_transparent_pixels_are_white(mode):
    assert (read_frame(encoded(Image.new(mode, (9, 9)), "PNG"), 4).pixels == 255).all()


def test_animation_gives_its_first_frame():
    later = [Image.new("RGB", QUARTERS.size)]
    assert_quarters(encoded(QUARTERS, "GIF", save_all=True, append_images=later))


def test_callers_image_and_pillows_limit_are_left_alone():
    limit = Image.MAX_IMAGE_PIXELS
    image = Image.open(io.BytesIO(encoded(QUARTERS.resize((2000, 2000)), "JPEG")))
    read_frame(image, 8)
    assert (image.size, limit) == ((2000, 2000), Image.MAX_IMAGE_PIXELS)


def png_header(width, height):
    header = b"IHDR" + struct.pack(">IIBBBBB", width, height, 8, 2, 0, 0, 0)
    chunk = struct.pack(">I", 13) + header + struct.pack(">I", zlib.crc32(header))
    return b"\x89PNG\r\n\x1a\n" + chunk + b"\0\0\0\0IDAT"


@pytest.mark.filterwarnings("error")
@pytest.mark.parametrize("side", [15_812, 30_000, 100_000])
def test_too_many_pixels_are_refused_from_the_header(side):
    with pytest.raises(PictureError, match="250 megapixels"):
        read_frame(png_header(side, side), 8)


@pytest.mark.filterwarnings("error")
def test_a_200_megapixel_photo_is_read():
    size = (16_320, 12_240)
    assert read_frame(encoded(Image.new("L", size, 128), "JPEG"), 8).size == size


@pytest.mark.parametrize(
    ("content", "cause"),
    [
        (b"", "not a picture"),
        (b"<html>404</html>", "not a picture"),
        (encoded(Image.effect_noise((99, 99), 50), "JPEG")[:2000], "truncated"),
        (encoded(Image.effect_noise((99, 99), 50), "PNG")[:2000], "truncated"),
        (None, "no such file"),
    ],
    ids=["empty", "html", "jpeg", "png", "missing"],
)
def test_bad_file_is_named_with_its_cause(tmp_path, content, cause):
    if content is not None:
        (tmp_path / "bad.jpg").write_bytes(content)
    with pytest.raises(PictureError, match=rf"bad\.jpg: .*{cause}"):
        read_frame(tmp_path / "bad.jpg", 8)


@pytest.mark.parametrize(
    ("value", "cause"),
    [
        (np.zeros((9, 9, 3), np.float32), "uint8"),
        (np.zeros((3, 9, 9), np.uint8), "channels last"),
        (np.zeros((0, 9, 3), np.uint8), "no pixels"),
        (7, "expected a path"),
    ],
)
def test_wrong_value_is_refused(value, cause):
    with pytest.raises(PictureError, match=cause):
        read_frame(value, 8)


@pytest.mark.filterwarnings("ignore")
@given(st.sampled_from(["JPEG", "PNG", "WEBP", "GIF"]), st.data())
def test_damage_gives_a_frame_or_a_picture_error(format_, data):
    content = bytearray(encoded(QUARTERS, format_))
    content[data.draw(st.integers(0, len(content) - 1))] = data.draw(st.integers(0, 255))
    try:
        outcome = read_frame(content, 8).pixels.shape
    except PictureError as error:
        outcome = error.source
    assert outcome in ((8, 8, 3), "<bytearray>")


def test_folder_listing(tmp_path):
    for name in ("b.JPG", "a.HeIc", "notes.txt", "._b.JPG", "sub/c.png", "empty/.keep"):
        (tmp_path / name).parent.mkdir(exist_ok=True)
        (tmp_path / name).touch()
    (tmp_path / "sub" / "loop").symlink_to(tmp_path)
    assert list(expand([tmp_path])) == [str(tmp_path / n) for n in ("a.HeIc", "b.JPG", "sub/c.png")]
    (error,) = expand([tmp_path / "empty"])
    assert "no pictures" in error.cause
