"""Modules that keep state in Python, in the many places where it can be kept."""

import itertools
import queue
import random
import time
from collections import Counter, deque
from dataclasses import dataclass
from functools import partial
from types import SimpleNamespace

import numpy as np
import pandas as pd
import torch
from torch import nn
from torch.nn import functional

from gatelab import GateModule

CALLS = 0


class Slotted:
    __slots__ = ("count",)

    def __init__(self):
        self.count = 0

    def tick(self):
        self.count += 1
        return self.count


class Shared:
    count = 0

    def __call__(self):
        type(self).count += 1
        return self.count


class Late:
    """Its count is a class attribute until the first call."""

    count = 0

    def __call__(self):
        self.count += 1
        return self.count


def global_clock():
    global CALLS
    CALLS += 1
    return CALLS


def closure_clock():
    count = 0

    def tick():
        nonlocal count
        count += 1
        return count

    return tick


def grow(items):
    items.append(np.float32(len(items)))
    return len(items)


def add_one(cells, key):
    cells[key] += 1
    return int(cells[key])


def deep_down(nest):
    return deep_down(nest.inner) if isinstance(nest, SimpleNamespace) else nest()


def nested(clock, depth):
    return nested(SimpleNamespace(inner=clock), depth - 1) if depth else clock


#: Each makes a function whose answers change from call to call.
CLOCKS = {
    "count": lambda: partial(next, itertools.count(1)),
    "bound_slots": lambda: Slotted().tick,
    "partial_deque": lambda: partial(grow, items=deque()),
    "counter": lambda: partial(add_one, Counter(), "calls"),
    "array": lambda: partial(add_one, np.zeros(1), 0),
    "closure": closure_clock,
    "nested": lambda: partial(deep_down, nested(Late(), 12)),
    "random": lambda: partial(random.Random(1).randrange, 9),
    "numpy_random": lambda: partial(lambda generator: generator.integers(9), np.random.default_rng(1)),
    "class_attribute": Shared,
    "global": lambda: global_clock,
}
OPAQUE_CLOCKS = {
    "generator": lambda: (k for k in range(1, 99)).__next__,
    "cycle": lambda: partial(next, itertools.cycle(range(1, 8))),
    "time": lambda: lambda: 9 * (time.time() > 0),
}


class Clocked(GateModule):
    """Decays the weights whenever its clock says 5, which no early or logged update would show."""

    def __init__(self, *parts, clock):
        super().__init__(*parts)
        self.clock = (CLOCKS | OPAQUE_CLOCKS)[clock]()

    def training_step(self, batch, batch_idx):
        loss = super().training_step(batch, batch_idx)
        return loss + sum(p.square().sum() for p in self.parameters()) / 10 if self.clock() == 5 else loss


class RandomFeatures(nn.Module):
    def __init__(self, inputs, outputs):
        super().__init__()
        self.features = partial(functional.linear, weight=torch.randn(4, inputs))
        self.out = nn.Linear(4, outputs)

    def forward(self, x):
        return self.out(self.features(x).tanh())


class UnregisteredLayer(RandomFeatures):
    def __init__(self, inputs, outputs):
        super().__init__(inputs, outputs)
        self.__dict__["features"] = nn.Linear(inputs, 4).requires_grad_(False).forward


class RarelyFlipped(nn.Linear):
    def __init__(self, inputs, outputs):
        super().__init__(inputs, outputs)
        self.sign = -1 if random.random() < 0.02 else 1

    def forward(self, x):
        return self.sign * super().forward(x)


class Warming(nn.Module):
    """Its gain grows with every call, in training or not."""

    def __init__(self, inputs, outputs, counts_judging=False):
        super().__init__()
        self.first, self.last = nn.Linear(inputs, 4), nn.Linear(4, outputs)
        self.gain, self.counts_judging = 0.1, counts_judging

    def forward(self, x):
        if self.training or self.counts_judging:
            self.gain += 0.05
        return self.last((self.gain * self.first(x)).tanh())


class WarmingByEpoch(GateModule):
    def on_train_epoch_start(self):
        self.head.gain *= 1.1


class Switching(nn.Linear):
    activation = torch.tanh

    def forward(self, x):
        if self.training:
            self.activation = torch.sin
        return self.activation(super().forward(x))


class SetUpLate(GateModule):
    """No checkpoint can rebuild its clock."""

    def on_train_start(self):
        self.clock = Slotted()

    def on_train_batch_end(self, *_):
        self.clock.tick()


class Thawing(GateModule):
    """Holds things that belong to libraries, and trains its first layer only from the third update on."""

    def __init__(self, *parts):
        super().__init__(*parts)
        self.head.first.requires_grad_(False)
        self.queue, self.shape, self.empty = queue.Queue(), (0, [0]), torch.zeros(0)

    def on_train_start(self):
        self.watched = self.head.register_forward_hook(lambda *_: None)

    def on_train_batch_end(self, *_):
        self.queue.put(pd.DataFrame({"step": [self.global_step]}))
        self.shape = self.global_step, self.shape[1]
        if self.global_step == 2:
            self.head.first.requires_grad_(True)


@dataclass(frozen=True, slots=True)
class Options:
    slope: float = 0.2


SCALES = {"output": torch.tensor(2.0)}


class Ordinary(nn.Module):
    """Much Python state, none of which changes."""

    def __init__(self, inputs, outputs):
        super().__init__()
        self.first, self.last, self.options = nn.Linear(inputs, 4), nn.Linear(4, outputs), Options()
        self.steps = [self.first.forward, partial(functional.leaky_relu, negative_slope=0.1), self.finish]
        self.decayed, self.kinds = [self.first.weight], {"a", "b"}
        self.last.register_forward_hook(lambda _layer, _inputs, output: output + 0.1)

    @torch.enable_grad()
    def finish(self, h):
        return self.last(h) * SCALES["output"] * self.options.slope * np.sqrt(2)

    def forward(self, x):
        for step in self.steps:
            x = step(x)
        return x


class FrozenNorm(nn.Sequential):
    def __init__(self, inputs, outputs):
        super().__init__(nn.Linear(inputs, 4), nn.BatchNorm1d(4), nn.BatchNorm1d(4), nn.Linear(4, outputs))
        self[2].eval()


def kept_apart(a):
    b = a
    b += 1
    return b - a


#: Python's arithmetic on what item() gives, where a tensor's would differ.
NUMBERS = {
    "booleans": lambda n: (n > 3).item() + (n > 4).item(),
    "comparisons": lambda n: (n.item() > 3) + (n.item() > 4) - (n.item() > 5),
    "inverted": lambda n: 1 + (n > 3).item() * (-(n > 4).item() + 2) / 2,
    "division": lambda n: (n.long().item() / 3 - n.long().item() // 3) * 1e7 % 1,
    "bytes": lambda n: (n.to(torch.uint8).item() * 60) / 300,
    "in_place": lambda n: kept_apart((n > 3).sum().item()) * kept_apart(n.item()),
    "huge": lambda n: (n.long().item() + 10) ** 20 % 3,
    "as_tensors": lambda n: torch.as_tensor((n > 3).item()) + torch.as_tensor((n > 4).item()),
}


class Numbered(GateModule):
    def __init__(self, *parts, number):
        super().__init__(*parts)
        self.number = number
        self.register_buffer("updates", torch.zeros(()))

    def training_step(self, batch, batch_idx):
        self.updates += 1
        return super().training_step(batch, batch_idx) * NUMBERS[self.number](self.updates)
