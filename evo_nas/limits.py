"""Sizes past which input is taken for a mistake and refused at once."""

MOST_CHANNELS = 512
MOST_CELLS_PER_STAGE = 32
MOST_BLOCKS = 12
MOST_CLASSES = 100_000
MOST_IMAGE_SIDE = 16_384
