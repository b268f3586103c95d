"""Notices code that tells a `Varying` from a float in a way that raises no `Split`, or that swallows one.

Python has two such ways. One is `type`, which asks nothing of its argument. The other is to catch an error,
such as that of `json.dumps`, which takes only real floats. Both are seen as a debugger would see them.
"""

import dis
import sys
from collections import defaultdict
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from functools import cache
from types import CodeType, FrameType
from typing import Any

from population_trainer.core.grid.varying import Split, is_varying

#: These call `type` and catch errors all the time, and they compute with a `Varying` or else fail on it.
TRUSTED = {
    *sys.stdlib_module_names,
    *("population_trainer", "torch", "lightning", "lightning_utilities", "torchmetrics", "numpy", "sympy"),
    *("omegaconf", "hydra", "antlr4", "typing_extensions"),
}
#: Errors that code catches in the ordinary way, and that a `Varying` raises only where a float does.
HARMLESS = AttributeError, LookupError, ImportError, StopIteration, GeneratorExit


@contextmanager
def splitting_if_seen_through(by_one_key: Callable[[], Split]) -> Iterator[None]:
    """`by_one_key` is for code that may have seen through a `Varying`, where it is not known which."""
    lookout, debugger = _Lookout(), sys.gettrace()
    sys.settrace(lookout.on_call)
    try:
        yield
    finally:
        sys.settrace(debugger)
        if lookout.findings:  # in place of any error, which may be their consequence
            known = [split for split in lookout.findings if split]
            raise (known[0] if known else by_one_key()) from None


class _Lookout:
    """Its `on_` methods are trace functions, as `sys.settrace` describes them."""

    def __init__(self) -> None:
        self.findings: list[Split | None] = []  # None where it is not known which number was looked at
        self.errors: dict[FrameType, BaseException] = {}  # the last that reached each running function
        self.trusted: set[str | None] = set()  # the modules of `TRUSTED` that were met so far
        self.is_importing = False

    def on_call(self, frame: FrameType, _event: str, _argument: Any) -> Any:
        module = frame.f_globals.get("__name__")
        if module in self.trusted or self.is_importing:  # nearly every call, so this must be quick
            return None
        if module == "importlib._bootstrap":  # what is being imported was given no number
            self.is_importing = True
            return self.on_import_event
        if str(module).partition(".")[0] in TRUSTED:
            self.trusted.add(module)
            return None
        return self.on_event

    def on_import_event(self, _frame: FrameType, event: str, _argument: Any) -> Any:
        self.is_importing = event != "return"
        return self.on_import_event

    def on_event(self, frame: FrameType, event: str, argument: Any) -> Any:
        if event == "line":
            for name in _arguments_of_type(frame.f_code).get(frame.f_lineno, ()):
                value: Any = name and frame.f_locals.get(name)
                if name is None or is_varying(value):
                    self.findings.append(Split(value.values) if name else None)
        elif event == "exception" and not isinstance(argument[1], HARMLESS):
            self.errors[frame] = argument[1]
        elif (
            event == "return" and (error := self.errors.pop(frame, None)) is not None and _has_returned(frame)
        ):
            self.findings.append(error if isinstance(error, Split) else None)
        return self.on_event


def _has_returned(frame: FrameType) -> bool:
    """Then it has caught its error. A function that an error ends has the same event."""
    return dis.opname[frame.f_code.co_code[frame.f_lasti]].startswith(("RETURN", "YIELD", "RESUME"))


@cache
def _arguments_of_type(code: CodeType) -> dict[int, list[str | None]]:
    """By line, the local variable that each use of `type` is called on, or None for any other use."""
    lines: dict[Any, list[dis.Instruction]] = defaultdict(list)
    for instruction in dis.get_instructions(code) if "type" in code.co_names else ():
        lines[instruction.positions and instruction.positions.lineno].append(instruction)
    return {
        number: [
            _argument_at(line, place) for place, instruction in enumerate(line) if _loads_type(instruction)
        ]
        for number, line in lines.items()
    }


def _loads_type(instruction: dis.Instruction) -> bool:
    return instruction.opname in ("LOAD_GLOBAL", "LOAD_NAME") and instruction.argval == "type"


def _argument_at(line: list[dis.Instruction], place: int) -> str | None:
    match [(instruction.opname, instruction.argval) for instruction in line[place + 1 : place + 3]]:
        case [("LOAD_FAST" | "LOAD_FAST_BORROW" | "LOAD_FAST_CHECK" | "LOAD_DEREF", name), ("CALL", 1)]:
            # The variable is looked at before its line runs, so that line must not set it.
            is_set = any(i.opname.startswith("STORE") and name in i.argrepr.split(", ") for i in line)
            is_called = line[place].argrepr != "type"  # which then names the NULL that a call needs
            return name if is_called and not is_set else None
    return None
