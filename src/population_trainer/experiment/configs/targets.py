"""Objects from configs with a `_target_`, by the rules of Hydra's `instantiate`.

That copies the whole config at each call, which takes too long for something that is done once per seed.
This one also names the key of a bad argument, and by default passes plain lists and dictionaries.
"""

import inspect
import pkgutil
import sys
from collections.abc import Callable
from functools import cache, partial
from importlib.util import find_spec
from pathlib import Path
from typing import Any

from omegaconf import DictConfig, OmegaConf

from population_trainer.core.errors import InputError, flag, refuse
from population_trainer.experiment.configs.imports import locate
from population_trainer.experiment.hydra_internals import full_key_of

SPECIAL = "_target_", "_partial_", "_args_", "_recursive_", "_convert_"


def instantiate(node: Any, /, *arguments: Any, **keywords: Any) -> Any:
    """Of `keywords`, the target gets only those that it names and that the config does not set."""
    if not OmegaConf.is_config(node):
        return node
    plain: Any = OmegaConf.to_container(node, resolve=True, throw_on_missing=True)
    if arguments or keywords:
        return build(full_key_of(node), plain, *arguments, **keywords)
    return _built(full_key_of(node), plain)


def _built(key: str, value: Any) -> Any:
    if isinstance(value, list):
        return [_built(f"{key}.{place}", item) for place, item in enumerate(value)]
    if not isinstance(value, dict):
        return value
    if "_target_" in value:
        return build(key, value)
    return {name: _built(f"{key}.{name}", item) for name, item in value.items()}


def build(key: str, spec: dict[str, Any], /, *leading: Any, **offered: Any) -> Any:
    """The same for plain data, which stands at `key` in the config."""
    target = target_of(key, spec)
    is_partial = flag(f"{key}._partial_", offered.pop("_partial_", spec.get("_partial_", False)))
    given = {name: value for name, value in spec.items() if name not in SPECIAL}
    positional = leading or spec.get("_args_", ())
    if leading and spec.get("_args_"):
        raise refuse(
            f"{key}._args_", spec["_args_"], "this part gets its first arguments from the code; name these."
        )
    if spec.get("_recursive_", True):
        given, positional = _built(key, given), leading or _built(f"{key}._args_", list(positional))
    if spec.get("_convert_") == "none":
        given = dict(OmegaConf.create(given, flags={"allow_objects": True}))
    if (signature := _signature_of(target)) is not None:
        given = {name: value for name, value in offered.items() if name in signature.parameters} | given
        _check_fits(key, target, signature, positional, given, is_partial)
    return partial(target, *positional, **given) if is_partial else target(*positional, **given)


@cache
def _signature_of(target: Callable[..., Any]) -> inspect.Signature | None:
    try:
        return inspect.signature(target)
    except ValueError:  # it is written in C
        return None


def _check_fits(
    key: str, target: Any, signature: inspect.Signature, positional: Any, given: dict, is_partial: bool
) -> None:
    known = signature.parameters
    if not any(parameter.kind is parameter.VAR_KEYWORD for parameter in known.values()):
        for name in given.keys() - known.keys():
            raise refuse(f"{key}.{name}", given[name], f"{target.__name__} takes only {', '.join(known)}.")
    try:
        (signature.bind_partial if is_partial else signature.bind)(*positional, **given)
    except TypeError as error:
        raise InputError(f"{key}: {target.__name__}{signature} does not fit: {error}.") from error


def parameters_of(key: str, spec: Any) -> list[str]:
    signature = _signature_of(target_of(key, spec))
    return list(signature.parameters) if signature else []


def target_of(key: str, spec: Any) -> Any:
    if not isinstance(spec, dict | DictConfig) or "_target_" not in [*spec]:
        raise refuse(key, spec, f"choose one of the files in conf/{key}, or give a _target_.")
    if not callable(target := imported(f"{key}._target_", spec["_target_"])):
        raise refuse(f"{key}._target_", spec["_target_"], "name a class or a function.")
    return target


def builds(node: Any, kind: type, key: str = "", having: str = "") -> bool:
    """Whether its target is a subclass of `kind`, or a function that is annotated to return one.

    `having` names a method that the subclass must override.
    """
    target = target_of(key or full_key_of(node), node)
    made = (
        target if isinstance(target, type) else inspect.get_annotations(target, eval_str=True).get("return")
    )
    if not (isinstance(made, type) and issubclass(made, kind)):
        return False
    return not having or made is kind or getattr(made, having) is not getattr(kind, having)


def targets_in(node: Any, prefix: str = "") -> dict[str, Any]:
    """The value of each `_target_` by its dotted key, in a nested config or a flat one."""
    targets = {}
    for name, child in (
        node.items() if isinstance(node, dict) else enumerate(node) if isinstance(node, list) else ()
    ):
        if str(name).endswith("_target_"):
            targets[f"{prefix}{name}"] = child
        targets |= targets_in(child, f"{prefix}{name}.")
    return targets


def renamed(node: Any, names: dict[str, str]) -> Any:
    if isinstance(node, list):
        return [renamed(item, names) for item in node]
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
