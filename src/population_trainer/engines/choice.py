"""Trains a population, a group of networks at a time, each on the fastest engine that can honour it."""

import logging
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from functools import partial

import torch
from lightning.pytorch.utilities import rank_zero_only
from torch import Tensor

from population_trainer.capture import guards
from population_trainer.capture.recorder import record
from population_trainer.capture.sharing import CPU
from population_trainer.core.errors import InputError, Unsupported, place_of, refuse
from population_trainer.core.fit import Fit
from population_trainer.core.grid.settings import GroupSettings, groups_of
from population_trainer.core.loop.trainers import quiet_lightning
from population_trainer.core.population import Population
from population_trainer.core.system import terminal
from population_trainer.engines import eager
from population_trainer.engines.context import RunContext
from population_trainer.engines.fast import replays
from population_trainer.engines.fast.selection import backend_for
from population_trainer.engines.group import Group, PopulationFit

ENGINES = "auto", "compiled", "vmap", "eager"
EAGER_SECONDS_PER_UPDATE = 3e-3

log = logging.getLogger(__name__)


def train(
    population: Population, fit: Fit, engine: str, context: RunContext, fits: Sequence[Fit] = ()
) -> Population:
    """Trained up to the fit's limit, and saved if that has a folder.

    If the networks' epochs differ in length, `fits` has each one's own, and `fit` is the longest.
    """
    steps, is_stopped = population.progress["steps"], population.progress["stopped"]
    pictured = {} if population.is_ragged else population.weights
    population.history.prepare(int(steps.max()), fit.max_steps, fit.recording_interval, pictured)
    groups = groups_of(steps.where(~is_stopped, steps.max()))  # a checkpoint's may be at different steps
    own_bar = context.observer.on_progress is None and fit.options.get("enable_progress_bar", True)
    own_bar = own_bar and rank_zero_only.rank == 0  # type: ignore[attr-defined]
    with fit.interruption, quiet_lightning(), terminal.progress_bar("Training", own_bar) as bar:
        whole = PopulationFit(population, fit, context, context.observer.on_progress or bar)
        work = partial(_train_group, whole, fits, engine, set())
        for members, _ in population.factory.in_groups(population.settings, groups, work):
            whole.finished += len(members)
        whole.save()
        whole.publish()
        if fit.interruption.signal:  # it came too late to stop this job, but a sweep must hear of it
            raise fit.interruption.error()
        whole.show_progress(1.0)
    return whole.population


def _train_group(
    whole: PopulationFit,
    fits: Sequence[Fit],
    engine: str,
    said: set[str],
    members: Tensor,
    group_settings: GroupSettings,
) -> None:
    whole.turn_to(members, fits)
    start = whole.population if len(members) == len(whole.population) else whole.population.part(members)
    fit, refusal = whole.fit, ""

    def say(level: int, choice: str, outlook: str = "") -> None:
        """Stepping down can turn seconds into hours, so it is a warning, which Python and sweeps show too."""
        if choice not in said:
            said.add(choice)
            rank_zero_only(log.log)(level, "Engine: %s%s.", choice, outlook and f"; {outlook}")

    if engine != "eager":
        try:
            with _refusing_what_does_not_fit(len(whole.population)):
                guards.check_fit(fit)
                trace = record(start, fit, group_settings)
                whole.context.observer.on_trace(trace)
                backend, reason = backend_for(trace, engine, fit.gpus or [CPU])
                place = f" on {', '.join(map(str, fit.gpus))}" if fit.gpus else ""
                updates = fit.max_steps - int(start.progress["steps"].max())
                is_slow = backend.name == "vmap"
                outlook = _forecast(fit, updates, backend.seconds_per_update()) if is_slow else ""  # type: ignore[attr-defined]
                level = logging.WARNING if is_slow and engine == "auto" else logging.INFO
                say(level, f"{backend.name}{place} ({reason})", outlook)
                return replays.fit(Group(whole, members, start), trace, backend)
        except Unsupported as error:
            refusal = f"{place_of(error)}{error}"
            if engine != "auto":
                raise InputError(f"engine={engine}: {refusal}; use engine=auto or engine=eager.") from None
            whole.context.observer.on_step_down()
    left = (fit.max_steps - whole.population.progress["steps"]).clamp(min=0).double().sum()
    processes = eager.processes_for(start, fit, float(left))
    is_alone = len(fit.gpus) > 1 and len(fit.options["devices"]) == 1
    choice = f"eager{f' on {fit.gpus[0]} alone' if is_alone else ''} ({refusal or 'asked for by name'})"
    say(
        logging.WARNING if refusal else logging.INFO,
        choice,
        _forecast(fit, float(left) / processes, EAGER_SECONDS_PER_UPDATE),
    )
    eager.fit(Group(whole, members, start), processes)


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


def _forecast(fit: Fit, updates: float, seconds_each: float) -> str:
    if fit.has_limit:
        return f"expect about {_duration(updates * seconds_each)}"
    return f"expect about {_duration(10_000 * seconds_each)} for each 10,000 updates"


def _duration(seconds: float) -> str:
    unit, size = next((pair for pair in (("h", 3600), ("min", 60)) if seconds >= 2 * pair[1]), ("s", 1))
    return f"{max(1, round(seconds / size)):,} {unit}"
