"""The error for bad input, and the checks that raise it with the key, the value and the fix."""

import math
import sys
import traceback
from collections.abc import Collection, Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

from hydra.errors import HydraException
from omegaconf.errors import OmegaConfBaseException

LARGEST_WHOLE, LARGEST_FLOAT = 2**63 - 1, 3.4e38  # what int64 and float32 hold
LIBRARIES = {*sys.stdlib_module_names, "population_trainer"}


class InputError(ValueError):
    """The user can put this right. Commands print it without a traceback."""


class Unsupported(Exception):
    """A fast engine cannot do this exactly as eager would. The message is the reason."""


@contextmanager
def stepping_down_on_errors(doing: str) -> Iterator[None]:
    try:
        yield
    except (Unsupported, InputError):
        raise
    except Exception as error:  # if the fault is the user's, eager will show it with its traceback
        raise Unsupported(f"{doing} failed with {type(error).__name__}: {error}".splitlines()[0]) from error


def place_of(error: BaseException | None) -> str:
    """The user's file and line that were running when it was raised, as the start of a message."""
    place = ""
    while error:
        for frame, line in traceback.walk_tb(error.__traceback__):
            package, file = frame.f_globals.get("__name__", "").split(".")[0], Path(frame.f_code.co_filename)
            is_library = package in LIBRARIES or "site-packages" in file.parts
            place = place if is_library or not file.is_file() else f"{file.name}, line {line}: "
        error = error.__context__
    return place


def message_of(error: BaseException) -> str:
    if isinstance(error, OmegaConfBaseException):
        return f"{error.full_key}: {str(error).splitlines()[0]}"
    return (
        str(error) if isinstance(error, InputError | HydraException) else f"{type(error).__name__}: {error}"
    )


def refuse(key: str, value: Any, fix: str) -> InputError:
    shown = "null" if value is None else str(value).lower() if isinstance(value, bool) else str(value)
    return InputError(f"{key}={shown if len(shown) <= 80 else shown[:77] + '...'}: {fix}")


def whole_number(key: str, value: Any, low: int, high: float = math.inf) -> int:
    if type(value) is int and value > LARGEST_WHOLE:
        high = min(high, LARGEST_WHOLE)
    if type(value) is not int or not low <= value <= high:
        span = f"of at least {low}" if high == math.inf else f"from {low} to {high:,}"
        raise refuse(key, value, f"use a whole number {span}.")
    return value


def number(key: str, value: Any, low: float = 0, high: float = math.inf) -> float:
    is_number = isinstance(value, int | float) and not isinstance(value, bool)
    if is_number and abs(value) > LARGEST_FLOAT:
        low, high = max(low, -LARGEST_FLOAT), min(high, LARGEST_FLOAT)
    if not (is_number and low <= value <= high):
        span = f"of at least {low:g}" if high == math.inf else f"from {low:g} to {high:g}"
        raise refuse(key, value, f"use a number {span}.")
    return value * 1.0  # not `float`, which would split a grid over this key


def flag(key: str, value: Any) -> bool:
    if not isinstance(value, bool):
        raise refuse(key, value, "use true or false.")
    return value


def one_of(key: str, value: Any, choices: Collection[str]) -> str:
    if not isinstance(value, str) or value not in choices:
        raise refuse(key, value, f"use one of {', '.join(choices)}.")
    return value


def check_lightning_import(key: str, thing: Any) -> None:
    """The classes of the two packages look alike, but neither Trainer takes those of the other."""
    kind = type(thing)
    for base in (base for base in kind.__mro__ if base.__module__.startswith("pytorch_lightning.")):
        fix = "change `import pytorch_lightning` to `import lightning.pytorch`."
        raise InputError(f"{key}: {kind.__name__} extends {base.__name__} of pytorch_lightning; {fix}")
