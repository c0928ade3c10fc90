"""Files in every mode keep their content, and the report's snippet reads them as we do."""

import shutil
import struct
import zlib
from pathlib import Path

import numpy as np
import pytest
from PIL import Image, ImageCms

from evo_nas.config.schema import DataConfig
from evo_nas.data.folder import decode
from evo_nas.data.preparation import Preparation
from evo_nas.stages.images import load_splits

PICTURE = np.kron([[30, 220], [120, 70]], np.ones((16, 24))).astype(np.uint8)


def turned(path):
    exif = Image.Exif()
    exif[0x0112] = 6
    Image.fromarray(PICTURE).rotate(90, expand=True).save(
        path, exif=exif.tobytes(), **lossless(path)
    )


def lossless(path):
    return {"quality": -1} if path.endswith("heic") else {}


def half_clear(path):
    """Its brightest quarter is black, and nearly transparent."""
    bright = PICTURE == 220
    layers = np.where(bright, 0, PICTURE), np.where(bright, 35, 255)
    Image.fromarray(np.dstack(layers).astype(np.uint8)).save(path)


def wide_colour_png(path, values):
    """Pillow writes no 16-bit colour."""
    rows = b"".join(b"\0" + row.astype(">u2").tobytes() for row in values)
    header = struct.pack(">IIBBBBB", *values.shape[1::-1], 16, 2, 0, 0, 0)
    chunks = b"IHDR" + header, b"IDAT" + zlib.compress(rows), b"IEND"
    framed = (struct.pack(f">I{len(c)}sI", len(c) - 4, c, zlib.crc32(c)) for c in chunks)
    Path(path).write_bytes(b"\x89PNG\r\n\x1a\n" + b"".join(framed))


def raw_tiff(path, values, deflate=False):
    """Nor TIFFs of most types."""
    height, width, channels = np.atleast_3d(values).shape
    content = zlib.compress(values.tobytes()) if deflate else values.tobytes()
    tags = {256: width, 257: height, 258: 8 * values.itemsize, 259: 8 if deflate else 1}
    tags |= {262: 2 if channels == 3 else 1, 273: 134, 277: channels, 278: height}
    tags |= {279: len(content), 339: 1 + "uif".index(values.dtype.kind)}
    entries = b"".join(struct.pack("<HHII", tag, 4, 1, value) for tag, value in tags.items())
    Path(path).write_bytes(b"II*\0" + struct.pack("<IH", 8, 10) + entries + bytes(4) + content)


def saver(values, mode=None, **options):
    image = Image.fromarray(values)
    return lambda path: (image.convert(mode) if mode else image).save(path, **options)


WIDE = PICTURE.astype(np.uint16) * 257
SRGB = ImageCms.ImageCmsProfile(ImageCms.createProfile("sRGB")).tobytes()
SAVERS = {
    "palette.gif": saver(PICTURE, "P"),
    "cmyk.jpg": saver(PICTURE, "CMYK", quality=95),
    "profile.png": saver(PICTURE, "RGB", icc_profile=SRGB),
    **dict.fromkeys(["wide.png", "wide.pgm"], saver(WIDE)),
    "wide.tif": saver(WIDE.astype(">u2")),
    "twelve.png": saver(WIDE // 16),
    "colour.png": lambda path: wide_colour_png(path, np.dstack([WIDE // 16] * 3)),
    "float.tif": saver(PICTURE.astype(np.float32) / 255),
    "clear.png": half_clear,
    "white.png": saver(np.dstack([np.full_like(PICTURE, 255), PICTURE])),
    "plain.webp": saver(PICTURE, lossless=True),
    "misnamed.jpg": saver(PICTURE, format="PNG"),
    **dict.fromkeys(["turned.jpg", "turned.png", "turned.tif", "turned.heic"], turned),
}


@pytest.mark.parametrize("name", SAVERS)
def test_each_mode_gives_its_picture(name):
    SAVERS[name](name)
    assert decode.upright_size(name) == PICTURE.shape
    (picture,) = decode.decode_all([name], (3, *PICTURE.shape), Preparation(2))
    np.testing.assert_allclose(picture, np.dstack([PICTURE] * 3).astype(int), atol=3)


@pytest.mark.parametrize("preparation", [Preparation(), Preparation(2, (-5.0, 4095.0))])
@pytest.mark.parametrize("shape", [(1, 7, 5), (3, 40, 40)])
def test_the_snippet_prepares_every_mode_as_predict_does(shape, preparation):
    for name, save in SAVERS.items():
        save(name)
        shutil.copy(name, "photo.jpg")
        exec(preparation.snippet(shape), found := {})
        (picture,) = decode.decode_all([name], shape, preparation)
        assert np.array_equal(found["images"][0] * 255, picture.transpose(2, 0, 1)), name
    assert "evo_nas" not in preparation.snippet(shape)


def with_strays(light, number):
    values = (20 + 15 * light).astype(np.float32)
    values[0, :3] = -9999, np.nan, np.inf
    return values


def with_hot_pixel(light, number):
    values = (4095 * light).astype(np.uint16)
    values[0, 0] = 65535 - number
    return values


SCALES = {
    "ten bits.png": lambda light, _: (1023 * light).astype("u2"),
    "twelve bits.tif": lambda light, _: (4095 * light).astype("u2"),
    "colour.png": lambda light, _: (4095 * np.dstack([light, light, 1 - light])).astype("u2"),
    "colour.tif": lambda light, _: (4095 * np.dstack([light, light, 1 - light])).astype("u2"),
    "thermal.png": lambda light, _: (29000 + 900 * light).astype("u2"),
    "signed.tif": lambda light, _: (3000 * light - 1024).astype("i2"),
    "signed byte.tif": lambda light, _: (255 * light - 128).astype("i1"),
    "long.tif": lambda light, _: (1e6 * light).astype("i4"),
    "unsigned long.tif": lambda light, _: (4e9 * light).astype("u4"),
    "faint.tif": lambda light, _: (1e-3 * light - 5e-4).astype("f4"),
    "double.tif": lambda light, _: 70 * light - 20,
    "no data.tif": with_strays,
    "hot pixel.png": with_hot_pixel,
}


@pytest.mark.parametrize("name", SCALES)
def test_wide_values_are_scaled_by_one_range_that_a_model_keeps(name):
    lights = np.random.default_rng(0).random((20, 24, 24))
    lights[::2] /= 3
    for number, light in enumerate(lights):
        path = Path(f"photos/{number // 10}/{number:02} {name}")
        path.parent.mkdir(parents=True, exist_ok=True)
        values = SCALES[name](light, number)
        if name.endswith("tif"):
            raw_tiff(path, values, deflate=number % 3 == 0)
        else:
            wide_colour_png(path, values) if values.ndim == 3 else Image.fromarray(values).save(
                path
            )
    splits = load_splits(DataConfig("folder", "photos"), progress=False)
    stored = np.asarray(splits.train.pixels.array)
    assert splits.train.shape[0] == (3 if "colour" in name else 1)
    assert len(np.unique(stored)) > 180
    assert np.corrcoef(stored[:, 1:, :, 0].ravel(), lights[:, 1:].ravel())[0, 1] > 0.9999
    paths = [f"photos/{name}" for name in splits.names]
    assert np.array_equal(
        list(decode.decode_all(paths, splits.train.shape, splits.preparation)), stored
    )


def test_one_coloured_speck_among_grey_images_keeps_three_channels(photos, arrays):
    arrays["x_train"][:] = arrays["x_train"][..., :1]
    photos()
    grey = load_splits(DataConfig("folder", "photos"), progress=False)
    speck = Image.new("RGB", (300, 180), "grey")
    speck.putpixel((5, 5), (255, 0, 0))
    speck.save("photos/red/speck.png")
    coloured = load_splits(DataConfig("folder", "photos"), progress=False)
    assert (grey.train.shape[0], coloured.train.shape[0]) == (1, 3)
