"""The networks. Each is a plain `nn.Module` built as `Head(inputs, outputs, ...)`."""

from gatelab.heads.mlp import MLP
from gatelab.heads.polynomial import Polynomial

__all__ = ["MLP", "Polynomial"]
