"""A module outside any Trainer, on which everything that a trace would silently freeze raises instead."""

import inspect
from collections.abc import Iterator
from types import FunctionType, ModuleType
from typing import Any, NoReturn

import numpy as np
from torch import Tensor, nn
from torchmetrics import Metric

from gatelab.data import Batch
from gatelab.module import GateModule

STOCK_LOGS = ("train/loss", "train/accuracy", "val/loss", "val/accuracy", "val/solved", "step")


class Unsupported(Exception):
    """A fast engine cannot do this exactly as eager would. The message is the reason."""


def is_users_own(name: str) -> bool:
    return name not in STOCK_LOGS and not name.startswith(("weight_norm/", "grad_norm/"))


def _refusal(what: str) -> Any:
    def refuse(*_: Any, **__: Any) -> NoReturn:
        raise Unsupported(f"the module {what}")

    return refuse


class _BatchIndex:
    # Arithmetic and ordering already fail on a bare object; these would quietly succeed.
    __eq__ = __ne__ = __bool__ = __hash__ = __index__ = __format__ = __str__ = _refusal("reads batch_idx")
    __mod__ = __add__ = __radd__ = __mul__ = __rmul__ = __lt__ = __le__ = __gt__ = __ge__ = __eq__


def loss_of(module: GateModule, batch: Batch) -> Tensor:
    result: Any = module.training_step(batch, _BatchIndex())  # type: ignore[arg-type]
    return result["loss"] if isinstance(result, dict) else result


def mute(module: GateModule) -> dict[str, Tensor]:
    """Changes `module` for good. The tensors that it logs from now on collect in the returned dictionary."""
    logged: dict[str, Tensor] = {}

    def log(
        self: GateModule,
        name: str,
        value: Any,
        prog_bar: bool = False,
        logger: Any = None,
        on_step: Any = None,
        on_epoch: Any = None,
        *_: Any,
        **__: Any,
    ) -> None:
        if on_epoch and self.training:
            raise Unsupported(f"{name!r} is logged with on_epoch=True, which needs every single update")
        if isinstance(value, Tensor):
            logged[name] = value.detach().reshape(())

    def compute() -> None:
        if module.training:
            raise Unsupported("the module computes a metric over past updates")

    frozen = ("global_step", "current_epoch", "trainer", "logger", "loggers")
    members = {name: property(_refusal(f"reads self.{name}")) for name in frozen}
    module.__class__ = type(type(module).__name__, (type(module),), members | {"log": log})
    for metric in module.modules():
        if isinstance(metric, Metric):
            metric.forward = metric.update = lambda *_, **__: None  # type: ignore[method-assign]
            metric.compute = compute  # type: ignore[method-assign]
    return logged


def python_state(thing: Any, path: str = "self", depth: int = 8) -> Iterator[tuple[str, Any]]:
    """The values reachable from an object that are neither parameters nor buffers, by their paths."""
    if isinstance(thing, Tensor):
        thing = thing.detach().cpu().double().numpy()
    if isinstance(thing, np.ndarray):
        yield path, thing.tobytes()
    elif isinstance(thing, np.random.Generator):
        yield path, repr(thing.bit_generator.state)
    elif isinstance(thing, bool | int | float | str | np.generic | None):
        yield path, repr(thing)
    elif isinstance(thing, type | ModuleType):
        yield path, thing.__name__
    elif depth and not isinstance(thing, Metric):
        yield path, getattr(thing, "__qualname__", type(thing).__name__)
        if isinstance(thing, dict):
            children = thing
        elif isinstance(thing, list | tuple | set) or type(thing).__name__ == "deque":
            children = dict(enumerate(thing))
        else:
            children = dict(getattr(thing, "__dict__", {}))
        if isinstance(thing, FunctionType):
            captured = inspect.getclosurevars(thing).nonlocals
            children = {"code": repr(thing.__code__), "defaults": thing.__defaults__, **captured}
        if isinstance(thing, nn.Module):
            children |= children.pop("_modules")
            del children["_parameters"], children["_buffers"]
        for name, child in children.items():
            yield from python_state(child, f"{path}.{name}", depth - 1)


def first_difference(before: dict[str, Any], after: dict[str, Any]) -> str | None:
    return next((path for path in before | after if before.get(path) != after.get(path)), None)
