"""A run begun by 0.3.0 gets its split and pixels again. The values are those of that release."""

import shutil
import zlib
from pathlib import Path

import numpy as np
import pytest
from PIL import Image

from evo_nas.config.schema import DataConfig
from evo_nas.stages.images import image_rows_to_train_on, load_splits


def write_sources(photos, npz, arrays):
    """With what is now read otherwise: masks, 12 bits, HEIC, raw files and validation arrays."""
    photos()
    grey = arrays["x_test"][0, ..., 0]
    Image.fromarray(grey.astype(np.uint16) * 16).save("photos/red/wide.png")
    Image.fromarray(grey > 99).save("photos/red/0_mask.png")
    Image.fromarray(np.dstack([np.full_like(grey, 255), grey])).save("photos/red/white.png")
    shutil.copy("photos/red/0.png", "photos/red/copy.png")
    for name in ("phone.heic", "raw.dng"):
        Path("photos/blue", name).write_bytes(b"unread")
    npz(x_test=None, y_test=None, x_val=arrays["x_test"], y_val=arrays["y_test"])


@pytest.mark.parametrize(
    ("name", "path", "identity", "rows"),
    [("folder", "photos", "03bb7f08", 1673438364), ("npz", "images.npz", "12bed9af", 1752253075)],
)
def test_the_split_is_that_of_the_release(name, path, identity, rows, photos, npz, arrays):
    write_sources(photos, npz, arrays)
    data = DataConfig(name, path, version=1, skip_unreadable=True)
    assert load_splits(data, progress=False).identity()["data"] == identity
    found, _ = image_rows_to_train_on(data)
    assert zlib.crc32(found.images[found.training]) == rows
