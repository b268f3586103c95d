"""All that the playground takes from a trace."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import partial
from typing import Any

import torch
from torch import Tensor

from population_trainer import compiler
from population_trainer.capture import graphs, guards
from population_trainer.capture.data_arrays import flattened
from population_trainer.capture.graphs import Program
from population_trainer.capture.lifting import Lifting
from population_trainer.capture.numbers import ScalarsAsTensors
from population_trainer.capture.recorder import record
from population_trainer.capture.steps import BATCH_INDEX
from population_trainer.capture.trace import Call, Trace, first_inputs
from population_trainer.core.building.factory import splitting_on_errors
from population_trainer.core.data.source import DataSource
from population_trainer.core.errors import Unsupported, stepping_down_on_errors
from population_trainer.core.fit import Fit
from population_trainer.core.grid.settings import GroupSettings
from population_trainer.core.grid.varying import Varying
from population_trainer.core.population import Population
from population_trainer.core.scoring import evaluating
from population_trainer.core.tensors import Tensors, add_prefix, strip_prefix, weights_of
from population_trainer.engines.fast.watchers import Plateau, Watchers

#: The arrays that follow from a network's setting alone, whatever its seed.
OF_SETTINGS = "numbers/", "rates"
STATE = "metrics/"  # these may start from a setting's number too
MOST_SCHEDULED = 100_000  # updates, since the page holds a scheduler's every value

#: From a module and one network's arrays to more arrays.
Measurement = Callable[[Any, Tensors], Tensors]


@dataclass(frozen=True)
class Recording:
    programs: dict[str, Program]
    arrays: Tensors  # at the start, with the networks along the first axis
    schedules: Tensors  # [settings, steps], for the arrays that hold one window of a scheduler's values
    timetable: dict[str, Any]  # which program runs at which step


def data_of(data_source: DataSource, settings: Tensors) -> Tensors:
    """One network's arrays of data, before any samples are merged."""
    data_source.choose(settings)
    return flattened(data_source.sampler.draw(settings))


def part_of(arrays: Tensors, part: str) -> list[Tensor]:
    """The inputs, targets and weights of a task's "table" or "train" rows, if it has those."""
    return [arrays[name] for field in "xyw" if (name := f"data/{part}/{field}") in arrays]


def recorded(
    population: Population,
    fit: Fit,
    group_settings: GroupSettings,
    steps: int,
    measurements: dict[str, Measurement],
    inputs: Tensors,
) -> Recording:
    """Raises `Split` if the settings need different programs, and `Unsupported` if a page cannot run them.

    Each measurement becomes a program too. `inputs` are further arrays for those, which all networks share.
    """
    guards.check_fit(fit)
    trace = record(population, fit, group_settings)
    if trace.feed:
        raise Unsupported("its batches come from a loader that runs in Python")
    if not trace.schedule.clock.is_usual:
        raise Unsupported("a batch does not make exactly one update")
    programs = trace.programs(compiler.decomposer)
    arrays = dict(trace.arrays) | {name: t.expand(len(population), *t.shape) for name, t in inputs.items()}
    with splitting_on_errors(group_settings), stepping_down_on_errors("tracing"):
        module, watchers = population.factory.build(group_settings.values()), Watchers(trace, fit, population)
        if is_watched := bool(watchers.stoppers or watchers.plateau):
            arrays |= _state_of(watchers)
            own = first_inputs(arrays)
            watch = graphs.record(partial(_after_validation, watchers, own), own)
            programs["watch"] = graphs.simplify(watch, own, compiler.decomposer)
        for name, measure in measurements.items():
            programs[name] = _program_of(partial(measure, module), module, arrays, group_settings)
            results = programs[name].results
            arrays |= {key: t.new_zeros(()).expand(len(population), *t.shape) for key, t in results.items()}
        schedules = _schedules(trace, group_settings.firsts, steps)
    timetable = _timetable(trace, steps) | {"watchEvery": fit.validation_interval if is_watched else None}
    return Recording(programs, arrays, schedules, timetable)


def _timetable(trace: Trace, steps: int) -> dict[str, Any]:
    def calls(some: Sequence[Call]) -> list[dict[str, Any]]:
        return [{"program": program, "batches": batches and list(batches)} for program, batches in some]

    reported = {name for call in trace.report for name in trace.recorded[call.program].outputs}
    lasting = sorted(name for name in reported if name.startswith(("weights/", STATE)))
    return {
        "turns": [{"update": turn.update, "after": calls(turn.after)} for turn in trace.turns],
        "paths": trace.schedule.places(0, steps).numpy().tobytes(),  # each step's place among the turns
        "report": calls(trace.report),
        "restored": lasting if trace.validates_in_turn else [],  # after a report
        "batchIndex": BATCH_INDEX,
        "judgeEvery": trace.interval,
    }


def _program_of(
    measure: Callable[[Tensors], Tensors], module: Any, arrays: Tensors, group_settings: GroupSettings
) -> Program:
    """The swept numbers that it turns out to read are added to `arrays`."""
    own, numbers = first_inputs(arrays) | add_prefix("weights", weights_of(module)), ScalarsAsTensors()

    def input_for(number: Varying) -> Tensor:
        if (name := f"numbers/{hash(number.values)}") not in own:
            arrays[name] = group_settings.for_each_network(number)
            own[name] = arrays[name][0].clone()
            graphs.add_input(name, own[name])
        return own[name]

    def run() -> Tensors:
        with evaluating(module), numbers, Lifting(input_for), numbers.in_python():
            return measure(own)

    program = graphs.record(run, dict(own))
    return graphs.simplify(program, first_inputs(arrays), compiler.decomposer)


def _state_of(watchers: Watchers) -> Tensors:
    state = add_prefix("watchers/plateau", getattr(watchers.plateau, "state", {}))
    for k, stopper in enumerate(watchers.stoppers):
        state |= {f"watchers/{k}/best": stopper.best, f"watchers/{k}/waited": stopper.waited}
    return state


def _after_validation(watchers: Watchers, own: Tensors) -> Tensors:
    """The engine's own rules for early stopping and for a plateau, on a population of one network."""
    arrays, fit = {name: values[None] for name, values in own.items()}, watchers.fit
    scores, stopped = strip_prefix("watched", arrays), arrays["progress/stopped"]
    is_running = arrays["progress/steps"] == arrays["step"]
    for k, stopper in enumerate(watchers.stoppers):
        stopper.best, stopper.waited = strip_prefix(f"watchers/{k}", arrays).values()
        every = fit.cadence.updates if guards.acts_at_epoch_end(stopper.callback, fit) else 1
        stopped = stopped | stopper.stops(scores, is_running & (arrays["step"] % every == 0))
    if isinstance(plateau := watchers.plateau, Plateau) and isinstance(period := watchers.period, int):
        plateau.state, plateau.rates = strip_prefix("watchers/plateau", arrays), arrays["rates"]
        plateau.step(scores, is_running & (arrays["step"] % period == 0))
    after = _state_of(watchers) | watchers.rates() | {"progress/stopped": stopped}
    return {name: values[0] for name, values in after.items()}


def _schedules(trace: Trace, networks: Tensor, steps: int) -> Tensors:
    if not (run_ahead := trace.run_ahead):
        return {}
    if steps > MOST_SCHEDULED:
        raise Unsupported(f"its scheduler runs in Python for more than {MOST_SCHEDULED:,} updates")
    windows = [
        {name: table[networks] for name, table in run_ahead.tables_at(step).items()}
        for step in range(0, steps + 1, run_ahead.window)
    ]
    return {name: torch.cat([window[name] for window in windows], 1) for name in windows[0]}
