# @package _global_
# Gradients by nudging each weight, with no backpropagation.
defaults:
  - shared/classic
  - override /gradients: finite_difference
  - _self_

model: {width: 6, init: normal}
objective: {reduction: sum}
trainer: {max_steps: 2000}
