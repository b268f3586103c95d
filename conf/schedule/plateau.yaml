# Each network's rate falls when its own val/loss does not. +module.monitor names another score.
_target_: torch.optim.lr_scheduler.ReduceLROnPlateau
_partial_: true
factor: 0.5
patience: 5 # validations
threshold: 0.0001
