"""Trains a population. Nothing here changes what is computed, only how fast; see docs/architecture.md."""

from gatelab.engine.choice import ENGINES, train
from gatelab.engine.harness import Harness

__all__ = ["ENGINES", "Harness", "train"]
