# @package _global_
# PyTorch's own initialisation, for 1,000 updates.
defaults:
  - classic
  - _self_

model: {init: default}
trainer: {max_steps: 1000}
