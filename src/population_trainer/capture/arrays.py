"""The arrays that some recorded programs need, as they stand before the first of those runs."""

import torch

from population_trainer.capture.exploring import Exploration
from population_trainer.capture.graphs import Program
from population_trainer.capture.trace import LOGS
from population_trainer.core import scoring
from population_trainer.core.grid import varying
from population_trainer.core.population import blank
from population_trainer.core.tensors import Tensors, add_prefix, strip_prefix

BEFORE_END = "before the end"  # in a population's `metrics`: what the hooks at the end of the fit replaced


def arrays_for(found: Exploration, programs: list[Program]) -> Tensors:
    """Those that the exploration does not have yet. A population that has been trained gives its own."""
    population, arrays = found.population, {}
    results = _epoch_scores(found) | {name: t for program in programs for name, t in program.results.items()}
    inputs = {name for program in programs for name in program.inputs if name not in program.constants}
    has_trained = bool(population.progress["steps"].any())
    for name in sorted((inputs | results.keys()) - found.arrays.keys() - {"step"}):
        part, _, key = name.partition("/")
        if name.startswith(LOGS):
            continue
        if varying.is_varying(start := found.steps.starts.get(name)):
            values = found.group_settings.for_each_network(start)
        elif part in ("scores", "watched"):
            values = blank("scores", results[name], len(population))
        elif start is None or (part == "optimizer" and name not in found.first_values):
            values = blank(part, results[name], len(population))
        else:
            values = start.expand(len(population), *start.shape)
        if part == "scores" or (part in ("metrics", "optimizer") and has_trained):
            values = getattr(population, part).get(key, values).to(values.dtype)
        arrays[name] = values if part == "numbers" else values.contiguous()
    return arrays


def before_the_end(found: Exploration) -> Tensors:
    """A longer run goes on from these."""
    kept = strip_prefix(BEFORE_END, found.population.metrics)
    return {name: values for name, values in kept.items() if name in found.arrays}


def _epoch_scores(found: Exploration) -> Tensors:
    """They get their columns even if no epoch comes to its end."""
    logs = [log for log in found.findings.epoch_logs.values() if log.is_for_epoch and log.dtype]
    examples = {log.name: torch.zeros((), dtype=log.dtype) for log in logs}
    return add_prefix("scores", scoring.as_scores(examples, found.steps.logs.judge_names or []))
