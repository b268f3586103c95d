"""Records all that training does to a group of networks, into a `Trace`."""

from collections.abc import Callable
from functools import partial
from typing import Any, TypeVar

import torch
from torch import Tensor

from population_trainer.capture import guards, merging, optimizers, row_proof
from population_trainer.capture.branches import Branch, Paths
from population_trainer.capture.data_arrays import Samplers, drawn, flattened, samplers_of
from population_trainer.capture.graphs import Program
from population_trainer.capture.run_ahead import RunAhead
from population_trainer.capture.steps import StepRecorder
from population_trainer.capture.trace import Trace, draws_in, first_inputs, simplified, without_logs
from population_trainer.core import draws, metrics, scoring
from population_trainer.core.building import sameness
from population_trainer.core.building.factory import splitting_on_errors
from population_trainer.core.data.sampler import NetworkData, Sampler
from population_trainer.core.errors import Unsupported, stepping_down_on_errors
from population_trainer.core.fit import Fit
from population_trainer.core.grid import varying
from population_trainer.core.grid.settings import GroupSettings
from population_trainer.core.loop import scheduling
from population_trainer.core.population import Population, blank
from population_trainer.core.state.snapshot import Snapshot
from population_trainer.core.tensors import Tensors, add_prefix, picked, strip_prefix
from population_trainer.core.value_checks import without_checks

Result = TypeVar("Result")
USUAL_SANITY_BATCHES = 2


def record(population: Population, fit: Fit, group_settings: GroupSettings | None = None) -> Trace:
    """Raises `Unsupported` unless the programs are certain to do what eager would."""
    group_settings = group_settings or population.factory.group_settings_of(population.settings)
    samplers = samplers_of(fit.data_source, group_settings)
    with splitting_on_errors(group_settings), stepping_down_on_errors("tracing"):
        guards.check_saved_state(population)
        sameness.check_networks(population.factory, population.settings["seed"], group_settings.values())
        recorder = _recorder_for(population, fit, group_settings)
    recorded = recorder.unmerged | recorder.merge_samples(samplers)
    with splitting_on_errors(group_settings), stepping_down_on_errors("tracing"):
        return recorder.finish(recorded, samplers)


def _recorder_for(population: Population, fit: Fit, group_settings: GroupSettings) -> "_Recorder":
    """Most modules only log their metrics step by step, and then those need not be computed at all."""
    try:
        return _Recorder(population, fit, group_settings, has_live_metrics=False)
    except Exception:
        if not metrics.metrics_of(population.factory.build(group_settings.values())):
            raise
        return _Recorder(population, fit, group_settings, has_live_metrics=True)


class _Recorder:
    """Making one records the programs on the samples as drawn, and finds the arrays that they need."""

    def __init__(
        self, population: Population, fit: Fit, group_settings: GroupSettings, has_live_metrics: bool
    ) -> None:
        self.population, self.fit, self.group_settings = population, fit, group_settings
        self.has_live_metrics, self.values = has_live_metrics, group_settings.values()
        self.sampler = fit.data_source.sampler
        self.draw = self._first_draw(self.sampler)
        self.lifted: dict[str, varying.Varying] = {}
        self.judge_names: list[str] | None = None
        self.arrays = add_prefix("weights", population.weights) | add_prefix("progress", population.progress)
        self.arrays["keys/draws"] = draws.key_of(population.settings["seed"])
        self._prepare_schedule(self._steps())
        trial = self._steps()
        self.gradients, self.has_branches = trial.gradients(), bool(trial.branching.taken)
        self.slots = optimizers.slots_for(trial.module, trial.trained_parameters())
        for name, zero in self.slots.zeros.items():
            self._make_array(f"optimizer/{name}", zero)
        self.fed_at_epoch_end: set[str] = set()
        for hook in guards.hooks_to_check(self._module()):
            fed = self._paths(partial(StepRecorder.check_hook, name=hook)).results
            self.fed_at_epoch_end.update(*fed if hook == "on_train_epoch_end" else ())
        judge = self._for_any_step(StepRecorder.judge, self.draw)
        if scoring.has_judge(trial.module):
            self.judge_names = list(strip_prefix("scores", judge.results))
        self.unmerged, self.update_paths = self._record_on(self.draw)
        if self.lifted:  # again, so that its inputs are in the order of the merged recording's
            self.unmerged, self.update_paths = self._record_on(self.draw)
        self.unmerged["judge"] = judge
        if "report" not in self.unmerged:
            self.unmerged["report"] = self._report(self.draw)
        guards.check_watchers(fit, self.plateau, strip_prefix("watched", self.unmerged["report"].results))

    def merge_samples(self, samplers: Samplers) -> dict[str, Program]:
        """Adds the data's arrays. Gives the programs for merged rows if those are proved exact, or none."""
        merged_sampler = self.sampler.merged()
        merged = self._record_merged(merged_sampler) if merged_sampler else {}
        if merged:
            samplers = [(members, sampler.merged() or sampler) for members, sampler in samplers]
        data = drawn(samplers, self.population.settings)
        self.arrays |= merging.without_undrawn_rows(data) if merged else data
        return merged

    def finish(self, recorded: dict[str, Program], samplers: Samplers) -> Trace:
        fit = self.fit
        for program in recorded.values():
            for name, score in strip_prefix("scores", program.results).items():
                self._make_array(f"scores/{name}", blank("scores", score, 1)[0])
        for name, score in strip_prefix("watched", recorded["report"].results).items():
            self.arrays[f"watched/{name}"] = blank("scores", score, len(self.population))
        in_training = self._metrics_read_by([p for name, p in recorded.items() if "update" in name])
        in_validation = self._metrics_read_by([recorded["judge"], recorded["report"]])
        guards.check_metrics(fit, in_training, in_validation, self.fed_at_epoch_end)
        self._check_sanity_check(in_training | in_validation)
        if not (self._is_watched or strip_prefix("scores", recorded["report"].results)):
            del recorded["report"]
        return Trace(
            arrays=self.arrays,
            recorded=recorded,
            unmerged=self.unmerged,
            update_paths=self.update_paths,
            interval=fit.judging.interval,
            can_stop=fit.judging.can_stop or bool(fit.watchers),
            carried=in_training | in_validation,
            validation_has_state=bool(in_validation),
            step_counts=self.slots.counts,
            run_ahead=self.run_ahead,
            plateau=self.plateau,
            sampler=self.sampler,
            first_data=self.draw,
            gradient_paths=self._gradient_paths() if fit.is_followed else None,
            unmerged_data_of=partial(_data_of, samplers, self.population.settings),
            lifted=tuple(self.lifted.values()),
        )

    @property
    def _is_watched(self) -> bool:
        """Whether anything acts on what validation logs."""
        return bool(self.plateau or self.fit.watchers)

    def _first_draw(self, sampler: Sampler) -> NetworkData:
        return sampler.draw(picked(self.population.settings, 0))

    def _module(self) -> Any:
        module = self.population.factory.build(self.values, is_set_up=False)
        self.population.load_into(module, 0)
        return module

    def _steps(self, draw: NetworkData | None = None, step: int = 0) -> StepRecorder:
        return StepRecorder(
            self._module(),
            self.fit,
            draw or self.draw,
            first_inputs(self.arrays, step),
            options=self.fit.options | self.fit.own_options(self.values),
            make_array=self._make_array,
            lifted=self.lifted,
            has_live_metrics=self.has_live_metrics,
            judge_names=self.judge_names,
        )

    def _make_array(self, name: str, start: Any) -> Tensor:
        if name not in self.arrays and varying.is_varying(start):
            self.lifted[name] = start
            self.arrays[name] = self.group_settings.for_each_network(start)
        elif name not in self.arrays:
            part, _, key = name.partition("/")
            stored = getattr(self.population, part).get(key, start.expand(len(self.population), *start.shape))
            self.arrays[name] = stored.to(start.dtype).contiguous()
        return self.arrays[name][0]

    def _prepare_schedule(self, trial: StepRecorder) -> None:
        groups, configs = trial.optimizer.param_groups, trial.schedulers
        rates = [
            self.group_settings.for_each_network(group.get("initial_lr", group["lr"])) for group in groups
        ]
        self.plateau = next((config for config in configs if config.reduce_on_plateau), None)
        if self.plateau and len(configs) > 1:
            raise Unsupported("ReduceLROnPlateau shares the optimiser with another scheduler")
        is_shared = not (self.plateau or any(rate.stride(0) for rate in rates))
        self.arrays["rates"] = torch.stack(rates, 1)[: 1 if is_shared else None].expand(len(rates[0]), -1)
        self.run_ahead = None
        if configs and not self.plateau and not scheduling.traced_factor(configs):
            self.run_ahead = RunAhead(trial.module, trial.optimizer, configs, self.fit, self.group_settings)
            self.arrays |= self.run_ahead.tables_at(0)

    def _paths(
        self, record: Callable[[StepRecorder], Result], draw: NetworkData | None = None
    ) -> Paths[Result]:
        def at(step: int) -> tuple[Result, list[Branch]]:
            steps = self._steps(draw, step)
            return record(steps), steps.branching.taken

        return Paths(at, self.fit.max_steps)

    def _gradient_paths(self) -> Paths[Program]:
        return (
            self._paths(StepRecorder.gradients)
            if self.has_branches
            else Paths(lambda _: (self.gradients, []), 0)
        )

    def _for_any_step(self, record: Callable[[StepRecorder], Program], draw: NetworkData) -> Program:
        paths = self._paths(record, draw)
        if paths.branches[0] and self.fit.max_steps >= len(paths.searched):
            raise Unsupported("validation branches on the step in a very long run; use torch.where")
        return paths.as_one(first_inputs(self.arrays) | flattened(draw))

    def _report(self, draw: NetworkData) -> Program:
        return self._for_any_step(partial(StepRecorder.report, is_watched=self._is_watched), draw)

    def _record_on(self, draw: NetworkData) -> tuple[dict[str, Program], Paths[Program]]:
        """The programs that read the training samples."""
        paths = self._paths(partial(StepRecorder.update, slots=self.slots), draw)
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
        draw = self._first_draw(sampler)
        if draws_in(self.unmerged):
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

    def _metrics_read_by(self, programs: list[Program]) -> frozenset[str]:
        """A metric's state is carried from step to step only if a score or a weight comes to depend on it."""

        def read_for(carried: frozenset[str]) -> frozenset[str]:
            needed = [simplified(p, self.arrays, lambda new, _: without_logs(new, carried)) for p in programs]
            return _metrics_among(needed)

        found: frozenset[str] = frozenset()
        while _metrics_among(programs) and not (read := read_for(found)) <= found:
            found |= read
        return found

    def _check_sanity_check(self, carried: frozenset[str]) -> None:
        """Lightning validates a few batches before it trains. The programs leave that out."""
        batches = self.fit.options.get("num_sanity_val_steps")
        if batches == 0 or not (carried or "sanity_checking" in Snapshot(self._module()).names_in_code):
            return
        program = self._steps().sanity_check({None: USUAL_SANITY_BATCHES, -1: None}.get(batches, batches))
        if any(name.startswith("weights/") for name in program.mutated):
            raise Unsupported("the sanity check changes the weights")
        starts = add_prefix("metrics", metrics.states_of(self._module()))
        for name in carried.intersection(program.outputs):
            left = simplified(program, self.arrays, partial(_only, name), without_checks)
            is_fixed = {*left.inputs} <= {name, *left.constants}
            if not (is_fixed and left(starts)[name].equal(starts[name])):
                fix = "reset it in on_train_start, or set num_sanity_val_steps=0"
                raise Unsupported(f"the sanity check leaves its batches in self.{name.split('/')[1]}; {fix}")


def _only(name: str, outputs: Tensors, _inputs: Tensors) -> Tensors:
    return {name: outputs[name]}


def _metrics_among(programs: list[Program]) -> frozenset[str]:
    return frozenset(name for program in programs for name in program.inputs if name.startswith("metrics/"))


def _data_of(samplers: Samplers, settings: Tensors, networks: Tensor) -> Tensors:
    places = ((torch.isin(networks, members).nonzero().flatten(), sampler) for members, sampler in samplers)
    return drawn([(own, sampler) for own, sampler in places if len(own)], picked(settings, networks))
