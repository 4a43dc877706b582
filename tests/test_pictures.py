import io
import os
import struct
import zlib
from unittest.mock import patch

import imagecodecs
import numpy as np
import pillow_heif
import pytest
import tifffile
from hypothesis import given, settings
from hypothesis import strategies as st
from PIL import Image, ImageCms, ImageDraw, ImageFont, PngImagePlugin

from cwatr import PictureError
from cwatr.runtime.pictures import reduced
from cwatr.runtime.pictures.blank import why_blank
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
    assert_quarters(read_upright(data)[0])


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


def test_a_progressive_jpeg_cut_between_scans_is_refused(cup):
    data = encoded(Image.fromarray(cup), "JPEG", progressive=True)
    assert read_upright(data[:-2], 8)[0].tobytes() == read_upright(data, 8)[0].tobytes()
    with pytest.raises(PictureError, match="truncated"):
        read_upright(data[: data.rindex(b"\xff\xda")], 8)


@settings(max_examples=60)
@given(
    st.tuples(st.integers(64, 500), st.integers(64, 900)),
    st.sampled_from(["RGB", "L", "CMYK"]),
    st.integers(0, 2),
    st.sampled_from(["restart_marker_rows", "restart_marker_blocks", "progressive"]),
    st.integers(1, 5),
    st.sampled_from([8, 30]),
)
def test_a_jpeg_decoded_in_bands_or_without_fine_scans_has_the_same_pixels(
    cup, size, mode, subsampling, layout, value, at_least
):
    exif = Image.Exif()
    exif[0x0112] = 6
    picture = Image.fromarray(cup).resize(size).convert(mode)
    data = encoded(picture, "JPEG", exif=exif, subsampling=subsampling, **{layout: value})
    plain = read_upright(data, at_least)
    with patch.multiple(reduced, _LEAST_PIXELS=0, usable_cores=lambda: 3):
        quick = read_upright(data, at_least)
        with pytest.raises(PictureError, match="truncated"):
            read_upright(data[: len(data) * 9 // 10], at_least)
    assert (quick[0].tobytes(), quick[1]) == (plain[0].tobytes(), size[::-1])


def test_large_jpegs_take_the_quick_ways(cup, monkeypatch):
    parts, decoded = [], reduced._decoded
    monkeypatch.setattr(reduced, "_decoded", lambda *x: parts.append(len(x[0])) or decoded(*x))
    monkeypatch.setattr(reduced, "usable_cores", lambda: 2)
    picture = Image.fromarray(cup).resize((2000, 1600))
    read_frame(data := encoded(picture, "JPEG", restart_marker_rows=1), 100)
    assert (len(parts), max(parts) < 0.6 * len(data)) == (2, True)
    read_frame(data := encoded(picture, "JPEG", quality=95, progressive=True), 100)
    assert parts[2] < 0.8 * len(data)


@pytest.mark.parametrize("orientation", [1, 6])
def test_a_reduced_heic_is_upright_and_keeps_its_full_size(cup, orientation):
    exif = Image.Exif()
    exif[0x0112] = orientation
    data = encoded(Image.fromarray(cup[:117, :157]), "HEIF", exif=exif.tobytes())
    (small, size), (whole, full_size) = read_upright(data, 30), read_upright(data)
    assert size == full_size == ((157, 117) if orientation == 1 else (117, 157))
    np.testing.assert_allclose(np.asarray(small), np.asarray(whole.reduce(3)), atol=1)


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


def png_chunk(name, content):
    return (
        struct.pack(">I", len(content))
        + name
        + content
        + struct.pack(">I", zlib.crc32(name + content))
    )


def with_chunk(png, chunk):
    return png[:33] + chunk + png[33:]


def png_header(width, height):
    chunk = png_chunk(b"IHDR", struct.pack(">IIBBBBB", width, height, 8, 2, 0, 0, 0))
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
        (encoded(Image.effect_noise((99, 99), 50), "WEBP")[:2000], "truncated"),
        (None, "no such file"),
    ],
    ids=["empty", "html", "jpeg", "png", "webp", "missing"],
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


def test_pipes_and_devices_never_hang(tmp_path):
    os.mkfifo(fifo := tmp_path / "pipe.jpg")
    (tmp_path / "zero.png").symlink_to("/dev/zero")
    assert ["not a picture file" in error.cause for error in expand([tmp_path])] == [True, True]
    for path, cause in ((fifo, "nothing was written"), ("/dev/zero", "device")):
        with pytest.raises(PictureError, match=cause):
            read_frame(path, 8)
    reader, writer = os.pipe()  # what a shell makes of <(...)
    os.write(writer, encoded(QUARTERS, "PNG"))
    os.close(writer)
    assert_quarters(f"/dev/fd/{reader}")
    os.close(reader)


@pytest.fixture(scope="module")
def cup(photos):
    return np.asarray(Image.open(photos["coffee"]).resize((160, 120)))


def pixels_of(picture):
    return np.asarray(read_upright(picture)[0])


def error_of(picture, expected):
    return np.abs(pixels_of(picture) - expected.astype(float)).mean()


def tiff(values, photometric="rgb", **options):
    tifffile.imwrite(file := io.BytesIO(), values, photometric=photometric, **options)
    return file.getvalue()


def with_alpha(values):
    return np.dstack([values, np.full_like(values[..., 0], 65535)])


DEEP = {
    "tiff": tiff,
    "big-endian": lambda x: tiff(x, byteorder=">", compression="lzw", predictor=True),
    "tiled": lambda x: tiff(x, bigtiff=True, tile=(32, 32), compression="zlib"),
    "planar": lambda x: tiff(np.moveaxis(x, 2, 0), planarconfig="separate"),
    "turned": lambda x: tiff(np.rot90(x), extratags=[(274, "H", 1, 6)]),
    "tiff with alpha": lambda x: tiff(with_alpha(x), extrasamples=["assocalpha"]),
    "float": lambda x: tiff((x / x.max()).astype(np.float32)),
    "png": imagecodecs.png_encode,
    "png with alpha": lambda x: imagecodecs.png_encode(with_alpha(x)),
    "ppm": lambda x: b"P6 160 120 65535\n" + x.astype(">u2").tobytes(),
    "jpeg 2000": lambda x: imagecodecs.jpeg2k_encode(x, reversible=True),
}


@pytest.mark.parametrize("bits", [10, 12, 16])
@pytest.mark.parametrize("layout", DEEP)
def test_deep_colour_keeps_every_level(cup, layout, bits):
    shifted = cup.astype(np.uint16) << bits - 8
    scaled = np.rint(cup / 255 * (2**bits - 1)).astype(np.uint16)
    for values in (shifted, scaled):
        np.testing.assert_array_equal(pixels_of(DEEP[layout](values)), cup)


@pytest.mark.parametrize("layout", ["tiff", "png"])
def test_a_deep_file_that_the_caller_opened(cup, layout, tmp_path):
    (tmp_path / "deep").write_bytes(DEEP[layout](cup.astype(np.uint16) << 2))
    with Image.open(tmp_path / "deep") as image:
        assert error_of(image, cup) == 0


@pytest.mark.parametrize("layout", ["tiff", "tiled", "png", "ppm"])
def test_a_cut_deep_file_is_an_error(cup, layout):
    data = DEEP[layout](cup.astype(np.uint16) << 4)
    with pytest.raises(PictureError, match="truncated"):
        read_frame(data[: len(data) // 2], 8)


@given(st.sampled_from([10, 12, 14]), st.integers(0, 2**32))
def test_hot_pixels_and_missing_data_do_not_darken_the_rest(cup, bits, seed):
    random, grey = np.random.default_rng(seed), cup[..., 1]
    values = grey.astype(np.uint16) << bits - 8
    values.flat[random.integers(values.size, size=random.integers(1, 60))] = 60_000
    values[:, : random.integers(40)] = 65535
    sound = values < 60_000
    read = pixels_of(encoded(Image.fromarray(values), "PNG"))[..., 0]
    np.testing.assert_array_equal(read, np.where(sound, grey, 255))


@pytest.mark.parametrize(
    "store",
    [
        lambda x: tiff((29_000 + 5 * x).astype(np.uint16), "minisblack"),
        lambda x: tiff((290 + x / 20).astype(np.float32), "minisblack"),
        lambda x: tiff((x / 150).astype(np.float64), "minisblack"),
        lambda x: tiff((9 * x - 1000).astype(np.int16), "minisblack"),
        lambda x: tiff((65535 - 257 * x).astype(np.uint16), "miniswhite"),
    ],
    ids=["thermal", "kelvin", "above one", "signed", "white is zero"],
)
def test_measurements_fill_the_grey_levels(cup, store):
    read = pixels_of(store(cup[..., 1].astype(float)))[..., 0]
    assert len(np.unique(read)) > 200
    assert np.corrcoef(read.flat, cup[..., 1].flat)[0, 1] > 0.999


TO_REC2020 = [[0.6274, 0.3293, 0.0433], [0.0691, 0.9195, 0.0114], [0.0164, 0.088, 0.8956]]
TO_P3 = [[0.8225, 0.1775, 0], [0.0332, 0.9668, 0], [0.0171, 0.0724, 0.9105]]


def light_of(pixels, matrix):
    level = pixels / 255
    light = np.where(level <= 0.04045, level / 12.92, ((level + 0.055) / 1.055) ** 2.4)
    return light @ np.transpose(matrix)


def pq(light):
    power = (light * 203 / 10_000) ** 0.1593017578125
    return ((0.8359375 + 18.8515625 * power) / (1 + 18.6875 * power)) ** 78.84375


def hlg(light):
    shown = light * 0.203
    scene = shown * (shown @ [0.2627, 0.678, 0.0593] + 1e-9)[..., None] ** (-1 / 6)
    upper = 0.17883277 * np.log(np.maximum(12 * scene, 1) - 0.28466892) + 0.55991073
    return np.where(scene <= 1 / 12, np.sqrt(3 * scene), upper)


def hdr_file(format_, signal, transfer):
    values = np.rint(signal * 65535).astype("<u2")
    if format_ == "PNG":
        chunk = png_chunk(b"cICP", bytes([9, transfer, 0, 1]))
        return with_chunk(imagecodecs.png_encode(values), chunk)
    if format_ == "AVIF":
        data = imagecodecs.avif_encode(values >> 6, 95, speed=10, bitspersample=10)
        start = data.index(b"colrnclx") + 8
        return data[:start] + struct.pack(">HH", 9, transfer) + data[start + 4 :]
    codes = {"color_primaries": 9, "transfer_characteristics": transfer, "matrix_coefficients": 9}
    heif = pillow_heif.from_bytes("RGB;16", values.shape[1::-1], values.tobytes())
    heif.save(file := io.BytesIO(), quality=-1, chroma=444, **codes)
    return file.getvalue()


@pytest.mark.parametrize("format_", ["HEIF", "AVIF", "PNG"])
@pytest.mark.parametrize(("curve", "transfer"), [(pq, 16), (hlg, 18)])
def test_hdr_has_the_colours_of_the_ordinary_photograph(cup, format_, curve, transfer):
    file = hdr_file(format_, curve(light_of(cup, TO_REC2020)), transfer)
    assert error_of(file, cup) < 3
    with Image.open(io.BytesIO(file)) as image:
        assert error_of(image, cup) < 3
        image.load()  # it is still the caller's to use


def test_a_phones_compressed_hdr_is_upright_and_has_no_cast(cup):
    values = np.rint(pq(light_of(np.rot90(cup), TO_REC2020)) * 65535).astype("<u2")
    exif, file = Image.Exif(), io.BytesIO()
    exif[0x0112] = 6
    codes = {"color_primaries": 9, "transfer_characteristics": 16, "matrix_coefficients": 9}
    heif = pillow_heif.from_bytes("RGB;16", values.shape[1::-1], values.tobytes())
    heif.save(file, quality=80, exif=exif.tobytes(), **codes)
    assert error_of(file.getvalue(), cup) < 5
    np.testing.assert_allclose(pixels_of(file.getvalue()).mean((0, 1)), cup.mean((0, 1)), atol=1)


def test_hdr_highlights_keep_their_detail():
    ramp = np.tile(np.linspace(0, 4, 200)[:, None], (4, 1, 3))  # to four times paper white
    read = pixels_of(hdr_file("PNG", pq(ramp), 16))[0, :, 1]
    assert read[50] + 5 < read[100] < read[150] < read[199] == 255


def test_icc_profiles_are_applied_once(cup):
    p3 = [0.68, 0.32, 1, 0.265, 0.69, 1, 0.15, 0.06, 1]
    profile = imagecodecs.cms_profile("rgb", whitepoint=[0.3127, 0.329, 1], primaries=p3, gamma=1.8)
    stored = Image.fromarray(np.rint(255 * light_of(cup, TO_P3) ** (1 / 1.8)).astype(np.uint8))
    assert error_of(stored, cup) > 10
    files = [
        encoded(stored.convert(mode), format_, icc_profile=profile, lossless=True)
        for mode, format_ in (("RGB", "PNG"), ("RGBA", "PNG"), ("RGB", "TIFF"), ("RGB", "WEBP"))
    ]
    deep = tiff(np.asarray(stored) * np.uint16(257), iccprofile=profile)
    for picture in (*files, deep, Image.open(io.BytesIO(files[0])), read_upright(files[0])[0]):
        assert error_of(picture, cup) < 1
    shrunk = read_frame(files[1], 16)
    assert shrunk.size == stored.size
    np.testing.assert_allclose(shrunk.pixels, read_frame(cup, 16).pixels, atol=12)


def test_srgb_damaged_and_unfitting_profiles_change_nothing(cup):
    srgb = ImageCms.ImageCmsProfile(ImageCms.createProfile("sRGB")).tobytes()
    for profile in (srgb, srgb[:200], b"junk", imagecodecs.cms_profile("gray", gamma=1.0)):
        assert error_of(encoded(Image.fromarray(cup), "PNG", icc_profile=profile), cup) == 0


def test_broken_or_long_metadata_leaves_the_picture_readable():
    history = PngImagePlugin.PngInfo()
    history.add_itxt("XML:com.adobe.xmp", "<li/>" * 500_000, zip=True)
    exif, maker = Image.Exif(), Image.Exif()
    exif[0x0112], maker[0x010F] = 3, "maker"
    png, jpeg = encoded(QUARTERS, "PNG"), encoded(QUARTERS, "JPEG")
    for data in (
        *(encoded(QUARTERS, x, exif=b"Exif\0\0" + bytes(20)) for x in ("PNG", "JPEG", "WEBP")),
        encoded(QUARTERS.rotate(180), "PNG", pnginfo=history, exif=exif),
        with_chunk(png, png_chunk(b"tEXt", b"a\0b")[:-4] + bytes(4)),
        with_chunk(png, png_chunk(b"iCCP", b"a\0\7")),
        png[:-12],
        encoded(QUARTERS, "WEBP", xmp=b"x" * 500)[:-100],
        encoded(QUARTERS, "AVIF", exif=maker).replace(b"MM\0*", bytes(4)),
        jpeg[:2] + b"\xff\xe0\0\7JFIF\0" + jpeg[2:],
        jpeg + bytes(500),
    ):
        assert_quarters(data)


JPEG_LAYOUTS = [{}, {"progressive": True}, {"restart_marker_blocks": 1}, {"optimize": True}]


@pytest.mark.parametrize("options", JPEG_LAYOUTS, ids=str)
def test_a_jpeg_needs_no_end_marker(cup, options):
    framed = np.pad(cup, ((0, 40), (0, 0), (0, 0)), constant_values=128)  # the grey of a lost scan
    for pixels in (cup, framed):
        data = encoded(Image.fromarray(pixels), "JPEG", **options)
        for whole in (data, data[:-1], data[:-2]):
            assert error_of(whole, np.asarray(Image.open(io.BytesIO(data)))) == 0


@pytest.mark.parametrize("options", [{}, {"restart_marker_blocks": 1}], ids=str)
@given(st.floats(0.2, 0.9), st.sampled_from([b"", b"\xff\xd9", bytes(9000)]))
def test_a_jpeg_that_lacks_scan_lines_is_an_error(cup, options, share, ending):
    data = encoded(Image.fromarray(cup), "JPEG", **options)
    with pytest.raises(PictureError, match="truncated"):
        read_frame(data[: int(share * len(data))] + ending, 8)


def as_tiff(pixels, **options):
    tifffile.imwrite(file := io.BytesIO(), pixels, photometric="rgb", **options)
    return file.getvalue()


PLAIN = {
    **{x: lambda a, x=x: encoded(Image.fromarray(a), x) for x in ("BMP", "PPM", "TIFF")},
    "deep TIFF": lambda a: as_tiff(a.astype("u2") * 257),
    "planar TIFF": lambda a: as_tiff(np.moveaxis(a, 2, 0), planarconfig="separate"),
}
COMPRESSED = {
    **{x: lambda a, x=x: encoded(Image.fromarray(a), x) for x in ("WEBP", "PNG")},
    "GIF": lambda a: encoded(Image.fromarray(a).convert("L"), "GIF"),
    "AVIF": lambda a: encoded(Image.fromarray(a), "AVIF", speed=10),
    "HEIF": lambda a: encoded(Image.fromarray(a), "HEIF", enc_params={"preset": "ultrafast"}),
    "JPEG2000": lambda a: encoded(Image.fromarray(a), "JPEG2000", quality_layers=[10]),
    "lossless WebP": lambda a: encoded(Image.fromarray(a), "WEBP", lossless=True, method=0),
    "PackBits": lambda a: as_tiff(a, compression="packbits"),
}


@pytest.mark.parametrize("layout", [*PLAIN, *COMPRESSED])
def test_a_file_that_was_cut_and_filled_with_zeros_is_an_error(photos, layout):
    write = (PLAIN | COMPRESSED)[layout]
    cat = np.asarray(Image.open(photos["cat"]).resize((240, 160)))
    data = write(cat)
    for share in (0.23, 0.5, 0.64, 0.87):  # none is just before the end of a row
        with pytest.raises(PictureError, match="truncated"):
            read_frame(data[: int(share * len(data))].ljust(len(data), b"\0"), 8)
    assert read_frame(data + bytes(3000), 8).size == (240, 160)
    boxed = Image.fromarray(np.pad(cat, ((40, 40), (0, 0), (0, 0))))
    for whole in (boxed, boxed.rotate(1), boxed.rotate(-1)):
        assert read_frame(write(np.asarray(whole)), 8).size == (240, 240)


def test_zeros_in_metadata_and_in_a_plain_webp_are_no_damage(cup):
    exif = Image.Exif()
    exif[0x927C] = bytes(500)  # a maker's note
    wide = Image.new("RGB", (1000, 1000))
    wide.paste(Image.fromarray(cup))
    for data in (
        *(encoded(QUARTERS, x, exif=exif) for x in ("WEBP", "HEIF")),
        encoded(wide, "WEBP", quality=75),
    ):
        assert data.endswith(bytes(64))
        assert read_frame(data, 8).pixels[0, 0].any()


@pytest.mark.parametrize("mode", ["RGBA", "LA", "P"])
@pytest.mark.parametrize("ink", ["white", "black"])
def test_a_shape_on_transparency_stands_out(mode, ink):
    art = Image.new("RGBA", (90, 90))
    art.paste(ink, (20, 20, 70, 70))
    pixels = pixels_of(encoded(art.convert(mode), "PNG"))
    assert (pixels[0, 0, 0], pixels[40, 40, 0]) == ((128, 255) if ink == "white" else (255, 0))


def test_an_unused_alpha_channel_hides_nothing(cup):
    assert error_of(np.dstack([cup, 0 * cup[..., 0]]), cup) == 0


def reason_of(picture):
    frame = read_frame(picture, 196)
    return why_blank(frame.pixels, frame.size)


@pytest.mark.parametrize("name", ["gravel", "grass", "brick"])
def test_ground_and_walls_are_no_noise(photos, name):
    image = Image.open(photos["cat"].with_name(f"{name}.png"))
    views = image, image.resize((200, 150)), np.tile(image, (3, 4)), image.point(lambda x: x // 4)
    assert [*map(reason_of, views)] == [None] * 4


@pytest.mark.parametrize("size", [(800, 600), (1920, 1080), (2480, 3508)])
def test_print_diagrams_and_patterns_are_not_blank(size):
    page, diagram = Image.new("L", size, "white"), Image.new("L", size, "white")
    random, font = np.random.default_rng(0), ImageFont.load_default(size[1] // 60)
    for top in range(0, size[1], size[1] // 45):
        line = "".join(random.choice(list("etaoinshr  "), 260))
        ImageDraw.Draw(page).text((0, top), line, "black", font)
    ImageDraw.Draw(diagram).rectangle((200, 200, 500, 400), outline="darkgrey")
    checks = np.indices((784, 784)) // 14
    assert [*map(reason_of, (page, diagram, np.uint8(checks.sum(0) % 2 * 255)))] == [None] * 3


def test_a_lens_cap_with_hot_pixels_is_black():
    random = np.random.default_rng(0)
    frame = random.integers(4, 8, (480, 640), np.uint8)
    frame.flat[random.integers(frame.size, size=30)] = 255
    assert reason_of(frame) == "black"
