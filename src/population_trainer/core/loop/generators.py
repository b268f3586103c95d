"""The states of the random generators that a fit can draw from."""

import random
from typing import Any

import numpy as np
import torch

from population_trainer.core.state.kinds import GENERATORS, contents_of, refill
from population_trainer.core.state.snapshot import Snapshot


class Generators:
    """The global random generators, and those that the data holds."""

    def __init__(self, data: Snapshot, device: torch.device) -> None:
        self.own = [place.value for place in data.places.values() if type(place.value) in GENERATORS]
        self.gpu = device if device.type == "cuda" else None
        self.remembered: dict[str, Any] = {}  # their states at named moments of this epoch

    def remember(self, moment: str) -> None:
        self.remembered[moment] = self.states()

    def states(self) -> dict[str, Any]:
        states = {"torch": torch.get_rng_state(), "numpy": np.random.get_state(), "python": random.getstate()}
        states["own"] = list(map(contents_of, self.own))
        return states | ({"gpu": torch.cuda.get_rng_state(self.gpu)} if self.gpu else {})

    def set(self, states: dict[str, Any]) -> None:
        torch.set_rng_state(states["torch"])
        np.random.set_state(states["numpy"])
        random.setstate(states["python"])
        for generator, state in zip(self.own, states["own"], strict=False):
            refill(generator, state)
        if self.gpu and "gpu" in states:
            torch.cuda.set_rng_state(states["gpu"], self.gpu)
