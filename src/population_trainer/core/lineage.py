"""Lets a project check the rows that a fit's starting weights were trained on. It does not import torch.

Only the project can rebuild an earlier run's data. A bare `PopulationTrainer` is given no project, so the
project names its function here when it is imported.
"""

from pkgutil import resolve_name
from typing import Any

NOTE = "trained_on"  # the key in a population's notes, which carries the rows along a chain of runs
FOLLOWERS: list[str] = []  # as "module:function", since importing one would import torch


def follow(source: Any, factory: Any, settings: Any) -> list[dict[str, Any]]:
    """What `source` was trained on. A follower raises if these networks would hold out some of it."""
    return [record for name in FOLLOWERS for record in resolve_name(name)(source, factory, settings)]
