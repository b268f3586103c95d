"""Follows a fit from its start to its end, and records every path that it takes."""

from collections.abc import Callable
from functools import partial
from typing import Any

import torch

from population_trainer.capture import guards
from population_trainer.capture.data_arrays import flattened
from population_trainer.capture.findings import Again, Findings
from population_trainer.capture.graphs import Program
from population_trainer.capture.run_ahead import RunAhead
from population_trainer.capture.schedule import GRADIENTS, STRUCTURE, Path, Paths, Piece, Schedule
from population_trainer.capture.steps import StepRecorder
from population_trainer.capture.trace import LOGS, simplified
from population_trainer.capture.turns import TurnRecorder
from population_trainer.core import draws, metrics, scoring
from population_trainer.core.errors import Unsupported
from population_trainer.core.fit import Fit
from population_trainer.core.grid import varying
from population_trainer.core.grid.settings import GroupSettings
from population_trainer.core.loop import scheduling
from population_trainer.core.population import Population
from population_trainer.core.state import named
from population_trainer.core.state.snapshot import Snapshot
from population_trainer.core.tensors import Tensors, add_prefix, picked
from population_trainer.core.value_checks import without_checks

NEEDS_A_VALUE = "the step turns a tensor into a Python value, as `if` and float() do; use torch.where"
END_HOOKS = "on_train_epoch_end", "on_train_end", "on_fit_end", "teardown"
#: The outputs of a program that leaves its network as it was.
HARMLESS = *LOGS, "scores/", "watched/", "progress/", "metrics/validation/", STRUCTURE, GRADIENTS


def explore(
    population: Population, fit: Fit, group_settings: GroupSettings, findings: Findings, kind: Any = None
) -> "Exploration":
    """`kind` is a subclass of `Exploration` that follows less than the whole fit."""
    while True:
        found = (kind or Exploration)(population, fit, group_settings, findings)
        try:
            found.run()
        except Again:
            continue
        except Exception:
            if findings.has_live_metrics or not metrics.metrics_of(found.steps.module):
                raise
            findings.has_live_metrics = True
        else:
            return found
        finally:
            found.restore_shared_state()


class Exploration:
    def __init__(
        self, population: Population, fit: Fit, group_settings: GroupSettings, findings: Findings
    ) -> None:
        self.population, self.fit = population, fit
        self.group_settings, self.findings = group_settings, findings
        self.arrays = add_prefix("weights", population.weights) | add_prefix("progress", population.progress)
        self.arrays["keys/draws"] = draws.key_of(population.settings["seed"])
        self.draw = fit.data_source.sampler.draw(picked(population.settings, 0))
        self.recorder = self._recorder(findings)
        self.steps, self.clock = self.recorder.steps, self.recorder.clock
        self.built = Snapshot(self.steps.module)

    def _recorder(self, findings: Findings) -> TurnRecorder:
        values = self.group_settings.values()
        given = {name: array[0] for name, array in self.arrays.items()}
        module = self.population.factory.build(values)
        return TurnRecorder(StepRecorder(module, self.fit, values, findings, given), self.draw)

    def restore_shared_state(self) -> None:
        """Eager, or the next recording, must find the globals and the class attributes as they were."""
        first = self.steps.structures.found[0].snapshot
        if not all(map(named.is_own, first.differences(first.again()))):
            first.restore()

    def run(self) -> None:
        recorder, steps, findings = self.recorder, self.steps, self.findings
        self.start = recorder.start()
        guards.check_callbacks(steps.module, steps.callbacks)
        code = steps.structures.found[-1].snapshot.names_in_code
        if "sanity_checking" in code or steps.has_hook("on_sanity_check_start", "on_sanity_check_end"):
            findings.need("validates_in_turn")
        self._prepare_schedulers()
        self.first_values = dict(steps.examples)
        for name in self.clock.arrays:
            self.first_values[name] = steps.starts[name] = steps.examples[name] = torch.tensor(0)
        self.counters = findings.counters | {*self.clock.arrays}
        self._counting(self.start, is_start=True)
        start = steps.now | {name: self.first_values.get(name, self._unset(name)) for name in self.counters}
        self.needs_validation = False
        self.judges, self.reports = self._paths(self._judge), self._paths(self._report)
        self.ends = self._paths(self._end)
        has_end = steps.has_hook(*END_HOOKS)
        self.can_stop = self.fit.judging.can_stop or bool(self.fit.watchers)
        # The names that `judge` gives decide which logs are scores. Without it, those decide the verdict.
        if scoring.has_judge(steps.module):
            self.judges.add(start)
        others = [self.reports, self.judges] + [self.ends] * (has_end and self.can_stop)
        self.turns = self._paths(recorder.turn)
        self.schedule = Schedule(self.turns, others, start, self.clock)
        if has_end and not self.can_stop and self.schedule.last > 0:
            self.ends.add(self.schedule.final())
        self.schedule.close()
        if steps.has_hook("on_train_epoch_end") and self.changes_state:
            findings.need("validates_in_turn")  # since Lightning validates before that hook

    @property
    def changes_state(self) -> bool:
        """Whether the turns change anything but the weights, the metrics and the optimisers' slots."""
        numbers = [
            number for path in self.turns for number in (path.needs[STRUCTURE], path.leaves[STRUCTURE])
        ]
        return self.steps.structures.differ_beyond_slots(numbers) or any(path.items for path in self.turns)

    def _unset(self, name: str) -> torch.Tensor:
        """A counter that does not exist yet."""
        kind = name.rpartition(" ")[2].removesuffix("[]").removeprefix("torch.")
        return torch.zeros((), dtype=getattr(torch, kind, torch.get_default_dtype()))

    def _prepare_schedulers(self) -> None:
        configs, groups = self.recorder.options.schedulers, self.recorder.options.groups
        rates = [group.get("initial_lr", group["lr"]) if configs else group["lr"] for group in groups]
        rates = [
            self.group_settings.for_each_network(r if isinstance(r, float) else float(r))
            for r in rates or [0.0]
        ]
        self.plateau = next((config for config in configs if config.reduce_on_plateau), None)
        if self.plateau and len(configs) > 1:
            raise Unsupported("ReduceLROnPlateau shares the optimiser with another scheduler")
        is_shared = not (self.plateau or any(rate.stride(0) for rate in rates))
        self.arrays["rates"] = torch.stack(rates, 1)[: 1 if is_shared else None].expand(len(rates[0]), -1)
        self.run_ahead = None
        if configs and not self.plateau and not scheduling.traced_factor(configs):
            other = self._recorder(self.findings)  # whose schedulers can be stepped for good
            other.start()
            optimizer = other.steps.trainer.optimizers[0]
            self.run_ahead = RunAhead(
                other.module, optimizer, other.options.schedulers, self.fit, self.group_settings
            )
            self.arrays |= self.run_ahead.tables_at(0)
        for values in (self.steps.given, self.steps.examples):
            values |= {name: array[0] for name, array in self.arrays.items()}

    def _paths(self, record: Callable[[Tensors], Path]) -> Paths:
        def with_counting(now: Tensors) -> Path:
            path = record(now)
            path.pieces = [self._counting(piece) for piece in path.pieces]
            return path

        return Paths(with_counting)

    def _judge(self, now: Tensors) -> Path:
        return _without_changes(self.recorder.judge(now, self.needs_validation))

    def _report(self, now: Tensors) -> Path:
        path = self.recorder.report(now)
        if _acts(path):
            self.findings.need("validates_in_turn")
        names = [name.removeprefix("scores/") for name in path.pieces[-1].program.outputs]
        is_needed = bool(self.fit.judging.needed_of(dict.fromkeys(names, torch.zeros(()))))
        self.needs_validation = is_needed and not scoring.has_judge(self.steps.module)
        if len(path.pieces) == 1:
            return _without_changes(path)
        programs = (
            p.program.with_outputs(lambda name: name not in (STRUCTURE, GRADIENTS)) for p in path.pieces
        )
        pieces = [
            piece._replace(program=program) for piece, program in zip(path.pieces, programs, strict=True)
        ]
        return Path(pieces, path.start, path.needs)

    def _end(self, now: Tensors) -> Path:
        path = self.recorder.end(now)
        program = path.pieces[0].program.with_outputs(lambda name: name.startswith(("weights/", named.STATE)))
        changed = self.steps.structures.differences(path.needs[STRUCTURE], path.leaves[STRUCTURE])
        if program.outputs or any(place.startswith("self") for place in changed):
            self.findings.need("validates_in_turn")  # since Lightning's last validation is before that
        path.pieces = [path.pieces[0]._replace(program=program)]
        return path

    def _counting(self, piece: Piece, is_start: bool = False) -> Piece:
        """Adds the part that changes counters. What that part and the branches read are counters too."""
        needed = set().union(*(branch.inputs for branch in piece.branches))
        counting = None
        if self.counters.intersection(piece.program.outputs):
            counting = self.only(piece.program, self.counters.__contains__)
            needed |= {*counting.inputs} - {*counting.constants}
        if new := needed - self.counters - {"step"}:
            for name in new:
                is_known = self.steps.is_known_ahead(name) and not self.steps.examples[name].dim()
                if is_start or not is_known:
                    raise Unsupported(NEEDS_A_VALUE)
            self.findings.counters |= new
            raise Again
        return piece._replace(counting=counting)

    def only(self, program: Program, is_kept: Callable[[str], bool]) -> Program:
        """What some of its outputs alone depend on."""
        return simplified(program, self.inputs(), partial(_selected, is_kept), without_checks)

    def inputs(self) -> Tensors:
        data = {name: values.contiguous().detach() for name, values in flattened(self.draw).items()}
        counters = dict.fromkeys(("step", STRUCTURE, GRADIENTS), torch.tensor(0))
        return {name: t.clone() for name, t in (self.steps.examples | counters).items()} | data

    @property
    def lifted(self) -> dict[str, Any]:
        return {name: start for name, start in self.steps.starts.items() if varying.is_varying(start)}


def _acts(path: Path) -> bool:
    outputs = [name for piece in path.pieces for name in piece.program.outputs]
    return (
        path.leaves != path.needs
        or bool(path.items)
        or not all(name.startswith(HARMLESS) for name in outputs)
    )


def _without_changes(path: Path) -> Path:
    """As in eager, which undoes whatever it changes by scoring a network."""
    (piece,) = path.pieces
    program = piece.program.with_outputs(
        lambda name: name.startswith((*LOGS, "scores/", "watched/", "progress/"))
    )
    return Path([piece._replace(program=program)], path.start, path.needs)


def _selected(is_kept: Callable[[str], bool], outputs: Tensors, _inputs: Tensors) -> Tensors:
    return {name: value for name, value in outputs.items() if is_kept(name)}
