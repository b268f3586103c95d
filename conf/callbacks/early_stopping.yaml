defaults:
  - default
  - _self_

early_stopping: # for each network, on its own score
  _target_: lightning.pytorch.callbacks.EarlyStopping
  monitor: val/loss
  min_delta: 0.0001
  patience: 10 # validations
