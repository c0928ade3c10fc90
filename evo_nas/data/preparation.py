"""How a model's training images became pixels. It is kept with the model, to treat others alike."""

import inspect
from dataclasses import dataclass

from evo_nas.data.folder import picture
from evo_nas.limits import MOST_IMAGE_PIXELS

type Shape = tuple[int, int, int]


@dataclass(frozen=True)
class Preparation:
    """The fields are builtins, and their defaults suit a model that was saved without them.

    `wide_range` holds the values that become 0 and 255 in a file of more than 8 bits.
    """

    version: int = 1
    wide_range: tuple[float, float] | None = None

    def rule(self, shape: Shape | None = None, taken: Shape | None = None) -> str:
        """Images are stored at one (C, H, W) `shape`, and may be `taken` at another."""
        first = (
            f"{shape[1]} x {shape[2]} (height first), and then to "
            if shape and shape != taken
            else ""
        )
        wide, ground = "", "white"
        if self.version > 1:
            ground = "white (on black if most of what shows has a grey level of 200 or more)"
            low, high = self.wide_range or (0, None)
            top = f"{high:g}" if high is not None else "the top of the file's bit depth"
            wide = f"scale values of more than 8 bits from {low:g} to {top} onto 0 to 255, "
        return (
            f"Turn upright by EXIF, {wide}convert to sRGB, lay any transparency on {ground}, and "
            f"stretch the whole picture to {first}the input size with an antialiased bilinear "
            "filter. Divide by 255."
        )

    def snippet(self, shape: Shape, taken: Shape | None = None) -> str:
        """Python that turns photo.jpg into `images`, by the `rule`."""
        _, code = inspect.getsource(picture).split("\n\n", 1)
        plane = "[..., 0]" * (shape[0] == 1)
        again = f"pixels = resized(Image.fromarray(pixels{plane}), None, {taken})\n"
        return (
            f"{code}\n\nImage.MAX_IMAGE_PIXELS = {MOST_IMAGE_PIXELS:_}\n"
            'with open("photo.jpg", "rb") as file:\n'
            f"    pixels = prepare(Image.open(file), {tuple(shape)}, {self.wide_range}, "
            f"{self.version})\n"
            f"{again * (taken not in (None, shape))}"
            "images = pixels.transpose(2, 0, 1)[None].astype(np.float32) / 255\n"
        )
