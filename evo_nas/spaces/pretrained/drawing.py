"""A child beside the backbone that it was cut from."""

from matplotlib.figure import Figure

from evo_nas.spaces.pretrained.blocks import Backbone
from evo_nas.spaces.pretrained.genotype import PretrainedGenotype, options_of


def draw_child(backbone: Backbone, genotype: PretrainedGenotype) -> Figure:
    figure = Figure(figsize=(8, 3.2), dpi=100, layout="constrained")
    title = "Input of {} x {}".format(*genotype.size)
    axes = figure.add_subplot(title=title, xlabel="Block", ylabel="Hidden channels")
    options = [options_of(block, False) for block in backbone.blocks]
    whole = [{field: values[-1] for field, values in each.items()} for each in options]
    axes.bar(
        range(len(whole)), [each["width"] for each in whole], color="#dddddd", label="Backbone"
    )
    bars = axes.bar(range(len(genotype.cuts)), [cut.width for cut in genotype.cuts], label="Kept")
    notes = [
        "\n".join(
            ["no gate"] * (was["gate"] > cut.gate)
            + ["ReLU"] * cut.relu
            + ["3 x 3"] * (cut.kernel < was["kernel"])
        )
        if cut.width
        else "skipped"
        for cut, was in zip(genotype.cuts, whole, strict=False)
    ]
    axes.bar_label(bars, notes, fontsize=8)
    axes.set_xticks(range(len(whole)))
    axes.spines[["top", "right"]].set_visible(False)
    axes.legend(frameon=False, loc="upper left")
    return figure
