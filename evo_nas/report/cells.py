"""Cells drawn with matplotlib alone.

Nodes stand in a row, and each branch is a lane of its own above it, so no label can hide another.
"""

from matplotlib.axes import Axes
from matplotlib.figure import Figure

from evo_nas.spaces.genotype import CELL_INPUTS, OPS, CellGenotype, Genotype, loose_ends, node_name

_COLOURS = dict(zip(OPS, ["#0072b2", "#6a3d9a", "#009e73", "#d55e00", "#666666"], strict=True))
_PORT = 0.17
_BEHIND_LABEL = {"facecolor": "white", "edgecolor": "none", "pad": 0}


def _arrow(axes: Axes, xs: list[float], ys: list[float], colour: str) -> None:
    # Thick, because TensorBoard shrinks a picture by dropping pixels.
    axes.plot(xs, ys, color=colour, linewidth=2.4, zorder=1)
    axes.plot(xs[-1], ys[-1], marker="v" if ys[-1] > 0 else "^", color=colour, markersize=8)


def _draw_cell(axes: Axes, cell: CellGenotype, title: str) -> None:
    output = CELL_INPUTS + len(cell)
    for node in range(output + 1):
        is_block = CELL_INPUTS <= node < output
        box = {"boxstyle": "round,pad=0.45", "facecolor": "#e8f0fa" if is_block else "#f7efd9"}
        name = "output" if node == output else node_name(node)
        axes.text(node, 0, name, ha="center", va="center", bbox=box, fontsize=12)

    edges = [
        (source, node + port, op)
        for node, block in enumerate(cell, CELL_INPUTS)
        for (source, op), port in zip(sorted(block, reverse=True), (-_PORT, 0.0), strict=True)
    ]
    lanes: list[list[tuple[float, float]]] = []
    for source, end, op in sorted(edges, key=lambda edge: edge[1] - edge[0]):
        start = source + _PORT
        free = (lane for lane in lanes if all(end < a or b < start for a, b in lane))
        lane = next(free, None)
        if lane is None:
            lanes.append(lane := [])
        lane.append((start, end))
        height = 1.6 + lanes.index(lane)
        _arrow(axes, [start, start, end, end], [0.4, height, height, 0.75], _COLOURS[op])
        label = (
            op.replace("_conv", "").replace("_pool", "").replace("_connect", "").replace("_", " ")
        )
        axes.text(
            end - 0.04,
            height + 0.2,
            label,
            ha="right",
            color=_COLOURS[op],
            fontsize=11,
            bbox=_BEHIND_LABEL,
        )

    for node in loose_ends(cell):
        _arrow(
            axes, [node, node, output - _PORT, output - _PORT], [-0.4, -1.4, -1.4, -0.75], "black"
        )
    _arrow(axes, [1, 1, output + _PORT, output + _PORT], [-0.4, -2.1, -2.1, -0.75], "#aaaaaa")
    axes.text(1.05, -1.9, "residual", color="#888888", fontsize=11)
    axes.set(xlim=(-0.5, output + 0.5), ylim=(-2.5, max(len(lanes), 6) + 1.6))
    axes.set_title(title, loc="left", y=0.97, weight="bold")
    axes.set_axis_off()


def draw_genotype(genotype: Genotype) -> Figure:
    blocks = max(len(cell) for cell in genotype)
    figure = Figure(figsize=(blocks + 3, 3.5 + 0.8 * blocks), dpi=100)
    for row, (kind, cell) in enumerate(genotype._asdict().items()):
        _draw_cell(
            figure.add_axes((0, 0.5 - 0.5 * row, 1, 0.46)), cell, f"  {kind.capitalize()} cell"
        )
    return figure
