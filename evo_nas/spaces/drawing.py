"""Cells drawn with matplotlib alone.

Nodes stand in a row, and each branch is a lane of its own above it, so no label can hide another.
"""

import re
import textwrap
from collections.abc import Callable, Sequence

from matplotlib.axes import Axes
from matplotlib.figure import Figure

from evo_nas.spaces.blocks import CELL_INPUTS, BlockGenotype, CellGenotype, node_name

_COLOURS = {
    "sep_conv_3x3": "#0072b2",
    "nor_conv_3x3": "#0072b2",
    "sep_conv_5x5": "#6a3d9a",
    "nor_conv_1x1": "#6a3d9a",
    "avg_pool_3x3": "#009e73",
    "max_pool_3x3": "#d55e00",
    "skip_connect": "#666666",
}
_OTHER_OPS = "#b0306a"
_PORT = 0.17
_BEHIND_LABEL = {"facecolor": "white", "edgecolor": "none", "pad": 0}


def _arrow(axes: Axes, xs: list[float], ys: list[float], colour: str) -> None:
    # Thick, because TensorBoard shrinks a picture by dropping pixels.
    axes.plot(xs, ys, color=colour, linewidth=2.4, zorder=1)
    axes.plot(xs[-1], ys[-1], marker="v" if ys[-1] > 0 else "^", color=colour, markersize=8)


def _draw_graph(
    axes: Axes, names: list[str], inputs: int, edges: list[tuple[int, float, str]], title: str
) -> int:
    """Draw the nodes and the (source, end, op) edges, and return the number of lanes."""
    for node, name in enumerate(names):
        is_inner = inputs <= node < len(names) - 1
        box = {"boxstyle": "round,pad=0.45", "facecolor": "#e8f0fa" if is_inner else "#f7efd9"}
        axes.text(node, 0, name, ha="center", va="center", bbox=box, fontsize=12)
    lanes: list[list[tuple[float, float]]] = []
    for source, end, op in sorted(edges, key=lambda edge: edge[1] - edge[0]):
        start = source + _PORT
        free = (lane for lane in lanes if all(end < a or b < start for a, b in lane))
        lane = next(free, None)
        if lane is None:
            lanes.append(lane := [])
        lane.append((start, end))
        height, colour = 1.6 + lanes.index(lane), _COLOURS.get(op, _OTHER_OPS)
        _arrow(axes, [start, start, end, end], [0.4, height, height, 0.75], colour)
        label = re.sub("nor_|(?<=sep)_conv|_pool|_connect", "", op).replace("_", " ")
        axes.text(
            end - 0.04,
            height + 0.2,
            label,
            ha="right",
            color=colour,
            fontsize=11,
            bbox=_BEHIND_LABEL,
        )
    axes.set_title(title, loc="left", y=0.97, weight="bold")
    axes.set_xlim(-0.5, len(names) - 0.5)
    axes.set_axis_off()
    return len(lanes)


def _draw_blocks(
    axes: Axes, cell: CellGenotype, title: str, ends: Sequence[int], residual: bool
) -> None:
    output = CELL_INPUTS + len(cell)
    edges = [
        (source, node + port, op)
        for node, block in enumerate(cell, CELL_INPUTS)
        for (source, op), port in zip(sorted(block, reverse=True), (-_PORT, 0.0), strict=True)
    ]
    names = [*map(node_name, range(output)), "output"]
    lanes = _draw_graph(axes, names, CELL_INPUTS, edges, title)
    for node in ends:
        _arrow(
            axes, [node, node, output - _PORT, output - _PORT], [-0.4, -1.4, -1.4, -0.75], "black"
        )
    if residual:
        _arrow(axes, [1, 1, output + _PORT, output + _PORT], [-0.4, -2.1, -2.1, -0.75], "#aaaaaa")
        axes.text(1.05, -1.9, "residual", color="#888888", fontsize=11)
    axes.set_ylim(-2.5, max(lanes, 6) + 1.6)


def draw_edges(nodes: int, ops: Sequence[tuple[int, int, str]]) -> Figure:
    """A cell with a (source, target, op) for each edge."""
    figure = Figure(figsize=(8, 3), dpi=100)
    axes = figure.add_axes((0, 0, 1, 0.92))
    edges = [(start, end + (end - start - 3) * _PORT / 2, op) for start, end, op in ops]
    names = ["input", *(f"node{node}" for node in range(1, nodes - 1)), "output"]
    axes.set_ylim(-0.8, max(_draw_graph(axes, names, 1, edges, "  Cell"), 4) + 1.6)
    return figure


def draw_blocks(
    genotype: BlockGenotype, outputs: Callable[[CellGenotype], Sequence[int]], residual: bool
) -> Figure:
    """`outputs` gives the nodes that make up a cell's result."""
    blocks = max(len(cell) for cell in genotype)
    figure = Figure(figsize=(blocks + 3, 3.5 + 0.8 * blocks), dpi=100)
    for row, (kind, cell) in enumerate(genotype._asdict().items()):
        axes = figure.add_axes((0, 0.5 - 0.5 * row, 1, 0.46))
        _draw_blocks(axes, cell, f"  {kind.capitalize()} cell", outputs(cell), residual)
    return figure


def draw_text(text: str) -> Figure:
    lines = textwrap.wrap(text, 80)
    figure = Figure(figsize=(8, 0.4 + 0.25 * len(lines)), dpi=100)
    figure.text(0.02, 0.5, "\n".join(lines), va="center", family="monospace", parse_math=False)
    return figure
