"""Convert wide-gamut, HDR and print colours to sRGB.

A file names its colours with an ICC profile, or with the code points of ITU-T H.273 (CICP).
"""

import io
import re
from collections.abc import Callable, Mapping
from functools import lru_cache, partial
from typing import Any

import numpy as np
from numpy.typing import NDArray
from PIL import Image

CICP = "cicp"  # in an image's `info`: the code points of its primaries and its transfer function
Conversion = Callable[[Image.Image], Image.Image]

_LINEAR, _PQ, _HLG = 8, 16, 18
_WHITE_NITS = 203  # paper white in HDR, from ITU-R BT.2408
_KNEE = 0.5  # of white; brighter light is compressed to make room for highlights
_OVERSHOOT = 1.2  # compression artefacts reach this far above a peak, and may be clipped
_SAME = 3  # grey levels by which makers' sRGB profiles differ
_P3 = ((0.68, 0.32), (0.265, 0.69), (0.15, 0.06))
_SRGB = ((0.64, 0.33), (0.3, 0.6), (0.15, 0.06))
_WIDE_PRIMARIES = {9: ((0.708, 0.292), (0.17, 0.797), (0.131, 0.046)), 11: _P3, 12: _P3}
_D65 = (0.95046, 1.0, 1.08906)
_ICC_MODES = {b"RGB ": "RGB", b"GRAY": "L", b"CMYK": "CMYK"}


def cicp_in_header(header: bytes) -> tuple[int, int] | None:
    """From PNG's cICP chunk, or from AVIF's first colour box: later ones describe gain maps."""
    found = re.search(rb"\0\0\0\x04cICP(.)(.)|colrnclx\0(.)\0(.)|colr(?:prof|rICC)", header, re.S)
    codes = [ord(code) for code in found.groups() if code] if found else []
    return (codes[0], codes[1]) if codes else None


def is_hdr(info: Mapping[Any, Any]) -> bool:
    return _code_points(info)[1] in (_PQ, _HLG)


def needs_conversion(primaries: int, transfer: int) -> bool:
    """Video's other transfer functions are shown as sRGB, as browsers do."""
    return primaries in _WIDE_PRIMARIES or transfer in (_LINEAR, _PQ, _HLG)


def conversion_of(info: Mapping[Any, Any], mode: str) -> Conversion | None:
    """For an image in mode RGB, L or CMYK. None if it is sRGB, or does not say what it is."""
    if needs_conversion(*(codes := _code_points(info))):
        return partial(_from_code_points, primaries=codes[0], transfer=codes[1])
    profile = info.get("icc_profile")
    fits = isinstance(profile, bytes) and _ICC_MODES.get(profile[16:20]) == mode
    return _from_profile(profile, mode) if fits else None


def _code_points(info: Mapping[Any, Any]) -> tuple[int, int]:
    if isinstance(codes := info.get(CICP), tuple):
        return codes
    if nclx := info.get("nclx_profile"):
        return nclx["color_primaries"], nclx["transfer_characteristics"]
    profile = info.get("icc_profile")
    # ICC's own curves cannot describe HDR, so such a profile carries the code points.
    if isinstance(profile, bytes) and (
        tag := re.search(rb"cicp\0{4}(.)([\x10\x12])", profile, re.S)
    ):
        return ord(tag[1]), ord(tag[2])
    return 1, 13


@lru_cache(maxsize=16)
def _from_profile(profile: bytes, mode: str) -> Conversion | None:
    from PIL import ImageCms

    try:
        source, target = io.BytesIO(profile), ImageCms.createProfile("sRGB")
        transform = ImageCms.buildTransform(ImageCms.ImageCmsProfile(source), target, mode, "RGB")
    except (OSError, ImageCms.PyCMSError):  # a damaged profile leaves the pixels usable
        return None
    levels = np.linspace(0, 255, 9).astype(np.uint8)
    probe = Image.fromarray(np.stack(np.meshgrid(*[levels] * 3), -1).reshape(1, -1, 3))
    probe = probe.convert(mode)
    change = np.asarray(transform.apply(probe), np.int16) - np.asarray(probe.convert("RGB"))
    return transform.apply if np.abs(change).max() > _SAME else None


def _from_code_points(image: Image.Image, primaries: int, transfer: int) -> Image.Image:
    table = _to_light(np.arange(256) / 255, transfer).astype(np.float32)
    light = table[np.asarray(image.convert("RGB"))]
    to_xyz = _to_xyz(_WIDE_PRIMARIES.get(primaries, _SRGB))
    if transfer == _HLG:  # scene light to a 1,000-nit display's
        light *= (light @ to_xyz[1])[..., None] ** 0.2 * (1000 / _WHITE_NITS)
    light = light @ np.linalg.solve(_to_xyz(_SRGB), to_xyz).T
    if transfer in (_PQ, _HLG):
        _compress_highlights(light)
    light.clip(0, 1, out=light)
    level = np.where(light <= 0.0031308, 12.92 * light, 1.055 * light ** (1 / 2.4) - 0.055)
    return Image.fromarray((level * 255 + 0.5).astype(np.uint8))


def _to_light(signal: NDArray[np.float64], transfer: int) -> NDArray[np.float64]:
    if transfer == _PQ:  # SMPTE ST 2084
        power = signal ** (32 / 2523)
        ratio = np.maximum(power - 107 / 128, 0) / (2413 / 128 - 2392 / 128 * power)
        return np.asarray(ratio ** (8192 / 1305) * 10_000 / _WHITE_NITS)
    if transfer == _HLG:  # ITU-R BT.2100
        upper = (np.exp((signal - 0.55991073) / 0.17883277) + 0.28466892) / 12
        return np.where(signal <= 0.5, signal**2 / 3, upper)
    if transfer == _LINEAR:
        return signal
    return np.where(signal <= 0.04045, signal / 12.92, ((signal + 0.055) / 1.055) ** 2.4)


def _to_xyz(chromaticities: tuple[tuple[float, float], ...]) -> NDArray[np.float32]:
    columns = np.array([(x, y, 1 - x - y) for x, y in chromaticities]).T
    return np.asarray(columns * np.linalg.solve(columns, _D65), np.float32)


def _compress_highlights(light: NDArray[np.float32]) -> None:
    """Reinhard's curve above the knee, with the picture's peak as white. Hues stay."""
    brightest = light.max(axis=2)
    if (peak := float(np.quantile(brightest[::2, ::2], 0.99)) / _OVERSHOOT) <= 1:
        return
    above, white = np.maximum(brightest - _KNEE, 0) / (1 - _KNEE), (peak - _KNEE) / (1 - _KNEE)
    compressed = _KNEE + (1 - _KNEE) * above * (1 + above / white**2) / (1 + above)
    light *= (compressed / np.maximum(brightest, _KNEE))[..., None]
