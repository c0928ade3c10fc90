"""How a model's training images became pixels. It is kept with the model, to treat others alike."""

from dataclasses import dataclass

from evo_nas.data.folder.decode import RESIZING_RULE


@dataclass(frozen=True)
class Preparation:
    """The fields are builtins, and their defaults suit a model that was saved without them."""

    def rule(self) -> str:
        return RESIZING_RULE

    def snippet(self, shape: tuple[int, int, int]) -> str:
        """Python that turns photo.jpg into `images`, for a model with this (C, H, W) input."""
        channels, height, width = shape
        return (
            "from PIL import Image, ImageOps\n\n"
            'picture = ImageOps.exif_transpose(Image.open("photo.jpg"))\n'
            f'picture = picture.convert("{"RGB" if channels == 3 else "L"}")\n'
            f"picture = picture.resize(({width}, {height}), Image.Resampling.BILINEAR)\n"
            "images = np.atleast_3d(picture).transpose(2, 0, 1)[None].astype(np.float32) / 255\n"
        )
