_target_: lightning.pytorch.loggers.TensorBoardLogger
name: "" # events go straight into the run's folder
version: ""
default_hp_metric: false
