"""An evolution's progress bar and TensorBoard curves."""

from collections.abc import Callable
from contextlib import ExitStack
from pathlib import Path

from evo_nas.neuroevolution.evolution import Evolution
from evo_nas.watching import curve_writer, progress_bar


def run_watched(
    evolution: Evolution,
    *,
    progress: bool,
    log_dir: Path | None,
    after_round: Callable[[], None] = lambda: None,
) -> None:
    with ExitStack() as stack:
        total = evolution.max_generations + 1
        bar = stack.enter_context(progress_bar("evolving", total, evolution.scored, progress))
        write = stack.enter_context(curve_writer(log_dir))

        def show() -> None:
            row = dict(evolution.history[-1])
            if (generation := int(row.pop("generation"))) == evolution.scored - 1:
                write(generation, row)
                solved = f", {row['runs/solved']} solved" if row["runs/solved"] else ""
                bar.set_postfix_str(f"best error {row['error/best']:.3g}{solved}", refresh=False)
            if evolution.finished:
                bar.total = evolution.scored
            bar.update(evolution.scored - bar.n)
            after_round()

        evolution.run(show)
