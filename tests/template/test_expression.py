"""Formulas, against tables that are worked out with Python's own logic."""

import random
from contextlib import suppress
from itertools import product

import pytest
import torch

from gatelab.tasks.expression import Expression
from gatelab.tasks.formats.formula import MAX_CHARACTERS, MAX_NESTING
from gatelab.tasks.task import MAX_BITS
from population_trainer.core.errors import InputError

SPELLINGS = {
    "& && * · ∧ and AND": lambda a, b: a and b,
    "| || + \N{LOGICAL OR} or Or": lambda a, b: a or b,
    "^ ⊕ xor XOR": lambda a, b: a != b,
    "nand NAND": lambda a, b: not (a and b),
    "nor NOR": lambda a, b: not (a or b),
    "xnor <-> <=> ↔": lambda a, b: a == b,
    "-> => →": lambda a, b: a <= b,
}
ROWS = list(product([False, True], repeat=3))


def column(text):
    return Expression(text).table.outputs[:, 0].tolist()


def random_formula(rng, depth):
    """A formula in a, b and c, and its value in each of ROWS."""
    if depth == 0:
        leaves = dict(zip("abc", zip(*ROWS, strict=True), strict=True))
        return rng.choice([*leaves.items(), ("0", [False] * 8), ("True", [True] * 8)])
    left, left_values = random_formula(rng, depth - 1)
    if rng.random() < 0.25:
        return rng.choice(["~", "!", "¬", "not ", "NOT "]) + left, [not value for value in left_values]
    right, right_values = random_formula(rng, rng.randrange(depth))
    spellings, operator = rng.choice(list(SPELLINGS.items()))
    return f"({left} {rng.choice(spellings.split())} {right})", list(map(operator, left_values, right_values))


def test_random_formulas_have_the_right_table():
    rng = random.Random(0)
    for _ in range(300):
        text, values = random_formula(rng, rng.randrange(6))
        assert column(f"{text} | (a & b & c & false)") == list(values), text


@pytest.mark.parametrize(
    ("text", "meant"),
    [
        ("~a & b", "(~a) & b"),
        ("a ^ b & c", "a ^ (b & c)"),
        ("a | b ^ c", "a | (b ^ c)"),
        ("a nand b or c", "(a nand b) or c"),
        ("a nor b and c", "a nor (b and c)"),
        ("a | b -> c", "(a | b) -> c"),
        ("a <-> b -> c", "a <-> (b -> c)"),
    ],
)
def test_precedence(text, meant):
    assert column(text) == column(meant)


@pytest.mark.parametrize(
    ("text", "names"),
    [
        ("c & a | B ^ a", ["a", "B", "c"]),
        ("x10 + x2 + x1", ["x1", "x2", "x10"]),
        ("order and not note or android", ["android", "note", "order"]),
    ],
)
def test_inputs_are_in_natural_order(text, names):
    assert Expression(text).input_names == names


def test_the_largest_formulas_need_no_recursion():
    parity = Expression(" ^ ".join(f"x{n}" for n in range(MAX_BITS)))
    x = torch.randint(2, (8, MAX_BITS), generator=torch.Generator().manual_seed(0)).double()
    assert torch.equal(parity.label(x), x.sum(dim=1, keepdim=True) % 2)
    assert column("~" * 3001 + "a") == [1, 0]
    assert column("(" * MAX_NESTING + "a" + ")" * MAX_NESTING) == [0, 1]


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("a & (b", "ends too soon"),
        ("a b", "'b' at character 3"),
        ("a'b", "at character 2"),
        ("a nand b nand c", "at character 10"),
        ("a -> b -> c", "at character 8"),
        ("a & 10", "at character 5"),
        ("AB + BC", "AB could be one input or a product"),
        ("print('a')", "at character 6"),
        ("1 & 0", "0 inputs"),
        (" ", "use a formula"),
        (1, "use a formula"),
        (True, "use a formula"),
        (None, "use a formula"),
        pytest.param("a" * (MAX_CHARACTERS + 1), "characters", id="long"),
        pytest.param("(" * 5000 + "a" + ")" * 5000, "nest", id="deep"),
        pytest.param("|".join(f"x{n}" for n in range(MAX_BITS + 1)), "1,025 inputs", id="wide"),
    ],
)
def test_bad_formulas_are_refused(text, message):
    with pytest.raises(InputError, match=f"^data.expression=.*{message}"):
        Expression(text)


def test_damaged_formulas_give_a_table_or_an_input_error():
    rng = random.Random(1)
    for _ in range(1000):
        text = random_formula(rng, 3)[0]
        at = rng.randrange(len(text))
        with suppress(InputError):
            damaged = text[:at] + rng.choice("()&|~ 012x=<>-,.'\"\\\n\0é²") + text[at + rng.randrange(3) :]
            assert set(column(damaged)) <= {0, 1}
