"""The peer: JAX with jit, vmap and scan. Run as a script, it trains the standard sweep and writes nothing."""

from collections.abc import Callable
from itertools import pairwise
from typing import Any

import jax
import jax.numpy as jnp

#: Networks first with matrix products, or networks last with broadcast sums. Either can be the faster.
LAYOUTS = 0, -1
#: What `trainer` can add to plain training, by a word of the overrides that add it to gatelab.
EDITS = "dropout", "one_cycle", "Penalised", "NoisyGradients", "SharpnessAware", "Averaged", "Adversarial"
LONG_RUN = 4_000_000  # updates; no timing reaches its end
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


def predict(
    parameters: list[Any], x: Any, activation: str | None, layout: int, dropout_key: Any = None
) -> Any:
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
        if dropout_key is not None:
            x *= jax.random.bernoulli(jax.random.fold_in(dropout_key, k), 0.9, x.shape) / 0.9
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


def one_cycle(rate: Any, step: Any, total: int) -> tuple[Any, Any]:
    """The rate and the momentum, with PyTorch's defaults."""
    peak = 0.3 * total - 1
    is_rising = step <= peak
    height = (
        1 - jnp.cos(jnp.pi * jnp.where(is_rising, step / peak, (total - 1 - step) / (total - 1 - peak)))
    ) / 2
    low = jnp.where(is_rising, rate / 25, rate / 25e4)
    return low + (rate - low) * height, 0.95 - 0.1 * height


def trainer(
    activation: str | None, objective: str, optimizer: str, layout: int, steps: int, edit: str = ""
) -> Callable[..., Any]:
    """A function of (parameters, rates, x, y). The data is [batches, rows, columns], served in turn."""

    def train(parameters: list[Any], rate: Any, x: Any, y: Any) -> list[Any]:
        own_key = jax.random.key(jax.lax.axis_index("networks"))

        def loss(ps: list[Any], batch: Any, k: Any) -> Any:
            key = jax.random.fold_in(own_key, k) if edit == "dropout" else None
            total = LOSSES[objective](predict(ps, x[batch], activation, layout, key), y[batch]).mean()
            if edit == "Penalised":
                total += jnp.minimum(1, k / 1000) * sum((p * p).sum() for p in ps) * 0.001
            return total

        def step(state: Any, k: Any) -> tuple[Any, None]:
            ps, batch = [p for p, _ in state], k % len(x) if len(x) > 1 else 0
            gradients = jax.grad(loss)(ps, batch, k)
            if edit == "SharpnessAware":
                scale = 0.05 / (jnp.sqrt(sum((g * g).sum() for g in gradients)) + 1e-12)
                gradients = jax.grad(loss)(
                    [p + scale * g for p, g in zip(ps, gradients, strict=True)], batch, k
                )
            if edit == "Averaged":
                ps = [p - rate * g for p, g in zip(ps, gradients, strict=True)]
                return [(p, (0.99 * s[0] + 0.01 * p,)) for p, (_, s) in zip(ps, state, strict=True)], None
            if edit == "NoisyGradients":
                keys = jax.random.split(jax.random.fold_in(own_key, k), len(state))
                gradients = [g + 0.01 * jax.random.normal(keys[n], g.shape) for n, g in enumerate(gradients)]
            if edit == "one_cycle":
                now, momentum = one_cycle(rate, k, LONG_RUN)
                speeds = [momentum * s[0] + g for (_, s), g in zip(state, gradients, strict=True)]
                return [(p - now * v, (v,)) for (p, _), v in zip(state, speeds, strict=True)], None
            return updated(state, gradients, k), None

        def updated(state: Any, gradients: list[Any], k: Any) -> list[Any]:
            return [update(optimizer, rate, k, p, g, s) for (p, s), g in zip(state, gradients, strict=True)]

        def adversarial_step(state: Any, k: Any) -> tuple[Any, None]:
            head, critic = state[: len(state) // 2], state[len(state) // 2 :]
            noise = jax.random.normal(jax.random.fold_in(own_key, k), x.shape[1:])
            fake, back = jax.vjp(lambda ps: predict(ps, noise, activation, layout), [p for p, _ in head])

            def doubt(ps: list[Any], values: Any, sign: int) -> Any:
                return jax.nn.softplus(sign * predict(ps, values, activation, layout)).mean()

            gradients = jax.grad(lambda ps: doubt(ps, y[0], -1) + doubt(ps, fake, 1))([p for p, _ in critic])
            critic = updated(critic, gradients, k)
            (gradients,) = back(jax.grad(doubt, 1)([p for p, _ in critic], fake, -1))
            return updated(head, gradients, k) + critic, None

        slots = {"sgd": int(edit in ("one_cycle", "Averaged")), "rmsprop": 1}.get(optimizer, 2)
        start = [(p, (jnp.zeros_like(p),) * slots) for p in parameters]
        end, _ = jax.lax.scan(adversarial_step if edit == "Adversarial" else step, start, jnp.arange(steps))
        return [p for p, _ in end] + [s[0] for _, s in end if edit == "Averaged"]

    return jax.jit(jax.vmap(train, in_axes=(layout, 0, None, None), out_axes=layout, axis_name="networks"))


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
