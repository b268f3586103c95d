"""Families of Boolean functions whose size is a setting. In a binary number the first bit is the highest."""

import torch
from torch import Tensor

from gatelab.tasks.formats.columns import numbered
from gatelab.tasks.task import MAX_BITS, Task
from population_trainer.core.errors import refuse, whole_number

MAX_ADDRESS_BITS = 9  # the most whose data inputs fit in MAX_BITS
MAX_NUMBERED_BITS = 5  # the most whose function numbers fit in an int64
MAX_EVERY_FUNCTION_BITS = 4  # 65,536 functions; five inputs have over four billion


def _input_names(bits: int, most: int = MAX_BITS) -> list[str]:
    return numbered("x", whole_number("data.bits", bits, 1, most))


def _digit_names(letter: str, count: int) -> list[str]:
    return [f"{letter}{place}" for place in reversed(range(count))]


def _ones(x: Tensor) -> Tensor:
    return x.sum(dim=1, keepdim=True)


class Parity(Task):
    """1 if an odd number of inputs are 1."""

    def __init__(self, bits: int) -> None:
        super().__init__(f"{bits}-bit parity", _input_names(bits), ["parity"])

    def label(self, x: Tensor) -> Tensor:
        return _ones(x) % 2


class SparseParity(Task):
    """The parity of the first `k` inputs. The others are distractions."""

    def __init__(self, bits: int, k: int) -> None:
        super().__init__(f"parity of {k} of {bits} bits", _input_names(bits), ["parity"])
        self.k = whole_number("data.k", k, 1, bits)

    def label(self, x: Tensor) -> Tensor:
        return _ones(x[:, : self.k]) % 2


class Majority(Task):
    """1 if more than half of the inputs are 1, so a tie gives 0."""

    def __init__(self, bits: int) -> None:
        super().__init__(f"{bits}-bit majority", _input_names(bits), ["majority"])

    def label(self, x: Tensor) -> Tensor:
        return (_ones(x) > len(self.input_names) / 2).to(x.dtype)


class CountOnes(Task):
    """How many inputs are 1, as a class index."""

    def __init__(self, bits: int) -> None:
        super().__init__(f"ones in {bits} bits", _input_names(bits), ["ones"])
        self.classes = bits + 1

    def label(self, x: Tensor) -> Tensor:
        return _ones(x)


class Multiplexer(Task):
    """The first inputs are an address, and the output copies the data input that has it."""

    def __init__(self, address_bits: int) -> None:
        self.address_bits = whole_number("data.address_bits", address_bits, 1, MAX_ADDRESS_BITS)
        names = _digit_names("a", address_bits) + [f"d{address}" for address in range(2**address_bits)]
        super().__init__(f"{len(names)}-bit multiplexer", names, ["selected"])

    def label(self, x: Tensor) -> Tensor:
        candidates = x[:, self.address_bits :]
        for bit in range(self.address_bits):
            half = candidates.shape[1] // 2
            candidates = torch.where(x[:, bit : bit + 1] > 0, candidates[:, half:], candidates[:, :half])
        return candidates


class Adder(Task):
    """The sum of two numbers of `bits` bits each, in `bits + 1` outputs."""

    def __init__(self, bits: int) -> None:
        self.bits = whole_number("data.bits", bits, 1, MAX_BITS // 2)
        operands = _digit_names("a", bits) + _digit_names("b", bits)
        super().__init__(f"{bits}-bit adder", operands, _digit_names("s", bits + 1))

    def label(self, x: Tensor) -> Tensor:
        # Digit by digit, since no tensor type holds a whole operand of hundreds of bits.
        a, b = x[:, : self.bits], x[:, self.bits :]
        carry = torch.zeros_like(a[:, 0])
        digits = []
        for column in reversed(range(self.bits)):
            total = a[:, column] + b[:, column] + carry
            carry = (total > 1).to(x.dtype)
            digits.append(total - 2 * carry)
        return torch.stack([carry, *reversed(digits)], dim=1)


class NumberedFunction(Task):
    """Bit r of `number` is the output of row r, as in Wolfram's rules.

    With a list, or with `None` for every function, each of them gets networks of its own.
    """

    def __init__(self, bits: int, number: int | list[int] | None) -> None:
        is_one = not isinstance(number, list | None)
        name = f"{bits}-bit function {number}" if is_one else f"every {bits}-bit function"
        super().__init__(name, _input_names(bits, MAX_NUMBERED_BITS), ["y"])
        count = 2**2**bits
        if number is None and bits > MAX_EVERY_FUNCTION_BITS:
            fix = f"give one number, or use data.bits={MAX_EVERY_FUNCTION_BITS} or less."
            raise refuse("data.number", number, f"{count:,} functions are too many; {fix}")
        listed = range(count) if number is None else number if isinstance(number, list) else [number]
        numbers = [whole_number("data.number", each, 0, count - 1) for each in listed]
        self.number, self.numbers = numbers[0], None if is_one else numbers

    def label(self, x: Tensor) -> Tensor:
        return self.label_as(x, x.new_full((), self.number, dtype=torch.int64))

    def label_as(self, x: Tensor, number: Tensor) -> Tensor:
        """`label` for the function with this int64 number, over which `torch.vmap` can map."""
        row = x[:, :1]
        for bit in range(1, len(self.input_names)):
            row = 2 * row + x[:, bit : bit + 1]
        return (torch.bitwise_right_shift(number, row.long()) & 1).to(x.dtype)
