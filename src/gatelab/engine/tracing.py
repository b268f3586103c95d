"""Turns a population into named arrays and the programs that update and judge one network of it."""

import random
from collections.abc import Callable
from functools import partial
from typing import Any

import numpy as np
import torch
from torch import Tensor
from torch.nn.utils import clip_grad_norm_, clip_grad_value_

from gatelab.data import Batch, Draw, GateDataModule
from gatelab.engine import graphs, handover, judging, optimizers
from gatelab.engine.graphs import Decomposer, Program
from gatelab.engine.muting import Unsupported, first_difference, is_users_own, loss_of, mute, python_state
from gatelab.population import Population, Tensors, for_each_network, weights_of


def under(prefix: str, tensors: dict[str, Any]) -> dict[str, Any]:
    return {f"{prefix}/{name}": value for name, value in tensors.items()}


def within(prefix: str, tensors: Tensors) -> Tensors:
    return {name.partition("/")[2]: value for name, value in tensors.items() if name.startswith(f"{prefix}/")}


class Trace:
    """Array names start with weights/, optimizer/, progress/, scores/, data/ or keys/, or are "rates".

    A program reads arrays and "step", and its outputs replace the arrays of the same names.
    """

    def __init__(self, population: Population, data: GateDataModule, options: dict[str, Any]) -> None:
        self.population, self.data, self.options = population, data, options
        self.interval = judging.judging_interval(population.recipe, data)
        fixed = for_each_network(self._draw, population.settings, "data cells")
        try:
            fixed["rates"] = optimizers.rates_of(population)
            self.arrays = (
                fixed | under("weights", population.weights) | under("progress", population.progress)
            )
            self._record_all()
        except Unsupported:
            raise
        except Exception as error:  # if the fault is the user's, eager will show it with its traceback
            raise Unsupported(
                f"tracing failed with {type(error).__name__}: {error}".splitlines()[0]
            ) from error

    def _draw(self, settings: Tensors) -> Tensors:
        draw = self.data.draw(settings["seed"], settings.get("data.number"))
        batches = [under(f"data/{part}", batch._asdict()) for part, batch in draw.parts.items()]
        return {name: value for batch in batches for name, value in batch.items()} | under("keys", draw.keys)

    def _record_all(self) -> None:
        # A first step shows which parameters get gradients.
        module = self.population.module(0)
        mute(module)
        tensors = self.example()
        self._record(module, tensors, lambda: {"loss": self._backward(module, tensors)})
        trained = {name for name, parameter in module.named_parameters() if parameter.grad is not None}
        self.slots = optimizers.slots_for(module, trained)
        for name, zero in self.slots.zeros.items():
            start = zero.expand(len(self.population), *zero.shape)
            self.arrays[f"optimizer/{name}"] = self.population.optimizer.get(name, start).contiguous()

        self.recorded = {"update": self._record_step(self._update), "judge": self._record_step(self._judge)}
        if not self.slots.start_from_zero:
            self.recorded["first_update"] = self._record_step(partial(self._update, is_first=True))
        if self.data.is_split:
            self.recorded["judge_parts"] = self._record_step(self._judge_parts)
        for program in self.recorded.values():
            for name, node in zip(program.outputs, program.graph.output_node().args[0], strict=True):  # type: ignore[arg-type]
                if name.startswith("scores/"):
                    score = node.meta["value"]  # type: ignore[union-attr]
                    self.arrays[name] = score.new_zeros(len(self.population), *score.shape)

    def example(self) -> Tensors:
        """The first network's arrays."""
        return {name: values[0].clone() for name, values in self.arrays.items()} | {"step": torch.tensor(0)}

    def _record_step(self, step: Callable[..., Tensors]) -> Program:
        module, tensors = self.population.module(0), self.example()
        logged = mute(module)
        return self._record(module, tensors, lambda: step(module, tensors) | under("logged", logged))

    def _record(self, module: Any, tensors: Tensors, function: Callable[[], Tensors]) -> Program:
        def watched() -> dict[str, Any]:
            generators = {
                "Python's generator": random.getstate(),
                "NumPy's generator": repr(np.random.get_state()),
            }
            return dict(python_state(module)) | generators

        def guarded() -> Tensors:
            with optimizers.ScalarsAsTensors():
                return function()

        before = watched()
        self._optimizer, self._schedule = optimizers.optimizer_of(module)
        program = graphs.record(guarded, tensors | under("weights", weights_of(module)))
        if path := first_difference(before, watched()):
            raise Unsupported(f"the step changes {path}, which is not a parameter or a buffer")
        return program

    def _unflatten(self, tensors: Tensors) -> Draw:
        cells = within("data", tensors)
        parts = {name.partition("/")[0]: None for name in cells}
        return Draw({part: Batch(**within(part, cells)) for part in parts}, within("keys", tensors))

    def _backward(self, module: Any, tensors: Tensors) -> Tensor:
        """What Lightning's closure does."""
        loss = loss_of(module, self.data.batch(self._unflatten(tensors), tensors["step"]))
        module.zero_grad()
        loss.backward()
        if limit := self.options.get("gradient_clip_val"):
            clip: Any = (
                clip_grad_value_
                if self.options.get("gradient_clip_algorithm") == "value"
                else clip_grad_norm_
            )
            clip([p for group in self._optimizer.param_groups for p in group["params"]], limit, foreach=False)
        return loss

    def _update(self, module: Any, tensors: Tensors, is_first: bool = False) -> Tensors:
        optimizer, step = self._optimizer, tensors["step"]
        factor = self._schedule.factor(step.double()) if self._schedule else None
        for group, rate in zip(optimizer.param_groups, tensors["rates"], strict=True):
            group["lr"] = rate if factor is None else rate * factor
        if is_first:  # some optimisers are born with state, which the trace must not overwrite
            handover.set_slots(module, optimizer, handover.slots_of(module, optimizer))
        else:
            counts = {name: step.to(zero.dtype) for name, zero in self.slots.counts.items()}
            handover.set_slots(module, optimizer, within("optimizer", tensors) | counts, copy=False)
        closure: Any = partial(self._backward, module, tensors)
        optimizer.step(closure)
        slots = handover.slots_of(module, optimizer)
        return under("weights", weights_of(module)) | under(
            "optimizer", {name: slots[name] for name in self.slots.zeros}
        )

    def _judge(self, module: Any, tensors: Tensors) -> Tensors:
        draw, recipe = self._unflatten(tensors), self.population.recipe
        scores, progress = judging.judge(
            module, draw, within("progress", tensors), tensors["step"], recipe, self.interval
        )
        return under("scores", scores) | under("progress", progress)

    def _judge_parts(self, module: Any, tensors: Tensors) -> Tensors:
        return under("scores", judging.part_scores(module, self._unflatten(tensors)))

    def programs(self, decomposer: Decomposer) -> dict[str, Program]:
        """The recorded programs without writes, in the ops that `decomposer` leaves."""
        can_stop = self.population.recipe.stop != {"when_solved": False, "loss": None}

        def keep(name: str, new: Tensors, old: Tensors) -> Tensors:
            new = {key: value for key, value in new.items() if not key.startswith("logged/")}
            if can_stop and name.endswith("update"):
                return {key: old[key].where(old["progress/stopped"], value) for key, value in new.items()}
            return new

        return {
            name: self._simplify(program, partial(keep, name), decomposer)
            for name, program in self.recorded.items()
        }

    def logging_program(self, decomposer: Decomposer) -> Program | None:
        """Gives the tensors that the user's own `self.log` calls name, if there are any."""
        update = self.recorded["update"]
        names = [
            name
            for name in within("logged", dict.fromkeys(update.outputs, torch.empty(0)))
            if is_users_own(name)
        ]
        if not names:
            return None
        return self._simplify(
            update, lambda new, _: {name: new[f"logged/{name}"] for name in names}, decomposer
        )

    def _simplify(
        self, program: Program, keep: Callable[[Tensors, Tensors], Tensors], decomposer: Decomposer
    ) -> Program:
        try:
            return graphs.simplify(program, self.example(), decomposer, keep)
        except RuntimeError as error:
            raise Unsupported(f"the step's writes cannot be untangled: {error}".splitlines()[0]) from error
