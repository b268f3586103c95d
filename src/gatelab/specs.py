"""Objects from plain dictionaries with a `_target_`, as configs and checkpoints hold them.

Unlike Hydra's `instantiate` this builds only classes of an expected kind, so opening a checkpoint cannot
call an arbitrary function, and it is cheap enough to run once per seed.
"""

import inspect
import pkgutil
import sys
from importlib.util import find_spec
from pathlib import Path
from typing import Any, TypeVar

from torch import nn

from gatelab.errors import InputError, refuse
from gatelab.imports import locate

Spec = dict[str, Any]
Kind = TypeVar("Kind")


def targets_in(node: Any, prefix: str = "") -> dict[str, Any]:
    """The value of each `_target_` by its dotted key, in a nested config or a flat one."""
    targets = {}
    for name, child in node.items() if isinstance(node, dict) else ():
        if str(name).endswith("_target_"):
            targets[f"{prefix}{name}"] = child
        targets |= targets_in(child, f"{prefix}{name}.")
    return targets


def renamed(node: Any, names: dict[str, str]) -> Any:
    if not isinstance(node, dict):
        return node
    return {k: names.get(v, v) if k == "_target_" else renamed(v, names) for k, v in node.items()}


def how_to_name(key: str, name: str) -> str:
    return f"add {key}={name} (for report.py after --class; for gatelab.load in classes={{KEY: NAME}})."


def imported(key: str, name: Any, fix: str = "") -> Any:
    """The working folder joins the path only once a name needs it, as it may be one that someone sent."""
    try:
        top = str(name).replace(":", ".").split(".")[0]
        if top not in sys.modules and find_spec(top) is None and locate(top):
            sys.path.append(str(Path.cwd()))
        return pkgutil.resolve_name(name)
    except (ImportError, AttributeError, ValueError, TypeError) as error:
        raise refuse(key, name, f"cannot import it ({error}). {fix}".strip()) from error


def target_of(key: str, spec: Spec, kind: type[Kind]) -> type[Kind]:
    if not isinstance(spec, dict) or "_target_" not in spec:
        raise refuse(key, spec, f"choose one of the files in conf/{key}, or give a _target_.")
    target = imported(f"{key}._target_", spec["_target_"])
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
