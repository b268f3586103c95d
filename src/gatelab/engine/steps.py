"""Each thing that training does to one network, run once on a muted module and recorded."""

from collections.abc import Callable, Iterator
from typing import Any

from torch import Tensor
from torch.nn.utils import clip_grad_norm_, clip_grad_value_

from gatelab.data import Batch, Draw, GateDataModule
from gatelab.engine import graphs, handover, judging, optimizers
from gatelab.engine.graphs import Program
from gatelab.engine.muting import Unsupported, loss_of, mute
from gatelab.engine.numbers import ScalarsAsTensors
from gatelab.module import GateModule
from gatelab.population import Tensors, weights_of
from gatelab.recipe import Recipe
from gatelab.state.snapshot import Snapshot, global_generators


def under(prefix: str, tensors: dict[str, Any]) -> dict[str, Any]:
    return {f"{prefix}/{name}": value for name, value in tensors.items()}


def within(prefix: str, tensors: dict[str, Any]) -> dict[str, Any]:
    return {name.partition("/")[2]: value for name, value in tensors.items() if name.startswith(f"{prefix}/")}


def flattened(draw: Draw) -> Tensors:
    batches = [under(f"data/{part}", batch._asdict()) for part, batch in draw.parts.items()]
    return {name: value for batch in batches for name, value in batch.items()} | under("keys", draw.keys)


def _unflattened(tensors: Tensors) -> Draw:
    cells = within("data", tensors)
    parts = dict.fromkeys(name.partition("/")[0] for name in cells)
    return Draw({part: Batch(**within(part, cells)) for part in parts}, within("keys", tensors))


class Steps:
    """Recording changes the module and the tensors, so an instance serves for one recording."""

    def __init__(
        self, module: GateModule, data: GateDataModule, tensors: Tensors, options: dict[str, Any]
    ) -> None:
        self.module, self.data, self.tensors, self.options = module, data, tensors, options
        self.draw, self.step = _unflattened(tensors), tensors["step"]
        self.logged = mute(module)
        self.optimizer, self.schedule = optimizers.optimizer_of(module)

    def trained_parameters(self) -> set[str]:
        self._record(lambda: {"loss": self._closure()})
        return {name for name, parameter in self.module.named_parameters() if parameter.grad is not None}

    def update(self, slots: optimizers.Slots, is_first: bool = False) -> Program:
        module, optimizer = self.module, self.optimizer

        def run() -> Tensors:
            factor = self.schedule.factor(self.step.double()) if self.schedule else None
            for group, rate in zip(optimizer.param_groups, self.tensors["rates"], strict=True):
                group["lr"] = (rate if factor is None else rate * factor).item()
            if is_first:  # some optimisers are born with state, which the trace must not overwrite
                handover.set_slots(module, optimizer, handover.slots_of(module, optimizer))
            else:
                counts = {name: self.step.to(zero.dtype) for name, zero in slots.counts.items()}
                handover.set_slots(module, optimizer, within("optimizer", self.tensors) | counts, copy=False)
            optimizer.step(self._closure)  # type: ignore[arg-type]
            state = {
                name: value
                for name, value in handover.slots_of(module, optimizer).items()
                if name in slots.zeros
            }
            return (
                under("weights", weights_of(module))
                | under("optimizer", state)
                | under("logged", self.logged)
            )

        return self._record(run)

    def judge(self, recipe: Recipe, interval: int) -> Program:
        def run() -> Tensors:
            before = within("progress", self.tensors)
            scores, progress = judging.judge(self.module, self.draw, before, self.step, recipe, interval)
            return under("scores", scores) | under("progress", progress)

        return self._record(run)

    def judge_parts(self) -> Program:
        return self._record(lambda: under("scores", judging.part_scores(self.module, self.draw)))

    def check_validation(self) -> None:
        """Lightning validates only the first network, which is enough only if validation merely watches."""
        batch = self.draw.parts.get("val", self.draw.parts["table"])

        def run() -> Tensors:
            with judging.evaluating(self.module):
                self.module.on_validation_epoch_start()
                self.module.validation_step(batch, 0)
                self.module.on_validation_epoch_end()
            return {}

        try:
            if self._record(run).mutated:
                raise Unsupported("the step changes the weights")
        except Unsupported as refusal:
            raise Unsupported(f"in validation, {refusal}") from None

    def _closure(self) -> Tensor:
        """What Lightning's closure does."""
        loss = loss_of(self.module, self.data.batch(self.draw, self.step))
        self.module.zero_grad()
        loss.backward()
        if limit := self.options.get("gradient_clip_val"):
            by_value = self.options.get("gradient_clip_algorithm") == "value"
            clip: Any = clip_grad_value_ if by_value else clip_grad_norm_
            clip([p for group in self.optimizer.param_groups for p in group["params"]], limit, foreach=False)
        return loss

    def _record(self, function: Callable[[], Tensors]) -> Program:
        def guarded() -> Tensors:
            with ScalarsAsTensors():
                return function()

        before = self._python_state()
        _check_visible(before)
        try:
            program = graphs.record(guarded, self.tensors | under("weights", weights_of(self.module)))
            if changed := before.differences(self._python_state()):
                raise Unsupported(f"the step changes {changed[0]}, which is not a parameter or a buffer")
        except Exception:
            before.restore()  # eager must find globals and class attributes as they were
            raise
        if any(name.startswith("data/") for name in program.mutated):
            raise Unsupported("the step writes to its batch")
        return program

    def _python_state(self) -> Snapshot:
        labels_in_step = self.data.online and not self.data.listed
        task = self.data.task if labels_in_step else None
        return Snapshot(
            self.module, optimizer=optimizers.options_of(self.optimizer), task=task, **global_generators()
        )


def _check_visible(state: Snapshot) -> None:
    # An iterator is there to be advanced, and none can be wound back for eager.
    iterators = [path for path, place in state.places.items() if isinstance(place.value, Iterator)]
    for path in iterators + state.opaque:
        kind = type(state.places[path].value).__name__
        raise Unsupported(f"{path} ({kind}) can change in ways that a trace cannot follow")
