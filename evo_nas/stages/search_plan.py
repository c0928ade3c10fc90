"""The final network's size, the supernet that stands in for it, and the search's length."""

import math
from dataclasses import replace
from itertools import pairwise

from evo_nas.config.fields import seconds_in
from evo_nas.config.schema import SearchConfig
from evo_nas.search.callback import MOST_SCORING_IMAGES
from evo_nas.search.race import lap_sizes
from evo_nas.seeding import generator_for
from evo_nas.spaces.architecture import Architecture
from evo_nas.spaces.candidates import Candidates
from evo_nas.spaces.enas.genotype import Enas
from evo_nas.spaces.latency import Latencies
from evo_nas.spaces.nasbench201.genotype import NasBench201
from evo_nas.spaces.sizing import choose_candidates, depth_for
from evo_nas.spaces.skeleton import Skeleton, stem_stride_for
from evo_nas.stages.fitting import speed_of, steps_per_pass
from evo_nas.stages.plan import Plan
from evo_nas.stages.session import Session
from evo_nas.training.calibration import Speed
from evo_nas.training.pacing import most_epochs, steps_that_fit

FINAL_IMAGES_FACTOR = 2
SMALL_CELLS = 6

# The width for up to so many training images. A limit that leaves room may double it.
_WIDTH_BY_DATA = ((5_000, 16), (20_000, 24), (math.inf, 32))
_WIDTHS = (8, 16, 24, 32, 48, 64)
_RETRAINING_PASSES, _RETRAINING_STEPS = 12, 500
# Supernets as (side of the first cell's maps, channels), from the cheapest up, with the images that
# the budget must let each one see. More time buys a likeness to the final network, not more steps:
# a tiny supernet that is trained for long ranks cells by what suits a tiny network.
_PROXIES = {(8, 8): 0, (12, 8): 50_000, (16, 8): 100_000} | dict.fromkeys(
    [(16, 16), (24, 16), (32, 16), (48, 24)], 300_000
)
_CPU_PROXY, _GPU_PROXY = (16, 16), (32, 16)
_ENOUGH_PASSES = 100
_EPOCHS, _FEWEST_STEPS = 30, 30
_GENERATIONS, _FEWEST_SCORING_IMAGES = 14, 128
_SHARE_FOR_SCORING, _SHARE_FOR_THE_RACE, _SHARE_FOR_CALIBRATION = 0.15, 0.25, 0.04
_SHARE_FOR_TRAINING = 1 - _SHARE_FOR_SCORING - _SHARE_FOR_THE_RACE
_FEWEST_LAP_STEPS, _MOST_RACE_STEPS = 10, 10_000
_SECONDS_A_CHECKPOINT, _SECONDS_A_LATENCY, _SECONDS_AT_RISK = 0.3, 0.15, 600


def typical_network(candidates: Candidates) -> Architecture:
    cells = sorted(candidates.distinct(9, generator_for(0, "typical")), key=candidates.params)
    return candidates.architecture(cells[len(cells) * 2 // 3])


def final_candidates(
    config: SearchConfig,
    session: Session,
    latencies: Latencies,
    retraining_seconds: float | None = None,
) -> Candidates:
    """The space at its final size: as large as the data, the limits and the time allow."""
    space = Enas(config.space.blocks) if config.space.name == Enas.name else NasBench201()
    train, limits, asked = session.splits.train, config.limits.given(), config.network
    shape, classes = train.shape, len(session.splits.classes)

    def skeleton(width: int) -> Skeleton:
        size = space.fixed_size or (width, asked.cells_per_stage or depth_for(width))
        return Skeleton(*size, stem_stride_for(shape), shape, classes)

    if space.fixed_size or asked.channels:
        return choose_candidates(space, [skeleton(asked.channels or 0)], limits, latencies)
    most = next(width for images, width in _WIDTH_BY_DATA if len(train) <= images)
    most *= 2 if limits else 1
    if retraining_seconds:
        needed = _RETRAINING_PASSES * steps_per_pass(config, session, len(train))
        step_seconds = retraining_seconds / max(needed, _RETRAINING_STEPS)
        allowed = choose_candidates(space, [*map(skeleton, range(1, most + 1))], limits, latencies)
        most = allowed.skeleton.channels
        for narrower, width in pairwise(_WIDTHS):
            if narrower >= most:
                break
            typical = typical_network(Candidates(space, skeleton(min(width, most))))
            if speed_of(typical, config.recipe, session).step_seconds > step_seconds:
                most = narrower
    return choose_candidates(space, [*map(skeleton, range(1, most + 1))], limits, latencies)


def supernet_skeleton(final: Skeleton, channels: int, cells: int, scale: float) -> Skeleton:
    depth, height, width = final.input_shape
    shape = depth, max(1, round(scale * height)), max(1, round(scale * width))
    return replace(final, channels=channels, cells_per_stage=cells, input_shape=shape)


def _choose_proxy(
    config: SearchConfig, session: Session, candidates: Candidates, seconds: float | None
) -> tuple[tuple[int, int, float], Speed]:
    """The supernet keeps the final depth, which decides what a cell must pass on to the next."""
    final, asked, typical = candidates.skeleton, config.supernet, typical_network(candidates)
    side = math.sqrt(final.stages()[0][1])

    def size(proxy: tuple[int, int]) -> tuple[int, int, float]:
        channels = asked.channels or min(proxy[1], final.channels)
        scale = asked.scale or round(min(1, proxy[0] / side), 4)
        return channels, asked.cells_per_stage or final.cells_per_stage, scale

    def speed(chosen: tuple[int, int, float]) -> Speed:
        proxy = replace(typical, skeleton=supernet_skeleton(final, *chosen))
        return speed_of(proxy, config.recipe, session)

    if seconds is None:
        chosen = size(_CPU_PROXY if session.device.type == "cpu" else _GPU_PROXY)
        return chosen, Speed(0, 0) if config.trainer.max_epochs else speed(chosen)
    stop = session.elapsed + _SHARE_FOR_CALIBRATION * seconds
    chosen = size(next(iter(_PROXIES)))
    fastest = measured = speed(chosen)
    for proxy, images in _PROXIES.items():
        if (option := size(proxy)) == chosen:
            continue
        images = min(images, _ENOUGH_PASSES * len(session.splits.train))
        steps = images / (config.recipe.batch_size * session.team.size)
        # Small networks all cost about the same, since Python and not arithmetic sets their pace.
        slowest = max(1.25 * fastest.step_seconds, _SHARE_FOR_TRAINING * seconds / steps)
        if session.elapsed > stop or (trial := speed(option)).step_seconds > slowest:
            break
        chosen, measured = option, trial
    return chosen, measured


def _lap_steps(finalists: int, steps: float) -> list[int]:
    sizes = lap_sizes(finalists) if finalists else []
    return [max(1, round(steps / len(sizes) / size)) for size in sizes]


def plan_search(config: SearchConfig, session: Session, retraining_seconds: float | None) -> Plan:
    ga, options, latencies = config.ga, config.trainer, Latencies()
    candidates = final_candidates(config, session, latencies, retraining_seconds)
    budget, validation = seconds_in(config.budget), len(session.splits.validation)
    left = None if budget is None else budget - session.elapsed
    (channels, cells, scale), (step, image) = _choose_proxy(config, session, candidates, left)

    in_a_generation = ga.population_size + ga.generation_size
    at_the_end = FINAL_IMAGES_FACTOR * (ga.population_size + ga.baselines + SMALL_CELLS)
    images = min(ga.scoring_images or MOST_SCORING_IMAGES, validation)
    epochs, finalists = options.max_epochs or _EPOCHS, ga.finalists
    a_pass = steps_per_pass(config, session, len(session.splits.train))
    steps = a_pass if options.max_epochs else max(a_pass, _FEWEST_STEPS)
    steps = min(steps, options.limit_train_batches or steps)
    race_steps = min(_SHARE_FOR_THE_RACE * epochs * steps, _MOST_RACE_STEPS)
    if budget is not None:
        seconds = max(0.0, budget - session.elapsed)
        affordable = _SHARE_FOR_SCORING * seconds
        if ga.scoring_images is None:
            scorings = _GENERATIONS * in_a_generation + at_the_end + ga.baselines
            images = min(images, max(_FEWEST_SCORING_IMAGES, int(affordable / scorings / image)))
        generation = (in_a_generation * images + validation) * image + _SECONDS_A_CHECKPOINT
        epochs = round(min(affordable / generation, 3 * _GENERATIONS) / (1 - ga.warmup))
        epochs = min(epochs, most_epochs(_SHARE_FOR_TRAINING * seconds, step))
        epochs = max(epochs, math.ceil(seconds / _SECONDS_AT_RISK), 1 + (seconds > 4 * generation))
        epochs = min(epochs, options.max_epochs or epochs)
        # The final round has no checkpoint, so its length is the most that a kill can cost.
        race_steps = min(_SHARE_FOR_THE_RACE * seconds, _SECONDS_AT_RISK) / step
    if finalists is None:
        finalists = 16
        while finalists > 1 and _lap_steps(finalists, race_steps)[0] < _FEWEST_LAP_STEPS:
            finalists //= 2
    laps = _lap_steps(finalists, race_steps)

    saving, warmup = _SECONDS_A_CHECKPOINT * bool(step), math.floor(ga.warmup * epochs)
    scoring = (in_a_generation * images + validation * (images < validation)) * image
    pauses = [saving] * warmup + [saving + scoring] * (epochs - warmup)
    pauses[warmup] += ga.baselines * images * image
    final_images = min(images, validation / FINAL_IMAGES_FACTOR)
    closing = at_the_end * final_images * image + race_steps * step * bool(laps)
    if "latency_ms" in candidates.limits:
        closing += at_the_end / FINAL_IMAGES_FACTOR * _SECONDS_A_LATENCY
    if budget is not None:
        steps = steps_that_fit(budget - session.elapsed - closing, pauses, step)
    settings = {
        "network.channels": candidates.skeleton.channels,
        "network.cells_per_stage": candidates.skeleton.cells_per_stage,
        "supernet.channels": channels,
        "supernet.cells_per_stage": cells,
        "supernet.scale": scale,
        "ga.scoring_images": images,
        "ga.finalists": finalists,
        **config.limits.as_settings(),
    }
    return Plan(
        "search",
        settings,
        [steps] * epochs,
        lap_steps=laps,
        latencies=latencies.timings,
        step_seconds=step,
        pause_seconds=pauses,
        closing_seconds=closing,
        budget_seconds=budget,
    )
