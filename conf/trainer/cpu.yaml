# Arguments of lightning.Trainer. Add any other with a plus: +trainer.max_time=00:00:05:00
accelerator: cpu
devices: 1
precision: 32-true
max_steps: 5000 # optimiser updates; -1 is no limit, and +trainer.max_epochs=N replaces this default
log_every_n_steps: null # null is 100 points in a run
val_check_interval: null # in batches; null follows the logging
check_val_every_n_epoch: null # so batches are counted across epochs
gradient_clip_val: null
gradient_clip_algorithm: norm
enable_checkpointing: true
enable_progress_bar: true
