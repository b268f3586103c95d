"""The n-bit families, against Python's own integer arithmetic."""

import random
from itertools import product

import numpy as np
import pytest
import torch
from folders import ROOT
from hydra.utils import instantiate
from omegaconf import OmegaConf
from torch.fx.experimental.proxy_tensor import make_fx

from gatelab.tasks.families import (
    Adder,
    CountOnes,
    Majority,
    Multiplexer,
    NumberedFunction,
    Parity,
    SparseParity,
)
from gatelab.tasks.task import MAX_BITS
from population_trainer.core.errors import InputError


def add(row):
    half = len(row) // 2
    return f"{int(row[:half], 2) + int(row[half:], 2):0{half + 1}b}"


def select(address_bits):
    return lambda row: row[address_bits + int(row[:address_bits], 2)]


# Each oracle takes a row as a string of digits.
CASES = [
    *[(Parity(n), lambda row: [row.count("1") % 2]) for n in (1, 5, MAX_BITS)],
    *[(SparseParity(n, 3), lambda row: [row[:3].count("1") % 2]) for n in (3, 6, MAX_BITS)],
    *[(Majority(n), lambda row: [row.count("1") > row.count("0")]) for n in (1, 4, 5, MAX_BITS)],
    *[(CountOnes(n), lambda row: [row.count("1")]) for n in (1, 4, MAX_BITS)],
    *[(Multiplexer(n), select(n)) for n in (1, 2, 9)],
    *[(Adder(n), add) for n in (1, 3, MAX_BITS // 2)],
    (NumberedFunction(5, 0xDEADBEEF), lambda row: f"{0xDEADBEEF:032b}"[::-1][int(row, 2)]),
]


def rows_of(bits):
    if bits <= 8:
        return ["".join(row) for row in product("01", repeat=bits)]
    draw = random.Random(bits).getrandbits
    return [f"{n:0{bits}b}" for n in [0, 2**bits - 1, *(draw(bits) for _ in range(30))]]


@pytest.mark.parametrize(("task", "oracle"), CASES, ids=[task.name for task, _ in CASES])
@pytest.mark.parametrize("dtype", [torch.float32, torch.float64])
def test_labels_match_the_definition(task, oracle, dtype):
    rows = rows_of(len(task.input_names))
    y = task.label(torch.tensor([[int(bit) for bit in row] for row in rows], dtype=dtype))
    assert y.dtype == dtype
    assert y.shape[1] == len(task.output_names)
    assert y.tolist() == [[int(value) for value in oracle(row)] for row in rows]
    assert y.max() < task.classes


@pytest.mark.parametrize(
    "name",
    ["parity", "sparse_parity", "majority", "multiplexer", "adder", "count_ones", "function", "expression"],
)
def test_each_config_builds_a_task_that_traces_and_maps(name):
    task = instantiate(OmegaConf.load(ROOT / "conf" / "data" / f"{name}.yaml"))
    x, y = torch.from_numpy(task.table.inputs), torch.from_numpy(task.table.outputs)
    assert torch.equal(make_fx(lambda x: task.label(x))(torch.zeros_like(x))(x), y)
    assert torch.equal(torch.vmap(task.label)(torch.stack([x, x.flip(0)])), torch.stack([y, y.flip(0)]))


def test_function_30_is_wolframs_rule_30():
    table = NumberedFunction(3, 30).table
    left, centre, right = table.inputs.T > 0
    assert np.array_equal(table.outputs[:, 0], left ^ (centre | right))


def test_every_function_is_labelled_in_one_call():
    task = NumberedFunction(3, None)
    assert len(task.numbers) == 256
    x = torch.from_numpy(task.table.inputs)
    y = torch.vmap(task.label_as, in_dims=(None, 0))(x, torch.tensor(task.numbers))
    assert y[..., 0].tolist() == [[int(bit) for bit in f"{n:08b}"[::-1]] for n in range(256)]


@pytest.mark.parametrize(
    ("family", "arguments", "message"),
    [
        (Parity, [0], "data.bits=0"),
        (Parity, [10**12], "data.bits=1000000000000"),
        (Majority, [True], "data.bits=true"),
        (CountOnes, ["four"], "data.bits=four"),
        (SparseParity, [4, 5], "data.k=5: .* from 1 to 4"),
        (Multiplexer, [10], "data.address_bits=10"),
        (Adder, [513], "data.bits=513"),
        (NumberedFunction, [6, 0], "data.bits=6"),
        (NumberedFunction, [2, 16], "data.number=16: .* from 0 to 15"),
        (NumberedFunction, [5, None], "data.number=null: .* too many"),
    ],
)
def test_bad_sizes_are_refused(family, arguments, message):
    with pytest.raises(InputError, match=message):
        family(*arguments)
