"""The peer: JAX with jit, vmap and scan. Run as a script, it trains the standard sweep and writes nothing."""

from collections.abc import Callable
from itertools import pairwise
from typing import Any

import jax
import jax.numpy as jnp

#: Networks first with matrix products, or networks last with broadcast sums. Either can be the faster.
LAYOUTS = 0, -1
ACTIVATIONS = {
    "sigmoid": jax.nn.sigmoid,
    "tanh": jnp.tanh,
    "relu": jax.nn.relu,
    "leaky_relu": jax.nn.leaky_relu,
    "elu": jax.nn.elu,
}
ACTIVATIONS |= {"gelu": lambda x: jax.nn.gelu(x, approximate=False), "identity": lambda x: x}
LOSSES = {
    "bce": lambda z, y: jax.nn.softplus(z) - y * z,
    "mse": lambda z, y: (z - y) ** 2,
    "sigmoid_mse": lambda z, y: (jax.nn.sigmoid(z) - y) ** 2,
    "hinge": lambda z, y: jax.nn.relu(1 - (2 * y - 1) * z),
    "cross_entropy": lambda z, y: -(jax.nn.log_softmax(z) * jax.nn.one_hot(y[:, 0], z.shape[1])).sum(-1),
    "one_hot_bce": lambda z, y: jax.nn.softplus(z) - jax.nn.one_hot(y[:, 0], z.shape[1]) * z,
}


def predict(parameters: list[Any], x: Any, activation: str | None, layout: int) -> Any:
    """`parameters` are weights and biases in turn. With no activation they are one polynomial's."""

    def affine(x: Any, weight: Any, bias: Any) -> Any:
        return (x @ weight.T if layout == 0 else (x[:, None, :] * weight).sum(-1)) + bias

    if activation is None:
        weight, bias = parameters
        product = affine(x, weight[:, 0], bias[:, 0])
        for k in range(1, bias.shape[1]):
            product *= affine(x, weight[:, k], bias[:, k])
        return product
    for k in range(0, len(parameters) - 2, 2):
        x = ACTIVATIONS[activation](affine(x, *parameters[k : k + 2]))
    return affine(x, *parameters[-2:])


def update(optimizer: str, rate: Any, step: Any, p: Any, g: Any, slots: tuple) -> tuple[Any, tuple]:
    if optimizer == "sgd":
        return p - rate * g, ()
    if optimizer == "rmsprop":
        v = 0.99 * slots[0] + 0.01 * g * g
        return p - rate * g / (jnp.sqrt(v) + 1e-8), (v,)
    m, v = 0.9 * slots[0] + 0.1 * g, 0.999 * slots[1] + 0.001 * g * g
    p = p * (1 - 0.01 * rate) if optimizer == "adamw" else p
    return p - rate / (1 - 0.9 ** (step + 1)) * m / (jnp.sqrt(v / (1 - 0.999 ** (step + 1))) + 1e-8), (m, v)


def trainer(
    activation: str | None, objective: str, optimizer: str, layout: int, steps: int
) -> Callable[..., Any]:
    """A function of (parameters, rates, x, y). The data is [batches, rows, columns], served in turn."""

    def train(parameters: list[Any], rate: Any, x: Any, y: Any) -> list[Any]:
        def step(state: Any, k: Any) -> tuple[Any, None]:
            batch = k % len(x) if len(x) > 1 else 0
            gradients = jax.grad(
                lambda ps: LOSSES[objective](predict(ps, x[batch], activation, layout), y[batch]).mean()
            )([p for p, _ in state])
            return [
                update(optimizer, rate, k, p, g, s) for (p, s), g in zip(state, gradients, strict=True)
            ], None

        slots = {"sgd": 0, "rmsprop": 1}.get(optimizer, 2)
        start = [(p, (jnp.zeros_like(p),) * slots) for p in parameters]
        return [p for p, _ in jax.lax.scan(step, start, jnp.arange(steps))[0]]

    return jax.jit(jax.vmap(train, in_axes=(layout, 0, None, None), out_axes=layout))


def standard_sweep(layout: int) -> None:
    x, y = jnp.array([[[0.0, 0], [0, 1], [1, 0], [1, 1]]]), jnp.array([[[0.0], [1], [1], [0]]])
    rates = jnp.repeat(jnp.array([0.03, 0.1, 0.3, 1, 3]), 100)
    for depth in (1, 2, 3):
        for width in (2, 4, 8, 16):
            shapes = [s for a, b in pairwise([2, *[width] * depth, 1]) for s in ((b, a), (b,))]
            draws = [
                jax.random.uniform(jax.random.key(k), (len(rates), *s), minval=-1)
                for k, s in enumerate(shapes)
            ]
            parameters = [jnp.moveaxis(draw, 0, layout) for draw in draws]
            jax.block_until_ready(trainer("sigmoid", "bce", "sgd", layout, 10_000)(parameters, rates, x, y))


if __name__ == "__main__":
    import sys

    standard_sweep(int(sys.argv[1]))
