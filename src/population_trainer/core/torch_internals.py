"""The one file that uses private names of PyTorch.

They are why pyproject.toml caps the versions. To raise a cap, check these and run the tests.
"""

import operator
from collections.abc import Callable, Collection, Iterator
from contextlib import AbstractContextManager, contextmanager
from functools import cache, partial
from typing import Any
from unittest.mock import patch

import torch
from torch import Tensor
from torch._decomp import decomposition_table
from torch._ops import OpOverload, OpOverloadPacket
from torch.utils._python_dispatch import TorchDispatchMode
from torch.utils._python_dispatch import _disable_current_modes as outside_dispatch_modes
from torch.utils._pytree import tree_flatten_with_path, tree_leaves, tree_map, tree_map_only

__all__ = [
    "OpOverload",
    "OpOverloadPacket",
    "TorchDispatchMode",
    "decomposition_table",
    "outside_dispatch_modes",
    "tree_flatten_with_path",
    "tree_leaves",
    "tree_map",
    "tree_map_only",
]


def silence_vmap_fallbacks() -> None:
    """An op that vmap loops over is still right. Its warning comes from C++, past Python's filters."""
    torch._C._functorch._set_vmap_fallback_warning_enabled(False)  # type: ignore[attr-defined]


def schema_of(op: OpOverload) -> Any:
    return op._schema


def is_composite(op: OpOverload) -> bool:
    """Whether PyTorch itself has it only as a composition of other ops."""
    return op._can_decompose() and not op.has_kernel_for_dispatch_key(torch.DispatchKey.CPU)


def is_view(tensor: Tensor) -> bool:
    return tensor._is_view()


def is_inside_vmap(tensor: Tensor) -> bool:
    return torch._C._functorch.is_functorch_wrapped_tensor(tensor)


def memory_of(values: Tensor | torch.UntypedStorage) -> int:
    return (values.untyped_storage() if isinstance(values, Tensor) else values)._cdata


#: PyTorch keeps this dispatch key for replacing its random ops, and has no other use for it.
_RANDOM_KEY_NAME = "CustomRNGKeyId"
_RANDOM_KEY: Any = torch._C._parse_dispatch_key(_RANDOM_KEY_NAME)
_replacements: list[Callable[[OpOverload, tuple, dict], Any]] = []


@contextmanager
def replacing_random_ops(
    ops: Collection[OpOverloadPacket], replacement: Callable[[OpOverload, tuple, dict], Any]
) -> Iterator[None]:
    """Like a dispatch mode that sees only these ops, so that all the others keep their speed."""
    _register_random_ops(tuple(ops))
    _replacements.append(replacement)
    try:
        with torch._C._IncludeDispatchKeyGuard(_RANDOM_KEY):
            yield
    finally:
        _replacements.pop()


@cache
def _register_random_ops(ops: tuple[OpOverloadPacket, ...]) -> list[torch.library.Library]:
    """The kernels last as long as the libraries do."""

    def kernel(op: OpOverload, *args: Any, **kwargs: Any) -> Any:
        with torch._C._ExcludeDispatchKeyGuard(torch._C.DispatchKeySet(_RANDOM_KEY)):
            return _replacements[-1](op, args, kwargs)

    others, aten = torch.library.Library("_", "IMPL"), torch.library.Library("aten", "IMPL")
    others.fallback(torch.library.fallthrough_kernel, _RANDOM_KEY_NAME)
    for op in (getattr(packet, name) for packet in ops for name in packet.overloads()):
        aten.impl(op, partial(kernel, op), _RANDOM_KEY_NAME)
    return [others, aten]


@contextmanager
def unrecorded() -> Iterator[None]:
    """No mode sees the ops of the block."""
    with torch._C.DisableTorchFunction(), torch._C._DisableTorchDispatch():
        yield


def relabel_generator(seed: int) -> None:
    """Changes what `torch.initial_seed` gives, and none of the numbers that are to come."""
    with unrecorded():
        state = torch.default_generator.get_state()
        state.numpy()[:8].view("uint64")[0] = seed
        torch.default_generator.set_state(state)


def replay_views(is_enabled: bool) -> bool:
    """Whether autograd finds a view again by the ops that made it. Gives the earlier setting."""
    before = torch._C._is_view_replay_enabled()
    torch._C._set_view_replay_enabled(is_enabled)
    return before


is_all_true = torch._is_all_true  # what torch.distributions asks before it refuses an argument
# What `nn.TransformerEncoder` asks about its masks before it takes a short cut.
is_padded_at_the_end = torch._nested_tensor_from_mask_left_aligned
detect_causal_mask = torch.nn.modules.transformer._detect_is_causal_mask


def schedulers_on_numbers() -> AbstractContextManager[Any]:
    """They would take the tensor that stands for a rate for a real one, and write into it."""
    return patch.multiple(
        torch.optim.lr_scheduler,
        _update_param_group_val=operator.setitem,
        _param_groups_val_list=lambda optimizer, key: [group[key] for group in optimizer.param_groups],
    )
