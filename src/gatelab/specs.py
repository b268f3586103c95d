"""Objects from plain dictionaries with a `_target_`, as configs and checkpoints hold them.

Unlike Hydra's `instantiate` this builds only classes of an expected kind, so opening a checkpoint cannot
call an arbitrary function, and it is cheap enough to run once per seed.
"""

import inspect
import pkgutil
from typing import Any, TypeVar

from torch import nn

from gatelab.errors import InputError, refuse

Spec = dict[str, Any]
Kind = TypeVar("Kind")


def target_of(key: str, spec: Spec, kind: type[Kind]) -> type[Kind]:
    if not isinstance(spec, dict) or "_target_" not in spec:
        raise refuse(key, spec, f"choose one of the files in conf/{key}, or give a _target_.")
    try:
        target = pkgutil.resolve_name(spec["_target_"])
    except (ImportError, AttributeError, ValueError, TypeError) as error:
        raise refuse(f"{key}._target_", spec["_target_"], f"cannot import it ({error}).") from error
    if not (isinstance(target, type) and issubclass(target, kind)):
        raise refuse(f"{key}._target_", spec["_target_"], f"name a subclass of {kind.__name__}.")
    return target


def arguments_of(key: str, spec: Spec, target: type) -> dict[str, Any]:
    known = inspect.signature(target).parameters
    takes_any = any(parameter.kind is parameter.VAR_KEYWORD for parameter in known.values())
    arguments = {name: value for name, value in spec.items() if name != "_target_"}
    for name, value in arguments.items():
        if name not in known and not takes_any:
            raise refuse(f"{key}.{name}", value, f"{target.__name__} takes only {', '.join(known)}.")
        if isinstance(value, dict) and "_target_" in value:
            arguments[name] = build(f"{key}.{name}", value, nn.Module)
    return arguments


def build(key: str, spec: Spec, kind: type[Kind], *leading: Any, **offered: Any) -> Kind:
    """`offered` arguments are passed only to a class that names them."""
    target = target_of(key, spec, kind)
    signature = inspect.signature(target)
    arguments = {name: value for name, value in offered.items() if name in signature.parameters}
    arguments |= arguments_of(key, spec, target)
    try:
        signature.bind(*leading, **arguments)
    except TypeError as error:
        raise InputError(f"{key}: {target.__name__}{signature} does not fit: {error}.") from error
    return target(*leading, **arguments)
