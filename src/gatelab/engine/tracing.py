"""Turns a population into named arrays and the programs that update and judge one network of it."""

from collections.abc import Callable
from functools import partial
from typing import Any

import torch

from gatelab.data import GateDataModule
from gatelab.engine import graphs, judging, optimizers
from gatelab.engine.graphs import Decomposer, Program
from gatelab.engine.muting import Unsupported, is_users_own
from gatelab.engine.steps import Steps, flattened, under, within
from gatelab.module import GateModule
from gatelab.population import Population, Tensors, for_each_network


class Trace:
    """Array names start with weights/, optimizer/, progress/, scores/, data/ or keys/, or are "rates".

    A program reads arrays and "step", and its outputs replace the arrays of the same names.
    """

    def __init__(self, population: Population, data: GateDataModule, options: dict[str, Any]) -> None:
        self.population, self.data, self.options = population, data, options
        self.interval = judging.judging_interval(population.recipe, data)
        self.arrays = for_each_network(self._draw, population.settings, "data cells")
        self.arrays |= under("weights", population.weights) | under("progress", population.progress)
        try:
            self.arrays["rates"] = optimizers.rates_of(population)
            self._record_all()
        except Unsupported:
            raise
        except Exception as error:  # if the fault is the user's, eager will show it with its traceback
            message = f"tracing failed with {type(error).__name__}: {error}"
            raise Unsupported(message.splitlines()[0]) from error

    def _draw(self, settings: Tensors) -> Tensors:
        return flattened(self.data.draw(settings["seed"], settings.get("data.number")))

    def example(self) -> Tensors:
        """The first network's arrays."""
        return {name: values[0].clone() for name, values in self.arrays.items()} | {"step": torch.tensor(0)}

    def _steps(self, module: GateModule | None = None) -> Steps:
        return Steps(module or self.population.module(0), self.data, self.example(), self.options)

    def _record_all(self) -> None:
        population, trial = self.population, self._steps()
        self.slots = optimizers.slots_for(trial.module, trial.trained_parameters())
        for name, zero in self.slots.zeros.items():
            start = zero.expand(len(population), *zero.shape)
            self.arrays[f"optimizer/{name}"] = population.optimizer.get(name, start).contiguous()

        self.recorded = {
            "update": self._steps().update(self.slots),
            "judge": self._steps().judge(population.recipe, self.interval),
        }
        if not self.slots.start_from_zero:
            self.recorded["first_update"] = self._steps().update(self.slots, is_first=True)
        if self.data.is_split:
            self.recorded["judge_parts"] = self._steps().judge_parts()
        self._steps().check_validation()
        self._check_folding()
        for program in self.recorded.values():
            for name, score in within("scores", program.results).items():
                self.arrays[f"scores/{name}"] = score.new_zeros(len(population), *score.shape)

    def _check_folding(self) -> None:
        """Code that reads a folded key for itself would bake the first network's value into the trace."""
        first = self.population.settings_of(0)
        for key, values in self.population.settings.items():
            if values.is_floating_point() and len(others := values[values != first[key]]):
                module = self.population.recipe.build_module(first | {key: others[0].item()})
                if not self._steps(module).update(self.slots).is_same_as(self.recorded["update"]):
                    raise Unsupported(f"the step reads {key} itself, and it differs between these networks")

    def programs(self, decomposer: Decomposer) -> dict[str, Program]:
        """The recorded programs without writes, in the ops that `decomposer` leaves."""

        def keep(name: str, new: Tensors, old: Tensors) -> Tensors:
            new = {key: value for key, value in new.items() if not key.startswith("logged/")}
            if self.population.recipe.can_stop and name.endswith("update"):
                return {key: old[key].where(old["progress/stopped"], value) for key, value in new.items()}
            return new

        return {name: self._simplify(p, partial(keep, name), decomposer) for name, p in self.recorded.items()}

    def logging_program(self, decomposer: Decomposer) -> Program | None:
        """Gives the tensors that the user's own `self.log` calls name, if there are any."""

        def keep(new: Tensors, _old: Tensors) -> Tensors:
            return {name: value for name, value in within("logged", new).items() if is_users_own(name)}

        update = self.recorded["update"]
        return self._simplify(update, keep, decomposer) if keep(update.results, {}) else None

    def _simplify(
        self, program: Program, keep: Callable[[Tensors, Tensors], Tensors], decomposer: Decomposer
    ) -> Program:
        try:
            return graphs.simplify(program, self.example(), decomposer, keep)
        except RuntimeError as error:
            raise Unsupported(f"the step's writes cannot be untangled: {error}".splitlines()[0]) from error
