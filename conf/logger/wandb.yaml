# Needs pip install ".[wandb]".
_target_: lightning.pytorch.loggers.WandbLogger
project: gatelab
offline: true # nothing is uploaded until you run wandb sync, or set this to false
name: null # null is the run's folder, or a sweep's setting
