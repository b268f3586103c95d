"""Whether a polynomial of some degree can separate a table's rows. Degree 1 is linear separability.

A table is `x` [rows, inputs] and `sides` [rows]: 1 for a row that must lie above the boundary, -1 for one
that must lie on or below it, and 0 for one that is free. Every function takes a stack of tables.
"""

import math
from itertools import combinations, permutations

import numpy as np
import torch
from torch import Tensor

from gatelab.tasks.task import all_inputs

#: Only INSEPARABLE is a proof. UNDECIDED is a table whose turn did not come within the budget.
NO_OBSTACLE, UNDECIDED, INSEPARABLE = 0, 1, 2
MOST_ROWS = 1024  # of one table. If some of its rows cannot be separated, neither can all.
MOST_TERMS = 100
MOST_COEFFICIENTS = 100_000  # of the programme for all the tables
PAIRED_ROWS, PAIRED_INPUTS = 48, 39  # 3 ** 39 fits in an int64
SYMMETRIC_INPUTS = 4

Bounds = tuple[float, float]
FREE: Bounds = (-math.inf, math.inf)


def separability(x: Tensor, sides: Tensor, degree: int, bias: Bounds) -> Tensor:
    """A verdict for each table. `x` is [tables, rows, inputs], or [1, rows, inputs] if they all share it."""
    if x.shape[1] > MOST_ROWS:
        rows = torch.randperm(x.shape[1], generator=torch.Generator().manual_seed(0))[:MOST_ROWS]
        x, sides = x[:, rows], sides[:, rows]
    are_bits = bool(((x == 1) | (x == x.amin((0, 1)).clamp(max=0).sign())).all())  # each has two values
    terms = sum(math.comb(x.shape[-1], size) for size in range(degree + 1))
    if terms > MOST_TERMS or (not are_bits and terms > 2):  # too large, or too ill-conditioned, to try
        return torch.full((len(sides),), NO_OBSTACLE)
    if not are_bits:  # along one input only the order counts, and the solver would miss a narrow gap
        x = x.sign() * (1 + x.abs().unique(return_inverse=True)[1])
    inverse = torch.arange(len(sides))
    if len(x) == 1 < len(sides):
        first, inverse = _distinct(x[0], sides, may_flip=bias == FREE or bool(x.min() == -1))
        sides = sides[first]
    x = x.expand(len(sides), -1, -1)

    verdicts = torch.full((len(sides),), UNDECIDED)
    if degree == 1 and are_bits and x.shape[-1] <= PAIRED_INPUTS:
        pieces = zip(x[:, :PAIRED_ROWS].split(1000), sides[:, :PAIRED_ROWS].split(1000), strict=True)
        verdicts[torch.cat([_has_crossing(*piece) for piece in pieces])] = INSEPARABLE
    affordable = max(1, MOST_COEFFICIENTS // (x.shape[1] * terms))
    if len(chosen := (verdicts == UNDECIDED).nonzero()[:affordable, 0]):
        verdicts[chosen] = _programme(_monomials(x[chosen], degree), sides[chosen], bias)
    return verdicts[inverse]


def _distinct(x: Tensor, sides: Tensor, may_flip: bool) -> tuple[Tensor, Tensor]:
    """One table of each kind, and each table's kind. Reordering or negating inputs keeps the verdict."""
    inputs = x.shape[1]
    cube = torch.from_numpy(all_inputs(min(inputs, SYMMETRIC_INPUTS)))
    keys = sides.numpy()
    if (torch.equal(x, cube) or torch.equal(x, 2 * cube - 1)) and sides.all():
        places = 2 ** torch.arange(inputs - 1, -1, -1)
        orders = torch.stack([cube.long()[:, order] @ places for order in permutations(range(inputs))])
        flips = torch.arange(len(cube) if may_flip else 1)
        worths = 2.0 ** (orders[:, None] ^ flips[:, None]).flatten(0, 1)  # [symmetries, rows]
        keys = torch.cat([((part > 0).float() @ worths.T).amin(1) for part in sides.split(4096)]).numpy()
    _, first, inverse = np.unique(
        keys, axis=0 if keys.ndim > 1 else None, return_index=True, return_inverse=True
    )
    return torch.from_numpy(first), torch.from_numpy(inverse).flatten()


def _has_crossing(x: Tensor, sides: Tensor) -> Tensor:
    """Two rows above share their midpoint with two rows below, as XOR's diagonals do. No plane allows it."""
    codes = ((x > 0) * 3 ** torch.arange(x.shape[-1])).sum(-1)  # in base 3, adding two rows never carries
    a, b = torch.triu_indices(x.shape[1], x.shape[1])
    midpoints, side = codes[:, a] + codes[:, b], sides[:, a] + sides[:, b]
    above, below = midpoints.where(side == 2, -1).sort().values, midpoints.where(side == -2, -2)
    return (torch.searchsorted(above, below, right=True) > torch.searchsorted(above, below)).any(1)


def _monomials(x: Tensor, degree: int) -> Tensor:
    """The constant first. The square of a bit adds nothing, so no input is repeated."""
    groups = (group for size in range(degree + 1) for group in combinations(range(x.shape[-1]), size))
    return torch.stack([x[..., list(group)].prod(-1) for group in groups], -1)  # [tables, rows, terms]


def _programme(terms: Tensor, sides: Tensor, bias: Bounds) -> Tensor:
    """Minimises by how much rows miss z >= 1 above and z <= 0 below. The tables are blocks of one problem."""
    from scipy import optimize, sparse  # slow to import, and most runs prove nothing

    tables, rows, size = terms.shape
    blocks = sparse.block_diag(list(map(sparse.coo_array, (sides[..., None] * terms).double().numpy())))
    solution = optimize.linprog(
        np.repeat([0, 1], [tables * size, tables * rows]),
        A_ub=-sparse.hstack([blocks, sparse.eye(tables * rows)]),
        b_ub=-(sides > 0).double().flatten().numpy(),
        bounds=[bias, *[FREE] * (size - 1)] * tables + [(0, math.inf)] * (tables * rows),
    )
    if not solution.success:
        return torch.full((tables,), UNDECIDED)
    missed = torch.from_numpy(solution.x[tables * size :]).view(tables, rows).sum(1)
    return torch.where(missed > 1e-3, INSEPARABLE, NO_OBSTACLE)
