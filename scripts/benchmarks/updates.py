"""Nanoseconds for one update of one network, in the steady state, from the same weights on the same rows."""

import math
import sys
import time
from collections.abc import Callable

import jax
import numpy as np
import pandas as pd
import torch
from benchmarks import jax_peer
from torch.func import functional_call

from gatelab.api.running import compose
from population_trainer.capture.recorder import record
from population_trainer.capture.sharing import CPU, wait_for
from population_trainer.core.population import Population
from population_trainer.engines.fast.selection import backend_for
from population_trainer.experiment.runs.job import Setup
from population_trainer.experiment.runs.run import dry_run

SECONDS = 0.3  # for each timing; the best of three counts
CHECKED_STEPS = 3
NEVER = 2**60
DEFAULTS = "replicas=1024", "data.samples=null", "optimizer.lr=0.01", "objective=bce"
EDITED = "benchmarks.edited_modules"
# (overrides, the target ratio to the faster peer). Unless they say otherwise: 1,024 networks, four rows, SGD.
CASES = [
    ("model=deep", 35),
    *(
        (f"model={name}", 10)
        for name in ("perceptron", "narrow", "mlp", "wide", "deeper", "quadratic", "cubic")
    ),
    *((f"model=deep model.activation={name}", 10) for name in jax_peer.ACTIVATIONS if name != "sigmoid"),
    *((f"model=deep objective={name}", 10) for name in jax_peer.LOSSES if name != "bce"),
    *((f"model=deep optimizer={name}", 10) for name in ("adam", "adamw", "rmsprop")),
    ("model=deep model.dropout=0.1", 20),
    (f"model=deep schedule=one_cycle trainer.max_steps={jax_peer.LONG_RUN}", 20),
    *((f"model=deep module._target_={EDITED}.{name}", 20) for name in ("Penalised", "NoisyGradients")),
    (f"model=deep module._target_={EDITED}.SharpnessAware", 15),
    (f"model=deep module._target_={EDITED}.Averaged trainer.max_steps={jax_peer.LONG_RUN}", 15),
    (f"model=deep module._target_={EDITED}.Adversarial optimizer=adam", 15),
    (f"model=deep module._target_={EDITED}.Adversarial optimizer=adam data.samples=32", None),
    ("model=perceptron optimizer=adam", 10),
    ("model=quadratic optimizer=adam objective=cross_entropy", 10),
    ("model.depth=8 model.width=5", 10),
    ("model.width=70", 10),
    ("model.width=[32,32] data=parity data.bits=6 optimizer=adam replicas=256", 3),
    *((f"model=deep replicas={count}", 2) for count in (1, 16, 100_000)),
    ("model=deep data=parity data.bits=7 data.batch_size=16", 2),
    ("model=deep data=parity data.bits=12 replicas=16", 2),
    ("model=deep data=parity data.bits=12 data.batch_size=32", 2),
    ("model.width=1000", 2),
    *((f"model.width=[64,64] data=parity data.bits=8 replicas={count}", 2) for count in (1, 16)),
    *(
        (f"model.width=1000 data=parity data.bits=12 data.batch_size=32 replicas={count}", None)
        for count in (1, 16)
    ),
    *((f"model.width=[1000,1000] data=parity data.bits=6 replicas={count}", None) for count in (1, 16)),
]


def seconds_per_step(prepare: Callable[[int], Callable[[], object]]) -> float:
    """`prepare(steps)` gives a function that makes so many updates. Its first call is not timed."""

    def timed(steps: int, repeats: int) -> float:
        run, times = prepare(steps), []
        for _ in range(repeats + 1):
            start = time.perf_counter()
            run()
            times.append(time.perf_counter() - start)
        return min(times[1:]) / steps

    steps = 2
    while (pace := timed(steps, 1)) * steps < SECONDS / 30:
        steps *= 30
    return timed(max(2, int(SECONDS / pace)), 3)


def time_gatelab(
    setup: Setup, population: Population, device: torch.device
) -> tuple[dict[str, object], float, torch.Tensor]:
    start = time.perf_counter()
    trace = record(population, setup.fit)
    backend, _ = backend_for(trace, setup.job.config["engine"], [device])
    done = 0
    if "start" in trace.recorded:
        backend.run("start", 0)

    def train(steps: int) -> None:
        """A scheduler's time in Python counts."""
        nonlocal done
        stop, window = done + steps, min(trace.windows, default=NEVER)
        while done < stop:
            backend.write(trace.tables_at(done))
            start, done = done, min(stop, (done // window + 1) * window)
            backend.train(start, done, trace.variants(start, done))

    train(CHECKED_STEPS)
    row: dict[str, object] = {"engine": backend.name, "first call, s": f"{time.perf_counter() - start:.2f}"}
    weights = next(iter(backend.read(("weights/",)).values())).cpu()
    times = []
    for backend.interval in (NEVER, trace.interval):
        times.append(seconds_per_step(lambda steps: lambda: train(steps)))
    return row | {"judged": times[1]}, times[0], weights


def batches_of(population: Population) -> list[torch.Tensor]:
    """The peers take minibatches in a fixed order, which spares them the shuffling that gatelab does."""
    data = population.data()
    return [part.unflatten(0, (data.sampler.batches_per_epoch, -1)) for part in data.rows.parts["train"]]


def time_jax(setup: Setup, population: Population, expected: torch.Tensor, device: torch.device) -> float:
    weights, (x, y, _) = population.weights.values(), batches_of(population)
    rates = np.full(len(expected), setup.job.config["optimizer"]["lr"], np.float32)
    kind = (
        setup.job.config["model"].get("activation"),
        setup.job.choices["objective"],
        setup.job.choices["optimizer"],
    )
    edit = next((word for word in jax_peer.EDITS if word in " ".join(setup.job.overrides)), "")
    times = []
    for layout in jax_peer.LAYOUTS:
        if layout and expected.numel() * x.shape[1] * max(w.shape[1] for w in weights) > (
            1e9 if device == CPU else 5e9
        ):
            continue  # the broadcast products would not fit in memory
        inputs = jax.device_put(
            ([np.moveaxis(w.numpy(), 0, layout) for w in weights], rates, x.numpy(), y.numpy()),
            jax.devices(device.type)[0],
        )

        def prepare(steps: int, layout: int = layout, inputs: tuple = inputs) -> Callable[[], list]:
            train = jax_peer.trainer(*kind, layout, steps, edit)
            return lambda: jax.block_until_ready(train(*inputs))

        if len(x) == 1 and edit not in ("dropout", "NoisyGradients", "Adversarial"):  # whose draws differ
            errors = np.abs(np.moveaxis(prepare(CHECKED_STEPS)()[0], layout, 0) - expected.numpy())
            assert np.median(errors) < 1e-4, "JAX and gatelab are not doing the same work"
        times.append(seconds_per_step(prepare))
    return min(times)


def time_torch_func(population: Population, device: torch.device) -> float:
    x, y, w = (part.to(device) for part in batches_of(population))
    module = population.module()
    weights = {
        name.removeprefix("head."): values.to(device, copy=True)
        for name, values in population.weights.items()
    }
    optimizer = module.optimizer(weights.values())
    gradients = torch.vmap(
        torch.func.grad(
            lambda p, k: module.objective.loss(functional_call(module.head, p, x[k]), y[k], w[k])
        ),
        (0, None),
    )

    def train(steps: int) -> None:
        for step in range(steps):
            for name, gradient in gradients(weights, step % len(x)).items():
                weights[name].grad = gradient
            optimizer.step()
        wait_for(device)

    return seconds_per_step(lambda steps: lambda: train(steps))


def measure(only: str, cases: list = CASES, device: torch.device = CPU) -> pd.DataFrame:
    rows = []
    for overrides, target in (case for case in cases if only in case[0]):
        setup = dry_run(compose(*DEFAULTS, *overrides.split()))
        population = setup.untrained()
        row, ours, weights = time_gatelab(setup, population, device)
        times = {
            "gatelab": ours,
            "judged": row.pop("judged"),
            "JAX": time_jax(setup, population, weights, device),
        }
        if population.module().automatic_optimization:  # or it would do much less
            times["torch.func"] = time_torch_func(population, device)
        shown = {
            name: f"{1e9 * value / len(weights):,.{1 if device == CPU else 3}f}"
            for name, value in times.items()
        }
        ratio = min(times["JAX"], times.get("torch.func", math.inf)) / ours
        rows.append(
            {"work": f"`{overrides}`", **row, **shown, "ratio": f"{ratio:.2f}", "target": target or ""}
        )
        print(*rows[-1].values(), file=sys.stderr, flush=True)
    return pd.DataFrame(rows).fillna("")
