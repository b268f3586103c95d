# Any torch.optim.lr_scheduler works like this. It steps with each update, unless +module.interval=epoch.
_target_: torch.optim.lr_scheduler.OneCycleLR
_partial_: true
max_lr: ${optimizer.lr}
total_steps: ${trainer.max_steps}
cycle_momentum: true # between 0.95 and 0.85, in place of the optimiser's own
