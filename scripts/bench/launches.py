"""How many operations a search dispatches for each image, with the settings chosen for a GPU.

A GPU waits for Python at each one. They are counted on the CPU, on torch's own kernels, and views
and allocations are left out. A list of tensors counts once, as one kernel takes it on CUDA.
"""

import argparse
from collections.abc import Callable
from copy import replace
from unittest import mock

import torch
from torch.utils._python_dispatch import TorchDispatchMode

from evo_nas.config.schema import USUAL_RECIPE
from evo_nas.config.schema.training import USUAL_GA
from evo_nas.data.datamodule import ImageDataModule
from evo_nas.data.images import ImageSet
from evo_nas.planning.calibration import Machine
from evo_nas.planning.search import typical_network
from evo_nas.search.module import SupernetModule
from evo_nas.search.scoring import score_children
from evo_nas.seeding import generator_for
from evo_nas.spaces.candidates import Candidates
from evo_nas.spaces.catalogue import SPACES
from evo_nas.spaces.space import Need, Task
from evo_nas.training.steps import Stepper

STEPS, CHILDREN, SCORED = 4, 4, 1000
# The count depends on neither the images' size nor the width, so both are small.
SIDE, CHANNELS = 8, 4


class Counting(TorchDispatchMode):
    count = 0

    def __torch_dispatch__(self, op, types, args=(), kwargs=None):
        self.count += not (op.is_view or "empty" in op.name() or op.namespace != "aten")
        return op(*args, **(kwargs or {}))


def counted(work: Callable[[], object]) -> int:
    with Counting() as counter:
        work()
    return counter.count


def for_each_image(candidates: Candidates, batch: int, scoring_batch: int) -> tuple[float, float]:
    space, layout = candidates.space, candidates.layout
    (proxy, *_), *_ = space.proxies(layout, channels=CHANNELS, scale=SIDE / 32)
    images = ImageSet(torch.zeros(SCORED, SIDE, SIDE, 3).byte(), torch.arange(SCORED) % 10)
    data = ImageDataModule(images, batch_size=batch, flip=True)
    stepper = Stepper(SupernetModule(space.network(proxy)), "32-true")

    def train() -> None:
        for step in range(STEPS):
            stepper.step(data.training_batch(step), step)

    train()
    children = [*map(space.decode, candidates.distinct(CHILDREN, generator_for(0, "launches")))]
    arguments = stepper.module.network, children, images, torch.arange(SCORED), scoring_batch
    scoring = counted(lambda: score_children(*arguments))
    return counted(train) / STEPS / batch, scoring / CHILDREN / SCORED


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--images", type=int, default=45_000, help="to train on, of 32 x 32")
    parser.add_argument("--gigabytes", type=float, default=16, help="free on the GPU")
    options, usual = parser.parse_args(), USUAL_RECIPE["batch_size"]
    recipe, left_open = dict(USUAL_RECIPE), frozenset(USUAL_RECIPE)
    machine = Machine(torch.device("cuda"), "bf16-mixed", 1, usual, recipe, float, left_open)
    print(
        "| Space | Batches | Trained: at 64 | Chosen | Scored: at 64 | Chosen |\n"
        + "|---" * 6
        + "|"
    )
    for name in ("enas", "darts", "nasbench201", "nasbench_macro"):
        space = SPACES[name]()
        layout = space.layouts(Task((3, 32, 32), 10), Need(options.images, {}))[-1]
        typical = typical_network(candidates := Candidates(space, layout))
        usual_proxy = next(each for each in space.proxies(layout) if "cuda" in each.usual_on)
        with mock.patch("torch.cuda.mem_get_info", return_value=(options.gigabytes * 2**30, 0)):
            batch = machine.suited_to(
                replace(typical, layout=usual_proxy.layout), options.images
            ).batch_size
            scoring_batch = machine.scoring_batch_size(typical)
        before = for_each_image(candidates, usual, USUAL_GA["scoring_batch_size"])
        after = for_each_image(candidates, batch, scoring_batch)
        figures = (f"{a:.1f} | {b:.2f} ({a / b:.1f}x)" for a, b in zip(before, after, strict=True))
        print(f"| {name} | {batch}, {scoring_batch} | {' | '.join(figures)} |", flush=True)


if __name__ == "__main__":
    main()
