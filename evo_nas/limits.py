"""Sizes past which input is taken for a mistake and refused at once."""

MOST_CHANNELS = 512
MOST_CELLS_PER_STAGE = 32
MOST_BLOCKS = 12
MOST_CLASSES = 100_000
MOST_IMAGE_SIDE = 16_384
MOST_INPUT_SIDE = 2048
MOST_IMAGE_PIXELS = 250_000_000
MOST_BITS = 24
MOST_NODES = 8192
MOST_TABLE_COLUMNS = 100_000
# Of a text column, only this many of the commonest values become features.
MOST_CATEGORIES = 100
