"""Continuous functions of one variable on [-1, 1], for regression."""

from collections.abc import Callable

import numpy as np

from gatelab.tasks.table import Table
from gatelab.tasks.task import MAX_LISTED_BITS, TableTask
from population_trainer.core.errors import one_of, whole_number

CURVES: dict[str, Callable[[np.ndarray], np.ndarray]] = {
    "sine": lambda x: np.sin(2 * np.pi * x),
    "bump": lambda x: 1 / (1 + 25 * x**2),  # Runge's function
    "kink": np.abs,
    # The first terms of a Weierstrass function: detail at every scale that the points can show.
    "rough": lambda x: np.sum([np.cos(3**k * np.pi * x) / 2 ** (k + 1) for k in range(4)], axis=0),
}


class Curve(TableTask):
    def __init__(self, curve: str = "sine", points: int = 128) -> None:
        x = np.linspace(-1, 1, whole_number("data.points", points, 2, 2**MAX_LISTED_BITS))[:, None]
        y = CURVES[one_of("data.curve", curve, CURVES)](x)
        table = Table(x.astype(np.float32), y.astype(np.float32), ["x"], [curve], classes=None)
        super().__init__(curve, table)
