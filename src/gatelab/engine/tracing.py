"""Turns a population into named arrays and the programs that update and judge one network of it."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from functools import partial
from typing import Any

import torch

from gatelab.data import GateDataModule
from gatelab.engine import graphs, judging, merging, optimizers, row_proof
from gatelab.engine.graphs import Decomposer, Program
from gatelab.engine.muting import Unsupported, is_users_own
from gatelab.engine.steps import Steps, flattened, under, within
from gatelab.module import GateModule
from gatelab.population import Population, Tensors, for_each_network


class Trace:
    """Array names start with weights/, optimizer/, progress/, scores/, data/ or keys/, or are "rates".

    A program reads arrays and "step", and its outputs replace the arrays of the same names.
    `recorded` and `arrays` have repeated samples merged where that is exact. `unmerged` never has.
    """

    def __init__(self, population: Population, data: GateDataModule, options: dict[str, Any]) -> None:
        self.population, self.data, self.options = population, data, options
        self.interval = judging.judging_interval(population.recipe, data)
        with _stepping_down_on_errors():
            self.arrays = {"rates": optimizers.rates_of(population)}
        self.arrays |= under("weights", population.weights) | under("progress", population.progress)
        self.unmerged_data = self._first_draw(data)
        with _stepping_down_on_errors():
            self._record_unmerged()
        merged_data = merging.merged_form_of(data)
        merged = self._record_merged(merged_data) if merged_data else {}
        self.recorded, self.is_merged = self.unmerged | merged, bool(merged)
        served = merged_data if merged_data and merged else data
        drawn = for_each_network(partial(_draw, served), population.settings, "data cells")
        self.arrays |= merging.without_undrawn_rows(drawn) if merged else drawn
        for program in self.recorded.values():
            for name, score in within("scores", program.results).items():
                self.arrays[f"scores/{name}"] = score.new_zeros(len(population), *score.shape)

    def _first_draw(self, data: GateDataModule) -> Tensors:
        return _draw(data, {key: values[0] for key, values in self.population.settings.items()})

    def example(self) -> Tensors:
        """The first network's arrays."""
        return {name: values[0].clone() for name, values in self.arrays.items()} | {"step": torch.tensor(0)}

    def _steps(self, module: GateModule | None = None, drawn: Tensors | None = None) -> Steps:
        copies = {name: values.clone() for name, values in (drawn or self.unmerged_data).items()}
        return Steps(module or self.population.trainable(0), self.data, self.example() | copies, self.options)

    def _record_unmerged(self) -> None:
        population, trial = self.population, self._steps()
        self.slots = optimizers.slots_for(trial.module, trial.trained_parameters())
        for name, zero in self.slots.zeros.items():
            start = zero.expand(len(population), *zero.shape)
            self.arrays[f"optimizer/{name}"] = population.optimizer.get(name, start).contiguous()
        self.unmerged = self._record_on(self.unmerged_data)
        self.unmerged["judge"] = self._steps().judge(population.recipe, self.interval)
        self._steps().check_validation()
        self._check_folding()

    def _record_on(self, drawn: Tensors) -> dict[str, Program]:
        """The programs that read the training samples."""
        programs = {"update": self._steps(drawn=drawn).update(self.slots)}
        if not self.slots.start_from_zero:
            programs["first_update"] = self._steps(drawn=drawn).update(self.slots, is_first=True)
        if self.data.is_split:
            programs["judge_parts"] = self._steps(drawn=drawn).judge_parts()
        return programs

    def _record_merged(self, data: GateDataModule) -> dict[str, Program]:
        """The same programs for merged rows if all are proved exact, and otherwise none."""
        drawn = self._first_draw(data)
        try:
            programs = self._record_on(drawn)
        except Exception:  # the step runs on the samples, so it must rely on their number
            return {}
        sizes = len(self.unmerged_data[merging.W]), len(drawn[merging.W])
        is_exact = all(
            row_proof.merging_is_exact(self.unmerged[name], program, merging.W, *sizes)
            for name, program in programs.items()
        )
        return programs if is_exact else {}

    def _check_folding(self) -> None:
        """Code that reads a folded key for itself would bake the first network's value into the trace."""
        first = self.population.settings_of(0)
        for key, values in self.population.settings.items():
            if values.is_floating_point() and len(others := values[values != first[key]]):
                module = self.population.recipe.build_module(first | {key: others[0].item()})
                if not self._steps(module).update(self.slots).is_same_as(self.unmerged["update"]):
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


def _draw(data: GateDataModule, settings: Tensors) -> Tensors:
    return flattened(data.draw(settings["seed"], settings.get("data.number")))


@contextmanager
def _stepping_down_on_errors() -> Iterator[None]:
    try:
        yield
    except Unsupported:
        raise
    except Exception as error:  # if the fault is the user's, eager will show it with its traceback
        raise Unsupported(f"tracing failed with {type(error).__name__}: {error}".splitlines()[0]) from error
