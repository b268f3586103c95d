"""Copies of a user's module or callbacks, which may hold what `deepcopy` refuses."""

import copy
from typing import Any

from lightning import Trainer
from lightning.pytorch.loggers import Logger
from torch import Tensor, nn
from torch.overrides import TorchFunctionMode

from population_trainer.core.state.snapshot import Snapshot


def copy_of[Thing](thing: Thing, shared: tuple[Any, ...] = ()) -> Thing:
    """The copy holds the very objects in `shared`, and any that cannot be copied, such as an open file."""
    parts = Snapshot(thing) if isinstance(thing, nn.Module) else Snapshot(nn.Module(), parts=vars(thing))
    kept = {id(part): part for part in shared}
    with _WithoutGraphs():
        for path in reversed(parts.opaque):  # the innermost first, so that what holds them can be copied
            if not _can_copy(part := parts.places[path].value, kept):
                kept[id(part)] = part
        return copy.deepcopy(thing, kept)


def _can_copy(thing: Any, kept: dict[int, Any]) -> bool:
    if isinstance(thing, Trainer | Logger):  # they stand for the fit, and not for anything of the user's
        return False
    try:
        copy.deepcopy(thing, dict(kept))
    except (TypeError, RuntimeError):
        return False
    return True


class _WithoutGraphs(TorchFunctionMode):
    """`deepcopy` refuses a tensor that autograd made, such as a loss that a module has kept."""

    def __torch_function__(self, func: Any, types: Any, args: tuple = (), kwargs: Any = None) -> Any:
        if func is Tensor.__deepcopy__ and not args[0].is_leaf:
            return args[0].detach().clone()
        return func(*args, **kwargs or {})
