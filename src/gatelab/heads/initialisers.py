"""Initial weights as a function of the seed, so that a thousand networks start in one call."""

import math
from collections.abc import Callable

import torch
from torch import Tensor

from population_trainer.core import randomness
from population_trainer.core.building.seeded import Seeded
from population_trainer.core.errors import number, one_of

MAX_PARAMETERS = 30_000_000  # one such network trains in 8 GB

Shape = tuple[int, ...]


def _symmetric(key: Tensor, shape: Shape) -> Tensor:
    return 2 * randomness.uniform(key, shape) - 1


#: (key, shape, fan in, fan out) -> values, which are then multiplied by `init_scale`
INITIALISERS: dict[str, Callable[[Tensor, Shape, int, int], Tensor]] = {
    "default": lambda key, shape, fan_in, _: _symmetric(key, shape) / math.sqrt(fan_in),  # nn.Linear's
    "xavier": lambda key, shape, *fans: _symmetric(key, shape) * math.sqrt(6 / sum(fans)),
    "kaiming": lambda key, shape, fan_in, _: randomness.normal(key, shape) * math.sqrt(2 / fan_in),
    "uniform": lambda key, shape, *_: _symmetric(key, shape),
    "positive": lambda key, shape, *_: randomness.uniform(key, shape),
    "normal": lambda key, shape, *_: randomness.normal(key, shape),
    "constant": lambda _, shape, *__: torch.ones(shape, dtype=torch.float64),
    "zeros": lambda _, shape, *__: torch.zeros(shape, dtype=torch.float64),
}


class SeededHead(Seeded):
    """A head whose parameters are each a `weight` [outputs, ..., inputs] or the `bias` beside one."""

    def __init__(self, init: str, bias_init: str | None, init_scale: float) -> None:
        super().__init__()
        self.init = one_of("model.init", init, INITIALISERS)
        self.bias_init = init if bias_init is None else one_of("model.bias_init", bias_init, INITIALISERS)
        self.init_scale = number("model.init_scale", init_scale)

    def draw(self, seed: Tensor, scale: Tensor | float) -> dict[str, Tensor]:
        """The initial parameters for one seed."""
        parameters, drawn = dict(self.named_parameters()), {}
        for name, parameter in parameters.items():
            weight = parameters.get(name.removesuffix("bias").removesuffix("weight") + "weight")
            if weight is not None:
                initialiser = INITIALISERS[self.init if parameter is weight else self.bias_init]
                key = randomness.stream(seed, name)
                values = initialiser(key, parameter.shape, weight.shape[-1], weight.shape[0])
                drawn[name] = (values * scale).float()
        return drawn
