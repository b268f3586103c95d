"""Turns the paths that a fit takes into a `Trace`: the fewest programs and arrays that do the same."""

import copy
from collections.abc import Hashable
from functools import partial

import torch
from torch import Tensor

from population_trainer.capture import graphs, guards, merging
from population_trainer.capture.arrays import arrays_for, before_the_end
from population_trainer.capture.branches import are_taken
from population_trainer.capture.data_arrays import Samplers, drawn, samplers_of
from population_trainer.capture.exploring import Exploration, explore
from population_trainer.capture.feeding import Feed
from population_trainer.capture.findings import Findings
from population_trainer.capture.graphs import Program
from population_trainer.capture.schedule import GRADIENTS, STRUCTURE, Path, Paths
from population_trainer.capture.structures import is_in_slots
from population_trainer.capture.trace import LOGS, Call, Trace, Turn, draws_in
from population_trainer.core.building import sameness
from population_trainer.core.building.factory import splitting_on_errors
from population_trainer.core.data.streams import Streamed
from population_trainer.core.errors import Unsupported, stepping_down_on_errors
from population_trainer.core.fit import Fit
from population_trainer.core.grid.settings import GroupSettings
from population_trainer.core.loop.trainers import quiet_lightning
from population_trainer.core.population import Population
from population_trainer.core.state import named, saving
from population_trainer.core.state.snapshot import Snapshot
from population_trainer.core.tensors import Tensors, picked, strip_prefix

OWN_INPUTS = "weights/", "data/", "keys/", "numbers/", "rates"


def record(population: Population, fit: Fit, group_settings: GroupSettings | None = None) -> Trace:
    """Raises `Unsupported` unless the programs are certain to do what eager would."""
    group_settings = group_settings or population.factory.group_settings_of(population.settings)
    guards.check_loaders(population.factory.build(population.settings_of(0)), fit.data_source)
    samplers, findings = samplers_of(fit.data_source, group_settings), Findings()
    with splitting_on_errors(group_settings), stepping_down_on_errors("tracing"), quiet_lightning():
        guards.check_saved_state(population)
        sameness.check_networks(population.factory, population.settings["seed"], group_settings.values())
        while not (assembly := _Assembly(explore(population, fit, group_settings, findings))).is_complete:
            findings.validates_in_turn = True
    merged = assembly.merge_samples(samplers)
    with splitting_on_errors(group_settings), stepping_down_on_errors("tracing"):
        return assembly.trace(merged, samplers)


class _Assembly:
    def __init__(self, found: Exploration) -> None:
        self.found, self.fit, self.population, self.steps = found, found.fit, found.population, found.steps
        self.arrays, self.findings = found.arrays, found.findings
        self.programs: dict[str, Program] = {}
        self.paths: dict[str, Path] = {}  # one that each program was recorded on
        self.names: dict[Hashable, str] = {}
        others = {"judge": self._as_one(found.judges), **self._start(), **self._end()}
        reports = found.reports[0].pieces
        if len(reports) == 1:
            reports = [reports[0]._replace(program=self._as_one(found.reports))]
        elif not found.reports.are_alike:
            raise Unsupported("in validation, many batches are treated differently from one step to another")
        pieces = [*reports, *(piece for path in found.turns for piece in path.pieces)]
        self.carried = self._carried([*others.values(), *(piece.program for piece in pieces)])
        # Lightning clears the gradients before it validates.
        keeps_gradients = any(name.startswith(f"{GRADIENTS}/") for name in self.carried)
        self.is_complete = self.findings.validates_in_turn or not keeps_gradients
        self.turns = self._turns()
        self.report = [Call(self._add("report", p.program, found.reports[0]), p.batches) for p in reports]
        self.programs |= {name: self._trimmed(program) for name, program in others.items()}

    def _trimmed(self, program: Program) -> Program:
        return program.with_outputs(lambda name: name in self.carried or not name.startswith("metrics/"))

    def _add(self, kind: str, program: Program, path: Path) -> str:
        program = self._trimmed(program)
        count = sum(name.partition("/")[0] == kind for name in self.programs)
        name = self.names.setdefault((kind, program.text), f"{kind}/{count}".removesuffix("/0"))
        self.programs.setdefault(name, program)
        self.paths.setdefault(name, path)
        return name

    def _turns(self) -> list[Turn]:
        paths = self.found.turns
        stand_in = next((path for path in paths[1:] if self._starts_from_zero(paths[0], path)), paths[0])
        return [
            Turn(
                self._add("update", own.pieces[0].program, own),
                tuple(
                    Call(self._add("after", piece.program, path), piece.batches) for piece in path.pieces[1:]
                ),
                tuple(path.items),
                path.start,
                (path.needs[STRUCTURE], path.leaves[STRUCTURE]),
                self.steps.gradient_sets[path.needs[GRADIENTS]],
            )
            for path, own in zip(paths, [stand_in, *paths[1:]], strict=True)
        ]

    def _starts_from_zero(self, first: Path, later: Path) -> bool:
        """Whether a later update is also the first, given zeros for the slots that the first one makes."""
        changed = self.steps.structures.differences(first.needs[STRUCTURE], later.needs[STRUCTURE])
        is_alike = first.outcomes == later.outcomes
        if not (changed and is_alike and all(map(is_in_slots, changed))):
            return False
        inputs, generator = self.found.inputs(), torch.Generator().manual_seed(0)
        inputs |= {name: value.clone() for name, value in self.found.first_values.items()}
        for name, value in inputs.items():  # the answer must not depend on which network comes first
            if name.startswith("optimizer/") and name not in self.found.first_values:
                value.zero_()
            elif name in self._parameters or name == "rates" or name.endswith("/lr"):
                value.uniform_(0.1, 0.5, generator=generator)
        try:
            made, given = (self._trimmed(path.pieces[0].program).run_once(inputs) for path in (first, later))
        except Unsupported:  # a check of values, on those that are made up
            return False
        return made.keys() == given.keys() and all(value.equal(given[name]) for name, value in made.items())

    @property
    def _parameters(self) -> set[str]:
        return {f"weights/{name}" for name, _ in self.steps.module.named_parameters()}

    def _as_one(self, paths: Paths) -> Program:
        """A program that runs all the paths, and keeps the results of the one that is taken."""
        programs = [path.pieces[0].program for path in paths]
        if paths.are_alike:
            return programs[0]
        if any({*program.outputs} != {*programs[0].outputs} for program in programs):
            raise Unsupported("what validation logs depends on the step; log the same names each time")
        if not self.found.schedule.is_whole:
            raise Unsupported("validation branches on the step in a very long run; use torch.where")
        inputs = self.found.inputs()

        def run() -> Tensors:
            results = programs[0](inputs)
            for path, program in zip(paths[1:], programs[1:], strict=True):
                has_structure = inputs[STRUCTURE] == path.needs[STRUCTURE]
                is_taken = has_structure & are_taken(path.pieces[0].branches, inputs)
                results = {name: t.where(is_taken, results[name]) for name, t in program(inputs).items()}
            return results

        return graphs.record(run, inputs)

    def _start(self) -> dict[str, Program]:
        """None is needed if it gives all networks the same."""
        program = self.found.start.program
        changes_weights = any(name.startswith("weights/") for name in program.outputs)
        if changes_weights or (_reads_own(program) and _reads_own(self.found.only(program, lambda _: True))):
            return {"start": program}
        self.steps.starts |= {n: t for n, t in self.found.first_values.items() if n in program.outputs}
        self.steps.starts[STRUCTURE] = program.results[STRUCTURE]
        return {}

    def _end(self) -> dict[str, Program]:
        programs = [path.pieces[0].program for path in self.found.ends]
        if not any(program.outputs for program in programs):
            return {}
        if self.found.can_stop and (not self.found.ends.are_alike or "step" in programs[0].inputs):
            raise Unsupported(
                "the networks stop on their own, and what their last hooks do depends on the step"
            )
        return {"end": programs[0]}

    def _carried(self, programs: list[Program]) -> set[str]:
        """A metric's state or a gradient is kept from turn to turn only if something depends on it."""
        outputs = {name for program in programs for name in program.outputs}
        carried = {name for name in outputs if name.startswith(named.STATE)} | {*self.found.clock.arrays}

        def is_needed(name: str) -> bool:
            return name in carried or not name.startswith(("metrics/", *LOGS))

        while True:
            needed = [self.found.only(p, is_needed) for p in programs if _metrics_in(p) - carried]
            if (read := set().union(*map(_metrics_in, needed))) <= carried:
                return carried
            carried |= read

    def merge_samples(self, samplers: Samplers) -> dict[str, Program]:
        """Adds the data's arrays. Gives the programs for merged rows if those are proved exact, or none."""
        sampler, merged = self.fit.data_source.sampler.merged(), {}
        # Each sample may get draws of its own, and only the updates and the report are recorded again.
        is_simple = not (
            draws_in(self.programs) or self.findings.validates_in_turn or "start" in self.programs
        )
        if sampler and is_simple:
            draw = sampler.draw(picked(self.population.settings, 0))
            merged = merging.merged_programs(self.found, self.programs, self.paths, draw)
        if merged:
            samplers = [(members, sampler.merged() or sampler) for members, sampler in samplers]
        data = drawn(samplers, self.population.settings)
        self.arrays |= merging.without_undrawn_rows(data) if merged else data
        return merged

    def trace(self, merged: dict[str, Program], samplers: Samplers) -> Trace:
        fit, found = self.fit, self.found
        feed = self._feed()
        self.arrays |= feed.tables_at(0) if feed else found.recorder.first_draws.arrays(self.population)
        self.arrays |= arrays_for(found, list(self.programs.values()))
        self.arrays |= before_the_end(found)
        has_own_state = self._has_own_state()
        watched = strip_prefix("watched", self.programs[self.report[-1].program].results)
        guards.check_paths(found, watched, has_own_state)
        attributes = self._attributes()
        if not (watched or strip_prefix("scores", self.programs[self.report[-1].program].results)):
            self.report = []
        unused = [name for name in self.programs if name.startswith("report") and not self.report]
        pace, interval = found.clock.pace, fit.judging.interval
        return Trace(
            arrays=self.arrays,
            recorded={name: p for name, p in (self.programs | merged).items() if name not in unused},
            unmerged=self.programs,
            schedule=found.schedule,
            turns=tuple(self.turns),
            report=tuple(self.report),
            epoch_scores=tuple(
                {f"scores/{log.name}" for log in self.findings.epoch_logs.values()} & {*self.arrays}
            ),
            interval=interval // pace if pace and interval % pace == 0 else 1,
            can_stop=found.can_stop,
            validates_in_turn=self.findings.validates_in_turn,
            has_own_state=has_own_state or any(attributes.values()),
            attributes=attributes,
            last_structure=found.ends[-1].leaves[STRUCTURE] if found.ends and not found.can_stop else None,
            step_counts=self.steps.step_counts(),
            lifted=tuple(found.lifted.values()),
            run_ahead=found.run_ahead,
            feed=feed,
            plateau=found.plateau,
            reads_data=self.findings.reads_data,
            steps_schedulers=not found.recorder.options.schedulers,
            sampler=found.recorder.sampler,
            first_data=found.draw,
            unmerged_data_of=partial(_data_of, samplers, self.population.settings),
        )

    def _feed(self) -> Feed | None:
        sampler, recorder = self.found.recorder.sampler, self.found.recorder
        if not isinstance(sampler, Streamed):
            return None
        if recorder.first_draws.draws or self.found.clock.counts_batches:
            raise Unsupported("only Python can make the batches, and hooks draw or accumulate as well")
        validation = self.fit.validation_interval if recorder.validation.is_enabled else None
        return Feed(sampler, self.population, validation, self.found.schedule.last)

    def _has_own_state(self) -> bool:
        is_usual = self.steps.module.automatic_optimization and self.found.clock.is_usual
        keeps_gradients = any(name.startswith(f"{GRADIENTS}/") for name in self.carried)
        return not is_usual or keeps_gradients or self.found.changes_state or "end" in self.programs

    def _attributes(self) -> dict[int, saving.Changes]:
        """A checkpoint's networks are built again, and then get these changes."""
        structures, changes = self.steps.structures, dict[int, saving.Changes]()
        numbers = {number for turn in self.turns for number in turn.structures}
        numbers |= {path.leaves[STRUCTURE] for path in self.found.ends if not self.found.can_stop}
        for number in numbers:
            changes[number] = {}
            if any(path.startswith("self") for path in structures.differences(0, number)):
                structures.restore(number)
                structures.load(number, self.steps.plain_value)
                changes[number], unsaved = saving.changes_between(
                    self.found.built, Snapshot(self.steps.module)
                )
                for path in unsaved:
                    raise Unsupported(f"the step changes {path} to something that cannot be saved")
        return copy.deepcopy(changes)


def _reads_own(program: Program) -> bool:
    return any(name.startswith(OWN_INPUTS) for name in program.inputs)


def _metrics_in(program: Program) -> set[str]:
    return {name for name in program.inputs if name.startswith("metrics/")}


def _data_of(samplers: Samplers, settings: Tensors, networks: Tensor) -> Tensors:
    places = ((torch.isin(networks, members).nonzero().flatten(), sampler) for members, sampler in samplers)
    return drawn([(own, sampler) for own, sampler in places if len(own)], picked(settings, networks))
