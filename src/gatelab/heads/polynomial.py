"""A product of affine factors: a polynomial of the inputs, with no hidden layer."""

import torch
from torch import Tensor, nn

from gatelab.heads.initialisers import MAX_PARAMETERS, SeededHead
from population_trainer.core.errors import flag, refuse, whole_number

MAX_DEGREE = 100


class Polynomial(SeededHead):
    """Each output is (w1·x + b1)(w2·x + b2)... `shared` makes every w the same; `pinned` fixes b1 at 0."""

    def __init__(
        self,
        inputs: int,
        outputs: int,
        degree: int = 2,
        shared: bool = False,
        pinned: bool = False,
        init: str = "uniform",
        bias_init: str | None = None,
        init_scale: float = 1.0,
        seed: int | None = None,
    ) -> None:
        super().__init__(init, bias_init, init_scale)
        self.degree = whole_number("model.degree", degree, 1, MAX_DEGREE)
        self.shared, self.pinned = flag("model.shared", shared), flag("model.pinned", pinned)
        if outputs * (1 if shared else degree) * inputs > MAX_PARAMETERS:
            raise refuse("model.degree", degree, f"keep a network to {MAX_PARAMETERS:,} weights.")
        self.weight = nn.Parameter(torch.empty(outputs, 1 if shared else degree, inputs))
        self.bias = nn.Parameter(torch.empty(outputs, degree - pinned)) if degree > pinned else None
        self.reset_parameters(seed)

    def factors(self, x: Tensor) -> Tensor:
        slopes = (x @ self.weight.flatten(0, 1).T).unflatten(-1, self.weight.shape[:2])
        if self.bias is None:
            return slopes
        bias = nn.functional.pad(self.bias, (1, 0)) if self.pinned else self.bias
        return slopes + bias  # [rows, outputs, degree]

    def forward(self, x: Tensor) -> Tensor:
        # Not `prod`, whose gradient branches on whether a factor is zero and so cannot be traced.
        factors = self.factors(x).unbind(-1)
        product = factors[0]
        for factor in factors[1:]:
            product = product * factor
        return product  # [rows, outputs]

    def extra_repr(self) -> str:
        outputs, _, inputs = self.weight.shape
        weights = "shared" if self.shared else "independent"
        pinned = ", first bias pinned" if self.pinned else ""
        return f"{inputs}-{outputs} polynomial of degree {self.degree}, {weights} weights{pinned}"
