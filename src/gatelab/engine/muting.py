"""A module outside any Trainer, on which everything that a trace would silently freeze raises instead."""

from typing import Any, NoReturn

from torch import Tensor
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
            for name in metric.metric_state:  # it would stand still, so using it must fail
                setattr(metric, name, None)
    return logged
