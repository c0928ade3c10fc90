"""Pictures of what EDL learned: its first layer's filters, and what it restores."""

import numpy as np
from matplotlib.figure import Figure

_MOST_FILTERS, _FILTERS_PER_ROW = 60, 12
EXAMPLES = 8


def _picture(row: np.ndarray, shape: tuple[int, ...] | None) -> np.ndarray:
    """A table's row is a strip. Channels that are not RGB are averaged."""
    if shape is None:
        return row[None]
    image = row.reshape(shape)
    return image if shape[2] == 3 else image.mean(2)


def draw_filters(weight: np.ndarray, shape: tuple[int, ...] | None) -> Figure:
    """`weight` has a row a node, fittest first. Each is scaled so that mid-grey is zero."""
    shown = weight[:_MOST_FILTERS]
    shown = 0.5 + shown / (2 * np.abs(shown).max(1, keepdims=True) + 1e-12)
    figure = Figure(figsize=(9, 4.2), layout="constrained")
    figure.suptitle(f"First layer: {len(shown)} of {len(weight)} filters")
    if shape is None:
        axes = figure.add_subplot(xlabel="encoded column", ylabel="node")
        axes.imshow(shown, cmap="gray", vmin=0, vmax=1, aspect="auto", interpolation="nearest")
        return figure
    # One tiled image, since sixty axes take seconds to lay out.
    tiles = [_picture(row, shape) for row in shown]
    tiles += [np.ones_like(tiles[0])] * (-len(tiles) % _FILTERS_PER_ROW)
    border = [(0, 0), (0, 1), (0, 1), (0, 0)][: tiles[0].ndim + 1]
    framed = np.pad(tiles, border, constant_values=1)
    lines = [np.hstack(list(line)) for line in np.split(framed, len(tiles) // _FILTERS_PER_ROW)]
    axes = figure.add_subplot()
    axes.imshow(np.vstack(lines), cmap="gray", vmin=0, vmax=1, interpolation="nearest")
    axes.set_axis_off()
    return figure


def draw_reconstructions(
    rows: np.ndarray, restored: np.ndarray, shape: tuple[int, ...] | None
) -> Figure:
    figure = Figure(figsize=(1.25 * len(rows) + 0.5, 4.2))
    grid = figure.subplots(3, len(rows), squeeze=False, gridspec_kw={"left": 0.05, "right": 0.99})
    figure.suptitle("Grey levels of the input (grey) and of its reconstruction (orange)", y=0.07)
    for (top, middle, bottom), row, copy in zip(grid.T, rows, restored, strict=True):
        for axes, values in ((top, row), (middle, copy)):
            picture = _picture(values.clip(0, 1), shape)
            axes.imshow(picture, cmap="gray", vmin=0, vmax=1, aspect="equal" if shape else "auto")
        for values, colour, fill in ((row, "#bbbbbb", True), (copy, "#d55e00", False)):
            counts, edges = np.histogram(values, 16, (0, 1))
            bottom.stairs(np.log1p(counts), edges, color=colour, fill=fill)
    for axes in grid.flat:
        axes.set(xticks=[], yticks=[])
    for axes, label in zip(grid[:, 0], ("input", "restored", "log count"), strict=True):
        axes.set_ylabel(label)
    return figure
