"""From an open image file to pixels. A report quotes this code, so it imports nothing of ours."""

import io
from contextlib import suppress
from functools import lru_cache

import numpy as np
from PIL import Image, ImageCms, ImageOps, TiffImagePlugin

with suppress(ImportError):  # Only HEIC files need it.
    import pillow_heif

    pillow_heif.register_heif_opener()

# Pillow can unpack the 64-bit floats that NumPy's users save, but does not list them.
for order, unpacker in ((b"II", "F;64F"), (b"MM", "F;64BF")):
    TiffImagePlugin.OPEN_INFO.setdefault((order, 1, (3,), 1, (64,), ()), ("F", unpacker))

WHITES = (1, 255, 1023, 4095, 16383, 65535)


def low_bytes(image: Image.Image) -> np.ndarray | None:
    """Of 16-bit colour Pillow keeps the high bytes. With their order swapped, it gives the rest."""
    tiles, file = getattr(image, "tile", []), getattr(image, "fp", None)
    if not (file and tiles and image.mode in ("RGB", "RGBA") and ";16" in str(tiles[0].args)):
        return None
    swapped = []
    for tile in tiles:
        mode, *rest = (tile.args,) if isinstance(tile.args, str) else tile.args
        if image.format not in ("PNG", "TIFF") or mode.startswith(("LA", "RGBa")):
            return None
        swapped.append(tile._replace(args=(mode[:-1] + ("L" if mode[-1] == "B" else "B"), *rest)))
    file.seek(0)
    again = Image.open(io.BytesIO(file.read()))
    again.tile = swapped
    return np.asarray(ImageOps.exif_transpose(again))


def load_upright(image: Image.Image, version: int) -> np.ndarray | None:
    """Loads `image` in place, and returns its values if they do not fit in 8 bits."""
    low = low_bytes(image) if version > 1 else None
    sample_format = getattr(image, "tag_v2", {}).get(339, (1,))[0]
    ImageOps.exif_transpose(image, in_place=True)
    if low is not None:
        return (np.asarray(image, np.uint16) * 256 + low)[..., :3]
    if version > 1 and (image.mode, sample_format) in (("I", 1), ("L", 2)):
        # Pillow takes all 32-bit values for signed, and all 8-bit ones for unsigned.
        return np.asarray(image).view(np.uint32 if image.mode == "I" else np.int8)
    return np.asarray(image) if image.mode[0] in "IF" else None


def in_eight_bits(values: np.ndarray, span: tuple[float, float] | None, version: int) -> np.ndarray:
    gap = span[0] if span else 0
    values = np.nan_to_num(values, nan=gap, neginf=gap, posinf=gap if version > 1 else None)
    least, most, floats = values.min().item(), values.max().item(), values.dtype.kind == "f"
    if version == 1:
        span = 0, (1 if most <= 1 else max(255, most)) if floats else 65535
    elif span is None or (floats and 0 <= least <= most <= 1 and span[1] >= 255):
        span = min(least, 0), next((white for white in WHITES if most <= white), most)
    low, high = span
    with np.errstate(over="ignore"):
        scaled = (values - float(low)) * (255 / (high - low))
    return scaled.round().clip(0, 255).astype(np.uint8)


def opaque(
    image: Image.Image, values: np.ndarray | None, span: tuple[float, float] | None, version: int
) -> Image.Image:
    if values is not None:
        wide, image = image, Image.fromarray(in_eight_bits(values, span, version))
        if wide.mode == "RGBA":
            image.putalpha(wide.getchannel("A"))
        elif (clear := wide.info.get("transparency")) is not None:
            image.putalpha(Image.fromarray(np.atleast_3d(values != clear).any(2)))
    if image.has_transparency_data:
        image = image.convert("RGBA")
        light, alpha = np.asarray(image.convert("L")) >= 200, np.asarray(image.getchannel("A"))
        ground = "black" if version > 1 and alpha[light].sum() > alpha.sum() / 2 else "white"
        image = Image.alpha_composite(Image.new("RGBA", image.size, ground), image)
    return image if image.mode in ("RGB", "L", "CMYK") else image.convert("RGB")


@lru_cache(maxsize=16)
def to_srgb(profile: bytes, mode: str) -> ImageCms.ImageCmsTransform | None:
    """None for a profile that does not suit the image, which a viewer also passes over."""
    with suppress(ImageCms.PyCMSError, OSError):
        source = ImageCms.ImageCmsProfile(io.BytesIO(profile))
        target = ImageCms.createProfile("sRGB")
        return ImageCms.buildTransform(source, target, mode, "RGB", flags=ImageCms.Flags.NOCACHE)
    return None


def resized(image: Image.Image, profile: object, shape: tuple[int, int, int]) -> np.ndarray:
    """(H, W, C) uint8, for a `shape` of (C, H, W)."""
    image = image.resize(shape[:0:-1], Image.Resampling.BILINEAR, reducing_gap=3)
    if isinstance(profile, bytes) and (transform := to_srgb(profile, image.mode)):
        image = transform.apply(image)
    image = image.convert("RGB") if image.mode == "CMYK" else image
    return np.atleast_3d(image.convert("RGB" if shape[0] == 3 else "L"))


def prepare(
    image: Image.Image, shape: tuple[int, int, int], span: tuple[float, float] | None, version: int
) -> np.ndarray:
    # A JPEG can be decoded at an eighth of its size for far less. Twice the need keeps it smooth.
    image.draft(None, (2 * max(shape[1:]),) * 2)
    values = load_upright(image, version)
    return resized(opaque(image, values, span, version), image.info.get("icc_profile"), shape)
