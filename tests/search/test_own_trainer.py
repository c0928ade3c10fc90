"""The module and the callback under Lightning's own conventions."""

from pathlib import Path

import pytest
import torch
from lightning.pytorch import Trainer
from lightning.pytorch.callbacks import EarlyStopping, ModelCheckpoint
from torch.utils.data import DataLoader, TensorDataset

from evo_nas import api
from evo_nas.config.schema import DataConfig
from evo_nas.data.datamodule import ImageDataModule
from evo_nas.data.images import ImageSet
from evo_nas.search.callback import GeneticSearch
from evo_nas.search.fitness import Judge
from evo_nas.search.founders import found_population
from evo_nas.search.module import SupernetModule
from evo_nas.search.scoring import Scores
from evo_nas.seeding import seeded_weights
from evo_nas.spaces.candidates import Candidates
from evo_nas.spaces.enas.genotype import Enas
from evo_nas.spaces.network import Network
from evo_nas.spaces.skeleton import Skeleton
from evo_nas.stages.images import load_splits

pytestmark = pytest.mark.filterwarnings(
    "ignore::lightning.pytorch.utilities.warnings.PossibleUserWarning"
)

SKELETON = Skeleton(4, 1, 1, (3, 6, 10), 3)
CANDIDATES = Candidates(Enas(1), SKELETON, {"params": 3000})
SMALL = {"baselines": 3, "generation_size": 4}


@pytest.fixture
def sets(arrays):
    return [
        TensorDataset(
            torch.from_numpy(arrays[f"x_{part}"]).permute(0, 3, 1, 2) / 255,
            torch.from_numpy(arrays[f"y_{part}"]),
        )
        for part in ("train", "test")
    ]


def fit(search, train, validation=None, callbacks=(), **options):
    with seeded_weights(0):
        module = SupernetModule(Network(SKELETON, search.candidates.space).start_near_identity())
    trainer = Trainer(
        callbacks=[search, *callbacks], accelerator="cpu", enable_progress_bar=False, **options
    )
    trainer.fit(module, DataLoader(train, 32), validation)
    return trainer, module


def test_it_gives_what_the_command_gives(arrays):
    settings = {
        "space.blocks": 1,
        "network.channels": 4,
        "trainer.max_epochs": 16,
        "recipe.batch_size": 32,
    }
    found = api.search(
        arrays,
        settings=settings | {f"ga.{key}": n for key, n in SMALL.items()} | {"ga.finalists": 4},
    )
    splits = load_splits(DataConfig("memory"), arrays)
    search = GeneticSearch(Candidates(Enas(1), SKELETON), splits.validation, finalists=4, **SMALL)
    with seeded_weights(0):
        module = SupernetModule(Network(SKELETON, Enas(1)).start_near_identity())
    trainer = Trainer(max_epochs=16, callbacks=[search], accelerator="cpu", limit_val_batches=0)
    trainer.fit(module, datamodule=ImageDataModule(splits.train, batch_size=32))
    assert search.best == found.architecture
    assert torch.equal(search.standings.fitness, found.search.standings.fitness)


def test_validation_may_come_in_any_form(arrays, sets):
    train, validation = sets
    pixels = ImageSet(torch.from_numpy(arrays["x_test"]), torch.from_numpy(arrays["y_test"]))
    loader, fitness = DataLoader(validation, 7), []
    for own, trainers in ((pixels, None), (validation, None), (loader, None), (None, loader)):
        search = GeneticSearch(CANDIDATES, own, **SMALL)
        fit(search, train, trainers, max_epochs=2)
        fitness.append(search.standings.fitness)
    torch.testing.assert_close(fitness, fitness[:1] * 4)
    assert api.retrain(search.best, settings={"trainer.max_epochs": 1}).metrics["params"] <= 3000


def test_monitors_see_the_fitness_and_their_checkpoint_loads_and_validates(sets):
    stopping = EarlyStopping(
        "best_accuracy/subset", mode="max", stopping_threshold=0.95, patience=50
    )
    saving = ModelCheckpoint("kept", monitor="fitness/max", mode="max")
    trainer, module = fit(
        GeneticSearch(CANDIDATES, sets[1], **SMALL),
        sets[0],
        None,
        [stopping, saving],
        max_epochs=50,
    )
    assert trainer.should_stop and len(module.history) < 50
    assert saving.best_model_score.item() == pytest.approx(
        max(row["fitness/max"] for row in module.history)
    )
    loaded = SupernetModule.load_from_checkpoint(saving.best_model_path)
    (figures,) = trainer.validate(loaded, DataLoader(sets[1], 30), verbose=False)
    assert figures["validation/accuracy"] > 0.9
    kept = max(module.history, key=lambda row: row["fitness/max"])
    assert figures["validation/accuracy"] == pytest.approx(kept["best_accuracy/whole_validation"])
    assert "learning_rate: 0.01" in Path(trainer.log_dir, "hparams.yaml").read_text()


def test_max_time_alone_completes_the_schedule_and_the_search(sets, monkeypatch):
    ticks = iter(range(10**9))
    monkeypatch.setattr(
        "lightning.pytorch.callbacks.timer.Timer.time_elapsed", lambda *_: next(ticks) / 8
    )
    search = GeneticSearch(CANDIDATES, sets[1], **SMALL)
    _, module = fit(search, sets[0], max_time={"seconds": 20})
    rates = [row["train/learning_rate"] for row in module.history]
    assert rates[-1] < 0.1 * max(rates)
    assert 0 < search.generations < len(rates) and search.standings


@pytest.mark.parametrize("broken", [False, True], ids=["as it is", "with selection broken"])
def test_it_beats_random_sampling_at_equal_evaluations(broken, sets, monkeypatch):
    """Fitness is the share of genes that match a hidden target."""
    candidates, scored = Candidates(Enas(3), SKELETON), set()
    generator = torch.Generator().manual_seed(5)
    target = torch.tensor(candidates.draw(generator))

    def match(cells):
        return (torch.tensor(cells).view(-1, len(target)) == target).double().mean(1)

    def score(judge, network, cells, *_):
        scored.update(cells)
        return Scores(*[match(cells)] * 3)

    monkeypatch.setattr(Judge, "score", score)
    population = found_population(candidates, generator)
    if broken:
        select = population.selection
        population.selection = lambda fitness, *rest: select(-fitness, *rest)
    search = GeneticSearch(
        candidates, sets[1], population, warmup=0, size_weight=0, finalists=0, baselines=2
    )
    fit(
        search,
        sets[0],
        max_epochs=14,
        limit_train_batches=1,
        enable_checkpointing=False,
        logger=False,
    )
    sampled = [match([candidates.draw(generator) for _ in scored]).max() for _ in range(5)]
    assert (match([search.standings.winner]) > sum(sampled) / 5 + 0.25) != broken
