"""Each thing that training does to one network, run once on a detached module and recorded."""

import io
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager, redirect_stdout
from functools import partial
from typing import Any

import torch
from lightning import LightningModule
from lightning.pytorch.utilities.model_helpers import is_overridden
from torch import Tensor
from torch.nn.utils import get_total_norm

from population_trainer.capture import graphs, guards, optimizers, run_ahead, traced_metrics
from population_trainer.capture.branches import Branching
from population_trainer.capture.data_arrays import flattened
from population_trainer.capture.detached import detach_from_trainer, validated
from population_trainer.capture.graphs import Program
from population_trainer.capture.lifting import Lifting
from population_trainer.capture.numbers import ScalarsAsTensors
from population_trainer.capture.rewrites import Rewritten
from population_trainer.core import metrics, scoring, torch_internals
from population_trainer.core.data.sampler import NetworkData
from population_trainer.core.draws import SeededRandomOps
from population_trainer.core.errors import Unsupported
from population_trainer.core.fit import Fit
from population_trainer.core.grid import varying
from population_trainer.core.loop import handover, scheduling
from population_trainer.core.state.snapshot import Snapshot, global_generators
from population_trainer.core.tensors import Tensors, add_prefix, strip_prefix, weights_of

#: Makes an array, if there is none of that name, from its starting value. Gives the first network's.
ArrayMaker = Callable[[str, Any], Tensor]


class StepRecorder:
    """Recording changes the module and the tensors, so an instance serves for one recording."""

    def __init__(
        self,
        module: LightningModule,
        fit: Fit,
        draw: NetworkData,
        tensors: Tensors,
        options: dict[str, Any],
        make_array: ArrayMaker,
        lifted: dict[str, varying.Varying],
        has_live_metrics: bool,
        judge_names: list[str] | None,
    ) -> None:
        self.module, self.fit, self.sampler, self.make_array = (
            module,
            fit,
            fit.data_source.sampler,
            make_array,
        )
        self.judge_names, self.lifted, self.cadence = judge_names, lifted, fit.cadence
        self.draw = torch_internals.tree_map(torch.clone, draw)
        self.tensors, self.step = tensors | flattened(self.draw), tensors["step"]
        self.options, self.known = options, fit.fixed_values
        self.logs = detach_from_trainer(module, self.known)
        self.numbers, self.branching = ScalarsAsTensors(), Branching(self._split_on)
        (traced_metrics.make_traceable if has_live_metrics else traced_metrics.silence)(module)
        self.optimizer, self.schedulers = optimizers.optimizer_of(module)
        self.before_clipping: Callable[[], None] = lambda: None

    def gradients(self) -> Program:
        """An update up to the optimiser's step. It gives what is logged, and a sweep's measures."""
        measured: Tensors = {}

        def run() -> Tensors:
            with self._scheduled():
                self._train_on_window(lambda closure: closure())
            return add_prefix("logged", self.logs.on_step | measured)

        if self.fit.is_followed:
            self.before_clipping = lambda: measured.update(self._measures())
        return self._record(run)

    def trained_parameters(self) -> set[str]:
        return {name for name, parameter in self.module.named_parameters() if parameter.grad is not None}

    def update(self, slots: optimizers.OptimizerState, is_first: bool = False) -> Program:
        module, optimizer = self.module, self.optimizer

        def run() -> Tensors:
            if is_first:  # some optimisers are born with state, which the trace must not overwrite
                handover.set_slots(module, optimizer, handover.slots_of(module, optimizer))
            else:
                counts = {name: self.step.to(zero.dtype) for name, zero in slots.counts.items()}
                handover.set_slots(
                    module, optimizer, strip_prefix("optimizer", self.tensors) | counts, copy=False
                )
            self._set_clock(self.step, self.step)
            if is_overridden("on_train_epoch_start", module):
                self._only_if(self.cadence.starts_epoch(self.step), module.on_train_epoch_start)
            if self.logs.on_epoch:
                raise Unsupported("the module logs in on_train_epoch_start")
            with self._scheduled():
                self._train_on_window(optimizer.step)
            for name in self.trained_parameters() ^ slots.trained:
                raise Unsupported(f"{name} has a gradient at some steps only; multiply its part by 0 instead")
            state = {
                name: t for name, t in handover.slots_of(module, optimizer).items() if name in slots.zeros
            }
            return (
                add_prefix("weights", weights_of(module))
                | add_prefix("optimizer", state)
                | add_prefix("logged", scoring.as_scores(self.logs.on_step, self.judge_names or []))
                | add_prefix("scores", scoring.training_losses(self.logs.on_step, self.judge_names))
                | self._end_of_epoch(self.cadence.ends_epoch(self.step))
                | self._metric_states()
            )

        return self._record(run)

    @contextmanager
    def _scheduled(self) -> Iterator[None]:
        """The optimiser's groups have this step's rates, and whatever else a scheduler changes."""
        groups, schedule = self.optimizer.param_groups, scheduling.traced_factor(self.schedulers)
        originals, factor = (
            [group.copy() for group in groups],
            schedule(self.step.double()) if schedule else None,
        )
        for group, rate in zip(groups, self.tensors["rates"], strict=True):
            group["lr"] = (rate if factor is None else rate * factor).item()
        for name, value in run_ahead.values_at(self.tensors, self.step).items():
            run_ahead.set_option(self.optimizer, name, number := value.item())
            self.numbers.never_zero |= set() if name.endswith("/lr") else {id(number)}
        given = [group.copy() for group in groups]
        yield
        for group, before, original in zip(groups, given, originals, strict=True):
            for key in (key for key in before if before[key] is not original[key]):
                if group[key] is not before[key]:
                    raise Unsupported(f"the step sets the optimiser's {key}; leave that to a scheduler")
                group[key] = original[key]

    def _set_clock(self, updates: Tensor, in_epoch_of: Tensor) -> None:
        self.known.update(global_step=updates.item(), current_epoch=self.cadence.epoch_of(in_epoch_of).item())

    def _train_on_window(self, optimize: Callable[[Any], object]) -> None:
        """What Lightning does with the batches of one update."""
        module, window = self.module, self.cadence.window(self.step, self.sampler.has_short_batch)
        self._set_clock(self.step, self.step)
        for place, (count, is_short) in enumerate(window):
            batch, index = (
                self.sampler.batch(self.draw, count, is_short),
                (count % self.cadence.batches).item(),
            )
            is_last = place == len(window) - 1
            closure = partial(self._closure, batch, index, place == 0, is_last)
            with self.logs.of_batch(batch):
                self.known["optimizers"] = [self.optimizer]
                with SeededRandomOps(self.tensors["keys/draws"], count, is_recorded=True):
                    module.on_train_batch_start(batch, index)
                    optimize(closure) if is_last else closure()
                del self.known["optimizers"]  # Lightning's has the next rate by now
                self._set_clock(self.step + is_last, self.step)
                module.on_train_batch_end(self.outputs, batch, index)

    def _end_of_epoch(self, is_last: Tensor) -> Tensors:
        """Adds this batch to the epoch's totals. After the last, they become scores and start afresh."""
        logs, results = self.logs, {}

        def end() -> None:
            self.module.on_train_epoch_end()
            empty = logs.empty_totals()
            totals = logs.totals(
                {name: self._array(f"metrics/logged/{name}", t) for name, t in empty.items()}
            )
            results.update({f"metrics/logged/{n}": empty[n].where(is_last, t) for n, t in totals.items()})
            for name, value in scoring.as_scores(logs.epoch_values(totals), self.judge_names or []).items():
                unknown = torch.full((), torch.nan, dtype=value.dtype)
                results[f"scores/{name}"] = value.where(is_last, self._array(f"scores/{name}", unknown))
            logs.reset_metrics()

        in_steps = len(logs.on_epoch)
        self._only_if(is_last, end)
        # What the hook logs is of one moment, so it has no total to carry.
        once = {f"metrics/logged/{entry.name}/" for entry in logs.on_epoch[in_steps:]}
        return {name: value for name, value in results.items() if not name.startswith(tuple(once))}

    def judge(self) -> Program:
        def run() -> Tensors:
            judging = self.fit.judging
            if scoring.has_judge(self.module):
                scores = scoring.judged(self.module, self.draw.parts["table"])
            else:
                scores = judging.needed_of(scoring.as_scores(self._validated(), None))
            before = strip_prefix("progress", self.tensors)
            progress = judging.progress(scores, before, self.step, judging.is_due(self.step))
            return add_prefix("scores", scores) | add_prefix("progress", progress)

        return self._record(run)

    def report(self, is_watched: bool) -> Program:
        """The scores that no verdict needs. Metrics keep what a validation adds only where it is due."""

        def run() -> Tensors:
            is_split = scoring.has_judge(self.module) and self.sampler.is_split
            scores = scoring.part_scores(self.module, self.draw) if is_split else {}
            is_due = (self.step % self.fit.validation_interval == 0) & (self.step > 0)
            is_due &= self.tensors["progress/steps"] == self.step
            logged: Tensors = {}
            self._only_if(is_due, lambda: logged.update(self._validated()))
            scores = scoring.as_scores(logged, self.judge_names) | scores
            watched = add_prefix("watched", logged if is_watched else {})
            return (
                add_prefix("scores", scores) | watched | add_prefix("logged", logged) | self._metric_states()
            )

        try:
            program = self._record(run)
            if any(name.startswith("weights/") for name in program.mutated):
                raise Unsupported("the step changes the weights")
        except Unsupported as refusal:
            raise Unsupported(f"in validation, {refusal}") from None
        return program

    def sanity_check(self, batches: int | None) -> Program:
        """Gives the metrics as training then finds them."""

        def run() -> Tensors:
            self.known["sanity_checking"] = True
            self._validated(batches)
            self.known["sanity_checking"] = False
            self.module.on_train_start()
            return self._metric_states()

        return self._record(run)

    def _measures(self) -> Tensors:
        measuring: list[Any] = [callback for callback in self.fit.callbacks if hasattr(callback, "measure")]
        return {
            name: value.detach()
            for callback in measuring
            for name, value in callback.measure(self.module).items()
        }

    def check_hook(self, name: str) -> set[str]:
        """It may log, and feed or reset metrics. Gives the names of those metrics."""
        batch = self.sampler.batch(self.draw, self.step)

        def alone() -> Tensors:
            self._set_clock(self.step + name.endswith("_end"), self.step)
            first = self.cadence.batches_before(self.step) % self.cadence.batches
            arguments = guards.WATCHING_HOOKS[name](batch, first.item())
            if "batch" in name and self.cadence.accumulated > 1:
                raise Unsupported("accumulating gradients needs Lightning's own loop")
            if getattr(self.module, name)(*arguments) is not None:
                raise Unsupported("it returns a value")
            return {}

        try:
            program = self._record(alone)
            if "batch" not in name and any(array.startswith("weights/") for array in program.mutated):
                raise Unsupported("it changes the weights; do that in on_train_batch_end")
            # Each metric starts a recording with a count of 1.
            counts = {key: metric.update_count for key, metric in metrics.metrics_of(self.module).items()}
            if name in guards.CALLED_ONCE and (self.logs.on_epoch or max(counts.values(), default=0) > 1):
                raise Unsupported("it logs or feeds a metric")
        except Unsupported as refusal:
            raise Unsupported(f"in the hook {name}, {refusal}") from None
        return {key for key, count in counts.items() if count != 1}

    def _validated(self, most_batches: int | None = None) -> Tensors:
        batches = self.sampler.validation_batches(self.draw)[:most_batches]
        step = self.step
        if self.fit.judging.can_stop or self.fit.watchers:  # the clock of a stopped network stands still
            step = self.tensors["progress/steps"].where(self.tensors["progress/stopped"], step)
        self._set_clock(step, (step - 1).clamp(min=0))
        with SeededRandomOps(self.tensors["keys/draws"], step, is_validation=True, is_recorded=True):
            return validated(self.module, self.logs, batches, self.fit.options.get("limit_val_batches"))

    def _closure(self, batch: Any, index: Any, is_first: bool, is_last: bool) -> Tensor:
        """What Lightning's closure does."""
        result: Any = self.module.training_step(batch, index)
        self.outputs = dict(result) if isinstance(result, dict) else {"loss": result}
        if self.cadence.accumulated > 1:
            self.outputs["loss"] = self.outputs["loss"] / self.cadence.accumulated
        if is_first:
            self.module.on_before_zero_grad(self.optimizer)
            self.optimizer.zero_grad()
        self.module.on_before_backward(self.outputs["loss"])
        self.outputs["loss"].backward()
        self.module.on_after_backward()
        if is_last:
            self.before_clipping()
            self.module.on_before_optimizer_step(self.optimizer)
            if limit := self.options.get("gradient_clip_val"):
                self._clip(limit)
        return self.outputs["loss"]

    def _clip(self, limit: Any) -> None:
        """PyTorch's own functions would split a grid over the limit."""
        parameters = [p for group in self.optimizer.param_groups for p in group["params"]]
        gradients = [p.grad for p in parameters if p.grad is not None]
        if self.options.get("gradient_clip_algorithm") == "value":
            for gradient in gradients:
                gradient.clamp_(-limit, limit)
        else:
            factor = ((get_total_norm(gradients, foreach=False) + 1e-6).reciprocal() * limit).clamp(max=1)
            for gradient in gradients:
                gradient.mul_(factor)

    def _array(self, name: str, start: Any) -> Tensor:
        """An input that the step turns out to need."""
        if name not in self.tensors:
            self.tensors[name] = self.make_array(name, start).clone()
            graphs.add_input(name, self.tensors[name])
        return self.tensors[name]

    def _only_if(self, condition: Tensor, function: Callable[[], object]) -> None:
        """Calls it, but lets it change the metrics only if the condition holds."""
        before = metrics.states_of(self.module)
        metrics.set_states(self.module, before)  # as copies, which the function may write to
        function()
        after = metrics.states_of(self.module)
        metrics.set_states(self.module, {name: after[name].where(condition, t) for name, t in before.items()})

    def _metric_states(self) -> Tensors:
        states = add_prefix("metrics", metrics.states_of(self.module))
        for name, value in states.items():
            if (value.dtype, value.numel()) != (self.tensors[name].dtype, self.tensors[name].numel()):
                raise Unsupported(f"self.{name.removeprefix('metrics/')} changes its type or its size")
        return {name: value.view_as(self.tensors[name]) for name, value in states.items()}

    def _record(self, function: Callable[[], Tensors]) -> Program:
        def guarded() -> Tensors:
            # Closest to the module is the mode that is entered last.
            modes = self.branching, self.numbers, Rewritten(), Lifting(self._input_for)
            with ExitStack() as stack:
                for context in (*modes, self.numbers.in_python(), redirect_stdout(io.StringIO())):
                    stack.enter_context(context)
                defaults = metrics.states_of(self.module)
                metrics.set_states(
                    self.module, {n: self._array(f"metrics/{n}", t) for n, t in defaults.items()}
                )
                return function()

        before, shapes = self._python_state(), _shapes_in(self.module)
        _check_visible(before)
        try:
            program = graphs.record(guarded, self.tensors | add_prefix("weights", weights_of(self.module)))
            if changed := before.differences(self._python_state()):
                raise Unsupported(
                    f"the step changes {changed[0]}, which is not a parameter or a buffer; make it one"
                )
        except BaseException:
            before.restore()  # eager must find globals and class attributes as they were
            raise
        if _shapes_in(self.module) != shapes:
            raise Unsupported("the step changes the size of a parameter or a buffer")
        if any(name.startswith("data/") for name in program.mutated):
            raise Unsupported("the step writes to its batch; use x = x - 1 in place of x -= 1")
        return program

    def _input_for(self, number: varying.Varying) -> Tensor:
        return self._array(f"numbers/{number!r}", number)

    def _split_on(self, name: str) -> None:
        if name in self.lifted:
            self.lifted[name].split()

    def _python_state(self) -> Snapshot:
        options = optimizers.options_of(self.optimizer)
        return Snapshot(
            self.module, optimizer=options, task=self.sampler.used_in_batch, **global_generators()
        )


def _shapes_in(module: LightningModule) -> list[torch.Size]:
    return [values.shape for values in weights_of(module).values()]


def _check_visible(state: Snapshot) -> None:
    # An iterator is there to be advanced, and none can be wound back for eager.
    iterators = [path for path, place in state.places.items() if isinstance(place.value, Iterator)]
    for path in iterators + state.opaque:
        kind = type(state.places[path].value).__name__
        raise Unsupported(f"{path} ({kind}) can change in ways that a trace cannot follow")
