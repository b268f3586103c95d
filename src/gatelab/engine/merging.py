"""Decides whether repeated samples may become weighted rows, by trying both forms on the module."""

import torch
from lightning.pytorch.utilities.seed import isolate_rng
from torch import Tensor

from gatelab.engine import guards
from gatelab.engine.harness import Harness
from gatelab.engine.muting import loss_of, mute
from gatelab.population import weights_of
from gatelab.recipe import Recipe


def merging_is_exact(recipe: Recipe, harness: Harness) -> bool:
    """False for batch statistics, dropout, a loss that ignores w, or hooks that might look at the batch."""
    if not recipe.build_data().has_repeats_to_merge:
        return False
    try:
        guards.check_harness(harness)
        with isolate_rng(include_cuda=False):
            torch.manual_seed(0)
            plain, merged = _outcome(recipe, merge=False), _outcome(recipe, merge=True)
        torch.testing.assert_close(merged, plain, rtol=1e-6, atol=1e-8)
    except Exception:  # whatever is wrong with the module, training will report it better
        return False
    return True


def _outcome(recipe: Recipe, merge: bool) -> dict[str, Tensor | None]:
    module, data = recipe.build_module({"seed": 0}).double(), recipe.build_data()
    guards.check_hooks(module, data)
    data.merge_repeats, data.dtype = merge, torch.float64
    generator = torch.Generator().manual_seed(0)
    for parameter in module.parameters():  # a special start, such as all zeros, could hide a difference
        parameter.detach().normal_(std=0.5, generator=generator)
    logged = mute(module)
    (batch,) = data.train_dataloader()  # the real loader, which a user may have made cut the rows up
    loss = loss_of(module, batch)
    loss.backward()
    gradients = {f"{name}.grad": parameter.grad for name, parameter in module.named_parameters()}
    return {"loss": loss, **gradients, **weights_of(module), **logged}
