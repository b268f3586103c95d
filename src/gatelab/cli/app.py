"""Starts a Hydra application with gatelab's configs, and turns bad input into a plain message."""

import atexit
import gc
import os
import sys
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager
from functools import update_wrapper
from pathlib import Path
from types import SimpleNamespace
from typing import Any

import hydra
from hydra.errors import HydraException
from hydra.experimental.callback import Callback
from omegaconf import DictConfig
from omegaconf.errors import OmegaConfBaseException

from gatelab.cli.streams import forgiving_streams
from gatelab.project import CONF
from gatelab.project.arguments import is_resuming, prepared
from population_trainer.core.errors import InputError, message_of
from population_trainer.core.system.ledger import Ledger

#: What a command holds until it ends. Hydra's own callback for the end is not called after an exit.
_held = ExitStack()


def run_app(task: Callable[[DictConfig], Any], config_name: str) -> None:
    typed = sys.argv[1:]

    def as_typed(cfg: DictConfig) -> Any:
        sys.argv[1:] = typed  # trainer=ddp starts its other processes with them
        return task(cfg)

    with forgiving_streams(), _held:
        with friendly_errors():
            arguments, own_configs = prepared(typed, CONF)
        # Hydra searches its primary folder first. So that users' files win over ours, theirs is the primary.
        sys.argv[1:] = [f"--config-dir={CONF}", *arguments] if own_configs else arguments
        # For Hydra's plugins and callbacks in files of the user's, but not from a run that someone sent.
        if not (is_resuming(typed) and _is_in_results()):
            sys.path.append(str(Path.cwd()))
        hydra.main(str(own_configs or CONF), config_name, version_base="1.3")(
            update_wrapper(as_typed, task)
        )()


def _is_in_results() -> bool:
    return any(any(Path().glob(name)) for name in ("run.json", "sweep.json", "*.ckpt", "checkpoints/*.ckpt"))


def import_lightning() -> None:
    """The import makes a million long-lived objects. Keeping the collector off them saves about a second."""
    if "lightning" not in sys.modules:
        atexit.register(hide_reports_of_leaks)
        gc.disable()
        with _without_scipy_signal():
            import lightning  # noqa: F401

        gc.freeze()
        gc.set_threshold(20_000)  # tracing and composing make many more, with little garbage
        gc.enable()


def hide_reports_of_leaks() -> None:
    """Frozen objects are never freed, and Triton, which PyTorch imports, would list its own as it unloads."""
    os.dup2(os.open(os.devnull, os.O_WRONLY), 2)


@contextmanager
def _without_scipy_signal() -> Iterator[None]:
    """torchmetrics imports it only to see that it has `hamming`, which is a quarter of the import."""
    stand_in: Any = SimpleNamespace(hamming=None, __spec__=None)
    sys.modules.setdefault("scipy.signal", stand_in)
    try:
        yield
    finally:
        if sys.modules["scipy.signal"] is stand_in:
            del sys.modules["scipy.signal"]


@contextmanager
def friendly_errors() -> Iterator[None]:
    try:
        yield
    except (InputError, OSError, OmegaConfBaseException, HydraException) as error:
        if os.environ.get("HYDRA_FULL_ERROR") == "1":
            raise
        sys.exit(f"Error: {message_of(error)}")
    except KeyboardInterrupt:
        sys.exit(130)


class KeepResults(Callback):
    """Claims the folder of a run or a sweep before Hydra writes into it."""

    def on_run_start(self, config: DictConfig, **_: Any) -> None:
        import_lightning()
        from population_trainer.experiment.runs import claiming

        if claiming.is_first_process():
            with friendly_errors():
                _held.enter_context(claiming.run_folder(config))

    def on_multirun_start(self, config: DictConfig, **_: Any) -> None:
        if not config.hydra.sweeper._target_.endswith("FoldingSweeper"):  # which claims the folder itself
            import_lightning()
            from population_trainer.experiment.runs import claiming

            with friendly_errors():
                _held.enter_context(claiming.sweep_folder(config))

    def on_job_start(self, config: DictConfig, **_: Any) -> None:
        import_lightning()
        from population_trainer.experiment.runs import claiming

        ledger = Ledger(Path(config.hydra.runtime.output_dir))
        with friendly_errors():
            ledger.start()
            for path in claiming.hydra_files(ledger.folder, config.hydra):
                ledger.record(path)
