"""Do the two units that matter most after training solve XOR alone, from their initial weights?"""

from functools import partial

import torch

import gatelab
from gatelab.heads import MLP

HIDDEN, BIAS, OUTPUT = "head.layers.0.weight", "head.layers.0.bias", "head.layers.1.weight"


def network(width: int) -> gatelab.GateModule:
    head = MLP(2, 1, hidden=[width], activation="relu", init="default")
    return gatelab.GateModule(head, optimizer=partial(torch.optim.SGD, lr=0.5))


def train(name: str, width: int, weights: dict | None = None) -> gatelab.Population:
    trainer = gatelab.PopulationTrainer(replicas=6000, max_steps=2000, enable_progress_bar=False)
    population = trainer.fit(partial(network, width), gatelab.GateDataModule(samples=None), weights=weights)
    print(f"{name}: {population.scores['solved'].float().mean():.1%} solved")
    return population


def rewound(population: gatelab.Population, units: torch.Tensor) -> dict:
    """The initial weights of some units of each network. `units` is [networks, 2]."""
    start, networks = population.initial_weights, torch.arange(len(units))[:, None]
    kept = {name: start[name][networks, units] for name in (HIDDEN, BIAS)}
    return start | kept | {OUTPUT: start[OUTPUT].gather(2, units[:, None])}


wide = train("Ten units", width=10)
importance = wide.weights[HIDDEN].norm(dim=2) * wide.weights[OUTPUT][:, 0].abs()  # [networks, units]
tickets = train("The two most important", 2, rewound(wide, importance.topk(2).indices))
first_two = train("The first two", 2, rewound(wide, torch.tensor([[0, 1]]).expand(len(wide), 2)))
print(gatelab.compare(tickets, first_two))
