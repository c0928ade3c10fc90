"""The final network's size, the supernet that stands in for it, and the search's length."""

import math
from collections.abc import Mapping, Sequence
from copy import replace
from typing import Any

from evo_nas.planning.calibration import Machine, Speed
from evo_nas.planning.pacing import most_epochs, steps_that_fit
from evo_nas.planning.plan import Plan
from evo_nas.planning.retraining import export_seconds
from evo_nas.planning.sizing import sized
from evo_nas.search import race
from evo_nas.search.callback import MOST_SCORING_IMAGES
from evo_nas.search.final_round import FINAL_IMAGES_FACTOR, SMALL_BASELINES
from evo_nas.seeding import generator_for
from evo_nas.spaces.architecture import Architecture
from evo_nas.spaces.candidates import Candidates
from evo_nas.spaces.space import Proxy

_ENOUGH_PASSES = 100
_EPOCHS, _FEWEST_STEPS = 30, 30
_GENERATIONS, _FEWEST_SCORING_IMAGES = 14, 128
_SHARE_FOR_SCORING, _MOST_FOR_SCORING, _SHARE_FOR_CALIBRATION = 0.15, 0.6, 0.04
# No more work than this lies between two checkpoints.
_SECONDS_AT_RISK = 600
_SECONDS_A_CHECKPOINT, _SECONDS_A_TIMING, _FINALISTS_TIMED = 0.3, 0.3, 2
# Of the least passes that retraining needs, and of the time that the search was offered.
_TIMES_FOR_A_FULL_SEARCH, _SHORTEST_SEARCH = 4, 1 / 3


def _share_for_training(candidates: Candidates) -> float:
    return 1 - _SHARE_FOR_SCORING - candidates.space.tactics.race_share


def typical_network(candidates: Candidates) -> Architecture:
    if candidates.founders:
        return candidates.architecture(candidates.founders[0])
    cells = sorted(candidates.distinct(9, generator_for(0, "typical")), key=candidates.params)
    return candidates.architecture(cells[len(cells) * 2 // 3])


def final_size(
    machine: Machine,
    allowed: Candidates,
    layouts: Sequence[Any],
    trained: int,
    seconds: float | None,
) -> Candidates:
    """As large as the limits allow, and as `seconds` of retraining on `trained` images do."""
    chosen = sized(allowed, layouts)
    if not seconds:
        return chosen
    passes, steps = allowed.space.tactics.retraining
    # A latency limit would have networks timed at every size.
    counted = {name: cap for name, cap in allowed.limits.items() if name != "latency_ms"}
    rungs = [each for each in layouts[: layouts.index(chosen.layout)] if each.is_round]

    def typical_at(layout: Any) -> Architecture:
        return typical_network(replace(allowed, layout=layout, limits=counted))

    if chosen.layout.overshoot > 1:
        # A narrower skeleton often spends the same limit on depth, which is no quicker.
        most = typical_at(chosen.layout).full_cost().macs / 2
        rungs = [each for each in rungs if typical_at(each).full_cost().macs < most]
    seconds_a_mac = math.inf
    for lower, layout in zip(rungs, [*rungs[1:], chosen.layout], strict=False):
        suited = machine.suited_to(typical := typical_at(layout), trained)
        needed = max(passes * suited.steps_per_pass(trained), steps)
        macs = suited.batch_size * typical.full_cost().macs
        # A larger network is no slower for its work, so it is timed only if it may not fit.
        if seconds_a_mac * macs > seconds / needed:
            if (step := suited.step_seconds(typical)) > seconds / needed:
                return replace(allowed, layout=lower)
            seconds_a_mac = step / macs
    return chosen


def share_worth_searching(
    machine: Machine, candidates: Candidates, trained: int, retraining_seconds: float
) -> float:
    """Of the search's time. While retraining is short of passes, they gain more than searching."""
    machine = machine.suited_to(typical := typical_network(candidates), trained)
    a_pass = machine.step_seconds(typical) * machine.steps_per_pass(trained)
    enough = _TIMES_FOR_A_FULL_SEARCH * candidates.space.tactics.retraining[0] * a_pass
    return min(1.0, max(_SHORTEST_SEARCH, retraining_seconds / enough))


def choose_proxy(
    machine: Machine,
    candidates: Candidates,
    proxies: Sequence[Proxy],
    *,
    trained: int,
    scoring_batch_size: int,
    budget: float | None,
    timed: bool,
) -> tuple[Any, Speed]:
    """The largest supernet that the budget lets see enough images, and its speed if `timed`."""
    typical = typical_network(candidates)

    def suited(layout: Any) -> Machine:
        return machine.suited_to(replace(typical, layout=layout), trained)

    def speed(layout: Any) -> Speed:
        return suited(layout).speed_of(replace(typical, layout=layout), scoring_batch_size)

    if budget is None:
        chosen = next(proxy.layout for proxy in proxies if machine.device.type in proxy.usual_on)
        return chosen, speed(chosen) if timed else Speed(0, 0)
    seconds, chosen = budget - machine.elapsed(), proxies[0].layout
    stop = machine.elapsed() + _SHARE_FOR_CALIBRATION * seconds
    fastest = measured = speed(chosen)
    for layout, images, _ in proxies:
        if layout == chosen:
            continue
        steps = min(images, _ENOUGH_PASSES * trained) / (suited(layout).batch_size * machine.ranks)
        # Small networks all cost about the same, since Python and not arithmetic sets their pace.
        slowest = max(
            1.25 * fastest.step_seconds, _share_for_training(candidates) * seconds / max(1, steps)
        )
        if machine.elapsed() > stop or (trial := speed(layout)).step_seconds > slowest:
            break
        chosen, measured = layout, trial
    return chosen, measured


def affordable_counts(
    usual: Mapping[str, int], seconds: float | None, image_seconds: float
) -> dict[str, int]:
    """Fewer networks, if scoring the `usual` numbers even once would take most of `seconds`."""
    if seconds is None:
        return dict(usual)
    once = (1 + FINAL_IMAGES_FACTOR) * sum(usual.values()) * _FEWEST_SCORING_IMAGES * image_seconds
    share = min(1.0, _MOST_FOR_SCORING * seconds / once) if once else 1.0
    return {name: max(2, int(share * count)) for name, count in usual.items()}


def plan_search(
    machine: Machine,
    candidates: Candidates,
    speed: Speed,
    *,
    trained: int,
    validated: int,
    budget: float | None,
    max_epochs: int | None,
    most_steps: int | None,
    population_size: int,
    generation_size: int,
    baselines: int,
    warmup: float,
    scoring_images: int | None,
    finalists: int | None,
) -> Plan:
    """`speed` is the supernet's, and the keywords from `population_size` on are those of `ga.*`."""
    (step, image), race_share = speed, candidates.space.tactics.race_share
    in_a_generation = population_size + generation_size
    at_the_end = FINAL_IMAGES_FACTOR * (
        2 * population_size + baselines + min(SMALL_BASELINES, baselines)
    )
    images = min(scoring_images or MOST_SCORING_IMAGES, validated)
    epochs, a_pass = max_epochs or _EPOCHS, machine.steps_per_pass(trained)
    steps = a_pass if max_epochs else max(a_pass, _FEWEST_STEPS)
    steps = min(steps, most_steps or steps)
    race_steps = min(race_share * epochs * steps, race.MOST_STEPS)
    closing = 0.0
    if "latency_ms" in candidates.limits and not candidates.space.tactics.quick_timing:
        closing = _FINALISTS_TIMED * export_seconds(typical_network(candidates))
    if budget is not None:
        seconds = max(0.0, budget - machine.elapsed() - closing)
        affordable = _SHARE_FOR_SCORING * seconds
        if scoring_images is None:
            scorings = _GENERATIONS * in_a_generation + at_the_end + baselines
            images = min(images, max(_FEWEST_SCORING_IMAGES, int(affordable / scorings / image)))
        generation = (in_a_generation * images + validated) * image + _SECONDS_A_CHECKPOINT
        epochs = round(min(affordable / generation, 3 * _GENERATIONS) / (1 - warmup))
        epochs = min(epochs, most_epochs(_share_for_training(candidates) * seconds, step))
        epochs = max(epochs, math.ceil(seconds / _SECONDS_AT_RISK), 1 + (seconds > 4 * generation))
        epochs = min(epochs, max_epochs or epochs)
        race_steps = min(race_share * seconds, _SECONDS_AT_RISK) / step
    finalists = (
        race.finalists_for(race_steps, candidates.space.tactics.fewest_lap_steps)
        if finalists is None
        else finalists
    )
    laps = race.lap_steps(finalists, race_steps)

    saving, warming = _SECONDS_A_CHECKPOINT * bool(step), math.floor(warmup * epochs)
    scoring = (in_a_generation * images + validated * (images < validated)) * image
    pauses = [saving] * warming + [saving + scoring] * (epochs - warming)
    pauses[warming] += baselines * images * image
    final_images = min(images, validated / FINAL_IMAGES_FACTOR)
    closing += at_the_end * final_images * image + race_steps * step * bool(laps)
    closing += (
        _SECONDS_A_TIMING * finalists * (bool(laps) and candidates.space.tactics.quick_timing)
    )
    if budget is not None:
        steps = steps_that_fit(budget - machine.elapsed() - closing, pauses, step)
    return Plan(
        "search",
        {"ga.scoring_images": images, "ga.finalists": finalists},
        [steps] * epochs,
        lap_steps=laps,
        latencies=candidates.latencies.timings,
        step_seconds=step,
        pause_seconds=pauses,
        closing_seconds=closing,
        budget_seconds=budget,
    )
