"""The one file that uses private names of PyTorch, Lightning, torchmetrics, Hydra and OmegaConf.

They are why pyproject.toml caps the versions of those. To raise a cap, check these and run the tests.
"""

from functools import lru_cache
from typing import Any

import omegaconf.base
import torch
from hydra._internal.callbacks import Callbacks
from hydra._internal.config_loader_impl import get_overrides_dirname
from lightning import LightningModule, Trainer
from lightning.pytorch.core.optimizer import _configure_optimizers, _configure_schedulers_automatic_opt
from lightning.pytorch.loggers import MLFlowLogger
from lightning.pytorch.utilities.types import LRSchedulerConfig
from torch import Tensor
from torch._decomp import decomposition_table
from torch._ops import OpOverload, OpOverloadPacket
from torch.utils._python_dispatch import TorchDispatchMode
from torch.utils._python_dispatch import _disable_current_modes as outside_dispatch_modes
from torch.utils._pytree import tree_flatten_with_path, tree_leaves, tree_map, tree_map_only
from torchmetrics import Metric, MetricCollection
from torchmetrics.utilities.data import dim_zero_mean

__all__ = [
    "Callbacks",
    "OpOverload",
    "OpOverloadPacket",
    "TorchDispatchMode",
    "decomposition_table",
    "get_overrides_dirname",
    "outside_dispatch_modes",
    "tree_flatten_with_path",
    "tree_leaves",
    "tree_map",
    "tree_map_only",
]


def prefix_of(logger: MLFlowLogger) -> str:
    return logger._prefix


def silence_vmap_fallbacks() -> None:
    """An op that vmap loops over is still right. Its warning comes from C++, past Python's filters."""
    torch._C._functorch._set_vmap_fallback_warning_enabled(False)  # type: ignore[attr-defined]


def schema_of(op: OpOverload) -> Any:
    return op._schema


def is_composite(op: OpOverload) -> bool:
    """Whether PyTorch itself has it only as a composition of other ops."""
    return op._can_decompose() and not op.has_kernel_for_dispatch_key(torch.DispatchKey.CPU)


def is_view(tensor: Tensor) -> bool:
    return tensor._is_view()


def is_inside_vmap(tensor: Tensor) -> bool:
    return torch._C._functorch.is_functorch_wrapped_tensor(tensor)


def memory_of(values: Tensor | torch.UntypedStorage) -> int:
    return (values.untyped_storage() if isinstance(values, Tensor) else values)._cdata


def seek(trainer: Trainer, updates: int, batches: int, epoch: int) -> None:
    """Make `global_step`, `current_epoch` and the logging and validation cadence those of a longer fit."""
    loop = trainer.fit_loop.epoch_loop
    loop.automatic_optimization.optim_progress.optimizer.step.total.completed = updates
    loop.manual_optimization.optim_step_progress.total.completed = updates
    loop._batches_that_stepped = updates
    loop.batch_progress.total.ready = batches
    epochs: Any = trainer.fit_loop.epoch_progress.current
    epochs.processed = epochs.completed = epoch


def start_epoch_at(trainer: Trainer, batch: int) -> None:
    trainer.fit_loop.epoch_loop.batch_progress.current.ready = batch


def configured(module: LightningModule) -> tuple[list[Any], list[LRSchedulerConfig]]:
    """Lightning's own reading of the many forms that `configure_optimizers` may give."""
    optimizers, schedulers, monitor = _configure_optimizers(module.configure_optimizers())  # type: ignore[arg-type]
    return optimizers, _configure_schedulers_automatic_opt(schedulers, monitor)


def mark_as_stepped(optimizer: Any) -> None:
    """So that a scheduler does not warn of stepping first."""
    optimizer._opt_called = True


def saves_at_each_validation(saving: Any) -> bool:
    is_by_clock = (
        saving._every_n_train_steps or saving._train_time_interval or saving._save_on_train_epoch_end
    )
    return saving.every_n_epochs == 1 and not is_by_clock


def checks_at_epoch_end(stopping: Any) -> bool | None:
    return stopping._check_on_train_epoch_end


def mark_as_updated(metric: Metric) -> None:
    """After its state was set from outside, so that `compute` neither warns nor answers from its cache."""
    metric._update_count, metric._computed = max(1, metric.update_count), None


def batch_value_of(metric: Metric) -> Any:
    """What its last call gave, which is what Lightning logs for a step."""
    return metric._forward_cache


def counts_its_updates(metric: Metric) -> bool:
    return dim_zero_mean in metric._reductions.values()


def keep_apart(collection: MetricCollection) -> None:
    """A collection would otherwise compare its metrics' states in Python, to let equal ones share."""
    collection._enable_compute_groups = collection._groups_checked = False


def set_nan_handling(metric: Metric, handle: Any) -> None:
    metric._cast_and_nan_check_input = handle


def full_key_of(node: Any) -> str:
    """Where an OmegaConf node stands in its config."""
    return node._get_full_key(None)


def replay_views(is_enabled: bool) -> bool:
    """Whether autograd finds a view again by the ops that made it. Gives the earlier setting."""
    before = torch._C._is_view_replay_enabled()
    torch._C._set_view_replay_enabled(is_enabled)
    return before


# What `nn.TransformerEncoder` asks about its masks before it takes a short cut.
is_padded_at_the_end = torch._nested_tensor_from_mask_left_aligned
detect_causal_mask = torch.nn.modules.transformer._detect_is_causal_mask


def remember_parsed_interpolations() -> None:
    """OmegaConf parses one each time that it is read, which takes a millisecond."""
    omegaconf.base.parse = lru_cache(1024)(omegaconf.grammar_parser.parse)
