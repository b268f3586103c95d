"""Picks an engine and trains with it."""

import copy
import logging
from collections.abc import Iterator
from contextlib import contextmanager

import torch
from lightning.pytorch.utilities import rank_zero_only

from gatelab.data import GateDataModule
from gatelab.engine import eager, fast, guards, sameness
from gatelab.engine.backends import backend_for
from gatelab.engine.harness import Harness, quiet_lightning
from gatelab.engine.muting import Unsupported
from gatelab.engine.sharing import CPU
from gatelab.engine.tracing import Trace
from gatelab.errors import InputError, one_of, refuse
from gatelab.population import Population

ENGINES = "auto", "compiled", "vmap", "eager"
EAGER_SECONDS_PER_UPDATE = 3e-3

log = logging.getLogger(__name__)


def train(start: Population, harness: Harness, engine: str = "auto") -> Population:
    """`start` trained up to the harness's limit, and saved if the harness has a folder."""
    one_of("engine", engine, ENGINES)
    with harness.interruption, quiet_lightning():
        data = start.recipe.build_data()
        try:
            with _refusing_what_does_not_fit(len(start)):
                population = (
                    _train_eagerly(start, harness, data)
                    if engine == "eager"
                    else _train_fast(start, harness, data, engine)
                )
        except Unsupported as refusal:
            if engine != "auto":
                raise InputError(f"engine={engine}: {refusal}; use engine=auto or engine=eager.") from None
            population = _train_eagerly(start, harness, data, str(refusal))
        harness.save(population)
        if harness.interruption.signal:  # it came too late to stop this job, but a sweep must hear of it
            raise harness.interruption.error()
    harness.on_progress(1.0)
    return population


@contextmanager
def _refusing_what_does_not_fit(networks: int) -> Iterator[None]:
    """A lack of memory is no reason to step down, since eager would then take hours."""
    try:
        yield
    except (Unsupported, MemoryError, RuntimeError) as error:
        cause = error.__cause__ or error
        if isinstance(cause, MemoryError | torch.OutOfMemoryError) or "can't allocate memory" in str(cause):
            fix = "the device ran out of memory; train fewer networks at a time, or smaller ones."
            raise refuse("replicas", networks, fix) from cause
        raise


def _train_fast(start: Population, harness: Harness, data: GateDataModule, engine: str) -> Population:
    module = start.trainable(0)
    guards.check_harness(harness)
    guards.check_hooks(module, data)
    sameness.check_networks(start)
    trace = Trace(start, data, harness.options)
    backend, reason = backend_for(trace, engine, harness.gpus or [CPU])
    place = f" on {', '.join(map(str, harness.gpus))}" if harness.gpus else ""
    if backend.name == "vmap":
        steps = harness.max_steps - int(start.progress["steps"].max())
        forecast = _forecast(harness, steps, backend.seconds_per_update())  # type: ignore[attr-defined]
        log.info("Engine: vmap%s (%s); %s.", place, reason, forecast)
    else:
        log.info("Engine: compiled%s (%s).", place, reason)
    population = _copy_of(start, harness.max_steps)
    population.serve(data, 0)
    fast.fit(population, harness, data, trace, backend)
    return population


def _train_eagerly(
    start: Population, harness: Harness, data: GateDataModule, refusal: str = ""
) -> Population:
    updates = float((harness.max_steps - start.progress["steps"]).clamp(min=0).double().sum())
    forecast = _forecast(harness, updates, EAGER_SECONDS_PER_UPDATE)
    # A warning is shown even in a sweep, where stepping down can turn seconds into hours.
    say = rank_zero_only(log.warning if refusal else log.info)
    is_alone = len(harness.gpus) > 1 and len(harness.options["devices"]) == 1
    place = f" on {harness.gpus[0]} alone" if is_alone else ""
    say("Engine: eager%s (%s); %s.", place, refusal or "asked for by name", forecast)
    population = _copy_of(start, harness.max_steps)
    eager.fit(population, harness, data)
    return population


def _copy_of(start: Population, max_steps: int) -> Population:
    """Engines work on a copy, because a trace can be found out half way through."""
    population = copy.deepcopy(start, {id(start.recipe): start.recipe})
    population.history.prepare(max_steps, population.weights)
    return population


def _forecast(harness: Harness, updates: float, seconds_each: float) -> str:
    if harness.has_limit:
        return f"expect about {_duration(updates * seconds_each)}"
    return f"expect about {_duration(10_000 * seconds_each)} for each 10,000 updates"


def _duration(seconds: float) -> str:
    unit, size = next((pair for pair in (("h", 3600), ("min", 60)) if seconds >= 2 * pair[1]), ("s", 1))
    return f"{max(1, round(seconds / size)):,} {unit}"
