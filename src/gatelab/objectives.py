"""How a head's raw value z becomes an output, a loss and a decision. The three belong together."""

import torch
from torch import Tensor
from torch.nn import functional

from population_trainer.core.errors import InputError, number, one_of


class Objective:
    """One unit per output of the task, which says 1 above `threshold`. Subclasses define `losses`."""

    threshold = 0.0

    def __init__(self, classes: int | None = 2, reduction: str = "mean") -> None:
        self.reduction = one_of("objective.reduction", reduction, ("mean", "sum"))
        self.units = self.units_for(classes)

    def units_for(self, classes: int | None) -> int:
        """How many units of the head stand for one output of the task."""
        if classes != 2:
            raise _wrong_objective(classes)
        return 1

    def output(self, z: Tensor) -> Tensor:
        return z

    def losses(self, z: Tensor, y: Tensor) -> Tensor:
        """The loss of each cell, shaped like y."""
        raise NotImplementedError

    def decide(self, z: Tensor) -> Tensor:
        return (z > self.threshold).to(z.dtype)

    def is_tied(self, z: Tensor) -> Tensor:
        """The cells that only the tie rule decides."""
        return z == self.threshold

    def is_right(self, z: Tensor, y: Tensor) -> Tensor:
        return (self.decide(z) == y) & z.isfinite()

    def loss(self, z: Tensor, y: Tensor, w: Tensor) -> Tensor:
        total = (w * self.losses(z, y)).sum()
        # The clamp is for a batch of nothing but don't-cares.
        return total if self.reduction == "sum" else total / w.sum().clamp(min=1e-12)


class SigmoidBCE(Objective):
    def output(self, z: Tensor) -> Tensor:
        return z.sigmoid()

    def losses(self, z: Tensor, y: Tensor) -> Tensor:
        return functional.binary_cross_entropy_with_logits(z, y, reduction="none")


class MSE(Objective):
    threshold = 0.5

    def losses(self, z: Tensor, y: Tensor) -> Tensor:
        return (self.output(z) - y) ** 2


class SigmoidMSE(MSE):
    threshold = 0.0

    def output(self, z: Tensor) -> Tensor:
        return z.sigmoid()


class ReluMSE(MSE):
    def output(self, z: Tensor) -> Tensor:
        return z.relu()


class TanhMSE(MSE):
    """The targets of the two classes are -1 and 1."""

    threshold = 0.0

    def output(self, z: Tensor) -> Tensor:
        return z.tanh()

    def losses(self, z: Tensor, y: Tensor) -> Tensor:
        return super().losses(z, 2 * y - 1)


class Hinge(Objective):
    def losses(self, z: Tensor, y: Tensor) -> Tensor:
        return (1 - (2 * y - 1) * z).relu()


class PerceptronRule(Objective):
    """Under SGD this adds (target - output) * input to the weights, which is Rosenblatt's rule."""

    def output(self, z: Tensor) -> Tensor:
        return self.decide(z)

    def losses(self, z: Tensor, y: Tensor) -> Tensor:
        return (self.decide(z) - y).detach() * z


class Regression(MSE):
    """Squared error on a continuous target, in units of `scale`. It counts as right within `tolerance`."""

    def __init__(
        self,
        classes: int | None = None,
        reduction: str = "mean",
        tolerance: float = 0.1,
        scale: float | list[float] = 1.0,
    ) -> None:
        super().__init__(classes, reduction)
        self.tolerance = number("objective.tolerance", tolerance)
        self.scale = scale  # one for all outputs, or one for each

    def units_for(self, classes: int | None) -> int:
        if classes is not None:
            raise _wrong_objective(classes)
        return 1

    def losses(self, z: Tensor, y: Tensor) -> Tensor:
        return super().losses(z, y) / z.new_tensor(self.scale) ** 2

    def decide(self, z: Tensor) -> Tensor:
        return z

    def is_tied(self, z: Tensor) -> Tensor:
        return torch.zeros_like(z, dtype=torch.bool)

    def is_right(self, z: Tensor, y: Tensor) -> Tensor:
        return (z - y).abs() <= self.tolerance


class SoftmaxCrossEntropy(Objective):
    """One unit per class, and the first largest wins. Even a yes-or-no output gets two units."""

    def units_for(self, classes: int | None) -> int:
        if classes is None:
            raise _wrong_objective(classes)
        return classes

    def by_class(self, z: Tensor) -> Tensor:
        return z.unflatten(-1, (-1, self.units))  # [rows, outputs, classes]

    def one_hot(self, y: Tensor) -> Tensor:
        return y.unsqueeze(-1) == torch.arange(self.units, device=y.device)

    def output(self, z: Tensor) -> Tensor:
        return self.by_class(z).softmax(-1).flatten(-2)

    def losses(self, z: Tensor, y: Tensor) -> Tensor:
        return -self.by_class(z).log_softmax(-1).where(self.one_hot(y), 0).sum(-1)

    def decide(self, z: Tensor) -> Tensor:
        return self.by_class(z).argmax(-1).to(z.dtype)

    def is_tied(self, z: Tensor) -> Tensor:
        return (self.by_class(z) == self.by_class(z).amax(-1, keepdim=True)).sum(-1) > 1

    def is_right(self, z: Tensor, y: Tensor) -> Tensor:
        return (self.decide(z) == y) & self.by_class(z).isfinite().all(-1)


class OneHotBCE(SoftmaxCrossEntropy):
    """A sigmoid per class in place of the softmax."""

    def output(self, z: Tensor) -> Tensor:
        return z.sigmoid()

    def losses(self, z: Tensor, y: Tensor) -> Tensor:
        targets = self.one_hot(y).to(z.dtype)
        return functional.binary_cross_entropy_with_logits(self.by_class(z), targets, reduction="none").mean(
            -1
        )


def for_classes(
    classes: int | None = 2, reduction: str = "mean", scale: float | list[float] = 1.0
) -> Objective:
    """The usual objective."""
    if classes is None:
        return Regression(classes, reduction, scale=scale)
    return (SigmoidBCE if classes == 2 else SoftmaxCrossEntropy)(classes, reduction)


def _wrong_objective(classes: int | None) -> InputError:
    kind = "is continuous" if classes is None else f"has {classes} classes"
    fitting = {None: "regression", 2: "bce"}.get(classes, "cross_entropy")
    other = " In a file, data.outputs picks another column." if classes is None else ""
    return InputError(f"objective: it does not suit this task, which {kind}; use objective={fitting}.{other}")
