"""One photograph in every camera encoding."""

import array

import numpy as np
import pytest
from PIL import Image

from cwatr import PictureError
from cwatr.robotics import ENCODINGS, decode_frame
from cwatr.robotics.frames import read_raw
from cwatr.runtime.pictures.reading import read_frame

BT601 = (
    np.array([[65.481, 128.553, 24.966], [-37.797, -74.203, 112], [112, -93.786, -18.214]]) / 255
)


@pytest.fixture(scope="module")
def rgb(photos):
    return np.asarray(Image.open(photos["coffee"]).convert("RGB"))


def encode(rgb, encoding):
    """The frame as an array, and the mean error in grey levels that its encoding explains."""
    name = {
        "yuv422": "uyvy",
        "yuv422_yuy2": "yuyv",
        "yuy2": "yuyv",
        "8uc1": "mono8",
        "16uc1": "mono16",
    }.get(encoding, encoding)
    height, width, _ = rgb.shape
    if name.startswith(("nv", "yuyv", "uyvy")):
        yuv = rgb @ BT601.T + [16, 128, 128]
        down, across = {"nv12": (2, 2), "nv21": (2, 2), "nv24": (1, 1)}.get(name, (1, 2))
        chroma = yuv[..., 1:].reshape(height // down, down, -1, across, 2).mean((1, 3))
        planes = [yuv[..., 0], (chroma[..., ::-1] if name == "nv21" else chroma).reshape(-1, width)]
        joined = (
            np.vstack(planes)
            if name[0] == "n"
            else np.dstack(planes[:: 1 if name[0] == "y" else -1])
        )
        return joined.round().astype(np.uint8), 2.2
    kind, loss = name.rstrip("168"), 0
    if kind.startswith("bayer"):
        sites = np.tile(
            np.reshape([*map("rgb".index, kind[-4:])], (2, 2)), (height // 2, width // 2)
        )
        values, loss = np.take_along_axis(rgb, sites[..., None], 2)[..., 0], 4
    else:
        values = (
            rgb[..., 1]
            if kind == "mono"
            else np.dstack([rgb, rgb[..., 0] * 0])[..., [*map("rgba".index, kind)]]
        )
    return values.astype(np.uint16) * 257 if name.endswith("16") else values, loss


@pytest.mark.parametrize("encoding", ENCODINGS)
def test_each_encoding_gives_the_photograph(rgb, encoding):
    frame, loss = encode(rgb, encoding)
    expected = rgb[..., [1, 1, 1]] if "mono" in encoding or "uc1" in encoding else rgb
    pixels = np.asarray(decode_frame(frame, encoding))
    assert np.abs(pixels - expected.astype(float)).mean() <= loss

    np.testing.assert_equal(np.asarray(decode_frame(np.asfortranarray(frame), encoding)), pixels)
    rows = np.ascontiguousarray(frame.byteswap()).reshape(len(frame), -1).view(np.uint8)
    parts = [rows[:400], rows[400:].reshape(400, -1)] if encoding == "nv24" else [rows]
    padded = b"".join(
        np.pad(x, ((0, 0), (0, 7 * (1 + i))), constant_values=255).tobytes()
        for i, x in enumerate(parts)
    )
    layout = {"step": rows.shape[1] + 7, "big_endian": True}
    message = decode_frame(array.array("B", padded), encoding.upper(), 600, 400, **layout)
    np.testing.assert_equal(np.asarray(message), pixels)


@pytest.mark.parametrize("encoding", ["yuyv", "nv21", "nv24", "bayer_rggb8", "bayer_gbrg16"])
def test_a_large_frame_is_halved_and_keeps_its_size_and_look(rgb, encoding):
    frame, _ = encode(rgb, encoding)
    assert decode_frame(frame, encoding, at_least=200).size == (300, 200)
    quick, exact = read_raw(frame, 98, encoding=encoding), read_frame(rgb, 98)
    assert quick.size == exact.size
    assert np.abs(quick.pixels - exact.pixels.astype(float)).mean() < 1.5


@pytest.mark.parametrize("bits", [10, 12, 14])
def test_fewer_bits_in_16_are_not_black(rgb, bits):
    deep = (rgb / 255 * (2**bits - 1)).round().astype(np.uint16)
    np.testing.assert_equal(np.asarray(decode_frame(deep, "rgb16")), rgb)
    dim = np.asarray(decode_frame(deep[..., 0] // 8, "mono16", bits=bits))
    np.testing.assert_allclose(dim[..., 0], rgb[..., 0] / 8, atol=1)


@pytest.mark.parametrize(
    ("arguments", "cause"),
    [
        ((np.zeros((8, 8, 3), np.float32), "rgb8"), "got float32"),
        ((np.zeros((3, 8, 8), np.uint8), "rgb8"), "channels last"),
        ((np.zeros((8, 8, 3), np.uint8), "8UC3"), "which order"),
        ((bytes(256), "32FC1", 8, 8), "32FC1.*cannot be read"),
        ((bytes(191), "rgb8", 8, 8), "191 bytes"),
        ((bytes(256), "rgb8", 8, 8), "check the width, the height and the step"),
        ((bytes(192), "rgb8"), "needs its width"),
        ((bytes(42), "yuyv", 7, 3), "must be even"),
    ],
)
def test_what_cannot_be_read_is_refused_by_name(arguments, cause):
    with pytest.raises(PictureError, match=cause):
        decode_frame(*arguments)
