"""Measures the printed advice on random set-ups that each have a single fault.

    python scripts/measure_advice.py SEED COUNT

A set-up is a sound command plus one fault. The advice is read from a run of 1, 16 or 64 networks, and judged
on further seeds, which neither that run nor the advice's own trials have seen.
"""

import random
import shlex
import sys
from collections.abc import Iterator
from typing import NamedTuple

import torch

import gatelab
from gatelab.analysis.remarks import remarks_on
from gatelab.api.running import Trained

SHOWN, JUDGED = 64, 128  # seeds
SOUND = 0.125  # at most this share of the seeds fail without the fault
FAULTY = 0.25  # and at least this share with it

TASKS = [
    *(f"data={gate}{samples}" for gate in ("xor", "xnor") for samples in ("", " data.samples=null")),
    "data=nand",
    "data=parity data.bits=3 model.width=8",
    "data=parity data.bits=4 model.width=16",
    "data=majority data.bits=5",
    "data=multiplexer data.address_bits=1",
    "data=multiplexer data.address_bits=2 model.width=12",
    "data=adder data.bits=1 model.width=6",
    "data=adder data.bits=2 model.width=16",
    "data=function data.number=110 model.width=6",
    "data=sparse_parity data.bits=5 data.k=2 model.width=8",
    "data=count_ones objective=cross_entropy model.width=8",
    "data=curve data.curve=bump data.points=32 objective=regression model.width=12",
]
MODELS = [
    "",
    "",
    "model.activation=tanh",
    "model.activation=relu model.width=16",
    "model.depth=2 model.width=8",
]
OBJECTIVES = ["bce", "bce", "bce", "cross_entropy", "sigmoid_mse", "hinge"]
OPTIMIZERS = {"sgd": 0.5, "sgd optimizer.momentum=0.9": 0.1, "adam": 0.03, "adamw": 0.03, "rmsprop": 0.01}


class Outcome(NamedTuple):
    setup: str
    advice: list[str]
    before: int  # failures
    after: int


def faults(chance: random.Random, rate: float) -> list[str]:
    def between(low: float, high: float) -> str:
        return f"{low * (high / low) ** chance.random():.2g}"

    return [
        f"optimizer.lr={between(rate / 3000, rate / 30)}",
        f"optimizer.lr={between(rate * 20, rate * 1000)}",
        f"optimizer.weight_decay={between(0.03, 3)}",
        f"model.init_scale={between(0.0001, 0.01)}",
        f"model.init_scale={between(10, 100)}",
        f"model.init={chance.choice(['zeros', 'constant'])}",
        f"model.width={chance.choice([1, 2])}",
        f"model.depth={chance.choice([0, 6])}",
        "model.activation=identity",
        "model.bias=false",
        f"model.dropout={chance.choice([0.7, 0.9])}",
        f"trainer.max_steps={chance.choice([5, 30, 100])}",
        f"+trainer.max_epochs={chance.choice([10, 50])}",
        f"trainer.gradient_clip_val={between(0.0001, 0.001)}",
        f"schedule=exponential schedule.gamma={chance.choice([0.8, 0.95])}",
        f"data.samples={chance.choice([3, 6])}",
        f"data.noise={between(0.8, 3)}",
        f"stop.loss={chance.choice([0.6, 0.7])}",
        "objective=perceptron_rule",
    ]


def candidates(chance: random.Random) -> Iterator[tuple[list[str], list[str]]]:
    while True:
        task, optimizer = chance.choice(TASKS), chance.choice(list(OPTIMIZERS))
        objective = "" if "objective" in task else f"objective={chance.choice(OBJECTIVES)}"
        sound = f"{chance.choice(MODELS)} {task} {objective} optimizer={optimizer}"
        sound += f" optimizer.lr={OPTIMIZERS[optimizer]} seed={chance.randrange(10**6)}"
        fault = chance.choice(faults(chance, OPTIMIZERS[optimizer]))
        if fault == "model.depth=0":  # which refuses the keys of a hidden layer
            sound = " ".join(
                w for w in sound.split() if not w.startswith(("model.width", "model.activation"))
            )
        if not (fault.startswith("objective") and "objective" in task):
            yield sound.split(), fault.split()


def failures(*overrides: str) -> tuple[Trained, int]:
    trained = gatelab.train(*overrides, f"replicas={SHOWN + JUDGED}")
    return trained, int((trained.results["status"][SHOWN:] != "solved").sum())


def outcomes(seed: int) -> Iterator[Outcome]:
    chance = random.Random(seed)
    for sound, fault in candidates(chance):
        size = chance.choice([1, 16, SHOWN])
        (population, results), before = failures(*sound, *fault)
        if before < FAULTY * JUDGED or (results["status"][:size] == "solved").all():
            continue
        if failures(*sound)[1] > SOUND * JUDGED:
            continue
        advice = remarks_on(population.part(torch.arange(size)), results[:size]).advice
        added = [word for line in advice for word in shlex.split(line.partition("Try adding: ")[2])]
        after = failures(*sound, *fault, *added)[1] if added else before
        yield Outcome(" ".join([*sound, f"replicas={size}", *fault]), advice, before, after)


def main(seed: int, count: int) -> None:
    halved = 0
    for _, (setup, advice, before, after) in zip(range(count), outcomes(seed), strict=False):
        halved += 2 * after <= before
        print(f"{before} -> {after} failures of {JUDGED}: {setup}", *advice, sep="\n    ", flush=True)
    print(f"The advice at least halved the failures in {halved} of {count} set-ups.")


if __name__ == "__main__":
    main(*map(int, sys.argv[1:]))
