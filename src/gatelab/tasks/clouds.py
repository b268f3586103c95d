"""Two classes of points on a plane. `data.seed` picks the points, and every network splits them anew."""

import numpy as np

from gatelab.tasks.table import Table
from gatelab.tasks.task import MAX_LISTED_BITS, TableTask
from population_trainer.core.errors import number, whole_number


class Cloud(TableTask):
    """Points that lie evenly along a shape for each class, and are then scattered by `spread`."""

    def __init__(self, points: int, spread: float) -> None:
        rows = np.arange(whole_number("data.points", points, 4, 2**MAX_LISTED_BITS))
        label = rows % 2
        x = np.column_stack(self.shape(rows / points, label))
        x = x + number("data.spread", spread, 0, 1e6) * np.random.randn(points, 2)
        inputs, outputs = x.astype(np.float32), label[:, None].astype(np.float32)
        table = Table(inputs, outputs, ["x1", "x2"], ["class"], is_sample=True)
        super().__init__(type(self).__name__.lower(), table)

    def shape(self, along: np.ndarray, label: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """The two coordinates of points that are a share `along` of the way along their class's shape."""
        raise NotImplementedError


class Moons(Cloud):
    """Two half circles of radius 2 that reach into each other."""

    def shape(self, along: np.ndarray, label: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        side = 1 - 2 * label
        return side * (2 * np.cos(np.pi * along) - 1), side * (2 * np.sin(np.pi * along) - 0.5)


class Circles(Cloud):
    """Class 1 is a circle of radius 1, inside a circle of radius 2."""

    def shape(self, along: np.ndarray, label: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        return _polar(2 - label, along)


class Spiral(Cloud):
    """Two arms that wind around each other, 1.5 apart."""

    def __init__(self, points: int, spread: float, turns: float) -> None:
        self.turns = number("data.turns", turns, 0.1, 100)
        super().__init__(points, spread)

    def shape(self, along: np.ndarray, label: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        return _polar(0.5 + 3 * self.turns * along, self.turns * along + label / 2)


class Blobs(Cloud):
    """XOR of four clouds, around the points whose coordinates are -1 or 1."""

    def shape(self, along: np.ndarray, label: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        first = np.where(along < 0.5, -1, 1)
        return first, first * (1 - 2 * label)


def _polar(radius: np.ndarray, turns: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    return radius * np.cos(2 * np.pi * turns), radius * np.sin(2 * np.pi * turns)
