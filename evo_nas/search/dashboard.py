"""The search's TensorBoard pages: charts that combine curves, and a drawing of the best cells."""

import time

from lightning.pytorch import Callback, LightningModule, Trainer
from lightning.pytorch.loggers import TensorBoardLogger

from evo_nas.search.callback import GeneticSearch

_SECONDS_BETWEEN_DRAWINGS = 30
_CHARTS = {
    "Search": {
        "Fitness: minimum, mean and maximum": ["Multiline", ["fitness/(min|mean|max)"]],
        "Best child: subset and whole validation set": ["Multiline", ["best_accuracy/.*"]],
        "Share of each op": ["Multiline", ["op_share/.*"]],
    }
}


class SearchDashboard(Callback):
    """List it after `search`, so that it draws the generation that has just run."""

    def __init__(self, search: GeneticSearch) -> None:
        self.search = search
        self._drawn: object = None
        self._next_drawing = 0.0

    def on_train_start(self, trainer: Trainer, pl_module: LightningModule) -> None:
        assert isinstance(trainer.logger, TensorBoardLogger)
        self._writer = trainer.logger.experiment
        self._writer.add_custom_scalars(_CHARTS)

    def on_train_epoch_end(self, trainer: Trainer, pl_module: LightningModule) -> None:
        is_due = (
            time.monotonic() > self._next_drawing or trainer.current_epoch + 1 == trainer.max_epochs
        )
        if is_due and self.search.generations and self.search.best.genotype != self._drawn:
            self._next_drawing = time.monotonic() + _SECONDS_BETWEEN_DRAWINGS
            self._drawn = self.search.best.genotype
            figure = self.search.best.draw()
            self._writer.add_figure("best_cells", figure, trainer.current_epoch + 1, close=False)
