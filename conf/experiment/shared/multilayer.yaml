# @package _global_
# Weights from U(-1, 1) and zero biases.
defaults:
  - classic
  - _self_

model: {init: uniform, bias_init: zeros}
trainer: {max_steps: 30001}
