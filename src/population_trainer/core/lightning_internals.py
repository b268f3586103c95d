"""The one file that uses private names of Lightning and torchmetrics.

They are why pyproject.toml caps the versions. To raise a cap, check these and run the tests.
"""

from typing import Any

from lightning import LightningModule, Trainer
from lightning.pytorch.loggers import MLFlowLogger
from lightning.pytorch.loops.fetchers import _PrefetchDataFetcher
from lightning.pytorch.trainer.states import TrainerFn
from lightning.pytorch.utilities import CombinedLoader
from torch import Tensor
from torchmetrics import Metric, MetricCollection
from torchmetrics.utilities.data import dim_zero_mean


def prefix_of(logger: MLFlowLogger) -> str:
    return logger._prefix


def attach(trainer: Trainer, module: LightningModule, data: dict[str, Any]) -> None:
    """What `fit` does before it calls `setup`. `data` has its arguments."""
    trainer._data_connector.attach_data(module, **data)
    trainer.strategy.connect(module)


def leave_signals_alone(trainer: Trainer) -> None:
    """Lightning's own handler would exit with status 0, and save nothing."""
    vars(trainer._signal_connector).update(register_signal_handlers=lambda: None)


def dumped_checkpoint(trainer: Trainer) -> dict[str, Any]:
    return trainer._checkpoint_connector.dump_checkpoint(weights_only=False)


def restore_checkpoint(trainer: Trainer, checkpoint: dict[str, Any]) -> None:
    """Into the module, the data module, the callbacks, the optimisers and the schedulers."""
    connector = trainer._checkpoint_connector
    connector._loaded_checkpoint = checkpoint
    connector.restore_model()
    connector.restore_datamodule()
    connector.restore_callbacks()
    connector.restore_training_state()
    connector._loaded_checkpoint = {}


def monitored(trainer: Trainer) -> dict[str, Tensor]:
    """The dictionary behind `callback_metrics`, which would compute what is not due yet."""
    return trainer._logger_connector._callback_metrics


def logged_values(trainer: Trainer, is_validation: bool, on_step: bool) -> dict[str, Tensor]:
    """The latest of what `self.log` was given in training or in validation, for a step or for an epoch."""
    loop = trainer.fit_loop.epoch_loop
    results, latest = (loop.val_loop if is_validation else loop)._results, monitored(trainer)
    names = (
        results._forked_name(result, on_step)[1]
        for result in results.values()
        if (result.meta.on_step if on_step else result.meta.on_epoch)
    )
    return {name: latest[name] for name in names if name in latest and name != "step"}


def validated(trainer: Trainer, loaders: Any) -> dict[str, Tensor]:
    """`Trainer.validate` on an attached module that is set up already, so without the hooks that do that."""
    if loaders is not None:
        trainer.validate_loop._data_source.instance = loaders
    trainer.state.fn, trainer.validating = TrainerFn.VALIDATING, True
    trainer.validate_loop.verbose = False
    trainer._callback_connector._attach_model_logging_functions()
    trainer._logger_connector.reset_results()
    trainer._logger_connector.reset_metrics()
    trainer.strategy.setup(trainer)
    trainer.validate_loop.run()
    return dict(trainer.callback_metrics)


def is_accumulating(trainer: Trainer) -> bool:
    return trainer.fit_loop.epoch_loop._should_accumulate()


def has_had_last_batch(trainer: Trainer) -> bool:
    """Of the epoch."""
    return trainer.fit_loop.epoch_loop._num_ready_batches_reached()


def train_fetcher(trainer: Trainer) -> Any:
    """The iterator that Lightning takes its training batches from."""
    return trainer.fit_loop._data_fetcher


def load_loader_states(trainer: Trainer, states: list[Any]) -> None:
    if states:
        train_fetcher(trainer).combined_loader._load_state_dicts(states)


def place_in_loop(trainer: Trainer) -> dict[str, Any]:
    epochs: Any = trainer.fit_loop.epoch_progress.current
    batches = trainer.fit_loop.epoch_loop.batch_progress
    return {
        "step": trainer.global_step,
        "batches": batches.total.ready,
        "epoch": epochs.processed,
        "batches_in_epoch": batches.current.ready if epochs.started > epochs.processed else None,
    }


def seek(trainer: Trainer, updates: int, batches: int, epoch: int) -> None:
    """Make `global_step`, `current_epoch` and the logging and validation cadence those of a longer fit."""
    loop = trainer.fit_loop.epoch_loop
    loop.automatic_optimization.optim_progress.optimizer.step.total.completed = updates
    loop.manual_optimization.optim_step_progress.total.completed = updates
    loop._batches_that_stepped = updates
    loop.batch_progress.total.ready = batches
    epochs: Any = trainer.fit_loop.epoch_progress.current
    epochs.ready = epochs.started = epochs.processed = epochs.completed = epoch


def start_epoch_at(trainer: Trainer, batch: int) -> None:
    trainer.fit_loop.epoch_loop.batch_progress.current.ready = batch


def mark_as_stepped(optimizer: Any) -> None:
    """So that a scheduler does not warn of stepping first."""
    optimizer._opt_called = True


def saves_at_each_validation(saving: Any) -> bool:
    is_by_clock = (
        saving._every_n_train_steps or saving._train_time_interval or saving._save_on_train_epoch_end
    )
    return saving.every_n_epochs == 1 and not is_by_clock


def asks_for_epoch_end(watcher: Any) -> bool | None:
    """What EarlyStopping or ModelCheckpoint was told about acting there. None leaves it to Lightning."""
    return vars(watcher).get("_check_on_train_epoch_end", vars(watcher).get("_save_on_train_epoch_end"))


def mark_as_updated(metric: Metric) -> None:
    """After its state was set from outside, so that `compute` neither warns nor answers from its cache."""
    metric._update_count, metric._computed = max(1, metric.update_count), None


def batch_value_of(metric: Metric) -> Any:
    """What its last call gave, which is what Lightning logs for a step."""
    return metric._forward_cache


def forget_batch_value(metric: Metric) -> None:
    metric._forward_cache = None


def counts_its_updates(metric: Metric) -> bool:
    return dim_zero_mean in metric._reductions.values()


def keep_apart(collection: MetricCollection) -> None:
    """A collection would otherwise compare its metrics' states in Python, to let equal ones share."""
    collection._enable_compute_groups = collection._groups_checked = False


def set_nan_handling(metric: Metric, handle: Any) -> None:
    metric._cast_and_nan_check_input = handle


def combined_anew(loaders: Any) -> CombinedLoader:
    """As Lightning combines training loaders."""
    if isinstance(loaders, CombinedLoader):
        return CombinedLoader(loaders.iterables, loaders._mode)
    return CombinedLoader(loaders, "max_size_cycle")


def fetcher_of(loaders: CombinedLoader) -> Any:
    """The iterator that Lightning would train from. It reads ahead where they have no length."""
    fetcher = _PrefetchDataFetcher()
    fetcher.setup(loaders)
    return fetcher
