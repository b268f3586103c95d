"""Turns a group of networks into named arrays and the programs that update and score one of them."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from functools import partial
from typing import Any

import torch
from torch import Tensor

from population_trainer import metrics, scoring, varying
from population_trainer.blueprint import splitting_on_errors
from population_trainer.data.sampler import Draw, Sampler
from population_trainer.errors import InputError, Unsupported
from population_trainer.fit import Fit
from population_trainer.population import Population, blank
from population_trainer.settings import Spread
from population_trainer.tensors import Tensors, for_each_network, picked, under, within
from population_trainer.tracing import graphs, guards, merging, optimizers, row_proof, sameness
from population_trainer.tracing.graphs import Decomposer, Program
from population_trainer.tracing.steps import Steps, flattened


class Trace:
    """A program reads arrays and "step", and its outputs replace the arrays of the same names.

    | program | runs |
    | "update" and "update/..." | one of them at each step, as `variants` says |
    | "first_update" | in their place at step 0, if zeroed optimiser state would not give that update |
    | "judge" | at each multiple of `interval` |
    | "report" | when the other scores are wanted |

    `recorded` and `arrays` have repeated samples merged where that is exact. `unmerged` never has.
    """

    def __init__(self, population: Population, fit: Fit, spread: Spread | None = None) -> None:
        self.population, self.fit, self.sampler = population, fit, fit.feed.sampler
        self.spread = spread or population.blueprint.spread_of(population.settings)
        self.values, self.interval = self.spread.values(), fit.verdicts.interval
        self.draw = self._first_draw(self.sampler)
        with splitting_on_errors(self.spread), _stepping_down_on_errors():
            sameness.check_networks(population, self.values)
            self._record_unmerged()
        merged_sampler = self.sampler.merged()
        merged = self._record_merged(merged_sampler) if merged_sampler else {}
        self.recorded, self.is_merged = self.unmerged | merged, bool(merged)
        sampler = merged_sampler if merged_sampler and merged else self.sampler
        drawn = for_each_network(lambda row: flattened(sampler.draw(row)), population.settings, "data cells")
        self.arrays |= merging.without_undrawn_rows(drawn) if merged else drawn
        for program in self.recorded.values():
            for name, score in within("scores", program.results).items():
                self._make_array(f"scores/{name}", blank("scores", score, 1)[0])
        self._drop_unread_metrics()

    def variants(self, start: int, stop: int) -> Tensor | None:
        """For each of these steps, its place among the update programs, if there are several."""
        if not self.sampler.has_short_batch:
            return None
        return (torch.arange(start + 1, stop + 1) % self.sampler.batches_per_epoch == 0).to(torch.uint8)

    def update_at(self, step: int) -> str:
        if step == 0 and "first_update" in self.recorded:
            return "first_update"
        variants = self.variants(step, step + 1)
        return graphs.updates_among(self.recorded)[0 if variants is None else int(variants)]

    def example(self) -> Tensors:
        """The first network's arrays."""
        return {name: values[0].clone() for name, values in self.arrays.items()} | {"step": torch.tensor(0)}

    def _first_draw(self, sampler: Sampler) -> Draw:
        return sampler.draw(picked(self.population.settings, 0))

    def _module(self) -> Any:
        module = self.population.blueprint.build(self.values)
        self.population.load_into(module, 0)
        return module

    def _steps(self, draw: Draw | None = None) -> Steps:
        how = self._make_array, self.has_live_metrics, self.judge_names
        return Steps(self._module(), self.fit, draw or self.draw, self.example(), *how)

    def _make_array(self, name: str, start: Any) -> Tensor:
        if name not in self.arrays and varying.is_varying(start):
            self.lifted.append(start)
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
        self.lifted: list[varying.Varying] = []
        self.judge_names: list[str] | None = None
        self.arrays = under("weights", population.weights) | under("progress", population.progress)
        trial = self._steps()
        rates = [group.get("initial_lr", group["lr"]) for group in trial.optimizer.param_groups]
        rates = [self.spread.for_each_network(rate) for rate in rates]
        is_shared = not any(rate.stride(0) for rate in rates)
        self.arrays["rates"] = torch.stack(rates, 1)[: 1 if is_shared else None].expand(len(population), -1)
        self.slots = optimizers.slots_for(trial.module, trial.trained_parameters())
        for name, zero in self.slots.zeros.items():
            self._make_array(f"optimizer/{name}", zero)
        self.fed_at_epoch_end: set[str] = set()
        for hook in guards.hooks_to_check(self._module()):
            fed = self._steps().check_hook(hook)
            self.fed_at_epoch_end |= fed if hook == "on_train_epoch_end" else set()
        judge = self._steps().judge()
        if scoring.has_judge(trial.module):
            self.judge_names = list(within("scores", judge.results))
        self.unmerged = self._record_on(self.draw) | {"judge": judge}
        if "report" not in self.unmerged:
            self.unmerged["report"] = self._steps().report()

    def _record_on(self, draw: Draw) -> dict[str, Program]:
        """The programs that read the training samples."""
        programs = {"update": self._steps(draw).update(self.slots)}
        if self.sampler.has_short_batch:
            programs["update/short"] = self._steps(draw).update(self.slots, is_short=True)
        if not self.slots.start_from_zero:
            programs["first_update"] = self._steps(draw).update(self.slots, is_first=True)
        if self.sampler.is_split:
            programs["report"] = self._steps(draw).report()
        return programs

    def _record_merged(self, sampler: Sampler) -> dict[str, Program]:
        """The same programs for merged rows if all are proved exact, and otherwise none."""
        draw = self._first_draw(sampler)
        try:
            programs = self._record_on(draw)
        except Exception:  # the step runs on the samples, so it must rely on their number
            return {}
        sizes = len(self.draw.parts["train"].w), len(draw.parts["train"].w)
        is_exact = all(
            row_proof.merging_is_exact(self.unmerged[name], program, merging.WEIGHTS, *sizes)
            for name, program in programs.items()
        )
        return programs if is_exact else {}

    def _drop_unread_metrics(self) -> None:
        """A metric's state is carried from step to step only if a score or a weight comes to depend on it."""
        in_training = self._metrics_read_by([name for name in self.recorded if "update" in name])
        in_validation = self._metrics_read_by(["judge", "report"])
        self.carried, self.validation_has_state = in_training | in_validation, bool(in_validation)
        # Lightning validates before it ends the epoch, and the programs do so after.
        for name in in_validation:
            if name in in_training or name.split("/")[1] in self.fed_at_epoch_end:
                raise Unsupported(
                    f"training and validation both use self.{name.split('/')[1]}; give each its own"
                )
        if not within("scores", self.recorded["report"].results):
            del self.recorded["report"]

    def _metrics_read_by(self, names: list[str]) -> set[str]:
        found: set[str] = set()

        def keep(new: Tensors, _old: Tensors) -> Tensors:
            return {key: t for key, t in new.items() if key in found or not key.startswith("metrics/")}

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
            if self.fit.verdicts.can_stop and "update" in name:
                return {key: old[key].where(old["progress/stopped"], value) for key, value in new.items()}
            return new

        return {name: self._simplify(p, partial(keep, name), decomposer) for name, p in self.recorded.items()}

    def logging_program(self, decomposer: Decomposer, name: str) -> Program | None:
        """Gives the tensors that an update logs for its own step, if there are any."""
        if not within("logged", self.recorded[name].results):
            return None
        return self._simplify(self.recorded[name], lambda new, _: within("logged", new), decomposer)

    def _simplify(
        self, program: Program, keep: Callable[[Tensors, Tensors], Tensors], decomposer: Decomposer
    ) -> Program:
        try:
            return graphs.simplify(program, self.example(), decomposer, keep)
        except RuntimeError as error:
            raise Unsupported(f"the step's writes cannot be untangled: {error}".splitlines()[0]) from error


@contextmanager
def _stepping_down_on_errors() -> Iterator[None]:
    try:
        yield
    except (Unsupported, InputError):
        raise
    except Exception as error:  # if the fault is the user's, eager will show it with its traceback
        raise Unsupported(f"tracing failed with {type(error).__name__}: {error}".splitlines()[0]) from error
