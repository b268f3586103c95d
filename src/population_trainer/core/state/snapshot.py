"""All that a module's code can read or change besides its weights: attributes, class attributes, globals."""

import dis
import gc
import itertools
import pickle
import random
import sys
import types
import weakref
from collections import deque
from dataclasses import dataclass
from functools import cache
from typing import Any

import numpy as np
from torch import Tensor, nn
from torchmetrics import Metric, MetricCollection

from population_trainer.core.state.kinds import (
    ABSENT,
    CONSTANTS,
    CONTAINERS,
    are_same_objects,
    attributes_of,
    contents_of,
    fingerprint,
    is_class_machinery,
    is_inspectable,
    items_of,
    put,
    refill,
    still_holds,
)

#: Their code is taken to keep no state that bears on a step, apart from the global generators.
LIBRARIES = {*sys.stdlib_module_names, "torch", "numpy", "lightning", "torchmetrics"}
#: These give another answer each time, or act outside the process, with no state to show for it.
OUTSIDE_WORLD = {"time", "datetime", "secrets", "uuid", "signal", "subprocess", "socket"}
OUTSIDE_WORLD_NAMES = {"urandom", "globals", "default_rng", "SystemRandom"}


@dataclass(slots=True)
class Place:
    """Where a value is kept."""

    parent: str  # the path of the object that has it
    owner: Any  # what `put` sets `key` on, or None if nothing can be put here
    key: Any
    value: Any
    look: Any = None  # equal for equal values, their parts aside
    contents: Any = None  # a copy of what can change inside the value


class Snapshot:
    """The places that a module and some other `roots` lead to, by paths such as `self.head.gain`."""

    is_of_whole_fit = False

    def __init__(self, module: nn.Module, **roots: Any) -> None:
        self._roots = {"self": module, **roots}
        self.places: dict[str, Place] = {}
        self.opaque: list[str] = []
        self.names_in_code: set[str] = set()  # of the user's
        self.aliases: set[str] = set()  # further paths to an object that can change
        self._weights = {id(t): name for name, t in (*module.named_parameters(), *module.named_buffers())}
        # The module's own attributes are such parts as its objective and its schedule.
        parts = *module.modules(), *vars(module).values(), *roots.values()
        self._own_packages = {type(part).__module__.partition(".")[0] for part in parts}
        self._own_packages |= {base.__module__.partition(".")[0] for base in type(module).__mro__}
        self._visited: dict[Any, str] = {}
        self._waiting = deque((path, Place("", None, path, root)) for path, root in self._roots.items())
        while self._waiting:
            path, place = self._waiting.popleft()
            while path in self.places:
                path += "'"
            self.places[path] = place
            place.look = self._look_into(path, place)

    def again(self) -> "Snapshot":
        roots = dict(self._roots)
        return type(self)(roots.pop("self"), **roots)

    def is_weight(self, path: str) -> bool:
        return id(self.places[path].value) in self._weights

    def differences(self, other: "Snapshot") -> list[str]:
        """The paths at which the two differ, each after its parent."""
        mine, theirs = self.places, other.places
        return [
            p for p in theirs | mine if p not in mine or p not in theirs or mine[p].look != theirs[p].look
        ]

    def restore(self) -> None:
        """Undoes all changes since the snapshot, but for those to parameters and inside opaque objects."""
        now = self.again()
        for path, place in now.places.items():
            is_added = path not in self.places and place.parent in self.places
            is_attribute = place.owner is not None and not isinstance(place.owner, CONTAINERS)
            if is_added and is_attribute and place.owner is self.places[place.parent].value:
                put(place.owner, place.key, ABSENT)
        for path, place in self.places.items():
            value = place.value
            if isinstance(value, itertools.count) and contents_of(value) != place.contents:
                value = itertools.count(*place.contents)  # it cannot be wound back
            elif place.contents is not None and not still_holds(value, place.contents):
                refill(value, place.contents)
            if place.owner is not None and (path not in now.places or now.places[path].value is not value):
                put(place.owner, place.key, value)

    def _look_into(self, path: str, place: Place) -> Any:
        thing, kind = place.value, type(place.value)
        if isinstance(thing, CONSTANTS) or kind.__module__ in ("typing", "dataclasses"):  # their markers
            return repr(thing)
        if id(thing) in self._weights:
            if isinstance(thing, nn.Parameter):
                self._add(path, f"{path}.requires_grad", thing, "requires_grad", thing.requires_grad)
            else:
                place.contents = contents_of(thing)
            return "weight", self._weights[id(thing)]
        if {Metric, MetricCollection} & {*kind.__mro__}:  # their state is traced, or they are silenced
            return kind.__name__
        if isinstance(thing, type | types.ModuleType | types.FunctionType | types.BuiltinFunctionType):
            return self._look_into_code(path, thing)
        if kind is weakref.ref:  # a recurrent layer keeps one to each of its weights
            self._add(path, f"{path}()", None, None, thing())
            return kind.__name__
        place.contents = contents_of(thing)
        if place.contents is not None and not isinstance(thing, CONTAINERS):
            return kind.__name__, fingerprint(place.contents)
        if not is_inspectable(kind, self._is_library(kind.__module__), self.is_of_whole_fit):  # type: ignore[arg-type]
            self.opaque.append(path)
            return kind.__name__
        if kind is not tuple and (first := self._visited.setdefault(id(thing), path)) != path:
            self.aliases.add(path)
            return "the same as", first
        self._add_parts(path, thing)
        self._add_class(kind)
        if isinstance(thing, dict):
            return kind.__name__, [label for label, *_ in items_of(thing)]
        return kind.__name__, len(thing) if isinstance(thing, CONTAINERS) else None

    def _look_into_code(self, path: str, code: Any) -> Any:
        home = code.__name__ if isinstance(code, types.ModuleType) else getattr(code, "__module__", None)
        if home in OUTSIDE_WORLD or code.__name__ in OUTSIDE_WORLD_NAMES:
            self.opaque.append(path)
        elif isinstance(code, types.ModuleType):
            if self.places[path].owner is not None and path.startswith("self."):
                self._add_globals(vars(code), [name for name in vars(code) if not name.startswith("__")], ())
        elif isinstance(code, type):
            self._add_class(code)
            if not self._is_library(home) and self._is_new((id(code), "__init__")):  # the step may build one
                self._add(path, f"{path}.__init__", None, None, vars(code).get("__init__"))
        elif self._is_new(id(code)):
            is_function = isinstance(code, types.FunctionType)
            if not (is_function and self._is_library(home)):  # a library may keep a cache on its function
                self._add_parts(path, code)
            if is_function:
                self._add_variables(path, code)
        return home, getattr(code, "__qualname__", None), getattr(code, "__code__", None)

    def _is_library(self, module: str | None) -> bool:
        """An installed package is the user's own code only if a part of the network comes from it."""
        if module is None:
            return False
        package = module.partition(".")[0]
        if package in LIBRARIES or package == "population_trainer":
            return True
        return package not in self._own_packages and _is_installed(package)

    def _is_new(self, key: Any) -> bool:
        is_new = key not in self._visited
        self._visited.setdefault(key, "")
        return is_new

    def _add(self, parent: str, path: str, owner: Any, key: Any, value: Any) -> None:
        self._waiting.append((path, Place(parent, owner, key, value)))

    def _add_parts(self, path: str, thing: Any) -> None:
        for label, owner, key, value in itertools.chain(items_of(thing), attributes_of(thing)):
            self._add(path, path + label, owner, key, value)

    def _add_class(self, kind: type) -> None:
        for base in kind.__mro__:
            if not self._is_library(base.__module__) and self._is_new(id(base)):
                path = f"{base.__module__}.{base.__qualname__}"
                self.places.setdefault(f"class {path}", Place("", None, None, base))
                for name, value in vars(base).items():
                    if not is_class_machinery(name, value):
                        self._add(f"class {path}", f"{path}.{name}", base, name, value)

    def _add_variables(self, path: str, function: types.FunctionType) -> None:
        for name, cell in zip(function.__code__.co_freevars, function.__closure__ or (), strict=True):
            value = _contents_of_cell(cell)
            # A library's decorator matters only for the function that it wraps.
            is_users = not self._is_library(function.__globals__.get("__name__"))
            if name != "__class__" and (is_users or isinstance(value, types.FunctionType | nn.Module)):
                self._add(path, f"{path}.{name}", cell, "cell_contents", value)
        if not self._is_library(function.__globals__.get("__name__")):
            variables, imports, names = _names_in(function.__code__)
            self.names_in_code.update(names)
            if OUTSIDE_WORLD_NAMES.intersection(names) or OUTSIDE_WORLD.intersection(imports):
                self.opaque.append(path)
            self._add_globals(function.__globals__, variables, names)
            for module in filter(None, map(sys.modules.get, imports)):
                self._add_globals(vars(module), [name for name in names if name in vars(module)], names)

    def _add_globals(self, namespace: dict[str, Any], variables: Any, names: tuple[str, ...]) -> None:
        """`names` are all that the code mentions, and so all that it can take from another module."""
        if self._is_library(home := namespace.get("__name__")):
            return
        for name in variables:
            value = namespace.get(name, ABSENT)
            if self._is_new((id(namespace), name)):
                self._add("", f"{home}.{name}", namespace, name, value)
            if isinstance(value, types.ModuleType) and self._is_new((id(value), names)):
                self._add_globals(vars(value), [name for name in names if name in vars(value)], names)


class Undoing:
    """Undoes what each of many blocks changes in a module. A snapshot serves for as long as it holds."""

    def __init__(self, module: nn.Module) -> None:
        self.module = module
        self._take_snapshot()

    def __enter__(self) -> None:
        if not self._holds():
            self._take_snapshot()

    def __exit__(self, *_: object) -> None:
        if not self._holds():
            self.snapshot.restore()

    def _take_snapshot(self) -> None:
        self.snapshot = Snapshot(self.module)
        places = self.snapshot.places.values()
        self.arrays = [p for p in places if p.contents is not None and not isinstance(p.value, CONTAINERS)]
        not_looked_into = (*CONSTANTS, Tensor, Metric, MetricCollection, type, types.ModuleType)
        things = [p.owner for p in places] + [
            p.value for p in places if not isinstance(p.value, not_looked_into)
        ]
        self.holders = list({id(thing): thing for thing in things}.values())
        self.namespaces = [vars(holder) for holder in self.holders if hasattr(holder, "__dict__")]
        self.held = self._held_now()

    def _held_now(self) -> list[Any]:
        """Whatever the containers, the attributes, the slots and the closures refer to."""
        attributes = itertools.chain.from_iterable(namespace.values() for namespace in self.namespaces)
        return [*attributes, *gc.get_referents(*self.holders)]

    def _holds(self) -> bool:
        is_same = are_same_objects(self.held, self._held_now())
        return is_same and all(still_holds(place.value, place.contents) for place in self.arrays)


def global_generators() -> dict[str, bytes]:
    """Their states. PyTorch's is left out, since recording sees each op that draws from it."""
    states = {"Python's generator": random.getstate(), "NumPy's generator": np.random.get_state()}
    return {name: pickle.dumps(state) for name, state in states.items()}


def _is_installed(package: str) -> bool:
    file = getattr(sys.modules.get(package), "__file__", None) or ""
    return "site-packages" in file or "dist-packages" in file


def _contents_of_cell(cell: types.CellType) -> Any:
    try:
        return cell.cell_contents
    except ValueError:
        return ABSENT


@cache
def _names_in(code: types.CodeType) -> tuple[tuple[str, ...], ...]:
    """The globals that some code uses, the modules that it imports, and every name in it."""
    steps = list(dis.get_instructions(code))
    own = (
        [step.argval for step in steps if step.opname.endswith("_GLOBAL")],
        [step.argval for step in steps if step.opname == "IMPORT_NAME"],
        code.co_names,
    )
    nested = [_names_in(constant) for constant in code.co_consts if isinstance(constant, types.CodeType)]
    return tuple(tuple(dict.fromkeys(itertools.chain(*lists))) for lists in zip(own, *nested, strict=True))
