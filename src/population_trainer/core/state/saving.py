"""The Python state that training changed, in the plain containers that a checkpoint may hold."""

import itertools
import random
from collections import Counter, OrderedDict, defaultdict, deque
from collections.abc import Callable, Container, Iterable
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn

from population_trainer.core.errors import InputError
from population_trainer.core.state.kinds import ABSENT, contents_of, put, refill
from population_trainer.core.state.snapshot import Snapshot

#: By path: the "value", whether it changed "in_place", and the "parent" and "name" of a new attribute.
Changes = dict[str, dict[str, Any]]

SCALARS = type(None), bool, int, float, str
#: Each type that can be saved, and how to make one from its contents.
MAKERS: dict[type, Callable[[Any], Any]] = {
    **{kind: kind for kind in (list, tuple, set, frozenset, dict, OrderedDict, torch.Size)},
    Counter: lambda items: Counter(dict(items)),
    Tensor: torch.clone,
    itertools.count: lambda contents: itertools.count(*contents),
}
#: These can be saved only if the module is built with one, which is then refilled.
REFILLED = deque, defaultdict, random.Random, np.random.RandomState, np.random.Generator, torch.Generator


def changes_between(before: Snapshot, after: Snapshot, also: Iterable[str] = ()) -> tuple[Changes, list[str]]:
    """What `apply` needs to turn the one into the other, and the paths of the changes that it cannot make.

    The paths in `also` count as changed.
    """
    changes: Changes = {}
    unsaved: list[str] = []
    settled: set[str] = set()
    for changed in [*before.differences(after), *(path for path in also if path in after.places)]:
        side = after if changed in after.places else before
        path = _whole_around(changed, side, before)
        if not side.is_weight(path) and not is_inside(path, settled, side):
            settled.add(path)
            try:
                changes[path] = _change_at(path, before, after)
            except TypeError:
                unsaved.append(path)
    return changes, unsaved


def apply(changes: Changes, module: nn.Module) -> None:
    if not changes:
        return
    places = Snapshot(module).places
    for path, change in changes.items():
        place, is_deletion = places.get(path), change["value"] == ("absent", None)
        if place and change["in_place"] and _can_refill(place.value, change["value"]):
            refill(place.value, decoded(change["value"], as_contents=True))
        elif place and place.owner is not None:
            put(place.owner, place.key, decoded(change["value"]))
        elif not place and "name" in change and change["parent"] in places:
            put(places[change["parent"]].value, change["name"], decoded(change["value"]))
        elif not is_deletion:
            raise InputError(
                f"The checkpoint holds a value for {path}, which the model as its code now builds it lacks; "
                "go back to the code that made the checkpoint."
            )


def is_shared(path: str) -> bool:
    """Whether it is a global or a class attribute, which all networks in a process share."""
    return not path.startswith("self.")


def _whole_around(path: str, side: Snapshot, before: Snapshot) -> str:
    """An item of a tuple or a set changes only with the whole, unless it changed in place."""
    while (place := side.places[path]).parent:
        is_same_object = (
            side is not before and path in before.places and before.places[path].value is place.value
        )
        if is_same_object or not isinstance(side.places[place.parent].value, tuple | set | frozenset):
            break
        path = place.parent
    return path


def is_inside(path: str, outer: Container[str], snapshot: Snapshot) -> bool:
    while path and path not in outer:
        path = snapshot.places[path].parent
    return bool(path)


def _change_at(path: str, before: Snapshot, after: Snapshot) -> dict[str, Any]:
    if path not in after.places:
        if before.places[path].owner is None:
            raise TypeError("it cannot be removed")
        return {"value": encoded(ABSENT), "in_place": False}
    place, old = after.places[path], before.places.get(path)
    if any(is_inside(alias, [path], after) for alias in after.aliases):
        raise TypeError("two attributes would no longer be one object")
    in_place = old is not None and old.value is place.value and place.contents is not None
    if place.owner is None and not in_place:
        raise TypeError("it cannot be replaced")
    change = {"value": encoded(place.value, in_place), "in_place": in_place}
    return change if old else change | {"parent": place.parent, "name": place.key}


def encoded(value: Any, in_place: bool = False) -> Any:
    """A scalar as it is, and anything else as the name of its type and its contents."""
    kind = type(value)
    if kind in SCALARS:
        return value
    if value is ABSENT:
        return "absent", None
    if kind is np.ndarray or isinstance(value, np.generic):
        return "ndarray" if kind is np.ndarray else "generic", torch.from_numpy(np.array(value))
    if kind not in MAKERS and not (in_place and (kind in REFILLED or isinstance(value, dict))):
        raise TypeError(f"a checkpoint cannot hold a {kind.__name__}")
    contents = list(value) if isinstance(value, tuple | frozenset) else contents_of(value)
    if contents is None:
        raise TypeError(f"a checkpoint cannot hold this {kind.__name__}")
    if kind is Tensor:
        return "Tensor", contents
    return kind.__name__, [encoded(item) for item in contents] if type(contents) is list else encoded(
        contents
    )


def decoded(saved: Any, as_contents: bool = False) -> Any:
    if type(saved) in SCALARS:
        return saved
    name, stored = saved
    if name == "absent":
        return ABSENT
    if name in ("ndarray", "generic"):
        return stored.numpy().copy() if name == "ndarray" else stored.numpy()[()]
    if name == "Tensor":
        contents = stored
    else:
        contents = [decoded(item) for item in stored] if type(stored) is list else decoded(stored)
    return contents if as_contents else next(MAKERS[k] for k in MAKERS if k.__name__ == name)(contents)


def _can_refill(thing: Any, saved: Any) -> bool:
    if isinstance(thing, itertools.count):
        now, step = contents_of(thing)
        return step != 0 and (decoded(saved, as_contents=True)[0] - now) / step >= 0
    return type(thing).__name__ == saved[0]
