"""An op that stands in a program for one of PyTorch's checks of a tensor's values.

If it fails, for any network at any step, the run moves to eager, where PyTorch raises its own error. The
compiler reports it together with the indices that are out of range.
"""

from typing import Any

import torch
from torch import Tensor

from population_trainer.core.errors import Unsupported

FAILURE = "an index, a class label or an argument of a distribution is out of range"


def _check(is_valid: Tensor) -> None:
    if not is_valid.all():
        raise Unsupported(FAILURE)


_library = torch.library.Library("population_trainer", "DEF")
_library.define("check(Tensor is_valid) -> ()")
_library.impl("check", _check, "CompositeExplicitAutograd")
#: It gives nothing, so a graph must be told to keep it.
check: Any = torch.fx.node.has_side_effect(torch.ops.population_trainer.check.default)
torch.library.register_vmap(check, lambda _info, _axes, is_valid: (check(is_valid), None), lib=_library)

#: A decomposer for finding what a program's outputs alone depend on.
without_checks = {check: lambda _: None}.get
