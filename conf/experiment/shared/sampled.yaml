# @package _global_
# Each seed draws its own 100 rows.
defaults:
  - classic
  - override /objective: sigmoid_mse
  - _self_

data: {samples: 100}
trainer: {max_steps: 1000}
