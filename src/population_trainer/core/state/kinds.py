"""What each kind of Python object holds, and how to put it back.

An object is seen into only if its type is known to keep nothing out of sight.
"""

import ast
import enum
import itertools
import logging
import operator
import random
import re
import types
from argparse import Namespace
from collections import deque
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from decimal import Decimal
from fractions import Fraction
from functools import cache, cached_property, partial
from pathlib import PurePath
from typing import Any

import numpy as np
import torch
from lightning import Callback, LightningModule, Trainer
from lightning.pytorch.loggers import Logger
from lightning.pytorch.utilities.types import LRSchedulerConfig
from torch import Tensor, nn
from torch.optim.lr_scheduler import LRScheduler

from population_trainer.core import torch_internals

CONSTANTS = (
    *(types.NoneType, types.EllipsisType, int, float, complex, str, bytes, range, slice, Decimal, enum.Enum),
    *(PurePath, re.Pattern, np.generic, np.dtype, torch.dtype, torch.device, torch.finfo, torch.iinfo),
    *(torch.layout, torch.memory_format, operator.itemgetter, operator.attrgetter, logging.Logger),
    *(
        np.ufunc,
        type(np.sum),
        torch_internals.OpOverload,
        torch_internals.OpOverloadPacket,
        types.GenericAlias,
    ),
    *(Fraction, types.UnionType, types.MethodDescriptorType, types.WrapperDescriptorType, torch.Size),
)
CONTAINERS = dict, list, tuple, set, frozenset, deque
#: Types written in C whose whole state is these attributes.
WRAPPERS: dict[Any, tuple[str, ...]] = {
    partial: ("func", "args", "keywords"),
    types.MethodType: ("__self__", "__func__"),
    types.BuiltinFunctionType: ("__self__",),
    types.MethodWrapperType: ("__self__",),
    types.FunctionType: ("__defaults__", "__kwdefaults__"),
    staticmethod: ("__func__",),
    classmethod: ("__func__",),
    property: ("fget", "fset"),
    cached_property: ("func",),
    types.SimpleNamespace: (),
}
#: What a fit trains with, besides the module. They are looked into only where the whole fit is.
PARTS_OF_A_FIT = Callback, torch.optim.Optimizer, LRScheduler, LRSchedulerConfig
BOOKKEEPING_OF_PARTS = "log", "log_dict", "_opt_called"
LIGHTNINGS_OWN = set(vars(LightningModule())) - set(vars(nn.Module())) | {"_hparams_initial"}
#: How to get and set the state of each kind of random generator.
GENERATORS: dict[type, tuple[Callable[[Any], Any], Callable[[Any, Any], Any]]] = {
    random.Random: (random.Random.getstate, random.Random.setstate),
    np.random.RandomState: (np.random.RandomState.get_state, np.random.RandomState.set_state),
    np.random.Generator: (
        lambda generator: generator.bit_generator.state,
        lambda generator, state: setattr(generator.bit_generator, "state", state),
    ),
    torch.Generator: (
        lambda g: g.get_state().tolist(),
        lambda g, state: g.set_state(torch.ByteTensor(state)),
    ),
}
ABSENT = ...  # the value of a name that is not defined


def contents_of(thing: Any) -> Any:
    """A shallow copy of the state of a container, an array, a generator or a count, and otherwise None."""
    if isinstance(thing, Tensor):
        is_leaked_from_vmap = torch_internals.is_inside_vmap(thing)
        return (
            None
            if is_leaked_from_vmap or thing.is_meta or thing.is_quantized or thing.is_nested
            else thing.detach().to("cpu", copy=True)
        )
    if isinstance(thing, np.ndarray):
        return None if thing.dtype.hasobject else thing.copy()
    if isinstance(thing, dict):
        return list(thing.items())
    if isinstance(thing, list | set | deque):
        return list(thing)
    if type(thing) is itertools.count and re.fullmatch(r"count\([-+.e\d, ]+\)", repr(thing)):
        return (*ast.literal_eval(f"[{repr(thing)[6:-1]}]"), 1)[:2]  # the next value, and the step
    return GENERATORS[type(thing)][0](thing) if type(thing) in GENERATORS else None


def refill(thing: Any, contents: Any) -> None:
    """The reverse of `contents_of`, in place. A count can only go forward."""
    if isinstance(thing, Tensor):
        thing.detach().copy_(contents)
    elif isinstance(thing, np.ndarray):
        thing[...] = contents
    elif isinstance(thing, dict):
        thing.clear()
        for key, value in contents:
            thing[key] = value
    elif isinstance(thing, list | set | deque):
        thing.clear()
        (thing.update if isinstance(thing, set) else thing.extend)(contents)
    elif isinstance(thing, itertools.count):
        now, step = contents_of(thing)
        deque(itertools.islice(thing, round((contents[0] - now) / step)), maxlen=0)
    else:
        GENERATORS[type(thing)][1](thing, contents)


def put(owner: Any, key: Any, value: Any) -> None:
    if isinstance(owner, CONTAINERS):
        if value is ABSENT and isinstance(owner, dict):
            owner.pop(key, None)
        else:
            owner[key] = value  # type: ignore[index]
        return
    # An instance's own __setattr__ may refuse, as a frozen dataclass does, or have side effects.
    plain: Any = type if isinstance(owner, type) else object
    if value is not ABSENT:
        plain.__setattr__(owner, key, value)
    elif hasattr(owner, key):
        plain.__delattr__(owner, key)


def still_holds(thing: Any, contents: Any) -> bool:
    now = contents_of(thing)
    if not isinstance(thing, CONTAINERS):
        return fingerprint(now) == fingerprint(contents)
    if isinstance(thing, dict):
        now, contents = (list(itertools.chain(*pairs)) for pairs in (now, contents))
    return are_same_objects(now, contents)


def are_same_objects(some: list[Any], others: list[Any]) -> bool:
    return len(some) == len(others) and all(map(operator.is_, some, others))


@dataclass(eq=False)
class _Bytes:
    """Compares as `bytes` do, without a further copy of what may be a whole dataset."""

    cells: np.ndarray

    def __eq__(self, other: Any) -> bool:
        return isinstance(other, _Bytes) and np.array_equal(self.cells, other.cells)


def fingerprint(contents: Any) -> Any:
    if isinstance(contents, Tensor):
        cells = contents.to_dense().resolve_conj().flatten().contiguous().view(torch.uint8)
        return contents.dtype, contents.shape, _Bytes(cells.numpy())
    if isinstance(contents, np.ndarray):
        return contents.dtype, contents.shape, _Bytes(contents.ravel().view(np.uint8))
    return repr(contents)


@cache
def is_inspectable(kind: type, is_from_library: bool, is_of_whole_fit: bool) -> bool:
    """Whether its instances have no state but their items and attributes."""
    if issubclass(kind, Trainer | Logger) or (issubclass(kind, PARTS_OF_A_FIT) and not is_of_whole_fit):
        return False
    is_plain = (
        issubclass(kind, (*CONTAINERS, *WRAPPERS, *PARTS_OF_A_FIT, nn.Module, Namespace)) or kind is object
    )
    if is_from_library and not (
        is_plain or kind.__module__.startswith(("torch.nn.", "torch.distributions.", "torch.utils.data."))
    ):
        return False  # the inside of a progress bar or a log writer is not ours to compare or to put back

    def adds_nothing_hidden(base: Any) -> bool:
        is_written_in_python = "__weakref__" in vars(base) or "__slots__" in vars(base)
        is_known = base in CONTAINERS or base in WRAPPERS or base.__name__ in ("OrderedDict", "defaultdict")
        return is_known or is_written_in_python or base.__basicsize__ == base.__base__.__basicsize__

    return all(map(adds_nothing_hidden, kind.__mro__[:-1]))


def is_class_machinery(name: str, value: Any) -> bool:
    if name.startswith("__") and name.endswith("__"):
        return name in ("__init__", "__annotate_func__") or not isinstance(value, types.FunctionType)
    return name == "_abc_impl" or type(value).__name__ in ("member_descriptor", "_tuplegetter")


Part = tuple[str, Any, Any, Any]  # what it adds to the path, and the owner, key and value of its place


def items_of(thing: Any) -> Iterator[Part]:
    if isinstance(thing, dict):
        for position, (key, value) in enumerate(thing.items()):
            yield f"[{key!r}]" if isinstance(key, (*CONSTANTS, tuple)) else f"[{position}]", thing, key, value
    elif isinstance(thing, CONTAINERS):
        items = sorted(thing, key=repr) if isinstance(thing, set | frozenset) else thing
        for position, value in enumerate(items):
            yield f"[{position}]", thing if isinstance(thing, list | deque) else None, position, value


def attributes_of(thing: Any) -> Iterator[Part]:
    wrapped, slots = _fixed_attributes(type(thing))  # type: ignore[arg-type]
    for name in wrapped:
        if (value := getattr(thing, name)) is not None:
            yield f".{name}", None, name, value
    for name in slots:
        yield f".{name}", thing, name, getattr(thing, name, ABSENT)
    if isinstance(thing, cached_property):
        return
    namespace = getattr(thing, "__dict__", {})
    for name, value in namespace.items():
        if name in BOOKKEEPING_OF_PARTS and isinstance(thing, PARTS_OF_A_FIT):
            continue
        if not isinstance(thing, nn.Module):
            yield f".{name}", namespace if isinstance(thing, CONTAINERS) else thing, name, value
        elif name in ("_modules", "_parameters", "_buffers"):
            yield from ((f".{key}", value, key, part) for key, part in value.items())
        elif name.startswith("_") and "_hooks" in name:  # their keys differ from one build to the next
            yield from ((f".{name}[{k}]", None, k, hook) for k, hook in enumerate(value.values()))
        elif not _is_bookkeeping(thing, name, value):
            yield f".{name}", thing, name, value


def _is_bookkeeping(module: nn.Module, name: str, value: Any) -> bool:
    if name == "_non_persistent_buffers_set":
        return True
    if not isinstance(module, LightningModule):
        return False
    is_put_back_by_ddp = name == "forward" and getattr(value, "__func__", None) is type(module).forward
    return name in LIGHTNINGS_OWN or is_put_back_by_ddp or (name == "_hparams" and not value)


@cache
def _fixed_attributes(kind: type) -> tuple[list[str], list[str]]:
    """Those that cannot be set, and the slots."""
    wrapped = [name for base in kind.__mro__ for name in WRAPPERS.get(base, ())]
    members = [pair for base in kind.__mro__ if "__slots__" in vars(base) for pair in vars(base).items()]
    return wrapped, [name for name, value in members if isinstance(value, types.MemberDescriptorType)]
