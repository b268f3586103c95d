"""Lets a real `torch.optim` optimiser be traced, with a rate that is a tensor of its own per network."""

from dataclasses import dataclass
from typing import Any

import torch
from torch import Tensor
from torch.optim import Optimizer
from torch.overrides import TorchFunctionMode

from gatelab.engine import handover
from gatelab.engine.muting import Unsupported
from gatelab.module import GateModule
from gatelab.population import Population, Tensors
from gatelab.schedules import Schedule, Scheduler

ESCAPES = {"tolist", "numpy", "__array__", "__dlpack__", "data_ptr", "__repr__", "__format__"}


class ScalarsAsTensors(TorchFunctionMode):
    """Keeps numbers in the graph where the code would take them out into Python."""

    def __init__(self) -> None:
        super().__init__()
        self.numbers: list[Tensor] = []

    def __torch_function__(self, func: Any, types: Any, args: tuple = (), kwargs: Any = None) -> Any:
        name, kwargs = func.__name__, dict(kwargs or {})
        if name in ESCAPES:
            raise Unsupported(f"the step takes a tensor out of PyTorch with {name}()")
        if name == "__set__" and func.__self__.__name__ == "data":
            raise Unsupported("the step assigns to a tensor's .data")
        if name == "item":  # a Python float is a float64
            number = args[0].detach().reshape(())
            return number.double() if number.is_floating_point() else number.clone()
        if isinstance(kwargs.get("alpha"), Tensor) and name in ("add", "add_", "sub", "sub_"):
            factor = kwargs.pop("alpha").to(args[0].dtype)
            fused = Tensor.addcmul_ if name.endswith("_") else torch.addcmul
            return fused(args[0], args[1], factor, value=-1 if "sub" in name else 1, **kwargs)
        if isinstance(kwargs.get("value"), Tensor) and name.startswith(("addcmul", "addcdiv")):
            args = args[0], args[1] * kwargs.pop("value").to(args[0].dtype), *args[2:]
        if name == "div" and not kwargs and _is_number(args[1]) and args[0].dtype == torch.float32:
            return args[0] * args[1].reciprocal()  # as PyTorch does on CUDA; a division is much slower
        return func(*args, **kwargs)


def _is_number(value: Any) -> bool:
    return isinstance(value, Tensor) and value.dim() == 0 and value.dtype == torch.float64


def optimizer_of(module: GateModule) -> tuple[Optimizer, Schedule | None]:
    configured: Any = module.configure_optimizers()
    if isinstance(configured, list | tuple) and len(configured) == 1:
        configured = configured[0]
    if isinstance(configured, Optimizer):
        return configured, None
    stepping = configured.get("lr_scheduler", {}) if isinstance(configured, dict) else None
    if stepping == {}:
        return configured["optimizer"], None
    if isinstance(stepping, dict) and stepping.keys() == {"scheduler", "interval"}:
        scheduler = stepping["scheduler"]
        if type(scheduler) is Scheduler and stepping["interval"] == "step":
            return configured["optimizer"], scheduler.schedule
    raise Unsupported("configure_optimizers gives more than one optimiser and one gatelab schedule")


def options_of(optimizer: Optimizer) -> dict[str, Any]:
    """All that an optimiser holds, but for its parameters, their state and their rates."""
    groups = [
        {k: v for k, v in group.items() if k not in ("params", "lr")} for group in optimizer.param_groups
    ]
    own = {name: value for name, value in vars(optimizer).items() if name not in ("state", "_opt_called")}
    return own | {"param_groups": groups}


def rates_of(population: Population) -> Tensor:
    """The unscheduled rate of each parameter group [networks, groups]."""

    def rates(changes: dict[str, float]) -> list[float]:
        optimizer, _ = optimizer_of(population.recipe.build_module(population.settings_of(0) | changes))
        return [group.get("initial_lr", group["lr"]) for group in optimizer.param_groups]

    if "optimizer.lr" not in population.settings:
        return torch.tensor(rates({}), dtype=torch.float64).expand(len(population), -1)
    distinct, which = population.settings["optimizer.lr"].unique(return_inverse=True)
    return torch.tensor([rates({"optimizer.lr": rate}) for rate in distinct.tolist()], dtype=torch.float64)[
        which
    ]


@dataclass
class Slots:
    """What an optimiser remembers between updates."""

    zeros: Tensors
    counts: Tensors  # slots that only count updates, and so need no storage
    start_from_zero: bool  # if not, the first update needs a program of its own


def slots_for(module: GateModule, trained: set[str]) -> Slots:
    """Found by letting the optimiser step on made-up gradients. This changes the module's weights."""

    def step(optimizer: Optimizer) -> dict[str, Any]:
        generator = torch.Generator().manual_seed(0)
        for name, parameter in module.named_parameters():
            parameter.detach().normal_(generator=generator)
            parameter.grad = (
                torch.empty_like(parameter).normal_(generator=generator) if name in trained else None
            )
        optimizer.step(lambda: 0.0)
        state = handover.slots_of(module, optimizer) | dict(module.named_parameters())
        return {
            name: value.detach().clone() if isinstance(value, Tensor) else value
            for name, value in state.items()
        }

    fresh, zeroed = optimizer_of(module)[0], optimizer_of(module)[0]
    for group in fresh.param_groups + zeroed.param_groups:
        group["lr"] = 0.1  # the answer must not depend on which network comes first
    first, second = step(fresh), step(fresh)
    slots = {name: value for name, value in first.items() if "/" in name}
    if odd := [name for name, value in slots.items() if not isinstance(value, Tensor)]:
        raise Unsupported(f"the optimiser keeps a Python value ({odd[0]})")
    zeros = {name: torch.zeros_like(value) for name, value in slots.items()}
    handover.set_slots(module, zeroed, zeros)
    from_zero = step(zeroed)
    counts = [name for name in slots if name.endswith("/step") and (first[name], second[name]) == (1, 2)]
    return Slots(
        zeros={name: value for name, value in zeros.items() if name not in counts},
        counts={name: zeros[name] for name in counts},
        start_from_zero=all(torch.equal(value, from_zero[name]) for name, value in first.items()),
    )
