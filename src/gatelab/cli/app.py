"""Starts a Hydra application with gatelab's configs, and turns bad input into a plain message."""

import gc
import os
import re
import secrets
import sys
from collections.abc import Callable, Iterable, Iterator
from contextlib import ExitStack, contextmanager
from datetime import datetime
from functools import update_wrapper
from pathlib import Path
from typing import Any

import hydra
from hydra.errors import HydraException
from hydra.experimental.callback import Callback
from omegaconf import DictConfig, OmegaConf
from omegaconf.errors import OmegaConfBaseException

from gatelab.cli.arguments import is_resuming, prepared
from gatelab.cli.streams import forgiving_streams
from gatelab.errors import InputError
from gatelab.ledger import Ledger

_PACKAGE = Path(__file__).parents[1]
#: A wheel carries conf/ inside the package; a checkout has it at the top.
CONF = _PACKAGE / "conf" if (_PACKAGE / "conf").is_dir() else _PACKAGE.parents[1] / "conf"
LONGEST_NAME = 60


def run_name(overrides: Iterable[str], kind: str = "") -> str:
    """The time, the overrides, and a random tail so that runs started together get different folders."""
    words = []
    for key, _, value in (line.partition("=") for line in overrides):
        is_swept = kind == "sweep" and re.search(r"^[^\[]*[,(]", value)
        word = "resumed" if key == "ckpt_path" else key.split(".")[-1] + ("" if is_swept else f"-{value}")
        words.append(re.sub(r"[^\w.]+", "-", word, flags=re.ASCII).strip("-"))
    label = "_".join(words)[:LONGEST_NAME].strip("-_")
    return "_".join(filter(None, [f"{datetime.now():%Y-%m-%d_%H-%M-%S}", kind, label, secrets.token_hex(3)]))


def _resolve_run_name(kind: str = "", *, _root_: DictConfig) -> str:
    overrides: Any = OmegaConf.to_container(_root_.hydra.overrides.task)  # as typed, so not resolved
    # Hydra copies this cache to the jobs of a sweep, which must all see one name.
    return OmegaConf.get_cache(_root_)["run_name"].setdefault(kind, run_name(overrides, kind))


def log_range(low: float, high: float, count: int) -> str:
    """Values to sweep over, evenly spaced on a logarithmic axis."""
    return ",".join(f"{low * (high / low) ** (k / (count - 1)):.4g}" for k in range(count))


OmegaConf.register_new_resolver("log_range", log_range, replace=True)
OmegaConf.register_new_resolver("run_name", _resolve_run_name, replace=True)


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
        gc.disable()
        import lightning  # noqa: F401

        gc.freeze()
        gc.enable()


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


def message_of(error: BaseException) -> str:
    if isinstance(error, OmegaConfBaseException):
        return f"{error.full_key}: {str(error).splitlines()[0]}"
    return (
        str(error) if isinstance(error, InputError | HydraException) else f"{type(error).__name__}: {error}"
    )


class KeepResults(Callback):
    """Claims the folder of a run or a sweep before Hydra writes into it."""

    def on_run_start(self, config: DictConfig, **_: Any) -> None:
        import_lightning()
        from gatelab.cli import claiming

        if claiming.is_first_process():
            with friendly_errors():
                _held.enter_context(claiming.run_folder(config))

    def on_multirun_start(self, config: DictConfig, **_: Any) -> None:
        if not config.hydra.sweeper._target_.endswith("FoldingSweeper"):  # which claims the folder itself
            import_lightning()
            from gatelab.cli import claiming

            with friendly_errors():
                _held.enter_context(claiming.sweep_folder(config))

    def on_job_start(self, config: DictConfig, **_: Any) -> None:
        import_lightning()
        from gatelab.cli import claiming

        ledger = Ledger(Path(config.hydra.runtime.output_dir))
        with friendly_errors():
            ledger.start()
            for path in claiming.hydra_files(ledger.folder, config.hydra):
                ledger.record(path)
