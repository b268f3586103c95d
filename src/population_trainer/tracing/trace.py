"""Turns a group of networks into named arrays and the programs that update and score one of them."""

from collections.abc import Callable
from functools import partial
from typing import Any, TypeVar

import torch
from torch import Tensor

from population_trainer import draws, metrics, scheduling, scoring, varying
from population_trainer.blueprint import splitting_on_errors
from population_trainer.data.sampler import Draw, Sampler
from population_trainer.errors import Unsupported, stepping_down_on_errors
from population_trainer.fit import Fit
from population_trainer.population import Population, blank
from population_trainer.settings import Spread
from population_trainer.state.snapshot import Snapshot
from population_trainer.tensors import Tensors, picked, under, within
from population_trainer.tracing import graphs, guards, merging, optimizers, row_proof, sameness
from population_trainer.tracing.branches import Branch, Paths
from population_trainer.tracing.drawing import drawn, flattened, samplers_of
from population_trainer.tracing.graphs import Decomposer, Program
from population_trainer.tracing.run_ahead import RunAhead
from population_trainer.tracing.steps import Steps

Result = TypeVar("Result")
USUAL_SANITY_BATCHES = 2


class Trace:
    """A program reads arrays and "step", and its outputs replace the arrays of the same names.

    | program | runs |
    | "update" and "update/..." | one of them at each step, as `update_paths` says |
    | "first_update" | in their place at step 0, if zeroed optimiser state would not give that update |
    | "judge" | at each multiple of `interval` |
    | "report" | when the other scores are wanted |

    `recorded` and `arrays` have repeated samples merged where that is exact. `unmerged` never has.
    """

    def __init__(self, population: Population, fit: Fit, spread: Spread | None = None) -> None:
        self.population, self.fit = population, fit
        self.spread = spread or population.blueprint.spread_of(population.settings)
        self.samplers = samplers = samplers_of(fit.feed, self.spread)
        self.sampler = fit.feed.sampler
        self.values, self.interval = self.spread.values(), fit.verdicts.interval
        self.draw = self._first_draw(self.sampler)
        with splitting_on_errors(self.spread), stepping_down_on_errors("tracing"):
            guards.check_saved_state(population)
            sameness.check_networks(population, self.values)
            self._record_unmerged()
        merged_sampler = self.sampler.merged()
        merged = self._record_merged(merged_sampler) if merged_sampler else {}
        self.recorded, self.is_merged = self.unmerged | merged, bool(merged)
        if merged:
            samplers = [(members, sampler.merged() or sampler) for members, sampler in samplers]
        data = drawn(samplers, population.settings)
        self.arrays |= merging.without_undrawn_rows(data) if merged else data
        for program in self.recorded.values():
            for name, score in within("scores", program.results).items():
                self._make_array(f"scores/{name}", blank("scores", score, 1)[0])
        for name, score in within("watched", self.recorded["report"].results).items():
            self.arrays[f"watched/{name}"] = blank("scores", score, len(population))
        self._drop_unread_metrics()
        with splitting_on_errors(self.spread), stepping_down_on_errors("tracing"):
            self._check_sanity_check()

    @property
    def draws(self) -> bool:
        return any("keys/draws" in program.inputs for program in self.unmerged.values())

    @property
    def is_watched(self) -> bool:
        """Whether anything acts on what validation logs."""
        return bool(self.plateau or self.fit.watchers)

    def update_at(self, step: int) -> str:
        if step == 0 and "first_update" in self.recorded:
            return "first_update"
        variants = self.update_paths.between(step, step + 1)
        return graphs.updates_among(self.recorded)[0 if variants is None else int(variants)]

    def example(self) -> Tensors:
        """The first network's arrays."""
        return {name: values[0].clone() for name, values in self.arrays.items()} | {"step": torch.tensor(0)}

    def _first_draw(self, sampler: Sampler) -> Draw:
        return sampler.draw(picked(self.population.settings, 0))

    def _module(self) -> Any:
        module = self.population.blueprint.build(self.values, is_set_up=False)
        self.population.load_into(module, 0)
        return module

    def _steps(self, draw: Draw | None = None, step: int = 0) -> Steps:
        options = self.fit.options | self.fit.own_options(self.values)
        how = options, self._make_array, self.lifted, self.has_live_metrics, self.judge_names
        tensors = self.example() | {"step": torch.tensor(step)}
        return Steps(self._module(), self.fit, draw or self.draw, tensors, *how)

    def _make_array(self, name: str, start: Any) -> Tensor:
        if name not in self.arrays and varying.is_varying(start):
            self.lifted[name] = start
            self.arrays[name] = self.spread.for_each_network(start)
        elif name not in self.arrays:
            part, _, key = name.partition("/")
            stored = getattr(self.population, part).get(key, start.expand(len(self.population), *start.shape))
            self.arrays[name] = stored.to(start.dtype).contiguous()
        return self.arrays[name][0]

    def _record_unmerged(self) -> None:
        """Most modules only log their metrics step by step, and then those need not be computed at all."""
        try:
            self._record_all(has_live_metrics=False)
        except Exception:
            if not metrics.metrics_of(self._module()):
                raise
            self._record_all(has_live_metrics=True)

    def _record_all(self, has_live_metrics: bool) -> None:
        population, self.has_live_metrics = self.population, has_live_metrics
        self.lifted: dict[str, varying.Varying] = {}
        self.judge_names: list[str] | None = None
        self.arrays = under("weights", population.weights) | under("progress", population.progress)
        self.arrays["keys/draws"] = draws.key_of(population.settings["seed"])
        self._prepare_schedule(self._steps())
        trial = self._steps()
        self.gradients, self.has_branches = trial.gradients(), bool(trial.branching.taken)
        self.slots = optimizers.slots_for(trial.module, trial.trained_parameters())
        for name, zero in self.slots.zeros.items():
            self._make_array(f"optimizer/{name}", zero)
        self.fed_at_epoch_end: set[str] = set()
        for hook in guards.hooks_to_check(self._module()):
            fed = self._paths(partial(Steps.check_hook, name=hook)).results
            self.fed_at_epoch_end.update(*fed if hook == "on_train_epoch_end" else ())
        judge = self._for_any_step(Steps.judge, self.draw)
        if scoring.has_judge(trial.module):
            self.judge_names = list(within("scores", judge.results))
        self.unmerged, self.update_paths = self._record_on(self.draw)
        if self.lifted:  # again, so that its inputs are in the order of the merged recording's
            self.unmerged, self.update_paths = self._record_on(self.draw)
        self.unmerged["judge"] = judge
        if "report" not in self.unmerged:
            self.unmerged["report"] = self._report(self.draw)
        guards.check_watchers(self.fit, self.plateau, within("watched", self.unmerged["report"].results))

    def _prepare_schedule(self, trial: Steps) -> None:
        groups, configs = trial.optimizer.param_groups, trial.schedulers
        rates = [self.spread.for_each_network(group.get("initial_lr", group["lr"])) for group in groups]
        self.plateau = next((config for config in configs if config.reduce_on_plateau), None)
        if self.plateau and len(configs) > 1:
            raise Unsupported("ReduceLROnPlateau shares the optimiser with another scheduler")
        is_shared = not (self.plateau or any(rate.stride(0) for rate in rates))
        self.arrays["rates"] = torch.stack(rates, 1)[: 1 if is_shared else None].expand(len(rates[0]), -1)
        self.run_ahead = None
        if configs and not self.plateau and not scheduling.traced_factor(configs):
            self.run_ahead = RunAhead(trial.module, trial.optimizer, configs, self.fit, self.spread)
            self.arrays |= self.run_ahead.tables_at(0)

    def tables_at(self, step: int) -> Tensors:
        """The schedulers' values for the window of steps that holds this one."""
        with splitting_on_errors(self.spread), stepping_down_on_errors("tracing"):
            return self.run_ahead.tables_at(step) if self.run_ahead else {}

    def _paths(self, record: Callable[[Steps], Result], draw: Draw | None = None) -> Paths[Result]:
        def at(step: int) -> tuple[Result, list[Branch]]:
            steps = self._steps(draw, step)
            return record(steps), steps.branching.taken

        return Paths(at, self.fit.max_steps)

    def _for_any_step(self, record: Callable[[Steps], Program], draw: Draw) -> Program:
        paths = self._paths(record, draw)
        if paths.branches[0] and self.fit.max_steps >= len(paths.searched):
            raise Unsupported("validation branches on the step in a very long run; use torch.where")
        return paths.as_one(self.example() | flattened(draw))

    def _report(self, draw: Draw) -> Program:
        return self._for_any_step(partial(Steps.report, is_watched=self.is_watched), draw)

    def _record_on(self, draw: Draw) -> tuple[dict[str, Program], Paths[Program]]:
        """The programs that read the training samples."""
        paths = self._paths(partial(Steps.update, slots=self.slots), draw)
        programs = {f"update/{place}".removesuffix("/0"): p for place, p in enumerate(paths.results)}
        kept = [{name for name in p.outputs if not name.startswith("logged/")} for p in paths.results]
        for name in set.union(*kept) - set.intersection(*kept):
            raise Unsupported(f"only some steps give {name}; log it at each")
        if not self.slots.start_from_zero:
            programs["first_update"] = self._steps(draw).update(self.slots, is_first=True)
        if self.sampler.is_split:
            programs["report"] = self._report(draw)
        return programs, paths

    def _record_merged(self, sampler: Sampler) -> dict[str, Program]:
        """The same programs for merged rows if all are proved exact, and otherwise none."""
        draw = self._first_draw(sampler)
        if self.draws:
            return {}  # each sample may get draws of its own
        try:
            programs, paths = self._record_on(draw)
        except Exception:  # the step runs on the samples, so it must rely on their number
            return {}
        sizes = len(self.draw.parts["train"].w), len(draw.parts["train"].w)
        is_exact = torch.equal(paths.searched, self.update_paths.searched) and all(
            row_proof.merging_is_exact(self.unmerged[name], program, merging.WEIGHTS, *sizes)
            for name, program in programs.items()
        )
        return programs if is_exact else {}

    def _drop_unread_metrics(self) -> None:
        """A metric's state is carried from step to step only if a score or a weight comes to depend on it."""
        in_training = self._metrics_read_by([name for name in self.recorded if "update" in name])
        in_validation = self._metrics_read_by(["judge", "report"])
        self.carried, self.validation_has_state = in_training | in_validation, bool(in_validation)
        if in_validation and not self.fit.validates_between_updates:
            raise Unsupported("validation keeps a metric's state, and comes while gradients accumulate")
        # Lightning validates before it ends the epoch, and the programs do so after.
        for name in in_validation:
            if name in in_training or name.split("/")[1] in self.fed_at_epoch_end:
                raise Unsupported(
                    f"training and validation both use self.{name.split('/')[1]}; give each its own"
                )
        if not (self.is_watched or within("scores", self.recorded["report"].results)):
            del self.recorded["report"]

    def _check_sanity_check(self) -> None:
        """Lightning validates a few batches before it trains. The programs leave that out."""
        batches = self.fit.options.get("num_sanity_val_steps")
        if batches == 0 or not (self.carried or "sanity_checking" in Snapshot(self._module()).names_in_code):
            return
        program = self._steps().sanity_check({None: USUAL_SANITY_BATCHES, -1: None}.get(batches, batches))
        if any(name.startswith("weights/") for name in program.mutated):
            raise Unsupported("the sanity check changes the weights")
        starts = under("metrics", metrics.states_of(self._module()))
        for name in self.carried & {*program.outputs}:
            left = self._simplify(program, lambda new, _, name=name: {name: new[name]}, lambda _: None)  # type: ignore[misc]
            is_fixed = {*left.inputs} <= {name, *left.constants}
            if not (is_fixed and left(starts)[name].equal(starts[name])):
                fix = "reset it in on_train_start, or set num_sanity_val_steps=0"
                raise Unsupported(f"the sanity check leaves its batches in self.{name.split('/')[1]}; {fix}")

    def _metrics_read_by(self, names: list[str]) -> set[str]:
        found: set[str] = set()

        def keep(new: Tensors, _old: Tensors) -> Tensors:
            return {
                key: t
                for key, t in new.items()
                if key in found or not key.startswith(("logged/", "metrics/"))
            }

        while any(array.startswith("metrics/") for name in names for array in self.recorded[name].inputs):
            programs = [self._simplify(self.recorded[name], keep, lambda _: None) for name in names]
            read = {array for program in programs for array in program.inputs if array.startswith("metrics/")}
            if read <= found:
                break
            found |= read
        return found

    def programs(self, decomposer: Decomposer) -> dict[str, Program]:
        """The recorded programs without writes, in the ops that `decomposer` leaves."""

        def keep(name: str, new: Tensors, old: Tensors) -> Tensors:
            new = {
                k: t for k, t in new.items() if k in self.carried or not k.startswith(("logged/", "metrics/"))
            }
            if (self.fit.verdicts.can_stop or self.fit.watchers) and "update" in name:
                return {key: old[key].where(old["progress/stopped"], value) for key, value in new.items()}
            return new

        return {name: self._simplify(p, partial(keep, name), decomposer) for name, p in self.recorded.items()}

    def logging_program(self, decomposer: Decomposer, name: str) -> Program | None:
        """Gives the tensors that an update logs for its own step, if there are any."""
        if not within("logged", self.recorded[name].results):
            return None
        return self._simplify(self.recorded[name], lambda new, _: within("logged", new), decomposer)

    def gradient_paths(self) -> Paths[Program]:
        """Programs that give what an update logs, on the unmerged samples."""
        if not self.has_branches:
            return Paths(lambda _: (self.gradients, []), 0)
        with stepping_down_on_errors("tracing"):
            return self._paths(Steps.gradients)

    def unmerged_data_of(self, networks: Tensor) -> Tensors:
        places = ((torch.isin(networks, members).nonzero().flatten(), s) for members, s in self.samplers)
        samplers = [(own, sampler) for own, sampler in places if len(own)]
        return drawn(samplers, picked(self.population.settings, networks))

    def _simplify(
        self, program: Program, keep: Callable[[Tensors, Tensors], Tensors], decomposer: Decomposer
    ) -> Program:
        try:
            return graphs.simplify(program, self.example(), decomposer, keep)
        except RuntimeError as error:
            raise Unsupported(f"the step's writes cannot be untangled: {error}".splitlines()[0]) from error
