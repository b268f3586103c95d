"""The multilayer perceptron. With no hidden layer it is the perceptron."""

from collections.abc import Sequence
from itertools import pairwise

from torch import Tensor, nn

from gatelab.heads.initialisers import MAX_PARAMETERS, SeededHead
from population_trainer.core.errors import flag, number, one_of, refuse, whole_number

MAX_DEPTH = 100
ACTIVATIONS: dict[str, type[nn.Module]] = {
    "sigmoid": nn.Sigmoid,
    "tanh": nn.Tanh,
    "relu": nn.ReLU,
    "leaky_relu": nn.LeakyReLU,
    "elu": nn.ELU,
    "gelu": nn.GELU,
    "identity": nn.Identity,
}


class MLP(SeededHead):
    def __init__(
        self,
        inputs: int,
        outputs: int,
        hidden: Sequence[int] = (4,),
        depth: int | None = None,
        width: int | Sequence[int] | None = None,
        activation: str | Sequence[str] = "sigmoid",
        bias: bool = True,
        output_bias: bool = True,
        init: str = "uniform",
        bias_init: str | None = None,
        init_scale: float = 1.0,
        seed: int | None = None,
        dropout: float = 0.0,
    ) -> None:
        super().__init__(init, bias_init, init_scale)
        self.sizes = [inputs, *hidden_widths(hidden, depth, width), outputs]
        if sum(a * b for a, b in pairwise(self.sizes)) > MAX_PARAMETERS:
            raise refuse("model.width", self.sizes[1:-1], f"keep a network to {MAX_PARAMETERS:,} weights.")
        self.layers = nn.ModuleList(
            nn.Linear(*pair, flag("model.bias", bias)) for pair in pairwise(self.sizes)
        )
        if not flag("model.output_bias", output_bias):
            self.layers[-1].register_parameter("bias", None)
        self.activation_names = activation_names(activation, len(self.layers) - 1)
        self.activations = nn.ModuleList(ACTIVATIONS[name]() for name in self.activation_names)
        self.dropout = nn.Dropout(number("model.dropout", dropout, 0, 1))
        self.reset_parameters(seed)

    def forward(self, x: Tensor) -> Tensor:
        for layer, activation in zip(self.layers, self.activations, strict=False):  # the last has none
            x = self.dropout(activation(layer(x)))
        return self.layers[-1](x)  # [rows, outputs]

    def extra_repr(self) -> str:
        names = self.activation_names if len(set(self.activation_names)) > 1 else self.activation_names[:1]
        return f"{'-'.join(map(str, self.sizes))} {', '.join(names)}".rstrip()


def activation_names(activation: str | Sequence[str], depth: int) -> list[str]:
    """One for each hidden layer."""
    if not isinstance(activation, list | tuple):
        return [one_of("model.activation", activation, ACTIVATIONS)] * depth
    if len(activation) != depth:
        fix = (
            f"list one for each hidden layer, of which there are {depth}, or set model.depth. The output's "
            "activation is chosen by objective=sigmoid_mse, tanh_mse or relu_mse."
        )
        raise refuse("model.activation", list(activation), fix)
    return [one_of("model.activation", name, ACTIVATIONS) for name in activation]


def hidden_widths(preset: Sequence[int], depth: int | None, width: int | Sequence[int] | None) -> list[int]:
    """A preset's layers, cut or extended to `depth` and resized to `width`."""
    if depth is not None:
        whole_number("model.depth", depth, 0, MAX_DEPTH)
    if isinstance(width, list | tuple):
        if depth not in (None, len(width)):
            fix = (
                f"this lists {len(width)} layers but model.depth={depth}; drop the depth or make them agree."
            )
            raise refuse("model.width", list(width), fix)
        return [whole_number("model.width", units, 1) for units in width]
    if not isinstance(preset, list | tuple):
        raise refuse("model.hidden", preset, "use a list such as [10,5], or set model.width.")
    widths = [whole_number("model.hidden", units, 1) for units in preset]
    depth = len(widths) if depth is None else depth
    if width is not None:
        return [whole_number("model.width", width, 1)] * depth
    if depth and not widths:
        raise refuse("model.depth", depth, "this model has no hidden layer to repeat; set model.width too.")
    return (widths + widths[-1:] * depth)[:depth]
