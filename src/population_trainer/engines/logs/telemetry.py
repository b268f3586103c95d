"""MLflow and W&B have telemetry for their makers, which stays on when they log to local files."""

import os

from lightning.pytorch.loggers import MLFlowLogger, WandbLogger

#: The variable that turns it off, and its value.
OFF = {MLFlowLogger: ("MLFLOW_DISABLE_TELEMETRY", "true"), WandbLogger: ("WANDB_ERROR_REPORTING", "false")}


def turn_off(kind: type) -> None:
    """Call this before a logger of that class starts its run. A variable that the user has set stays."""
    for service, (variable, value) in OFF.items():
        if issubclass(kind, service):
            os.environ.setdefault(variable, value)
