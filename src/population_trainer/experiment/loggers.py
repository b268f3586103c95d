"""Makes the config's logger one named run, for a single run or a setting, that a later attempt continues."""

import itertools
import warnings
from importlib.util import find_spec
from pathlib import Path
from typing import Any

from lightning.pytorch.loggers import CSVLogger, Logger, MLFlowLogger, TensorBoardLogger, WandbLogger

from population_trainer.core.errors import refuse
from population_trainer.engines.logs import telemetry
from population_trainer.engines.logs.board import Board
from population_trainer.engines.logs.bookmark import Bookmark
from population_trainer.experiment.configs import targets

#: The arguments that take a run's name and its id, and the extra that installs the library.
SERVICES: dict[type, tuple[str, str, str]] = {
    MLFlowLogger: ("run_name", "run_id", "mlflow"),
    WandbLogger: ("name", "id", "wandb"),
}


def is_for_tensorboard(spec: dict[str, Any] | None) -> bool:
    return bool(spec) and targets.builds(spec, TensorBoardLogger, "logger")


def check(spec: dict[str, Any]) -> None:
    targets.build("logger", spec, _partial_=True)
    for kind, (*_, library) in SERVICES.items():
        if targets.builds(spec, kind, "logger") and find_spec(library) is None:
            raise refuse("logger", library, f'its library is missing; run pip install ".[{library}]".')


def placed(spec: dict[str, Any], folder: Path, name: str, is_one_of_many: bool = False) -> dict[str, Any]:
    """The logger's config, with the folder, the name and the id that it does not give itself."""
    spec = {key: value for key, value in spec.items() if value is not None or key not in ("save_dir", "name")}
    if targets.target_of("logger", spec) is TensorBoardLogger:
        spec["_target_"] = f"{Board.__module__}.Board"
    if "save_dir" in targets.parameters_of("logger", spec):
        given = spec.get("save_dir")
        spec["save_dir"] = str(
            folder if given is None else Path(given, folder.name) if is_one_of_many else given
        )
    for kind, (name_key, id_key, _) in SERVICES.items():
        if targets.builds(spec, kind, "logger"):
            telemetry.turn_off(kind)
            given = spec.get(name_key)
            spec[name_key] = f"{given} {name}" if given and is_one_of_many else given or name
            spec[id_key] = spec.get(id_key) or Bookmark(folder).run_id_for(targets.target_of("logger", spec))
    if targets.builds(spec, WandbLogger, "logger") and is_one_of_many:
        spec.setdefault("reinit", "create_new")  # or they would all write to one run
    return spec


def begin(logger: Logger, config: dict[str, Any], step: int = 0) -> None:
    """`step` is the one that a resumed run starts from."""
    if isinstance(logger, Board):
        logger.has_many_networks = config["networks"] > 1
    if isinstance(logger, CSVLogger):
        _keep_earlier_metrics(logger)
    if isinstance(logger, WandbLogger):
        Path(logger.save_dir or ".").mkdir(parents=True, exist_ok=True)
    if isinstance(logger, MLFlowLogger):  # which lets no value change
        fixed = logger.experiment.get_run(logger.run_id).data.params
        config = {
            key if fixed.get(key, str(value)[:250]) == str(value)[:250] else f"{key} from step {step}": value
            for key, value in config.items()
        }
        config = {key: value for key, value in config.items() if key not in fixed}
    logger.log_hyperparams(config)


def _keep_earlier_metrics(logger: CSVLogger) -> None:
    """Lightning's CSVLogger deletes the metrics.csv that it finds."""
    if (metrics := Path(logger.log_dir, "metrics.csv")).exists():
        names = (metrics.with_stem(f"metrics_{number}") for number in itertools.count(1))
        metrics.rename(next(name for name in names if not name.exists()))
    with warnings.catch_warnings(action="ignore"):  # that it will delete files, of which none is left
        _ = logger.experiment


def end(logger: Logger, is_finished: bool) -> None:
    logger.finalize("success" if is_finished else "failed")
    if isinstance(logger, Board):
        logger.close()
    if isinstance(logger, WandbLogger):  # or the next run in this process would join it
        logger.experiment.finish(exit_code=int(not is_finished))
