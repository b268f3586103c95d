"""A real fit of one network, whose pieces are run from any state that it can be in, and recorded."""

from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager
from functools import cache
from typing import Any

import torch
from lightning import Callback, LightningModule, Trainer
from torch import Tensor
from torch.nn.utils import get_total_norm

from population_trainer.capture import access, graphs, guards, traced_metrics
from population_trainer.capture.branches import Branching
from population_trainer.capture.data_arrays import flattened
from population_trainer.capture.findings import Findings
from population_trainer.capture.journals import Journals
from population_trainer.capture.lifting import Lifting
from population_trainer.capture.logs import Logs
from population_trainer.capture.numbers import ScalarsAsTensors
from population_trainer.capture.rewrites import Rewritten
from population_trainer.capture.schedule import GRADIENTS, STRUCTURE, Piece
from population_trainer.capture.structures import Structures
from population_trainer.core import metrics, torch_internals
from population_trainer.core.data import probing
from population_trainer.core.data.sampler import NetworkData
from population_trainer.core.errors import Unsupported
from population_trainer.core.fit import Fit
from population_trainer.core.grid import varying
from population_trainer.core.loop import limits
from population_trainer.core.loop.loop_internals import SteppedFit, Unread
from population_trainer.core.loop.seeded_draws import SeededDraws
from population_trainer.core.state import named
from population_trainer.core.state.snapshot import Snapshot, global_generators
from population_trainer.core.tensors import Tensors, add_prefix, weights_of

BATCH_INDEX = "numbers/validation batch"
Work = Callable[[], Tensors]  # what a recording does, giving its outputs
KNOWN_AHEAD = "step", BATCH_INDEX, named.STATE, "metrics/clock/"


class StepRecorder:
    """`examples` has a value for each array, and `starts` what it holds before training."""

    def __init__(
        self, module: LightningModule, fit: Fit, settings: dict[str, Any], findings: Findings, given: Tensors
    ) -> None:
        self.module, self.fit, self.findings, self.given = module, fit, findings, given
        self.starts: dict[str, Any] = add_prefix("metrics", metrics.states_of(module))
        self.examples: Tensors = given | self.starts
        self.metric_names, self.shapes = list(self.starts), _shapes_in(module)
        self.draws, self.measuring = SeededDraws(0, is_recorded=True), _Measuring(fit)
        self.loop = self._stepped_fit(settings)
        self.trainer, self.logs = self.loop.trainer, Logs(module, findings, self.array)
        (traced_metrics.make_traceable if findings.has_live_metrics else traced_metrics.silence)(module)
        access.restrict(self.trainer, module, self.logs, findings, fit.data_source)
        self.structures = Structures(
            module, self.trainer, self._snapshot, findings, cache(fit.data_source.objects)
        )
        self.journals = Journals(findings)
        self.gradient_sets: list[tuple[str, ...]] = [()]
        self.now = dict.fromkeys(("step", STRUCTURE, GRADIENTS), torch.tensor(0))

    def _stepped_fit(self, settings: dict[str, Any]) -> SteppedFit:
        fit, sampler = self.fit, self.fit.data_source.sampler
        options = {"accelerator": "cpu", "devices": 1, **fit.own_options(settings)}
        options["limit_val_batches"] = 1.0 if limits.batches_allowed(fit.options, 10**9, "val") else 0
        options |= {} if self.findings.validates_in_turn else {"num_sanity_val_steps": 0}
        trainer = fit.stepped_trainer(
            [self.draws, self.measuring], is_first=False, only_acting=True, **options
        )
        vars(trainer.precision_plugin).update(clip_grad_by_norm=_clip_norm, clip_grad_by_value=_clip_values)
        # It is on the CPU and in its precision already.
        vars(trainer.strategy).update(model_to_device=lambda: None)
        vars(trainer.precision_plugin).update(convert_module=lambda module: module)
        val = [Unread(batches) for batches in sampler.validation_sizes]
        return SteppedFit(trainer, self.module, fit.data_source.data, sampler.batches_per_epoch, val)

    @property
    def callbacks(self) -> list[Callback]:
        """With those of `configure_callbacks`, once the fit has started."""
        return [c for c in self.trainer.callbacks if c not in (self.draws, self.measuring)]  # type: ignore[attr-defined]

    def _snapshot(self) -> Snapshot:
        source = self.fit.data_source
        shared = {"task": source.sampler.used_in_batch, **global_generators()}
        if self.findings.reads_data or guards.has_batch_hooks(source.data):
            shared["data"] = list(map(probing.parts_of, (source.data, source.probed.train)))
        return named.snapshot_of(
            self.module, self.trainer, self.callbacks, callback_metrics=self.logs.latest, **shared
        )

    def has_hook(self, *names: str) -> bool:
        return guards.has_hook(self.module, self.callbacks, *names)

    def array(self, name: str, start: Any = None) -> Tensor:
        """An input of the recording that is under way."""
        if name not in self.inputs:
            if name not in self.examples:
                self._note_start(name, start)
            with torch_internals.unrecorded():
                self.inputs[name] = (self.examples | self.now)[name].clone()
            graphs.add_input(name, self.inputs[name])
        return self.inputs[name]

    def _note_start(self, name: str, start: Any) -> None:
        with torch_internals.unrecorded():
            self.examples[name] = _as_tensor(varying.first_of(start)).detach().clone()
        self.starts[name] = start if varying.is_varying(start) else self.examples[name]

    def record(self, work: Work, draw: NetworkData, turns_done: int = 0) -> Piece:
        """From the state `now`, which then becomes that after it. `turns_done` is 1 after the update."""
        start, present = int(self.now[STRUCTURE]), self.gradient_sets[int(self.now[GRADIENTS])]
        self.structures.restore(start)
        self.numbers, self.branching = ScalarsAsTensors(), Branching(self.is_known_ahead)
        self.draw = torch_internals.tree_map(lambda t: t.contiguous().detach(), draw)
        for name, weight in weights_of(self.module).items():
            weight.detach().copy_(self.given[f"weights/{name}"])
        self.inputs = add_prefix("weights", weights_of(self.module)) | flattened(self.draw)
        self.inputs["step"] = self.now["step"].clone()
        self.turns_done, self.has_started, length = turns_done, start > 0, self.loop.limits

        def run() -> Tensors:
            with self._recording():
                self._load(start, present)
                results = work() | self.logs.training.changed
            results |= self.journals.close()
            if self.has_started:
                self.journals.note_growth()
            return results | self._changes(start)

        try:
            program = graphs.record(run, self.inputs)
        except graphs.WritesConstant as write:
            self.structures.note_write(write.memory, start)
            raise
        if length != self.loop.limits:
            raise Unsupported("a hook changes the length of the run")
        for name in program.mutated & self.structures.entangled:
            raise Unsupported(
                f"the step writes to {name.split('/')[-1].split()[0]}, of which it keeps a view"
            )
        results = {name: value.detach().clone() for name, value in program.results.items()}
        self.examples |= {name: t for name, t in results.items() if name in self.starts}
        self.now = {name: results.get(name, value) for name, value in self.now.items()}
        return Piece(program, list(self.branching.taken.values()))

    @contextmanager
    def _recording(self) -> Iterator[None]:
        # Closest to the module is the mode that is entered last.
        modes = self.branching, self.numbers, Lifting(self._input_for), Rewritten()
        with ExitStack() as stack:
            for context in (
                *modes,
                self.numbers.in_python(),
                access.without_output(),
                self.draws.drawing,
            ):
                stack.enter_context(context)
            yield

    def _input_for(self, number: varying.Varying) -> Tensor:
        return self.array(f"numbers/{number!r}", number)

    def is_known_ahead(self, name: str) -> bool:
        if varying.is_varying(self.starts.get(name)):
            self.starts[name].split()
        return name.startswith(KNOWN_AHEAD) or _is_step_slot(name)

    def _load(self, start: int, gradients: tuple[str, ...]) -> None:
        self.draws.key = self.array("keys/draws")
        self.logs.on_step, self.measuring.measured = {}, {}
        self.logs.training.changed, self.logs.validation.changed = {}, {}
        self.logs.training.computed = {}
        self.structures.load(start, self._stand_in)
        self.journals.open(self.structures.found[start].snapshot, self.numbers.numbers, self.has_started)
        if self.findings.has_live_metrics:
            traced_metrics.load(
                self.module, {n.removeprefix("metrics/"): self.array(n) for n in self.metric_names}
            )
        for name, parameter in self.module.named_parameters():
            parameter.grad = self.array(f"{GRADIENTS}/{name}") if name in gradients else None

    def _stand_in(self, name: str, old: Any) -> Any:
        if pace := self._pace_of(name):
            return ((self.inputs["step"] + self.turns_done) * pace).to(self.examples[name].dtype)
        if _is_number(name):
            return self.array(name, old).item() if self.has_started else old
        if not named.is_trained(old):
            value = self.array(name, old)
            if old.grad_fn:
                value.requires_grad_().register_hook(_refuse_gradient)
                return value.clone()
            return value
        with torch_internals.unrecorded():
            self.examples.setdefault(name, self.starts.setdefault(name, old.detach().clone()))
            old.detach().copy_(self.examples[name])
        graphs.add_input(name, old)
        self.inputs[name] = old
        return old

    def plain_value(self, name: str, old: Any) -> Any:
        """What a real fit might hold in its place."""
        value = self.examples[name]
        return old if named.is_trained(old) else value.item() if _is_number(name) else value.clone()

    def step_counts(self) -> Tensors:
        paces = {name: self._pace_of(name) for name in self.examples}
        return {
            n.removeprefix("optimizer/"): torch.full_like(self.examples[n], p) for n, p in paces.items() if p
        }

    def _pace_of(self, name: str) -> int | None:
        """An optimiser's count of its steps needs no array if it grows evenly."""
        return self.findings.paces.get(name, 1) if _is_step_slot(name) else None

    def _changes(self, start: int) -> Tensors:
        """The new values of the arrays."""
        if _shapes_in(self.module) != self.shapes:
            raise Unsupported("the step adds, removes or resizes a parameter or a buffer")
        tensors: Tensors = add_prefix("weights", weights_of(self.module)) | self._metric_states()
        gradients = {name: p.grad for name, p in self.module.named_parameters() if p.grad is not None}
        tensors |= add_prefix(GRADIENTS, gradients)
        changes = {n: t for n, t in tensors.items() if t is not self.inputs.get(n) or graphs.is_written(t)}
        with torch_internals.outside_dispatch_modes():
            self._free_buffers()
            structure, values, replaced = self.structures.collect(start, {*self.numbers.numbers})
            self._check_paces(values, self.structures.found[start].places)
        for name, value in values.items():
            if name in replaced or (isinstance(value, Tensor) and graphs.is_written(value)):
                changes[name] = self._input_for(value) if varying.is_varying(value) else _as_tensor(value)
        for name, value in (changes | values).items():
            if name not in self.examples and not name.startswith("weights/"):
                self._note_start(name, values.get(name, value))
            if name in changes and changes[name].shape != self.examples[name].shape:
                raise Unsupported(f"the step changes the size of {name}")
        self.gradient_sets += [] if tuple(gradients) in self.gradient_sets else [tuple(gradients)]
        counters = {STRUCTURE: structure, GRADIENTS: self.gradient_sets.index(tuple(gradients))}
        changes |= {name: torch.tensor(number) for name, number in counters.items()}
        return {name: value for name, value in changes.items() if not self._pace_of(name)}

    def _free_buffers(self) -> None:
        """A buffer that was replaced may be a view of anything, and the next recording writes to it."""
        for prefix, part in self.module.named_modules(prefix="weights/"):
            for name, value in part.named_buffers(recurse=False):
                if value is not self.inputs.get(f"{prefix}.{name}".replace("/.", "/", 1)):
                    setattr(part, name, value.detach().clone(memory_format=torch.contiguous_format))

    def _check_paces(self, values: dict[str, Any], earlier: Any) -> None:
        turns = int(self.now["step"]) + self.turns_done
        counts = {name: int(values.get(name, -1)) for name in [*values, *earlier] if self._pace_of(name)}
        self.findings.check_paces(counts, turns)

    def _metric_states(self) -> Tensors:
        states = add_prefix("metrics", metrics.states_of(self.module))
        for name, value in states.items():
            if (value.dtype, value.numel()) != (self.inputs[name].dtype, self.inputs[name].numel()):
                raise Unsupported(f"self.{name.removeprefix('metrics/')} changes its type or its size")
        return {
            n: t if t.shape == self.inputs[n].shape else t.view_as(self.inputs[n]) for n, t in states.items()
        }


class _Measuring(Callback):
    """For a sweep's logs, it records what the callbacks that only watch would measure."""

    def __init__(self, fit: Fit) -> None:
        self.callbacks: list[Any] = [c for c in fit.callbacks if fit.is_followed and hasattr(c, "measure")]
        self.measured: Tensors = {}

    def on_before_optimizer_step(
        self, trainer: Trainer, pl_module: LightningModule, *_: Any, **__: Any
    ) -> None:
        for callback in self.callbacks:
            self.measured |= {name: value.detach() for name, value in callback.measure(pl_module).items()}


def _is_number(name: str) -> bool:
    return name.startswith(named.STATE) and not name.endswith("]")


def _is_step_slot(name: str) -> bool:
    return name.startswith("optimizer/") and name.endswith(("/step", ".step"))


def _as_tensor(value: Any) -> Tensor:
    return value if isinstance(value, Tensor) else torch.tensor(value, dtype=named.NUMBERS[type(value)])


def _shapes_in(module: LightningModule) -> dict[str, torch.Size]:
    return {name: values.shape for name, values in weights_of(module).items()}


def _refuse_gradient(_: Tensor) -> None:
    raise Unsupported("a gradient flows back into an earlier step; detach what is kept")


def _gradients_of(optimizer: torch.optim.Optimizer) -> list[Tensor]:
    return [p.grad for group in optimizer.param_groups for p in group["params"] if p.grad is not None]


def _clip_norm(optimizer: torch.optim.Optimizer, limit: Any) -> None:
    """PyTorch's own functions would split a grid over the limit."""
    gradients = _gradients_of(optimizer)
    factor = ((get_total_norm(gradients, foreach=False) + 1e-6).reciprocal() * limit).clamp(max=1)
    for gradient in gradients:
        gradient.mul_(factor)


def _clip_values(optimizer: torch.optim.Optimizer, limit: Any) -> None:
    for gradient in _gradients_of(optimizer):
        gradient.clamp_(-limit, limit)
